"""The rows about a whole run, in `_driver/runs/`, and about a job, in a batch's `results.jsonl`.

A run's file is replaced each time that the run is taken up, so it tells of the last time alone.
What its stages did and spent before that is in their journals.
"""

from typing import Any

from msgspec import Struct

from driver.events import Outcome
from driver.record.changes import ChangesFields
from driver.record.tests import TestsFields
from driver.store.rows import Amount, Count, EndRow, UsageFields
from engines.fields import Json


class Definition(Struct, kw_only=True):
    """What a run was. Secrets are masked, and variables and functions are there by name alone."""

    source: str = ""  # its file
    stages: list[Json] = []  # each with its values filled in, and a stand-in for each answer
    workspace: Json = {}
    budget: Json = {}


class Follows(Struct, kw_only=True):
    """What a follow-up builds on, and what it was asked."""

    of: str  # the commit that the branch's first run delivered
    base: str  # the name of what that run started from
    base_commit: str  # the commit that this was, which no agent has written
    newest_base: str  # the newest commit of the base that the branch will hold
    start: str  # the branch's commit, with what people have added here and on the remote
    replaces: str | None = None  # the commit that the local branch was at
    merges: dict[str, str] = {}  # the commit that a stage merges, by the stage's label
    conflicts: list[str] = []  # the paths in which that does not go cleanly
    asks: list[str] = []  # a digest of the message, and of each failed job and review thread


class RunBegan(Struct, tag_field="type", tag="run", kw_only=True):
    """A run began, or was taken up again."""

    format: int = 1
    id: str
    at: Amount
    labels: list[str] = []
    former_labels: list[str] = []  # of the stages that it once had, which its budget still counts
    definition: Definition | None = None
    selected: list[str] | None = None  # of a batch: the jobs that `only` picked
    follows: Follows | None = None


class StageReached(Struct, tag_field="type", tag="stage_reached", kw_only=True):
    """The run is done with one stage. Its row is copied, as a later run may take the label."""

    format: int = 1
    end: EndRow
    reused: bool = False
    stage: Json | None = None  # of one that passed on a branch: as it ran, for a follow-up


class RunEnded(Struct, tag_field="type", tag="run_end", kw_only=True):
    """The run ended. `PipelineResult` describes the fields."""

    format: int = 1
    outcome: Outcome
    cause: str | None = None
    detail: str | None = None
    changes: ChangesFields | None = None
    branch: str | None = None
    base: str | None = None
    base_commit: str | None = None
    checkout: str | None = None  # relative to the run folder
    usage: UsageFields | None = None
    cost_usd: Amount | None = None


RunRow = RunBegan | StageReached | RunEnded


class JobRow(Struct, kw_only=True):
    """A row of a batch's `results.jsonl`. `JobResult` describes the fields."""

    format: int = 1
    id: str
    outcome: Outcome
    stage: str | None = None
    cause: str | None = None
    detail: str | None = None
    resets_at: Amount | None = None
    turns: Count = 0
    usage: UsageFields | None = None
    cost_usd: Amount | None = None
    changes: ChangesFields | None = None
    tests: TestsFields | None = None
    branch: str | None = None
    base: str | None = None
    base_commit: str | None = None
    pull_request: str | None = None
    publish_error: str | None = None
    advice: list[str] = []
    text: str | None = None
    output: Any = None
    run_dir: str | None = None
    inputs_sha256: str | None = None
