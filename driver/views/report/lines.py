"""The lines of one file's diff: their kinds, their numbers, and the words in which they changed.

Pygments says what kind each line is. Its lexers for the files' own languages are not used, since
they take no time limit and the text is a model's.
"""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise, takewhile

from msgspec import Struct
from pygments.lexers.diff import DiffLexer
from pygments.token import Generic

_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")
_WORD = re.compile(r"\w+|\W")
_LEXER = DiffLexer()
# The lexer takes a removed line that reads `--` for the rule of another diff format.
_KINDS = {
    Generic.Inserted: "added",
    Generic.Deleted: "removed",
    Generic.Strong: "removed",
    Generic.Subheading: "hunk",
}


class Line(Struct):
    """One line of a diff."""

    kind: str  # `added`, `removed`, `hunk` or `context`
    number: int | None  # the old one of a removed line, and otherwise the new one
    text: str
    changed: tuple[int, int] | None = None  # where it differs from the line that it replaces
    is_unusual: bool = False  # the usual change does not have it


def coloured(texts: list[str]) -> list[Line]:
    """Where some lines replace as many others, each is compared with the one in its place."""
    lines = list(_numbered(texts))
    runs = [list(run) for _, run in groupby(lines, key=lambda line: line.kind)]
    for old, new in pairwise(runs):
        if (old[0].kind, new[0].kind) == ("removed", "added") and len(old) == len(new):
            for pair in zip(old, new, strict=True):
                _find_the_change(*pair)
    return lines


def _numbered(texts: list[str]) -> Iterator[Line]:
    old = new = 0
    for text in texts:
        _, token, _ = next(iter(_LEXER.get_tokens_unprocessed(f"{text}\n")))
        line, hunk = Line(_KINDS.get(token, "context"), None, text), _HUNK.match(text)
        if hunk:
            old, new = int(hunk[1]), int(hunk[2])
        elif line.kind == "removed":
            line.number, old = old, old + 1
        elif line.kind == "added":
            line.number, new = new, new + 1
        elif text.startswith(" "):
            line.number, old, new = new, old + 1, new + 1
        yield line


def _find_the_change(old: Line, new: Line) -> None:
    """It is what lies between the words with which both lines begin, and with which both end."""
    was, now = _WORD.findall(old.text, 1), _WORD.findall(new.text, 1)
    start = _same_start(was, now)
    end = _same_start(was[len(start) :][::-1], now[len(start) :][::-1])
    before, after = "".join(start), "".join(end)
    if (before + after).strip():
        for line in (old, new):
            line.changed = 1 + len(before), len(line.text) - len(after)


def _same_start(one: list[str], other: list[str]) -> list[str]:
    pairs = zip(one, other, strict=False)
    return [word for word, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
