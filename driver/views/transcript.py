"""A stream as lines to read, one entry at a time, so that memory stays flat."""

import textwrap
from collections.abc import Iterator
from typing import NamedTuple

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


class Shown(NamedTuple):
    """What a person has asked to see."""

    errors: bool = False  # only what went wrong
    tool: str | None = None  # only this tool's calls
    full: bool = False  # with nothing folded


def transcript(
    playback: Playback, screen: Screen, shown: Shown, *, was_checked: bool = False
) -> Iterator[str]:
    """With `was_checked`, it is the checks that say whether the attempt succeeded."""
    previous, timed = None, playback.meta.header is not None
    for entry in entries(playback):
        if shown.errors and not entry.is_error:
            continue
        if shown.tool and (entry.tool or "").lower() != shown.tool.lower():
            continue
        if entry.call and shown.errors:
            yield from _lines(entry.call, screen, timed, shown.full)
        elif entry.call and entry.call is not previous:  # name the call that this answers
            entry.title += f": {entry.call.title}"
        yield from _lines(entry, screen, timed, shown.full)
        previous = entry
    result = playback.finish()
    if playback.meta.footer is None and is_running(playback.file):
        yield from ("", screen.line("still running; --follow tails it", "cyan"))
        return
    *facts, outcome = ending_lines(result)
    yield ""
    for fact in facts:
        yield from _paragraph(fact, "dim", screen)
    if was_checked and not result.fail:
        yield from _paragraph(outcome.replace("succeeded", "the turn ended", 1), "dim", screen)
    else:
        yield from _paragraph(outcome, "red" if result.fail else "green", screen)


def fold(body: str, most_lines: int) -> list[str]:
    """The start and the end of a long text."""
    body = body.strip("\n")
    total = body.count("\n") + 1
    if total <= most_lines:
        return body.split("\n")
    half = most_lines // 2
    head, tail = body.split("\n", half)[:half], body.rsplit("\n", half)[1:]
    return [*head, f"… {total - 2 * half:,} lines folded …", *tail]


def _paragraph(words: str, style: str, screen: Screen) -> list[str]:
    return [screen.line(line, style) for line in _wrapped(text.one_line(words), screen.width)]


def _lines(entry: Entry, screen: Screen, timed: bool, full: bool) -> Iterator[str]:
    mark, style = _LOOKS[entry.kind]
    is_output = entry.kind == "result"
    if is_output and entry.is_error:
        style = "red"
    indent = "│ " * entry.depth
    margin = _TIME_WIDTH + 1 if timed else 0
    room = screen.width - margin - len(indent)
    lines = [screen.paint(line, style) for line in _title_lines(entry, mark, room, full)]
    body_style = "dim" if is_output else style
    lines += [screen.paint(line, body_style) for line in _body_lines(entry, room, full)]
    stamp = "" if entry.at_ms is None or entry.call else text.duration(entry.at_ms / 1000)
    for line in lines:
        left = screen.paint(stamp.rjust(_TIME_WIDTH) + " ", "dim") if timed else ""
        yield left + indent + line
        stamp = ""


def _title_lines(entry: Entry, mark: str, room: int, full: bool) -> list[str]:
    if not entry.title:
        return []
    title = mark + text.one_line(entry.title)
    if full or entry.kind in ("alert", "note"):
        return _wrapped(title, room)
    return [text.fit(title, room)]


def _body_lines(entry: Entry, room: int, full: bool) -> Iterator[str]:
    if not entry.body.strip():
        return
    is_output = entry.kind == "result"
    if full:
        lines = entry.body.split("\n")
    else:
        lines = [text.fit(line, 4000) for line in fold(entry.body, _FOLDED_LINES[entry.kind])]
    for line in lines:
        shown = text.clean(line.rstrip("\r")).expandtabs(4)
        if is_output:
            shown = f"    {shown}"
        yield from [text.fit(shown, room)] if is_output and not full else _wrapped(shown, room)


def _wrapped(line: str, width: int) -> list[str]:
    if text.cells(line) <= width:
        return [line]
    wide = text.cells(line) > len(line)
    return textwrap.wrap(line, max(1, width // 2 if wide else width), break_on_hyphens=False)
