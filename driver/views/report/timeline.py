"""Placing attempts and waits on one time axis, with the idle gaps between runs taken out."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator

from driver.views.entries import Entry

_SLICES = 200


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


class Lane:
    """An attempt's bar on the timeline, in slices: where tools ran, and where alerts came."""

    def __init__(self, wall_s: float | None) -> None:
        self._whole_ms = 1000 * (wall_s or 0)
        self._busy: set[int] = set()
        self._alerts: set[int] = set()

    def add(self, entry: Entry) -> None:
        """Takes the next entry of the attempt's transcript."""
        if not self._whole_ms:
            return
        if entry.call:
            self._busy.update(range(self._slice(entry.call.at_ms), self._slice(entry.at_ms)))
        elif entry.kind == "alert":
            self._alerts.add(self._slice(entry.at_ms))

    def tool_spans(self) -> Iterator[tuple[float, float]]:
        """The left edge and the width of each, in percent of the attempt."""
        starts = sorted(at for at in self._busy if at - 1 not in self._busy)
        for start in starts:
            stop = next(at for at in range(start, _SLICES + 1) if at not in self._busy)
            yield 100 * start / _SLICES, 100 * (stop - start) / _SLICES

    def alerts(self) -> list[float]:
        """Where each came, in percent of the attempt."""
        return [100 * at / _SLICES for at in sorted(self._alerts)]

    def _slice(self, at_ms: int | None) -> int:
        return min(_SLICES, int(_SLICES * at_ms / self._whole_ms)) if at_ms else _SLICES
