"""Drawing progress from a thread of its own, so that a stuck stderr never holds up a watchdog."""

import io
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from driver.views.text import Screen

_REDRAW_S = 0.2
_MOST_WAITING = 10_000
_LAST_FRAME_S = 5.0


class Drawing:
    """Runs `draw` in its thread while it is entered."""

    def __init__(self) -> None:
        self.screen = Screen(sys.stderr)
        self._lines: deque[tuple[str, str | None]] = deque(maxlen=_MOST_WAITING)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self.draw, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join(_LAST_FRAME_S)

    def draw(self) -> None:
        """Draws each of the `frames`."""
        raise NotImplementedError

    def frames(self) -> Iterator[bool]:
        """Waits for each frame in turn, and says whether it is the last."""
        while not self._done.wait(_REDRAW_S):
            yield False
        yield True

    def say(self, line: str, style: str | None = None) -> None:
        """Queues a line that stays on the screen."""
        self._lines.append((line, style))

    def log(self, line: str) -> None:
        """The same for a line that only a log needs, since a terminal shows it live."""
        if not self.screen.is_terminal:
            self.say(line)

    def take_lines(self) -> list[tuple[str, str | None]]:
        """The queued lines, each with its style."""
        return [self._lines.popleft() for _ in range(len(self._lines))]

    def take_text(self) -> str:
        """The queued lines, ready to be written."""
        return "".join(f"{self.screen.line(line, style)}\n" for line, style in self.take_lines())


class RawStderr(io.TextIOBase):
    """Writes past Python's buffer, whose lock a stuck write would keep."""

    encoding = sys.stderr.encoding

    def write(self, words: str) -> int:
        """What cannot be written is dropped."""
        with suppress(OSError):
            data = words.encode(self.encoding, "replace")
            while data:
                data = data[os.write(2, data) :]
        return len(words)
