"""A run folder, or a batch's, as its journals tell it. Opens no stream."""

import math
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from driver.paths import absolute
from driver.record.meta import FORMAT, Header, rows_of
from driver.store import journal, lock
from driver.store.folder import RunFolder, default_run_dir
from driver.store.sink import is_running
from engines.fields import Json, amount, count, mapping, mappings, string
from engines.request import ConfigError

State = Literal["ok", "recovered", "failed", "running", "cut off"]


class Attempt(Struct, kw_only=True):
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
    stream: str = ""

    @property
    def name(self) -> str:
        job = f"{self.job}/" if self.job else ""
        return f"{job}{self.label}#{self.attempt}" + (f".r{self.repair}" if self.repair else "")


class Ending(Struct):
    """How a stage or a job last ended."""

    name: str
    outcome: str
    cause: str | None
    detail: str | None
    passed_after: list[str]
    resets_at: float | None


class Wait(Struct):
    name: str
    started_at: float
    wait_s: float
    why: str


class Totals(Struct):
    attempts: int
    states: dict[str, int]
    wall_s: float
    tokens: int | None
    tokens_exact: bool
    cost_usd: float | None  # None unless every attempt's cost is known
    known_cost_usd: float
    unknown_costs: int


class Run(Struct):
    run_dir: str
    active: bool = False
    attempts: list[Attempt] = []
    stages: list[Ending] = []
    jobs: list[Ending] = []
    waits: list[Wait] = []
    problems: list[str] = []

    def failures(self) -> dict[str, list[Attempt]]:
        groups: dict[str, list[Attempt]] = {}
        for attempt in self.attempts:
            if attempt.state in ("failed", "cut off"):
                groups.setdefault(attempt.cause or "cut_off", []).append(attempt)
        return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def totals_of(attempts: list[Attempt]) -> Totals:
    costs = [attempt.cost_usd for attempt in attempts if attempt.cost_usd is not None]
    counts = [attempt.tokens for attempt in attempts if attempt.tokens is not None]
    known, unknown = round(sum(costs), 9), len(attempts) - len(costs)
    return Totals(
        attempts=len(attempts),
        states=Counter(attempt.state for attempt in attempts),
        wall_s=sum(attempt.wall_s or 0 for attempt in attempts),
        tokens=sum(counts) if counts else None,
        tokens_exact=all(attempt.tokens_exact for attempt in attempts),
        cost_usd=None if unknown else known,
        known_cost_usd=known,
        unknown_costs=unknown,
    )


def find_folder(given: Path | None) -> RunFolder:
    """A run folder, its `_driver`, or a working folder whose runs are in the default place."""
    place = absolute(given or Path())
    if place.name == "streams" and place.parent.name == "_driver":
        place = place.parent
    for run_dir in (place.parent if place.name == "_driver" else place, default_run_dir(place)):
        if (folder := RunFolder(run_dir)).root.is_dir():
            return folder
    raise ConfigError(f"no run was found in {place}, and none was made from there")


def read_run(folder: RunFolder) -> Run:
    run = Run(str(folder.run_dir), active=lock.holder(folder) is not None)
    _read_folder(folder, None, run)
    results = _read_file(folder.results, run).rows if folder.brakes.exists() else []
    run.jobs = [_ending(str(row.get("id")), row) for row in results]
    ids = {Path(str(row.get("run_dir"))).name: str(row.get("id")) for row in results}
    for job in folder.jobs():
        _read_folder(job, ids.get(job.run_dir.name, job.run_dir.name), run)
    run.attempts.sort(key=lambda attempt: attempt.started_at or 0)
    first = {attempt.label: attempt.started_at or 0 for attempt in reversed(run.attempts)}
    run.stages.sort(key=lambda stage: first.get(stage.name, math.inf))
    run.active |= any(attempt.state == "running" for attempt in run.attempts)
    return run


def _read_folder(folder: RunFolder, job: str | None, run: Run) -> None:
    stems = folder.stems()
    by_stream: dict[str, Attempt] = {}
    newer = set()
    for file in folder.journals():
        read = _read_file(file, run)
        _read_journal(folder, read.rows, job, run, by_stream)
        if read.newer:
            newer.add(file.stem)
    for stem in stems:
        if f"{folder.streams}/{stem}.jsonl" not in by_stream and stem.name not in newer:
            stream = folder.stream(stem)
            unfinished = Attempt(
                job=job,
                label=stem.name,
                attempt=stem.attempt,
                repair=stem.repair,
                state="running" if is_running(stream) else "cut off",
                stream=str(stream),
            )
            run.attempts.append(_with_header(unfinished, stream))


def _read_file(file: Path, run: Run) -> journal.Journal:
    try:
        read = journal.read(file)
    except OSError as error:
        run.problems.append(f"{file}: {error.strerror}")
        return journal.Journal()
    if read.torn:
        run.problems.append(f"torn rows skipped: {read.torn} in {file}")
    if read.newer:
        run.problems.append(
            f"rows of a newer format than {FORMAT} (upgrade turn-driver): {read.newer} in {file}"
        )
    return read


def _read_journal(
    folder: RunFolder, rows: list[Json], job: str | None, run: Run, by_stream: dict[str, Attempt]
) -> None:
    last, ended = None, None
    for row in rows:
        kind = row.get("type")
        if kind == "turn":
            last = _attempt(row, folder, job)
            by_stream[last.stream] = last
            run.attempts.append(last)
        elif kind == "check" and last and row.get("attempt") == last.attempt:
            _note_check(last, row)
        elif kind == "wait":
            name = "/".join(filter(None, (job, string(row.get("label")))))
            at, wait_s = amount(row.get("at")) or 0, amount(row.get("wait_s")) or 0
            run.waits.append(Wait(name, at, wait_s, string(row.get("why")) or ""))
        if kind in ("stage", "stage_start", "decision"):
            ended = row
    if ended and job is None and not (label := str(ended.get("label"))).endswith(".judge"):
        open_ = {"outcome": "running" if run.active else "cut off"}
        run.stages.append(_ending(label, ended if ended["type"] == "stage" else open_))


def _attempt(row: Json, folder: RunFolder, job: str | None) -> Attempt:
    fail, usage, session = (mapping(row.get(key)) for key in ("fail", "usage", "session"))
    dropped = mapping(session.get("dropped"))
    cuts = len(mappings(session.get("classifier_cuts"))) + (
        count(dropped.get("classifier_cuts")) or 0
    )
    refusals = len(mappings(session.get("refusals"))) + (count(dropped.get("refusals")) or 0)
    swaps = len(mappings(session.get("model_swaps")))
    # A cut inside a subagent shows only in the CLI's own count.
    cuts = max(cuts, (count(session.get("safety_stops")) or 0) - refusals - swaps)
    state: State = "recovered" if session.get("interrupted") or not row.get("ok") else "ok"
    if fail:
        state = "cut off" if row.get("cut_off") and fail.get("kind") == "no_result" else "failed"
    errors = mapping(row.get("tool_calls_errored_by_name")).values()
    return Attempt(
        job=job,
        label=str(row.get("label")),
        attempt=count(row.get("attempt")) or 0,
        repair=count(row.get("repair")) or 0,
        state=state,
        cause=string(fail.get("kind")) if state == "failed" else None,
        detail=string(fail.get("detail")),
        engine=string(row.get("engine")),
        model=string(row.get("model_wire")),
        started_at=amount(row.get("started_at")),
        wall_s=amount(row.get("wall_s")),
        tokens=count(usage.get("total")),
        tokens_exact=usage.get("basis") == "turn",
        cost_usd=amount(row.get("cost_usd")),
        cuts=cuts,
        refusals=refusals,
        tool_errors=sum(filter(None, map(count, errors))),
        stream=f"{folder.run_dir}/{mapping(row.get('stream')).get('file')}",
    )


def _note_check(attempt: Attempt, row: Json) -> None:
    if row.get("verdict") != "pass":
        attempt.state, attempt.detail = "failed", string(row.get("detail"))
        attempt.cause = "check_failed" if row.get("verdict") == "fail" else "check_error"
    elif attempt.cause == "check_error" and row.get("last"):  # a later run could check it
        attempt.state, attempt.cause, attempt.detail = "recovered", None, None


def _with_header(attempt: Attempt, stream: Path) -> Attempt:
    if isinstance(header := next(rows_of(stream), None), Header):
        attempt.label, attempt.engine = header.label, header.engine
        attempt.started_at = header.started_at
        if attempt.state == "running":
            attempt.wall_s = max(0, time.time() - header.started_at)
    if attempt.state == "cut off":
        attempt.detail = "its driver died before the turn ended"
    return attempt


def _ending(name: str, row: Json) -> Ending:
    after: list[str] = []
    with suppress(msgspec.ValidationError):
        after = msgspec.convert(row.get("passed_after"), list[str])
    cause, detail = string(row.get("cause")), string(row.get("detail"))
    return Ending(name, str(row.get("outcome")), cause, detail, after, amount(row.get("resets_at")))
