"""Placing attempts and waits on one time axis, with the idle gaps between runs taken out."""

from bisect import bisect_right
from collections.abc import Iterable


class Axis:
    """Made from the start and the end of everything that is to be shown."""

    def __init__(self, spans: Iterable[tuple[float, float]]) -> None:
        self._starts: list[float] = []
        self._offsets: list[float] = []
        self.length = 0.0
        end = float("-inf")
        for start, stop in sorted(spans):
            if start > end:
                self._starts.append(start)
                self._offsets.append(self.length)
                end = start
            self.length += max(0, stop - end)
            end = max(end, stop)

    def place(self, start: float, seconds: float) -> tuple[float, float]:
        """A span's left edge and width, in percent."""
        if not self.length:
            return 0, 0
        index = max(0, bisect_right(self._starts, start) - 1)
        left = self._offsets[index] + start - self._starts[index]
        return round(100 * left / self.length, 2), round(100 * seconds / self.length, 2)
