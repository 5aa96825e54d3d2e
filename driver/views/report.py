"""A run as one HTML page with no script and no network use."""

import os
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jinja2
from msgspec import Struct

from driver import secrets
from driver.views import status, text
from driver.views.attempt_table import change_cell
from driver.views.attempts import Attempt, totals_of
from driver.views.entries import Entry, ending_lines, entries
from driver.views.masking import MaskedPlayback
from driver.views.overview import failure_groups, headline, next_commands, rows_of
from driver.views.runs import Run, Wait
from driver.views.timeline import Axis
from driver.views.transcript import fold

PAGE_ENTRIES = 40_000  # shared out among the attempts
_ENTRIES_EACH = (20, 1000)
_CHARS_EACH = (300, 4000)
_PAGE_CHARS = 20_000_000
_DIFF_CHARS_EACH = (2000, 200_000)
_PAGE_DIFF_CHARS = 10_000_000
_PAST_THE_CUT = 10_000  # read too, so that a secret which lies across the cut is found
_SLICES = 200


class _Detail(Struct):
    attempt: Attempt
    entries: list[Entry] = []
    ending: list[str] = []
    tool_spans: list[tuple[float, float]] = []  # left and width, in percent of the attempt
    alerts: list[float] = []
    diff: str = ""


class _Page:
    """Reads the attempts' streams, each within its share of the page."""

    def __init__(self, attempts: int, raw: bool) -> None:
        attempts = max(1, attempts)
        self._most_entries = _between(*_ENTRIES_EACH, PAGE_ENTRIES // attempts)
        self._most_chars = _between(*_CHARS_EACH, _PAGE_CHARS // (self._most_entries * attempts))
        self._diff_chars = _between(*_DIFF_CHARS_EACH, _PAGE_DIFF_CHARS // attempts)
        self._raw = raw
        self.calls: Counter[str] = Counter()
        self.errors: Counter[str] = Counter()

    def detail(self, attempt: Attempt) -> _Detail:
        if not os.path.isfile(attempt.stream):
            return _Detail(attempt, ending=["the stream is missing"])
        playback = MaskedPlayback(Path(attempt.stream), raw=self._raw)
        lane = _Lane(attempt.wall_s)
        kept = self._start_and_end(entries(playback), lane)
        running = attempt.state == "running"
        ending = ["still running"] if running else ending_lines(playback.finish())
        return _Detail(
            attempt,
            entries=list(_shortened(kept, self._most_chars)),
            ending=ending,
            tool_spans=list(lane.tool_spans()),
            alerts=[100 * at / _SLICES for at in sorted(lane.alerts)],
            diff=self._diff(attempt, playback.known),
        )

    def _diff(self, attempt: Attempt, known: list[secrets.Fingerprint]) -> str:
        if attempt.changes is None:
            return ""
        try:
            with open(attempt.changes.patch, encoding="utf-8", errors="replace") as file:
                start = file.read(self._diff_chars + _PAST_THE_CUT)
        except OSError:
            return "the patch is missing"
        masked: str = secrets.mask_found(start, known)
        if len(start) <= self._diff_chars:
            return masked
        # Masking shortens the text, which must not bring the unmasked end into view.
        is_whole = len(start) < self._diff_chars + _PAST_THE_CUT
        shown = self._diff_chars if is_whole else max(0, len(masked) - _PAST_THE_CUT)
        return f"{masked[:shown]}\n… `turn-driver diff {attempt.name}` prints the rest"

    def _start_and_end(self, found: Iterator[Entry], lane: "_Lane") -> list[Entry]:
        """Counts every entry, and keeps the first and the last ones."""
        half = self._most_entries // 2
        start: list[Entry] = []
        end: deque[Entry] = deque(maxlen=half)
        seen = 0
        for entry in found:
            seen += 1
            lane.add(entry)
            if entry.call and entry.is_error:
                self.errors[entry.tool or ""] += 1
            elif entry.tool and not entry.call:
                self.calls[entry.tool] += 1
            if len(start) < half:
                start.append(entry)
            else:
                end.append(entry)
        skipped = seen - len(start) - len(end)
        if skipped:
            start.append(Entry("note", None, f"{skipped:,} entries are left out of this page"))
        return [*start, *end]


class _Lane:
    """An attempt's bar on the timeline, in slices: where tools ran, and where alerts came."""

    def __init__(self, wall_s: float | None) -> None:
        self._whole_ms = 1000 * (wall_s or 0)
        self._busy: set[int] = set()
        self.alerts: set[int] = set()

    def add(self, entry: Entry) -> None:
        if not self._whole_ms:
            return
        if entry.call:
            self._busy.update(range(self._slice(entry.call.at_ms), self._slice(entry.at_ms)))
        elif entry.kind == "alert":
            self.alerts.add(self._slice(entry.at_ms))

    def tool_spans(self) -> Iterator[tuple[float, float]]:
        starts = sorted(at for at in self._busy if at - 1 not in self._busy)
        for start in starts:
            stop = next(at for at in range(start, _SLICES + 1) if at not in self._busy)
            yield 100 * start / _SLICES, 100 * (stop - start) / _SLICES

    def _slice(self, at_ms: int | None) -> int:
        return min(_SLICES, int(_SLICES * at_ms / self._whole_ms)) if at_ms else _SLICES


class _TimelineRow(NamedTuple):
    started_at: float
    number: int
    detail: _Detail | None = None
    wait: Wait | None = None


def render(run: Run, *, raw: bool = False) -> str:
    """The whole page. It reads every attempt's stream, and masks it unless `raw` is given."""
    page = _Page(len(run.attempts), raw)
    rows = [_TimelineRow(wait.started_at, -1, wait=wait) for wait in run.waits]
    spans = [(wait.started_at, wait.wait_s) for wait in run.waits]
    by_stage: dict[str, list[Attempt]] = {}
    for number, attempt in enumerate(run.attempts):
        rows.append(_TimelineRow(attempt.started_at or 0, number, page.detail(attempt)))
        by_stage.setdefault(attempt.label, []).append(attempt)
        if attempt.started_at:
            spans.append((attempt.started_at, attempt.wall_s or 0))
    rows.sort(key=lambda row: (row.started_at, row.number))
    overview = rows_of(run)
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: text.clean(value) if type(value) is str else value,
    )
    source = Path(__file__).with_name("report.html").read_text("utf-8")
    return environment.from_string(source).render(
        run=run,
        headline=headline(run, overview),
        overview=overview,
        next_commands=next_commands(run, overview),
        groups=failure_groups(run.attempts),
        change_cell=change_cell,
        totals=totals_of(run.attempts),
        rows=rows,
        numbers={attempt.stream: number for number, attempt in enumerate(run.attempts)},
        axis=Axis((start, start + seconds) for start, seconds in spans),
        by_stage={label: totals_of(attempts) for label, attempts in by_stage.items()},
        tools=[(name, number, page.errors[name]) for name, number in page.calls.most_common(100)],
        text=text,
        status=status,
    )


def _between(least: int, most: int, value: int) -> int:
    return max(least, min(most, value))


def _shortened(kept: list[Entry], chars: int) -> Iterator[Entry]:
    for previous, entry in zip([None, *kept], kept, strict=False):
        title = entry.title
        if entry.call and entry.call is not previous:
            title += f" ({entry.call.title})"
        body = "\n".join(fold(entry.body, 40))
        if len(body) > chars:
            body = f"{body[: chars // 2]}\n… folded …\n{body[-chars // 2 :]}"
        title = text.fit(title, 300)
        yield Entry(entry.kind, entry.at_ms, title, body, entry.depth, entry.is_error)
