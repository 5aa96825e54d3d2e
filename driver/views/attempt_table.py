"""Attempts as a table that fits the screen."""

from collections.abc import Iterator
from functools import cache

from driver.record.changes import ChangesFields
from driver.views import text
from driver.views.attempts import Attempt
from driver.views.text import STYLES, Screen

_MARKS = {"ok": "✓", "recovered": "~", "asked": "?", "failed": "✗", "running": "▸", "cut off": "!"}
_HEADINGS = ("  stage", "engine", "model", "outcome", "time", "tokens", "cost", "c/r/e")
_NAME, _MODEL, _OUTCOME, _FIRST_NUMBER = 0, 2, 3, 4
_ROOM_FOR_DATES = 110
# Which columns give way on a narrow screen, in order, and down to what width.
_NARROWING = ((_NAME, 20), (_MODEL, 11), (_NAME, 10), (_MODEL, 6), (_OUTCOME, 7))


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
        "/".join("?" if number is None else str(number) for number in troubles),
    )


def change_cell(changes: ChangesFields | None) -> str:
    """Such as "2 files +10 -3"."""
    if changes is None:
        return "?"
    if not changes.files:
        return "none"
    return f"{text.counted(len(changes.files), 'file')} +{changes.added} -{changes.removed}"


def attempt_table(attempts: list[Attempt], screen: Screen) -> Iterator[str]:
    """With its headings."""
    rows = [_row(attempt) for attempt in attempts]
    headings: tuple[str, ...] = _HEADINGS
    if any(attempt.changes for attempt in attempts):
        headings = (*headings, "changed")
        rows = [(*row, change_cell(each.changes)) for row, each in zip(rows, attempts, strict=True)]
    if screen.width >= _ROOM_FOR_DATES:
        headings = (*headings, "began")
        rows = [
            (*row, text.day_and_time(each.started_at))
            for row, each in zip(rows, attempts, strict=True)
        ]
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
        cell = cell[:keep] + text.fit_end(cell[keep:], width - keep)
    cell = text.fit(cell, width)
    room = " " * (width - text.cells(cell))
    return room + cell if column >= _FIRST_NUMBER else cell + room
