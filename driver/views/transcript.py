"""A stream as lines to read, one entry at a time, so that memory stays flat."""

import textwrap
from collections.abc import Iterator

from driver.record.replay import Playback
from driver.store.sink import is_running
from driver.views import text
from driver.views.entries import Entry, ending_lines, entries
from driver.views.text import Screen

_LOOKS = {
    "text": ("", None),
    "thinking": ("", "dim"),
    "call": ("▸ ", "cyan"),
    "result": ("  └ ", "green"),
    "note": ("· ", "dim"),
    "alert": ("! ", "yellow"),
}
_FOLDED_LINES = {"text": 60, "thinking": 6, "result": 8}
_TIME_WIDTH = 7


def transcript(
    playback: Playback,
    screen: Screen,
    *,
    errors: bool = False,
    tool: str | None = None,
    full: bool = False,
) -> Iterator[str]:
    previous, timed = None, playback.meta.header is not None
    for entry in entries(playback):
        if (errors and not entry.is_error) or (tool and (entry.tool or "").lower() != tool.lower()):
            continue
        if entry.call and errors:
            yield from _lines(entry.call, screen, timed, full)
        elif entry.call and entry.call is not previous:  # name the call that this answers
            entry.title += f": {entry.call.title}"
        yield from _lines(entry, screen, timed, full)
        previous = entry
    result = playback.finish()
    if playback.meta.footer is None and is_running(playback.file):
        yield from ("", screen.line("still running; --follow tails it", "cyan"))
        return
    *facts, outcome = ending_lines(result)
    yield ""
    for words, style in (
        *((fact, "dim") for fact in facts),
        (outcome, "red" if result.fail else "green"),
    ):
        yield from (
            screen.line(line, style) for line in _wrapped(text.one_line(words), screen.width)
        )


def fold(body: str, most_lines: int) -> list[str]:
    """The start and the end of a long text."""
    body = body.strip("\n")
    if (total := body.count("\n") + 1) <= most_lines:
        return body.split("\n")
    half = most_lines // 2
    head, tail = body.split("\n", half)[:half], body.rsplit("\n", half)[1:]
    return [*head, f"… {total - 2 * half:,} lines folded …", *tail]


def _lines(entry: Entry, screen: Screen, timed: bool, full: bool) -> Iterator[str]:
    mark, style = _LOOKS[entry.kind]
    style = "red" if entry.is_error and entry.kind == "result" else style
    stamp = "" if entry.at_ms is None or entry.call else text.duration(entry.at_ms / 1000)
    margin = _TIME_WIDTH + 1 if timed else 0
    indent = "│ " * entry.depth
    room = screen.width - margin - len(indent)
    lines = []
    if entry.title:
        title = mark + text.one_line(entry.title)
        whole = full or entry.kind in ("alert", "note")
        lines += [
            (line, style) for line in (_wrapped(title, room) if whole else [text.fit(title, room)])
        ]
    if entry.body.strip():
        is_output = entry.kind == "result"
        for line in entry.body.split("\n") if full else fold(entry.body, _FOLDED_LINES[entry.kind]):
            line = line if full else text.fit(line, 4000)
            line = "    " * is_output + text.clean(line.rstrip("\r")).expandtabs(4)
            parts = [text.fit(line, room)] if is_output and not full else _wrapped(line, room)
            lines += [(part, "dim" if is_output else style) for part in parts]
    for line, look in lines:
        left = screen.paint(stamp.rjust(_TIME_WIDTH) + " ", "dim") if timed else ""
        yield left + indent + screen.paint(line, look)
        stamp = ""


def _wrapped(line: str, width: int) -> list[str]:
    if text.cells(line) <= width:
        return [line]
    wide = text.cells(line) > len(line)
    return textwrap.wrap(line, max(1, width // 2 if wide else width), break_on_hyphens=False)
