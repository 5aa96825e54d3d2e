"""A run in one screen: a line for each attempt, the totals, and what failed."""

import time
from collections import Counter
from collections.abc import Iterator
from functools import cache

from driver.record.changes import Changes, ChangesFields
from driver.views import text
from driver.views.runs import Attempt, Ending, Run, Totals, totals_of
from driver.views.text import Screen

STYLES = {
    "ok": "green",
    "passed": "green",
    "recovered": "yellow",
    "parked": "yellow",
    "running": "cyan",
    "failed": "red",
    "blocked": "red",
    "cut off": "red",
    "not_run": "dim",
    "skipped": "dim",
}
_MARKS = {"ok": "✓", "recovered": "~", "failed": "✗", "running": "▸", "cut off": "!"}
_HEADINGS = ("  stage", "engine", "model", "outcome", "time", "tokens", "cost", "c/r/e")
_NAME, _MODEL, _OUTCOME, _FIRST_NUMBER = 0, 2, 3, 4
# Which columns give way on a narrow screen, in order, and down to what width.
_NARROWING = ((_NAME, 20), (_MODEL, 11), (_NAME, 10), (_MODEL, 6), (_OUTCOME, 7))
_EXAMPLES = 3


def status_lines(run: Run, screen: Screen, *, failed_only: bool = False) -> Iterator[str]:
    """The whole of `status`, cut to the width of the screen."""
    shown = [a for a in run.attempts if not failed_only or a.state in ("failed", "cut off")]
    if shown:
        yield from _table(shown, screen)
        yield screen.line("  c/r/e: classifier cuts, refusals, tool errors; +: at least", "dim")
        yield ""
    totals = totals_of(run.attempts)
    states = ", ".join(f"{n:,} {state}" for state, n in totals.states.items())
    yield screen.line(f"{text.counted(totals.attempts, 'attempt')}: {states or 'none yet'}", "bold")
    yield screen.line(spending(totals))
    for wait in run.waits if run.active else ():
        left = wait.started_at + wait.wait_s - time.time()
        if left > 0:
            yield screen.line(f"{wait.name} waits {text.duration(left)} more: {wait.why}", "cyan")
    if run.stages:
        yield ""
        yield from (screen.line(ending(stage), STYLES.get(stage.outcome)) for stage in run.stages)
    if run.stages and run.changes:
        yield screen.line(work_line(run.changes, run.branch), "bold")
    if run.jobs:
        yield ""
        yield from _jobs(run.jobs, screen)
    failures = run.failures()
    if failures:
        yield ""
        yield screen.line("Failed attempts by cause", "bold")
    for cause, group in failures.items():
        yield screen.line(f"{len(group):>5}  {cause}: {_examples([a.name for a in group])}", "red")
        detail = group[-1].detail
        if detail:
            yield screen.line(f"       {gist(detail)}", "dim")
    for problem in run.problems:
        yield screen.paint(text.one_line(problem), "yellow")


def spending(totals: Totals) -> str:
    """Time, tokens and cost in one line."""
    used = text.tokens(totals.tokens, at_least=not totals.tokens_exact)
    return f"{text.duration(totals.wall_s)} in turns, {used} tokens, cost {cost(totals)}"


def cost(totals: Totals) -> str:
    """The known part of the cost, and how many attempts are not in it."""
    if totals.unknown_costs in (0, totals.attempts):
        return text.dollars(totals.cost_usd)
    return f"{text.dollars(totals.known_cost_usd)} and {totals.unknown_costs:,} unknown"


def ending(end: Ending) -> str:
    """How a stage or a job ended, in one line."""
    line = f"{end.name}: {end.outcome}"
    if end.passed_after:
        line += f" after {', '.join(end.passed_after)}"
    if end.cause:
        line += f" ({end.cause})"
    if end.changes:
        line += f" [{work_line(end.changes, end.branch)}]"
    if end.resets_at:
        return f"{line}; come back at {text.clock(end.resets_at)}"
    return f"{line}: {gist(end.detail)}" if end.detail else line


def work_line(changes: Changes | ChangesFields, branch: str | None) -> str:
    """How much changed, and the branch that has it."""
    return text.changed(changes) + (f", on branch {branch}" if branch else "")


def gist(detail: str) -> str:
    """A command's verdict is in its first line and its last."""
    lines = detail.strip().split("\n")
    return text.one_line(lines[0] if len(lines) == 1 else f"{lines[0]} … {lines[-1]}")


def job_groups(jobs: list[Ending]) -> dict[str, list[Ending]]:
    """The jobs that did not pass, by outcome and cause."""
    groups: dict[str, list[Ending]] = {}
    for job in jobs:
        if job.outcome != "passed":
            groups.setdefault(f"{job.outcome} ({job.cause})", []).append(job)
    return groups


def _jobs(jobs: list[Ending], screen: Screen) -> Iterator[str]:
    counts = ", ".join(f"{n:,} {name}" for name, n in Counter(j.outcome for j in jobs).items())
    yield screen.line(f"{text.counted(len(jobs), 'job')} ended: {counts}", "bold")
    for title, group in job_groups(jobs).items():
        line = f"{len(group):>5}  {title}: {_examples([job.name for job in group])}"
        yield screen.line(line, STYLES.get(group[0].outcome))
    for job in jobs:
        if job.changes:
            yield screen.line(f"       {job.name}: {work_line(job.changes, job.branch)}")


def _examples(names: list[str]) -> str:
    more = f" and {len(names) - _EXAMPLES:,} more" if len(names) > _EXAMPLES else ""
    return ", ".join(names[:_EXAMPLES]) + more


def _row(attempt: Attempt) -> tuple[str, ...]:
    troubles = (attempt.cuts, attempt.refusals, attempt.tool_errors)
    return (
        f"{_MARKS[attempt.state]} {text.one_line(attempt.name)}",
        text.one_line(attempt.engine or "?"),
        text.one_line(attempt.model or "?"),
        text.one_line(attempt.cause or attempt.state),
        text.duration(attempt.wall_s),
        text.tokens(attempt.tokens, at_least=not attempt.tokens_exact),
        text.dollars(attempt.cost_usd),
        "?" if attempt.cuts is None else "{}/{}/{}".format(*troubles),
    )


def _change_cell(attempt: Attempt) -> str:
    changes = attempt.changes
    if changes is None:
        return "?"
    if not changes.files:
        return "none"
    return f"{text.counted(len(changes.files), 'file')} +{changes.added} -{changes.removed}"


def _table(attempts: list[Attempt], screen: Screen) -> Iterator[str]:
    rows = [_row(attempt) for attempt in attempts]
    headings: tuple[str, ...] = _HEADINGS
    if any(attempt.changes for attempt in attempts):
        headings = (*headings, "changed")
        rows = [(*row, _change_cell(each)) for row, each in zip(rows, attempts, strict=True)]
    widths, gap = _layout([headings, *rows], screen.width)
    pad = cache(_pad)  # most cells repeat

    def padded(row: tuple[str, ...]) -> list[str]:
        return [pad(cell, widths[column], column) for column, cell in enumerate(row)]

    yield screen.paint(gap.join(padded(headings)), "dim")
    for row, attempt in zip(rows, attempts, strict=True):
        cells = padded(row)
        for column in (_NAME, _OUTCOME):
            cells[column] = screen.paint(cells[column], STYLES[attempt.state])
        yield gap.join(cells)


def _layout(rows: list[tuple[str, ...]], room: int) -> tuple[list[int], str]:
    """The width of each column, and the gap between them."""
    widths = [max(map(text.cells, set(column))) for column in zip(*rows, strict=True)]
    gaps = len(widths) - 1
    gap = "  " if sum(widths) + 2 * gaps <= room else " "
    for column, least in _NARROWING:
        too_wide_by = sum(widths) + len(gap) * gaps - room
        widths[column] -= max(0, min(too_wide_by, widths[column] - least))
    return widths, gap


def _pad(cell: str, width: int, column: int) -> str:
    if column in (_NAME, _MODEL) and text.cells(cell) > width:  # their ends tell them apart
        keep = 2 if column == _NAME else 0
        cell = cell[:keep] + text.fit(cell[keep:][::-1], width - keep)[::-1]
    cell = text.fit(cell, width)
    room = " " * (width - text.cells(cell))
    return room + cell if column >= _FIRST_NUMBER else cell + room
