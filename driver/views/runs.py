"""A run folder, or a batch's, as its journals tell it. Opens no stream."""

import re
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from driver.git_layout import project_folders
from driver.paths import absolute
from driver.record.changes import Changes, ChangesFields
from driver.record.meta import Header, rows_of
from driver.store import journal, lock, rows
from driver.store.delivery import latest_delivery
from driver.store.folder import RunFolder, safe_name
from driver.store.index import last_to_work_in
from driver.store.places import default_run_dir
from driver.store.sink import is_running
from driver.views import text
from engines.request import ConfigError

if TYPE_CHECKING:
    from driver.stages.model import PartResult, StageResult

_PART = re.compile(r"\.(part|candidate|conflict|merge|choice)\d*$")
_MARKS = (
    rows.EndRow
    | rows.StartRow
    | rows.ResumeRow
    | rows.DecisionRow
    | rows.FreshRow
    | rows.NotNeededRow
)
State = Literal["ok", "recovered", "failed", "running", "cut off"]


class Attempt(Struct, kw_only=True):
    """One turn, and what its checks said of it."""

    job: str | None
    label: str
    attempt: int
    repair: int
    state: State
    cause: str | None = None
    detail: str | None = None
    engine: str | None = None
    model: str | None = None
    started_at: float | None = None
    wall_s: float | None = None
    tokens: int | None = None
    tokens_exact: bool = False
    cost_usd: float | None = None
    cuts: int | None = None
    refusals: int | None = None
    tool_errors: int | None = None
    session_ref: str | None = None
    stream: str = ""
    changes: ChangesFields | None = None  # with the patch's whole path

    @property
    def name(self) -> str:
        """As the views show it, such as `api/fix#1.r2`."""
        job = f"{self.job}/" if self.job else ""
        repair = f".r{self.repair}" if self.repair else ""
        return f"{job}{self.label}#{self.attempt}{repair}"

    @property
    def stages(self) -> tuple[str, ...]:
        """Its label, and those of the stages that it is a judge or a part of."""
        judged = self.label.removesuffix(".judge")
        return self.label, judged, _PART.sub("", judged)

    @property
    def names(self) -> tuple[str | None, ...]:
        """Each name by which a command finds it."""
        stage_of_job = f"{self.job}/{self.label}"
        return self.label, self.job, self.name, stage_of_job, Path(self.stream).stem


class Ending(Struct):
    """How a stage or a job last ended."""

    name: str
    outcome: str
    cause: str | None
    detail: str | None
    passed_after: list[str]
    resets_at: float | None
    changes: ChangesFields | None = None
    branch: str | None = None
    base: str | None = None  # its name and commit
    stage: str | None = None  # at which a job stopped
    is_part: bool = False
    began_at: float = 0.0  # its last round
    reply: str | None = None  # `approved` or `rejected`, where no run has acted on that yet

    @classmethod
    def of(cls, name: str, end: "rows.EndRow | rows.JobRow | StageResult | PartResult") -> "Ending":
        """From a row or a result."""
        passed_after = getattr(end, "passed_after", [])
        ending = cls(
            name, end.outcome, end.cause, end.detail, passed_after, getattr(end, "resets_at", None)
        )
        ending.changes = end.changes.fields() if isinstance(end.changes, Changes) else end.changes
        ending.branch, ending.stage = getattr(end, "branch", None), getattr(end, "stage", None)
        ending.base = text.base(getattr(end, "base", None), getattr(end, "base_commit", None))
        return ending


class Wait(Struct):
    """A stage's wait for a limit or a service."""

    name: str
    started_at: float
    wait_s: float
    why: str


class Totals(Struct):
    """The sums over some attempts."""

    attempts: int
    states: dict[str, int]
    wall_s: float
    wall_exact: bool  # else it is a lower bound
    tokens: int | None
    tokens_exact: bool
    cost_usd: float | None  # None unless every attempt's cost is known
    known_cost_usd: float
    unknown_costs: int


class Run(Struct):
    """All that the views know of a folder."""

    run_dir: str
    active: bool = False
    attempts: list[Attempt] = []
    stages: list[Ending] = []
    jobs: list[Ending] = []
    listed: list[str] = []  # the ids of a batch's jobs, with or without an ending
    stages_of_jobs: dict[str, list[Ending]] = {}
    live_jobs: set[str] = set()  # also those that are between two stages
    waits: list[Wait] = []
    problems: list[str] = []
    changes: ChangesFields | None = None  # of the pipeline that last ran here, as a whole
    branch: str | None = None
    base: str | None = None

    def failures(self) -> dict[str, list[Attempt]]:
        """The failed attempts by cause, the commonest first."""
        groups: dict[str, list[Attempt]] = {}
        for attempt in self.attempts:
            if attempt.state in ("failed", "cut off"):
                groups.setdefault(attempt.cause or "cut_off", []).append(attempt)
        return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def totals_of(attempts: list[Attempt]) -> Totals:
    """What is unknown of one attempt stays unknown in the sum."""
    costs = [attempt.cost_usd for attempt in attempts if attempt.cost_usd is not None]
    counts = [attempt.tokens for attempt in attempts if attempt.tokens is not None]
    known, unknown = round(sum(costs), 9), len(attempts) - len(costs)
    return Totals(
        attempts=len(attempts),
        states=Counter(attempt.state for attempt in attempts),
        wall_s=sum(attempt.wall_s or 0 for attempt in attempts),
        wall_exact=all(attempt.wall_s is not None for attempt in attempts),
        tokens=sum(counts) if counts else None,
        tokens_exact=all(attempt.tokens_exact for attempt in attempts),
        cost_usd=None if unknown else known,
        known_cost_usd=known,
        unknown_costs=unknown,
    )


def find_folder(given: Path | None, *, follow_the_index: bool = True) -> RunFolder:
    """A run folder, its `_driver`, or a working folder.

    For that it is the default run folder or, with `follow_the_index`, the last to work there.
    """
    place = absolute(given or Path())
    if place.name == "streams" and place.parent.name == "_driver":
        place = place.parent
    named = place.parent if place.name == "_driver" else place
    for folder in (RunFolder(named), RunFolder(default_run_dir(place))):
        if folder.root.is_dir():
            return folder
    for project in reversed(project_folders(place)) if follow_the_index else ():
        last = last_to_work_in(project)
        if last:
            return last
    raise ConfigError(f"no run was found in {place}; `turn-driver ls` lists all of yours")


def read_run(folder: RunFolder) -> Run:
    """What cannot be read is listed in `problems`."""
    run = Run(str(folder.run_dir), active=lock.holder(folder) is not None)
    delivery = latest_delivery(folder)
    run.changes, run.branch = delivery.changes, delivery.branch
    run.base = text.base(delivery.base, delivery.base_commit)
    _read_folder(folder, None, run)
    run.jobs = [Ending.of(row.id, row) for row in _read_results(folder, run)]
    with suppress(OSError, ValueError):
        run.listed = msgspec.json.decode(folder.job_list.read_bytes(), type=list[str])
    ids = {safe_name(name): name for name in (*run.listed, *(job.name for job in run.jobs))}
    for job in folder.jobs():
        _read_folder(job, ids.get(job.run_dir.name, job.run_dir.name), run)
    run.attempts.sort(key=lambda attempt: attempt.started_at or 0)
    run.active |= any(attempt.state == "running" for attempt in run.attempts)
    return run


def _read_results(folder: RunFolder, run: Run) -> list[rows.JobRow]:
    if not folder.throttle.exists():
        return []
    try:
        results = journal.read_results(folder)
    except OSError as error:
        run.problems.append(f"{folder.results}: {error.strerror}")
        return []
    run.problems += results.problems(folder.results)
    return results.rows


def _read_folder(folder: RunFolder, job: str | None, run: Run) -> None:
    stems = folder.stems()  # first, so that a turn that ends meanwhile is not taken for cut off
    journalled: set[str] = set()
    unreadable_labels = set()
    stages: list[Ending] = []
    for file in folder.journals():
        try:
            stored = journal.read(file)
        except OSError as error:
            run.problems.append(f"{file}: {error.strerror}")
            continue
        run.problems += stored.problems(file)
        if stored.newer:
            unreadable_labels.add(file.stem)
        attempts = _attempts_in(stored.rows, folder, job)
        journalled.update(attempt.stream for attempt in attempts)
        run.attempts += attempts
        run.waits += [_wait(row, job) for row in stored.rows if isinstance(row, rows.WaitRow)]
        ending = _ending_in(stored.rows)
        if ending:
            stages.append(ending)
    # Asked last, so that a run that began meanwhile is not taken for cut off.
    may_be_live = run.active or any(stage.outcome == "cut off" for stage in stages)
    is_live = may_be_live and lock.holder(folder) is not None
    _finish_stages(stages, is_live)
    if job:
        run.stages_of_jobs[job] = stages
        if is_live:
            run.live_jobs.add(job)
    else:
        run.stages = stages
    for stem in stems:
        stream = f"{folder.streams}/{stem}.jsonl"
        if stream not in journalled and stem.name not in unreadable_labels:
            state: State = "running" if is_running(Path(stream)) else "cut off"
            unfinished = Attempt(
                job=job,
                label=stem.name,
                attempt=stem.attempt,
                repair=stem.repair,
                state=state,
                stream=stream,
            )
            run.attempts.append(_with_header(unfinished, Path(stream)))


def _attempts_in(
    stored: list[rows.JournalRow], folder: RunFolder, job: str | None
) -> list[Attempt]:
    attempts = []
    by_number = {}
    for row in stored:
        if isinstance(row, rows.TurnRow):
            attempts.append(_attempt(row, folder, job))
            by_number[row.attempt, row.repair] = attempts[-1]
        elif isinstance(row, rows.CheckRow) and (row.attempt, row.repair) in by_number:
            _note_check(by_number[row.attempt, row.repair], row)
    return attempts


def _wait(row: rows.WaitRow, job: str | None) -> Wait:
    return Wait(f"{job}/{row.label}" if job else row.label, row.at, row.wait_s, row.why)


def _ending_in(stored: list[rows.JournalRow]) -> Ending | None:
    """None for plain turns, for a judge, and for a stage that has not run since --fresh."""
    last = next((row for row in reversed(stored) if isinstance(row, _MARKS)), None)
    if last is None or isinstance(last, rows.FreshRow) or last.label.endswith(".judge"):
        return None
    if isinstance(last, rows.EndRow):
        ending = Ending.of(last.label, last)
    else:
        state = "skipped" if isinstance(last, rows.NotNeededRow) else "cut off"
        ending = Ending(last.label, state, None, None, [], None)
    start = next((row for row in reversed(stored) if isinstance(row, rows.StartRow)), None)
    ending.began_at = (
        start.at if start and ending.outcome != "skipped" else getattr(last, "at", 0.0)
    )
    ending.is_part = bool(start and start.identity and start.identity.is_part)
    if isinstance(stored[-1], rows.ReplyRow):
        ending.reply = "approved" if stored[-1].approved else "rejected"
    return ending


def _finish_stages(stages: list[Ending], is_live: bool) -> None:
    """Puts them in order, each with its parts after it, and adds what no one journal shows."""
    by_label = {stage.name: stage for stage in stages}
    for stage in stages:
        if is_live and stage.outcome == "cut off":
            stage.outcome = "running"

    def whole_of(stage: Ending) -> Ending:
        return by_label.get(_PART.sub("", stage.name), stage) if stage.is_part else stage

    for stage in stages:
        whole_of(stage).reply = whole_of(stage).reply or stage.reply
    stages.sort(key=lambda stage: (whole_of(stage).began_at, stage.is_part, stage.began_at))


def _attempt(row: rows.TurnRow, folder: RunFolder, job: str | None) -> Attempt:
    session = row.session or rows.SessionFields()
    refusals = len(session.refusals) + session.dropped.get("refusals", 0)
    cuts = len(session.classifier_cuts) + session.dropped.get("classifier_cuts", 0)
    # A cut inside a subagent shows only in the CLI's own count.
    other_stops = (session.safety_stops or 0) - refusals - len(session.model_swaps)
    state = _state_of(row)
    return Attempt(
        job=job,
        label=row.label,
        attempt=row.attempt,
        repair=row.repair,
        state=state,
        cause=row.fail.kind if row.fail and state == "failed" else None,
        detail=row.fail.detail if row.fail else None,
        engine=row.engine,
        session_ref=row.session_ref,
        model=row.model_wire,
        started_at=row.started_at,
        wall_s=row.wall_s,
        tokens=row.usage.total if row.usage else None,
        tokens_exact=row.usage is not None and row.usage.basis == "turn",
        cost_usd=row.cost_usd,
        cuts=max(cuts, other_stops),
        refusals=refusals,
        tool_errors=row.tool_errors,
        stream=f"{folder.run_dir}/{row.stream.file}",
        changes=row.changes and replace(row.changes, patch=f"{folder.run_dir}/{row.changes.patch}"),
    )


def _state_of(row: rows.TurnRow) -> State:
    if row.fail:
        return "cut off" if row.cut_off and row.fail.kind == "no_result" else "failed"
    interrupted = row.session is not None and row.session.interrupted
    return "recovered" if interrupted or not row.ok else "ok"


def _note_check(attempt: Attempt, row: rows.CheckRow) -> None:
    if row.superseded:
        return
    if row.verdict != "pass":
        attempt.state, attempt.detail = "failed", row.detail
        attempt.cause = "check_failed" if row.verdict == "fail" else "check_error"
    elif (
        attempt.cause in ("check_error", "check_failed") and row.last
    ):  # a later run could check it
        attempt.state, attempt.cause, attempt.detail = "recovered", None, None


def _with_header(attempt: Attempt, stream: Path) -> Attempt:
    header = next(rows_of(stream), None)
    if isinstance(header, Header):
        attempt.label, attempt.engine = header.label, header.engine
        attempt.started_at = header.started_at
        if attempt.state == "running":
            attempt.wall_s = max(0, time.time() - header.started_at)
    if attempt.state == "cut off":
        attempt.detail = "its driver died before the turn ended"
    return attempt
