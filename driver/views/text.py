"""Words and numbers for people. Whatever a model or a tool wrote stays text."""

import os
import re
import shutil
import time
import unicodedata
from typing import TextIO

# Control characters, and the marks that make a terminal reorder a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34, "cyan": 36}


def clean(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, limit: int = 2000) -> str:
    return " ".join(clean(text[:limit]).split())


def cells(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


def fit(text: str, width: int) -> str:
    if cells(text[: width + 1]) <= width and len(text) <= width:
        return text
    text = text[: width - 1]
    while text and cells(text) >= width:
        text = text[:-1]
    return f"{text}…"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "?"
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def tokens(number: int | None, *, at_least: bool = False) -> str:
    if number is None:
        return "?"
    size, unit = next(pair for pair in _UNITS if number >= pair[0] or pair[0] == 1)
    return (f"{number / size:.1f}{unit}" if unit else str(number)) + "+" * at_least


_UNITS = ((10**9, "G"), (10**6, "M"), (10**3, "k"), (1, ""))


def dollars(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    return f"${usd:,.2f}" if usd >= 0.1 or not usd else f"${max(usd, 0.0001):.4f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def clock(epoch: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(epoch))


class Screen:
    """How wide an output is, and whether it takes colour."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.is_terminal = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._colour = self.is_terminal and not os.environ.get("NO_COLOR")
        sized = stream.isatty() or "COLUMNS" in os.environ
        self.width = max(40, shutil.get_terminal_size().columns) if sized else 200

    def paint(self, text: str, style: str | None) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self._colour and style else text

    def line(self, text: str, style: str | None = None) -> str:
        """One line of any text, made safe and cut to the width."""
        return self.paint(fit(clean(text).replace("\n", " ").expandtabs(4), self.width), style)

    def say(self, text: str, style: str | None = None) -> None:
        print(self.paint(clean(text), style), file=self.stream, flush=True)
