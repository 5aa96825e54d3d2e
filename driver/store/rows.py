"""The rows of a journal, as one tagged union. Nothing else reads a row's JSON.

Format 1 lets a release add keys and row types, so every added key has a default, and a reader
skips what it does not know. A turn's row holds its whole TurnResult; `TurnRow` names the part
that is read back.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from driver.events import Outcome
from driver.process import table
from driver.record.changes import ChangesFields, Span
from driver.record.meta import Tracking
from driver.record.tests import TestsFields
from engines.events import FailKind, Spend, Window

Action = Literal["attempt", "repair", "continue"]  # only the first costs an attempt
Verdict = Literal["pass", "fail", "error"]
APPROVAL = "approval"  # the name, and the digest, of the check that a person makes
NOTE = "Note from turn-driver:"  # in a check's detail, it ends what the check itself said
SHUT_OUT = f"{NOTE} The sandbox"  # such a note goes on with what it kept from the check
Count = Annotated[int, Meta(ge=0, lt=2**53)]
Amount = Annotated[float, Meta(ge=0, lt=2**53)]


class Row(Struct, tag_field="type", kw_only=True):
    """What every row has."""

    format: int = 1
    label: str


class FailureFields(Struct):
    """A turn's failure."""

    kind: str
    detail: str = ""
    resets_at: Amount | None = None
    scope: str | None = None
    model: str | None = None

    @property
    def known_kind(self) -> FailKind:
        """A kind that a later release added reads as `error`."""
        try:
            return FailKind(self.kind)
        except ValueError:
            return FailKind.ERROR


class UsageFields(Struct):
    """A turn's or a stage's tokens."""

    input: Count = 0
    output: Count = 0
    cache_read: Count = 0
    cache_write: Count = 0
    total: Count = 0
    basis: Literal["turn", "streamed", "session"] = "streamed"


class SessionFields(Struct):
    """What happened within a turn. Only the lists' lengths are read."""

    interrupted: bool = False
    starts: Count = 0
    classifier_cuts: list[Any] = []
    safety_stops: Count | None = None
    refusals: list[Any] = []
    model_swaps: list[Any] = []
    dropped: dict[str, Count] = {}


class StreamFields(Struct):
    """Where a turn's stream is, relative to the run folder."""

    file: str


class RulingFields(Struct, frozen=True):
    """As `TurnResult.rulings` has them."""

    ruling: str
    name: str
    call: str
    digest: str
    reason: str | None = None


class TurnRow(Row, tag="turn", kw_only=True):
    """A turn ended. It is a stage's only if it answers that stage's `DecisionRow`."""

    attempt: Count
    repair: Count
    stream: StreamFields
    ok: bool = False
    fail: FailureFields | None = None
    engine: str | None = None
    model: str | None = None  # as given to the CLI
    model_wire: str | None = None
    effort: str | None = None
    session_ref: str | None = None
    session: SessionFields | None = None
    session_total: Spend | None = None
    usage: UsageFields | None = None
    cost_usd: Amount | None = None
    tool_calls: Count | None = None
    tool_errors: Count | None = None
    refused_hosts: list[str] | None = None
    rulings: list[RulingFields] = []
    quota: list[Window] | None = None
    started_at: Amount | None = None
    wall_s: Amount | None = None
    seen_s: Amount | None = None  # of a turn that was cut off: how long it was seen to run
    killed: bool | None = None
    cut_off: bool = False  # a later driver wrote this row
    runs_elsewhere: bool = False  # this folder was copied while the turn ran in the original
    never_spawned: bool = False  # its driver died before it had even looked at the files
    dispatch: str | None = None
    message_sha256: str | None = None
    system_prompt_sha256: str | None = None
    stream_sha256: str | None = None
    changes: ChangesFields | None = None
    span: Span | None = None


class Place(Struct, frozen=True):
    """Where a stage worked. A folder's id stays the same when it is moved, and not when copied."""

    cwd: str
    cwd_id: str
    run_dir: str
    run_dir_id: str


class Identity(Struct, frozen=True):
    """What a stage is."""

    # For each field of the task, digests of its value. If any one matches, it is the same.
    task: dict[str, list[str]]
    place: Place
    pipeline: str | None  # whose budget it counts against
    is_part: bool = False  # of the stage whose label is this one's up to its last dot


class FileState(Struct, frozen=True):
    """An expected file, at one moment."""

    mtime_ns: int
    size: int
    sha256: str | None = None


class Checkpoint(Struct, frozen=True):
    """A state of a private checkout."""

    tree: str  # its files
    head: str  # its last commit
    left_out: list[str] = []  # what the agent changed that no commit can hold


class StageRow(Row, kw_only=True):
    """A row that a stage wrote."""

    at: Amount = 0.0


class StartRow(StageRow, tag="stage_start", kw_only=True):
    """A round began: the stage starts again at its first attempt."""

    why: str = "the first attempt"
    identity: Identity | None = None
    inputs_sha256: str | None = None  # only `pipeline/upgrade.py` reads it
    files: dict[str, tuple[int, int] | None] = {}  # each expected file's time and size before
    contents: dict[str, str] = {}  # and its SHA-256
    same_work: bool = False  # what the last round changed counts as this one's
    base: str | None = None  # with a branch: the commit that the stage starts from
    head: str | None = None  # in place: the user's own last commit
    checkpoint: Checkpoint | None = None
    saved: str | None = None  # the patch of what was in the checkout before


class CheckpointRow(StageRow, tag="checkpoint", kw_only=True):
    """How a turn left the private checkout."""

    checkpoint: Checkpoint
    by_a_person: bool = False  # who edited it during an approval, so no check has seen this tree


class ResetRow(StageRow, tag="reset", kw_only=True):
    """What the stage's turns had changed was undone."""

    saved: str | None = None  # the patch that brings it back
    checkpoint: Checkpoint | None = None
    files: dict[str, tuple[int, int] | None] = {}  # as in `StartRow`, after the reset
    contents: dict[str, str] = {}


class ResumeRow(StageRow, tag="stage_resume", kw_only=True):
    """A later run takes up the round, or looks again at one that had passed."""

    why: str
    identity: Identity
    checks_kept: list[str]  # the digests of those whose pass still stands for the last turn
    folder_replaced: bool = False  # so a check that fails now says that the work is gone
    check_again: bool = False  # the last turn failed its checks, but in other surroundings


class StepRow(StageRow, kw_only=True):
    """A step that the policy chose."""

    action: Action = "attempt"
    rung: Count
    why: str
    session: str | None = None
    feedback: str | None = None
    wait_s: Amount = 0.0


class DecisionRow(StepRow, tag="decision", kw_only=True):
    """A turn is about to be run. It is written first, so that a crash cannot hide a payment."""

    attempt: Count
    repair: Count
    cap_usd: Amount | None = None
    deadline_is_budget: bool = False  # the turn has less time than its own `timeout_s`
    message_sha256: str | None = None


class WaitRow(StageRow, tag="wait", kw_only=True):
    """The stage waits before its next step."""

    why: str = ""
    wait_s: Amount = 0.0


class SkipRow(StepRow, tag="skip", kw_only=True):
    """A step got no turn: a batch held it back, or it was refused before the spawn."""

    cause: Literal["paused", "breaker", "refused"] | None = None
    until: Amount | None = None


class Proof(Struct, frozen=True):
    """What one command check showed of the tests."""

    tests: TestsFields | None = None
    doubt: str | None = None  # why a person must approve, though the check passed
    edits_a_red_test: bool = False  # which is why it failed
    was_failing: bool = False  # it failed only for tests that failed in the baseline too
    shows_a_fix: bool = False  # for `must_fix`


class BaselineRow(StageRow, tag="baseline", kw_only=True):
    """The checks ran on the code as it was, before the round's first turn."""

    wall_s: Amount = 0.0


class CheckRow(StageRow, tag="check", kw_only=True):
    """A check gave its verdict on a turn."""

    attempt: Count
    repair: Count
    name: str
    verdict: Verdict
    detail: str = ""
    signature: str | None = None  # equal for the same failure
    last: bool = False  # no check is left after it
    wall_s: Amount | None = None
    digest: str | None = None  # of what the check is
    output: str | None = None  # the file with all that a command printed
    tree: str | None = None  # that it started from; null where the stage changed no file
    superseded: bool = False  # the `mend` row after it starts the checks again, on another tree
    proof: Proof | None = None


class MendRow(StageRow, tag="mend", kw_only=True):
    """A check rewrote some of the work, or what the checks had rewritten was given up."""

    span: Span
    check: str | None = None  # its digest
    given_up: str | None = None  # what went wrong on the mended tree


class BeginRow(StageRow, tag="work_begun", kw_only=True):
    """A stage with no turn of its own is about to do what a rerun must know of."""

    number: Count = 0
    marker: str | None = None  # of a command's processes
    driver: table.Identity | None = None
    tracking: Tracking | None = None
    onto: str | None = None  # the tree that parts were merged onto, once the merge is being applied
    chosen: str | None = None  # the candidate that won


class WorkRow(StageRow, tag="work", kw_only=True):
    """That work has ended. If it is `ok`, it stands where a successful turn would."""

    ok: bool = False
    number: Count = 0
    name: str | None = None  # which changes whenever later stages must be redone
    span: Span | None = None
    wall_s: Amount | None = None
    answer: str | None = None
    answer_sha256: str | None = None
    log: str | None = None  # all that a command printed
    left_ignored: bool = False  # it made files in a checkout that no commit holds
    engine: str | None = None
    session_ref: str | None = None
    stream: str | None = None
    chosen: str | None = None
    note: str | None = None  # of an approval that a part was given
    tests: TestsFields | None = None  # as the checks of its parts showed them


class AskRow(StageRow, tag="approval_asked", kw_only=True):
    """The stage waits for a person."""

    shown: str  # a digest of the answer and the files


class ReplyRow(StageRow, tag="approval", kw_only=True):
    """A person answered. It is the one row that is written without holding the folder."""

    shown: str
    approved: bool
    note: str = ""


class NotNeededRow(StageRow, tag="stage_skipped", kw_only=True):
    """The stage's `when` was false. What it did in earlier runs is left as it is."""


class EndRow(StageRow, tag="stage", kw_only=True):
    """The stage ended, for this run."""

    outcome: Outcome
    cause: str | None = None
    detail: str | None = None
    resets_at: Amount | None = None
    passed_after: list[str] = []
    engine: str | None = None
    session_ref: str | None = None
    stream: str | None = None
    turns: Count = 0
    usage: UsageFields | None = None
    cost_usd: Amount | None = None
    answer: str | None = None  # the file that holds it
    answer_sha256: str | None = None
    open: bool = False  # the next run goes on with this round
    identity: Identity | None = None
    inputs_sha256: str | None = None
    checks: list[str] | None = None  # the digests of the stage's checks
    files: dict[str, FileState] = {}  # the expected files, as it passed
    matches: dict[str, list[str]] = {}  # which of those each pattern found
    changes: ChangesFields | None = None
    commit: str | None = None  # with a branch: the one that holds its work
    work: str | None = None  # the `name` of its `work` row, where that gave the answer
    note: str | None = None
    chosen: str | None = None
    parts: list[str] = []  # their labels
    advice: list[str] = []
    surroundings: str | None = None  # a digest of what the checks were given
    tests: TestsFields | None = None


class ReleaseRow(StageRow, tag="files_released", kw_only=True):
    """A later stage removed or reverted these expected files, so a rerun does not miss them."""

    files: list[str]
    by: str


class FreshRow(StageRow, tag="fresh", kw_only=True):
    """Nothing before this row is reused, or counts against a budget."""


class RenameRow(StageRow, tag="renamed", kw_only=True):
    """The stage goes on from the first `rows` rows of the journal of its former label."""

    former_label: str
    rows: Count


class UpgradeRow(StageRow, tag="upgraded", kw_only=True):
    """A round that an earlier release began was found to be this stage's."""

    identity: Identity
    checks_kept: list[str] | None = None  # these three are given where the round lacked them
    files: dict[str, tuple[int, int] | None] = {}
    released: list[str] = []


JournalRow = (
    TurnRow
    | StartRow
    | CheckpointRow
    | ResetRow
    | ResumeRow
    | DecisionRow
    | WaitRow
    | SkipRow
    | BaselineRow
    | CheckRow
    | MendRow
    | BeginRow
    | WorkRow
    | AskRow
    | ReplyRow
    | NotNeededRow
    | EndRow
    | ReleaseRow
    | FreshRow
    | RenameRow
    | UpgradeRow
)
