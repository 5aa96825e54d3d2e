"""Each turn as the views list it, with what its checks said.

An attempt that has ended is read from its row. One that is running, or was cut off, has no row yet,
so its stream is read for what has been seen so far.
"""

import time
from collections import Counter
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from driver.record.changes import ChangesFields
from driver.record.replay import Playback
from driver.runs.history import RunHistory
from driver.runs.labels import JUDGE_SUFFIX
from driver.runs.outcomes import AWAITING_A_PERSON
from driver.store import rows
from driver.store.folder import Stem, safe_name
from driver.store.sink import is_running
from engines.events import Window

AttemptState = Literal["ok", "recovered", "asked", "failed", "running", "cut off"]


class Attempt(Struct, kw_only=True):
    """One turn, and what its checks said of it."""

    job: str | None
    label: str
    owner: str  # that label, or the one to which its stage has been renamed since
    stage: str  # the label that the user wrote, where the owner is a part or a judge
    attempt: int
    repair: int
    state: AttemptState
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
    quota: list[Window] | None = None
    stream: str = ""
    changes: ChangesFields | None = None  # with the patch's whole path

    @property
    def name(self) -> str:
        """As the views show it, such as `api/fix#1.r2`."""
        job = f"{self.job}/" if self.job else ""
        repair = f".r{self.repair}" if self.repair else ""
        return f"{job}{self.label}#{self.attempt}{repair}"

    @property
    def stage_of_job(self) -> str:
        """Its stage's name in a batch."""
        return f"{self.job}/{self.stage}"

    @property
    def judged(self) -> str:
        """Its owner or, for a judge's turn, the stage or part that it judges."""
        return self.owner.removesuffix(JUDGE_SUFFIX)

    @property
    def names(self) -> set[str | None]:
        """Each name by which a command finds it."""
        labels = {self.label, self.owner}
        of_its_job = {f"{self.job}/{label}" for label in labels}
        return {*labels, *of_its_job, self.job, self.name, Path(self.stream).stem}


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


def attempts_in(history: RunHistory, stems: list[Stem], job: str | None) -> list[Attempt]:
    """List `stems` before the journals are read, or a turn that ends meanwhile looks cut off."""
    attempts = []
    for journal in history.journals():
        by_number = {}
        for row in journal.rows:
            if isinstance(row, rows.TurnRow):
                attempts.append(_attempt(row, history, job))
                by_number[row.attempt, row.repair] = attempts[-1]
            elif isinstance(row, rows.CheckRow) and (row.attempt, row.repair) in by_number:
                _note_check(by_number[row.attempt, row.repair], row)
    journalled = {attempt.stream for attempt in attempts}
    unreadable = {safe_name(each.label) for each in history.files() if each.has_newer_rows}
    for stem in stems:
        if f"{history.folder.streams}/{stem}.jsonl" not in journalled:
            attempts += [] if stem.name in unreadable else [_unfinished(stem, history, job)]
    every_row = (row for journal in history.journals() for row in journal.rows)
    renames = [row for row in every_row if isinstance(row, rows.RenameRow)]
    renames.sort(key=lambda row: row.at)
    for attempt in attempts:
        for rename in renames:
            if rename.former_label == attempt.owner and (attempt.started_at or 0) < rename.at:
                attempt.owner = rename.label
        attempt.stage = history.stage_of(attempt.owner)
    return attempts


def _unfinished(stem: Stem, history: RunHistory, job: str | None) -> Attempt:
    stream = history.folder.stream(stem)
    is_live, playback = is_running(stream), Playback(stream)
    header, fields = playback.meta.header, playback.finish().model_dump(mode="json")
    fields |= {"label": header.label if header else stem.name, "changes": None}
    fields |= {"attempt": stem.attempt, "repair": stem.repair}
    fields["stream"]["file"] = history.folder.relative(stream)
    attempt = _attempt(msgspec.convert(fields, rows.TurnRow), history, job)
    attempt.state, attempt.cause = "running" if is_live else "cut off", None
    attempt.detail = None if is_live else "its driver died before the turn ended"
    if header:
        attempt.started_at = header.started_at
        attempt.wall_s = max(0, time.time() - header.started_at) if is_live else None
    return attempt


def _attempt(row: rows.TurnRow, history: RunHistory, job: str | None) -> Attempt:
    session = row.session or rows.SessionFields()
    refusals = len(session.refusals) + session.dropped.get("refusals", 0)
    cuts = len(session.classifier_cuts) + session.dropped.get("classifier_cuts", 0)
    # A cut inside a subagent shows only in the CLI's own count.
    other_stops = (session.safety_stops or 0) - refusals - len(session.model_swaps)
    state, folder = _state_of(row), history.folder
    return Attempt(
        job=job,
        label=row.label,
        owner=row.label,
        stage=row.label,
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
        quota=row.quota,
        stream=f"{folder.run_dir}/{row.stream.file}",
        changes=row.changes and replace(row.changes, patch=f"{folder.run_dir}/{row.changes.patch}"),
    )


def _state_of(row: rows.TurnRow) -> AttemptState:
    if row.fail and row.fail.kind in AWAITING_A_PERSON:
        return "asked"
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
    elif attempt.cause in ("check_error", "check_failed") and row.last:
        # A later run has checked it again.
        attempt.state, attempt.cause, attempt.detail = "recovered", None, None
