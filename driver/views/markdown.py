"""A run as a short Markdown summary, for a CI job's page or a pull request.

Whatever a model, a tool or a file name supplied goes inside code, where it cannot be a link, an
image, a mention or HTML.
"""

import re
from collections.abc import Iterator

from driver import secrets
from driver.views import status, text
from driver.views.attempt_table import change_cell
from driver.views.attempts import totals_of
from driver.views.overview import Row, failure_groups, headline, rows_of
from driver.views.runs import Run

MOST_CHARS = 60_000  # a comment on GitHub holds 65,536
_MOST_ROWS = 200
_MOST_FILES = 50
_MOST_GROUPS = 10
_CELL_CHARS = 160
_DETAIL_CHARS = 1500


def render(run: Run, *, raw: bool = False) -> str:
    """It reads no stream, but only journals, which were masked as they were written."""
    mask = secrets.Secrets([] if raw else secrets.own_secrets()).mask
    rows = rows_of(run)
    title = f"## turn-driver: {headline(run, rows)}\n\n{status.spending(totals_of(run.attempts))}\n"
    page = title
    for block in (*_table(run, rows), *_files(run), *_failures(run)):
        if len(page) + len(block) > MOST_CHARS:
            return f"{page}\nThe rest is left out. The HTML report has all of it.\n"
        page += mask(block)
    return page


def _table(run: Run, rows: list[Row]) -> Iterator[str]:
    if rows:
        noun = "Job" if run.jobs else "Stage"
        yield f"\n| {noun} | Outcome | Why | Change | Branch | Cost |\n|---|---|---|---|---|---|\n"
    for row in rows[:_MOST_ROWS]:
        why = "" if row.state == "passed" else status.why_of(row)
        change = change_cell(row.changes) if row.changes else ""
        cells = (
            _code(row.name),
            row.state,
            _code(why),
            change,
            _code(row.branch or "")
            + (f" from {_code(row.base)}" if row.branch and row.base else ""),
            status.short_cost(row.totals),
        )
        yield f"| {' | '.join(cells)} |\n"
    if len(rows) > _MOST_ROWS:
        yield f"\n{len(rows) - _MOST_ROWS:,} more rows are left out.\n"


def _files(run: Run) -> Iterator[str]:
    last = run.runs[-1] if run.runs else None
    changes = last.changes if last else None
    if not run.runs and not run.jobs and run.attempts:
        changes = run.attempts[-1].changes
    if last and last.outcome == "blocked" and last.detail:
        yield _block(last.detail[-_DETAIL_CHARS:])
    if changes:
        branch = f", on branch {_code(last.branch)}" if last and last.branch else ""
        base = f", from {_code(last.base)}" if last and last.base else ""
        yield f"\n{text.changed(changes)}{branch}{base}\n"
        names = [f"{file.status:<8}  {text.one_line(file.path)}" for file in changes.files]
        more = [f"and {len(names) - _MOST_FILES:,} more"] if len(names) > _MOST_FILES else []
        if names:
            yield _block("\n".join([*names[:_MOST_FILES], *more]))


def _failures(run: Run) -> Iterator[str]:
    for group in failure_groups(run.attempts)[:_MOST_GROUPS]:
        count, last = text.counted(len(group.attempts), "attempt"), group.attempts[-1]
        yield f"\n### {count} failed: {_code(group.cause)}\n\nThe last was {_code(last.name)}.\n"
        if last.detail:
            yield _block(last.detail[-_DETAIL_CHARS:])


def _code(words: str) -> str:
    """For a table's cell, which a bar would end even inside code."""
    line = text.fit(text.one_line(words), _CELL_CHARS).replace("|", "\u2223")
    ticks = "`" * (_longest_run(line) + 1)
    return f"{ticks} {line} {ticks}" if "`" in line else f"`{line}`" if line else ""


def _block(words: str) -> str:
    fence = "`" * max(3, _longest_run(words) + 1)
    return f"\n{fence}text\n{text.clean(words)}\n{fence}\n"


def _longest_run(words: str) -> int:
    return max(map(len, re.findall("`+", words)), default=0)
