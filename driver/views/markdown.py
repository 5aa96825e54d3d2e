"""A run as a short Markdown summary, for a CI job's page, and the pieces of a pull request.

Whatever a model, a tool or a file name supplied goes inside code, where it cannot be a link, an
image, a mention or HTML.
"""

import re
from collections.abc import Iterator
from urllib.parse import quote

from driver import secrets
from driver.record.changes import ChangesFields
from driver.views import status, text
from driver.views.attempt_table import change_cell
from driver.views.attempts import totals_of
from driver.views.overview import Row, failure_groups, headline, rows_of
from driver.views.runs import Run
from driver.words import first_of

MOST_CHARS = 60_000  # a comment on GitHub holds 65,536
_MOST_ROWS = 200
_MOST_FILES = 50
_MOST_GROUPS = 10
_MOST_TESTS = 10
_CELL_CHARS = 160
_DETAIL_CHARS = 1500


def render(run: Run, *, raw: bool = False) -> str:
    """It reads no stream, but only journals, which were masked as they were written."""
    mask = secrets.Secrets([] if raw else secrets.own_secrets()).mask
    rows = rows_of(run)
    title = f"## turn-driver: {headline(run, rows)}\n\n{status.spending(totals_of(run.attempts))}\n"
    page = title
    parts = (*_table(run, rows), *_tests(rows), *_files(run), *_pull_requests(run))
    for part in (*parts, *_failures(run)):
        if len(page) + len(part) > MOST_CHARS:
            return f"{page}\nThe rest is left out. The HTML report has all of it.\n"
        page += mask(part)
    return page


def _table(run: Run, rows: list[Row]) -> Iterator[str]:
    if rows:
        noun = "Job" if run.jobs else "Stage"
        yield f"\n| {noun} | Outcome | Why | Change | Branch | Cost |\n|---|---|---|---|---|---|\n"
    for row in rows[:_MOST_ROWS]:
        why = "" if row.state == "passed" else status.why_of(row)
        change = change_cell(row.changes) if row.changes else ""
        cells = (
            code(row.name),
            row.state,
            code(why),
            change,
            code(row.branch or "") + (f" from {code(row.base)}" if row.branch and row.base else ""),
            status.short_cost(row.totals),
        )
        yield f"| {' | '.join(cells)} |\n"
    if len(rows) > _MOST_ROWS:
        yield f"\n{len(rows) - _MOST_ROWS:,} more rows are left out.\n"


def _tests(rows: list[Row]) -> Iterator[str]:
    """Those in which old tests were edited come first."""
    proven = [(row.name, row.tests) for row in rows[:_MOST_ROWS] if row.tests and not row.is_part]
    for name, tests in sorted(proven, key=lambda each: not each[1].edited):
        yield f"\nThe tests of {code(name)}: {tests.summary()}\n"
        names = status.named_tests(tests, _MOST_TESTS)
        if names:
            yield block("\n".join(names))


def _files(run: Run) -> Iterator[str]:
    last = run.runs[-1] if run.runs else None
    changes = last.changes if last else None
    if not run.runs and not run.jobs and run.attempts:
        changes = run.attempts[-1].changes
    if last and last.outcome == "blocked" and last.detail:
        yield block(last.detail[-_DETAIL_CHARS:])
    if changes:
        branch = f", on branch {code(last.branch)}" if last and last.branch else ""
        base = f", from {code(last.base)}" if last and last.base else ""
        yield f"\n{text.changed(changes)}{branch}{base}\n"
        yield file_list(changes)


def _pull_requests(run: Run) -> Iterator[str]:
    for end in (run.jobs or run.runs[-1:])[:_MOST_ROWS]:
        name = code(end.name if run.jobs else end.branch or "")
        if end.pull_request:
            yield f"\nThe pull request of {name}: <{quote(end.pull_request, safe=':/')}>\n"
        if end.publish_error:
            yield f"\n{name} was not published:\n{block(end.publish_error)}"


def _failures(run: Run) -> Iterator[str]:
    for group in failure_groups(run.attempts)[:_MOST_GROUPS]:
        count, last = text.counted(len(group.attempts), "attempt"), group.attempts[-1]
        yield f"\n### {count} failed: {code(group.cause)}\n\nThe last was {code(last.name)}.\n"
        if last.detail:
            yield block(last.detail[-_DETAIL_CHARS:])


def file_list(changes: ChangesFields) -> str:
    """The first of the files that changed. It is empty if none did."""
    names = [f"{file.status:<8}  {text.one_line(file.path)}" for file in changes.files]
    return block("\n".join(first_of(names, _MOST_FILES))) if names else ""


def code(words: str) -> str:
    """A short line as code. It suits a table's cell, which a bar would end even inside code."""
    line = text.fit(text.one_line(words), _CELL_CHARS).replace("|", "\u2223")
    ticks = "`" * (_longest_run(line) + 1)
    return f"{ticks} {line} {ticks}" if "`" in line else f"`{line}`" if line else ""


def block(words: str) -> str:
    """Any text as a block of code, which nothing in it can end."""
    fence = "`" * max(3, _longest_run(words) + 1)
    return f"\n{fence}text\n{text.clean(words)}\n{fence}\n"


def _longest_run(words: str) -> int:
    return max(map(len, re.findall("`+", words)), default=0)
