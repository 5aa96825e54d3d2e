"""A run as one row for each job or stage. Every view opens with those that need a person."""

import os
import shlex
from collections import Counter
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from driver.record.changes import ChangesFields
from driver.record.tests import TestsFields
from driver.runs.outcomes import (
    AWAITING_A_PERSON,
    AWAITING_ANSWER,
    HAS_RUN_BEFORE,
    LISTED,
    NEED_A_PERSON,
    State,
)
from driver.views import text
from driver.views.attempts import Attempt, Totals, totals_of
from driver.views.reasons import likeness, reason_in
from driver.views.runs import Ending, Run


class Row(Struct, kw_only=True):
    """One job, or one stage of a lone pipeline."""

    name: str
    state: State
    cause: str | None = None
    stage: str | None = None  # of a job: where it is, or stopped
    why: str = ""  # in one line
    detail: str | None = None
    passed_after: list[str] = []
    is_part: bool = False
    changes: ChangesFields | None = None
    tests: TestsFields | None = None
    branch: str | None = None
    base: str | None = None
    pull_request: str | None = None
    publish_error: str | None = None
    follow_up: str | None = None
    waits_on: str | None = None  # the question, or the call that needs approval
    session_ref: str | None = None  # of its last turn
    totals: Totals
    attempts: list[Attempt] = []


class Group(Struct):
    """Attempts that failed for one reason."""

    cause: str
    why: str
    attempts: list[Attempt] = []


def rows_of(run: Run) -> list[Row]:
    """None for a folder of plain turns. Stages keep their own order."""
    attempts: dict[str | None, list[Attempt]] = {}
    for attempt in run.attempts:
        for name in {attempt.job} if run.jobs else {attempt.stage, attempt.judged}:
            attempts.setdefault(name, []).append(attempt)
    rows = [row_of(each, attempts.get(each.name, [])) for each in run.jobs or run.stages]
    return sorted(rows, key=lambda row: LISTED.index(row.state)) if run.jobs else rows


def failure_groups(attempts: list[Attempt]) -> list[Group]:
    """The failed attempts by what they said, the commonest first."""
    groups: dict[tuple[str, str], Group] = {}
    reasons: dict[str | None, str] = {}
    for attempt in attempts:
        if attempt.state in ("failed", "cut off"):
            if attempt.detail not in reasons:
                reasons[attempt.detail] = reason_in(attempt.detail)
            cause, why = attempt.cause or "cut_off", reasons[attempt.detail]
            key = cause, likeness(why, attempt.job)
            groups.setdefault(key, Group(cause, why)).attempts.append(attempt)
    return sorted(groups.values(), key=lambda group: -len(group.attempts))


def headline(run: Run, rows: list[Row]) -> str:
    """How many jobs or stages stand how. Where that does not show how the run ended, it says so."""
    noun = "job" if run.jobs else "stage" if rows else "attempt"
    states: list[str] = [row.state for row in rows if not row.is_part]
    states = states or [each.state for each in run.attempts]
    counts = Counter(states)
    order = (*LISTED, "recovered", "asked", "ok")
    said = ", ".join(f"{counts[state]:,} {state}" for state in order if counts[state]) or "none yet"
    said = f"{text.counted(len(states), noun)}: {said}"
    if run.active:
        return said if counts["running"] else f"{said}, still running"
    if len(run.runs) > 1:
        return f"the newest of {len(run.runs):,} runs: {run.state}. In all, {said}"
    return f"{run.state}, after {said}" if run.runs and not counts[run.state] else said


def next_commands(run: Run, rows: list[Row]) -> list[str]:
    """What to type about the first row that waits, and the first that went wrong."""
    commands = []
    waiting = [row for row in rows if row.state == "waiting"]
    waiting = [row for row in waiting if row.waits_on] or [
        row for row in waiting if not row.is_part
    ]
    wrong = [row for row in rows if row.state in NEED_A_PERSON and row.state != "waiting"]
    if waiting:
        name = waiting[0].name
        commands.append(command_for("show", name, run.run_dir))
        if waiting[0].cause == AWAITING_ANSWER:
            commands.append(f"{command_for('answer', name, run.run_dir)} 'TEXT'")
        else:
            commands.append(command_for("approve", name, run.run_dir))
            commands.append(command_for("reject", name, run.run_dir, "--note", "why not"))
    if wrong:
        commands.append(command_for("show", wrong[0].name, run.run_dir, "--errors"))
    return commands


def command_for(word: str, target: str, run_dir: Path | str, *flags: str) -> str:
    """A command that a person can paste. The folder is relative where that is shorter."""
    try:
        place = min(str(run_dir), os.path.relpath(run_dir), key=len)
    except OSError:  # the current folder is gone
        place = str(run_dir)
    return command_at(word, target, place, *flags)


def command_at(word: str, target: str, place: str, *flags: str) -> str:
    """The same with the folder as it is given, for a page that is read somewhere else."""
    options = [*flags, "--run-dir", place]
    words = [*options, "--", target] if target.startswith("-") else [target, *options]
    return shlex.join(["turn-driver", word, *words])


def row_of(end: Ending, attempts: list[Attempt]) -> Row:
    """The row of one job, run, stage or part, which took these attempts."""
    # A row takes over each field of the ending that it has too.
    fields = asdict(end) | {"state": end.state, "totals": totals_of(attempts)}
    row = msgspec.convert(fields, Row)
    row.attempts = attempts
    row.stage = None if end.is_part else end.stage
    row.session_ref = next(filter(None, (each.session_ref for each in reversed(attempts))), None)
    row.why = reason_in(end.detail) or (end.cause or "").replace("_", " ")
    if end.cause in AWAITING_A_PERSON:
        needed = "answer" if end.cause == AWAITING_ANSWER else "approval"
        row.why = f"{end.reply}; run it again" if end.reply else f"needs your {needed}"
        if HAS_RUN_BEFORE in (end.detail or "").partition("\n")[0] and not end.reply:
            row.why += f" of a call that {HAS_RUN_BEFORE}"
        elif end.tests and not end.reply:
            row.why += f": {end.tests.summary()}"
    elif end.resets_at:
        row.why = f"{end.cause}; come back at {text.clock(end.resets_at)}"
    elif end.outcome == "running" and attempts and attempts[-1].state == "running":
        row.why = f"on {attempts[-1].engine} for {text.duration(attempts[-1].wall_s)}"
    elif end.outcome in ("running", "queued", "stopped", "cut off"):
        row.why = end.detail or ""
    elif end.cause and end.cause not in ("check_failed", "command_failed") and end.detail:
        row.why = f"{end.cause}: {row.why}"
    return row
