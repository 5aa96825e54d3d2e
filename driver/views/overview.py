"""A run as one row for each job or stage. Every view opens with those that need a person."""

import os
import shlex
from collections import Counter
from pathlib import Path

from msgspec import Struct

from driver.record.changes import ChangesFields
from driver.views import text
from driver.views.reasons import likeness, reason_in
from driver.views.runs import Attempt, Ending, Run, Totals, totals_of

WAITING = "waiting"
NEED_A_PERSON = (WAITING, "failed", "blocked", "cut off")
ORDER = (*NEED_A_PERSON, "parked", "running", "queued", "not_run", "passed", "skipped")


class Row(Struct, kw_only=True):
    """One job, or one stage of a lone pipeline."""

    name: str
    state: str  # one of ORDER
    cause: str | None = None
    stage: str | None = None  # of a job: where it is, or stopped
    why: str = ""  # in one line
    detail: str | None = None
    passed_after: list[str] = []
    is_part: bool = False
    changes: ChangesFields | None = None
    branch: str | None = None
    base: str | None = None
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
    if not run.listed and not run.jobs:
        return [_stage_row(stage, run.attempts) for stage in run.stages]
    attempts: dict[str | None, list[Attempt]] = {}
    for attempt in run.attempts:
        attempts.setdefault(attempt.job, []).append(attempt)
    ended = {job.name: job for job in run.jobs}
    names = dict.fromkeys([*run.listed, *ended])
    rows = [_job_row(name, ended.get(name), attempts.get(name, []), run) for name in names]
    return sorted(rows, key=lambda row: ORDER.index(row.state))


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


def headline(run: Run, rows: list[Row]) -> tuple[str, str]:
    """What happened, and the state that gives it its colour."""
    noun = "job" if run.listed or run.jobs else "stage" if rows else "attempt"
    states = [row.state for row in rows if not row.is_part] or [each.state for each in run.attempts]
    counts = Counter(states)
    order = (*ORDER, "recovered", "ok")
    said = ", ".join(f"{counts[state]:,} {state}" for state in order if counts[state]) or "none yet"
    if run.active and not counts["running"]:
        said += ", still running"
    gravest = ("running", "failed", "blocked", "cut off", WAITING, "parked", "not_run", "recovered")
    worst = next((state for state in gravest if counts[state]), "ok")
    return f"{text.counted(len(states), noun)}: {said}", worst


def next_commands(run: Run, rows: list[Row]) -> list[str]:
    """What to type about the first row that waits, and the first that went wrong."""
    commands = []
    waiting = [row for row in rows if row.state == WAITING and not row.is_part]
    wrong = [row for row in rows if row.state in NEED_A_PERSON and row.state != WAITING]
    if waiting:
        commands += [
            command_for(word, waiting[0].name, run.run_dir) for word in ("show", "approve")
        ]
    if wrong:
        commands.append(command_for("show", wrong[0].name, run.run_dir, "--errors"))
    return commands


def command_for(word: str, target: str, run_dir: Path | str, *flags: str) -> str:
    """A command that a person can paste. The folder is relative where that is shorter."""
    try:
        place = min(str(run_dir), os.path.relpath(run_dir), key=len)
    except OSError:  # the current folder is gone
        place = str(run_dir)
    options = [*flags, "--run-dir", place]
    words = [*options, "--", target] if target.startswith("-") else [target, *options]
    return shlex.join(["turn-driver", word, *words])


def _stage_row(stage: Ending, attempts: list[Attempt]) -> Row:
    own = [each for each in attempts if stage.name in each.stages]
    row = _row(stage, own)
    row.is_part, row.passed_after = stage.is_part, stage.passed_after
    return row


def _job_row(name: str, ended: Ending | None, attempts: list[Attempt], run: Run) -> Row:
    stages = [stage for stage in run.stages_of_jobs.get(name, []) if not stage.is_part]
    unfinished = next((each for each in stages if each.outcome in ("running", "cut off")), None)
    is_running = name in run.live_jobs
    if ended and not is_running:
        ended.reply = next(filter(None, (stage.reply for stage in stages)), None)
        row = _row(ended, attempts)
        row.stage = ended.stage
        return row
    if is_running:
        state = "running"
    elif unfinished:
        state = "cut off"
    else:
        state = "queued" if run.active else "not_run"
    row = _row(Ending(name, state, None, None, [], None), attempts)
    row.stage = unfinished.name if unfinished else None
    return row


def _row(end: Ending, attempts: list[Attempt]) -> Row:
    row = Row(
        name=end.name,
        state=end.outcome if end.outcome in ORDER else "blocked",
        cause=end.cause,
        why=reason_in(end.detail) or (end.cause or "").replace("_", " "),
        detail=end.detail,
        changes=end.changes,
        branch=end.branch,
        base=end.base,
        session_ref=next(filter(None, (each.session_ref for each in reversed(attempts))), None),
        totals=totals_of(attempts),
        attempts=attempts,
    )
    if end.cause == "awaiting_approval":
        row.state = "parked" if end.reply else WAITING
        row.why = f"{end.reply}; run it again" if end.reply else "needs your approval"
    elif end.resets_at:
        row.why = f"{end.cause}; come back at {text.clock(end.resets_at)}"
    elif end.outcome == "cut off":
        row.why = "its driver died; run it again"
    elif end.outcome == "running" and attempts and attempts[-1].state == "running":
        row.why = f"on {attempts[-1].engine} for {text.duration(attempts[-1].wall_s)}"
    elif end.cause and end.cause not in ("check_failed", "command_failed") and end.detail:
        row.why = f"{end.cause}: {row.why}"
    return row
