"""Words and numbers for people. Whatever a model or a tool wrote stays text."""

import os
import re
import shutil
import time
import unicodedata
from collections.abc import Iterable
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from driver.record.changes import Changes, ChangesFields
    from engines.events import Window

# Control characters, and the marks that make a terminal reorder a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNITS = ((10**9, "G"), (10**6, "M"), (10**3, "k"))
_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34, "cyan": 36}
# The colour of each state.
STYLES = {
    "ok": "green",
    "passed": "green",
    "recovered": "yellow",
    "asked": "yellow",
    "parked": "yellow",
    "waiting": "yellow",
    "queued": "dim",
    "running": "cyan",
    "failed": "red",
    "blocked": "red",
    "cut off": "red",
    "stopped": "yellow",
    "not_run": "dim",
    "skipped": "dim",
}


def clean(text: str) -> str:
    """The text with whatever could steer a terminal written out as an escape."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, limit: int = 2000) -> str:
    """The start of the text, cleaned, with all white space as single spaces."""
    return " ".join(clean(text[:limit]).split())


def cells(text: str) -> int:
    """How many columns of a terminal the text takes."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


def fit(text: str, width: int) -> str:
    """The text, cut to the width with an ellipsis."""
    if cells(text[: width + 1]) <= width and len(text) <= width:
        return text
    text = text[: width - 1]
    while text and cells(text) >= width:
        text = text[:-1]
    return f"{text}…"


def fit_end(text: str, width: int) -> str:
    """The same, but keeping its end, which is where most names differ."""
    return fit(text[::-1], width)[::-1]


def age(seconds: float) -> str:
    """Such as 5m, 3h or 40d."""
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f}{unit}"
    return f"{max(0, seconds):.0f}s"


def size(number: int) -> str:
    """Such as 12.3 MB."""
    for length, unit in _UNITS:
        if number >= length:
            return f"{number / length:.1f} {unit}B"
    return f"{number} B"


def duration(seconds: float | None) -> str:
    """Such as 3.1s, 2m05s or 1h30m."""
    if seconds is None:
        return "?"
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def tokens(number: int | None, *, at_least: bool = False) -> str:
    """Such as 12.3k. A lower bound ends with a plus."""
    if number is None:
        return "?"
    plus = "+" if at_least else ""
    for length, unit in _UNITS:
        if number >= length:
            return f"{number / length:.1f}{unit}{plus}"
    return f"{number}{plus}"


def dollars(usd: float | None) -> str:
    """A cost that is not zero never reads as zero."""
    if usd is None:
        return "unknown"
    return f"${usd:,.2f}" if usd >= 0.1 or not usd else f"${max(usd, 0.0001):.4f}"


def counted(number: int, noun: str) -> str:
    """Such as "1 job" or "2 jobs"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def changed(changes: "Changes | ChangesFields") -> str:
    """Such as "2 files changed, +10 -3"."""
    if not changes.files:
        return "no file changed"
    files = counted(len(changes.files), "file")
    rest = " (not all are in the patch)" if changes.truncated else ""
    return f"{files} changed, +{changes.added:,} -{changes.removed:,}{rest}"


def base(name: str | None, commit: str | None) -> str | None:
    """What a branch starts from, such as "main (1a2b3c4)"."""
    return f"{name} ({commit[:7]})" if commit else None


def clock(epoch: float) -> str:
    """A moment in the user's own time zone."""
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(epoch))


def day_and_time(epoch: float | None) -> str:
    """The same to the minute, for a column."""
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(epoch)) if epoch else "?"


class Screen:
    """How wide an output is, and whether it takes colour."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.is_terminal = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._colour = self.is_terminal and not os.environ.get("NO_COLOR")
        sized = stream.isatty() or "COLUMNS" in os.environ
        self.width = max(40, shutil.get_terminal_size().columns) if sized else 200

    def paint(self, text: str, style: str | None) -> str:
        """The text in a colour, where the screen takes one."""
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if self._colour and style else text

    def line(self, text: str, style: str | None = None) -> str:
        """One line of any text, made safe and cut to the width."""
        return self.paint(fit(clean(text).replace("\n", " ").expandtabs(4), self.width), style)

    def say(self, text: str, style: str | None = None) -> None:
        """Prints any text safely, at once."""
        print(self.paint(clean(text), style), file=self.stream, flush=True)


def quota(windows: Iterable["Window"]) -> str:
    """Such as `five hour 42% used, resets at ...`. A window that has reset since says so."""
    said = []
    for window in windows:
        words = f"{one_line(window.name).replace('_', ' ')} {window.used:.0%} used"
        if window.resets_at:
            verb = "resets" if window.resets_at > time.time() else "but was reset"
            words += f", {verb} at {clock(window.resets_at)}"
        said.append(words)
    return "; ".join(said)
