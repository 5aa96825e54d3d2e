"""A run as one HTML page with no script and no network use."""

import os
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path

import jinja2
from msgspec import Struct

from driver import secrets
from driver.record.replay import Playback
from driver.views import status, text
from driver.views.entries import Entry, ending_lines, entries
from driver.views.runs import Attempt, Run, totals_of
from driver.views.timeline import Axis
from driver.views.transcript import fold

PAGE_ENTRIES = 40_000  # shared out among the attempts
_ENTRIES_EACH = (20, 1000)
_PAGE_CHARS = 20_000_000
_SLICES = 200


class _Detail(Struct):
    attempt: Attempt
    entries: list[Entry] = []
    ending: list[str] = []
    tool_spans: list[tuple[float, float]] = []  # left and width, in percent of the attempt
    alerts: list[float] = []


def render(run: Run) -> str:
    known = secrets.Secrets(secrets.own_secrets()).fingerprints(salt="")
    most = min(max(PAGE_ENTRIES // max(1, len(run.attempts)), _ENTRIES_EACH[0]), _ENTRIES_EACH[1])
    chars = min(4000, max(300, _PAGE_CHARS // (most * max(1, len(run.attempts)))))
    calls: Counter[str] = Counter()
    errors: Counter[str] = Counter()
    details = [_detail(attempt, most, chars, known, calls, errors) for attempt in run.attempts]
    spans = [(a.started_at, a.wall_s or 0) for a in run.attempts if a.started_at]
    spans += [(wait.started_at, wait.wait_s) for wait in run.waits]
    rows = [(d.attempt.started_at or 0, n, d, None) for n, d in enumerate(details)]
    by_stage: dict[str, list[Attempt]] = {}
    for attempt in run.attempts:
        by_stage.setdefault(attempt.label, []).append(attempt)
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: text.clean(value) if type(value) is str else value,
    )
    page = environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    return page.render(
        run=run,
        headline=_headline(run),
        totals=totals_of(run.attempts),
        rows=sorted(
            [*rows, *((w.started_at, -1, None, w) for w in run.waits)], key=lambda r: r[:2]
        ),
        numbers={attempt.stream: number for number, attempt in enumerate(run.attempts)},
        axis=Axis((start, start + seconds) for start, seconds in spans),
        by_stage={label: totals_of(attempts) for label, attempts in by_stage.items()},
        tools=[(name, number, errors[name]) for name, number in calls.most_common(100)],
        text=text,
        status=status,
    )


def _headline(run: Run) -> tuple[str, str]:
    """What happened, and the word that gives it its colour."""
    noun, outcomes = "attempt", [str(attempt.state) for attempt in run.attempts]
    if ends := run.jobs or run.stages:
        noun, outcomes = "job" if run.jobs else "stage", [end.outcome for end in ends]
    counts = Counter(outcomes)
    if run.active:
        counts.setdefault("running", 0)
    order = ("running", "failed", "blocked", "cut off", "parked", "not_run", "recovered")
    worst = next((word for word in order if word in counts), "ok")
    said = ", ".join(f"{n:,} {word}" for word, n in counts.most_common() if n) or "none yet"
    return f"{text.counted(len(outcomes), noun)}: {said}{', still running' * run.active}", worst


def _detail(
    attempt: Attempt,
    most: int,
    chars: int,
    known: list[secrets.Fingerprint],
    calls: Counter[str],
    errors: Counter[str],
) -> _Detail:
    detail = _Detail(attempt)
    if not os.path.isfile(attempt.stream):
        detail.ending = ["the stream is missing"]
        return detail
    playback = Playback(Path(attempt.stream))
    known = known + (playback.meta.header.secrets if playback.meta.header else [])
    tail: deque[Entry] = deque(maxlen=most // 2)
    busy: set[int] = set()
    alerts, seen = set(), 0

    def slice_of(at_ms: int | None) -> int:
        whole_ms = 1000 * (attempt.wall_s or 0)
        return min(_SLICES, int(_SLICES * at_ms / whole_ms)) if at_ms and whole_ms else _SLICES

    for seen, entry in enumerate(entries(playback), 1):
        if entry.call:
            busy.update(range(slice_of(entry.call.at_ms), slice_of(entry.at_ms)))
            errors[entry.tool or ""] += entry.is_error
        elif entry.tool:
            calls[entry.tool] += 1
        elif entry.kind == "alert" and attempt.wall_s:
            alerts.add(slice_of(entry.at_ms))
        (detail.entries if seen <= most // 2 else tail).append(entry)
    if (skipped := seen - len(detail.entries) - len(tail)) > 0:
        detail.entries.append(Entry("note", None, f"{skipped:,} entries are left out of this page"))
    detail.entries = list(_shortened([*detail.entries, *tail], chars, known))
    ending = ["still running"] if attempt.state == "running" else ending_lines(playback.finish())
    detail.ending = secrets.mask_found(ending, known)
    detail.tool_spans = list(_runs(busy)) if attempt.wall_s else []
    detail.alerts = [100 * at / _SLICES for at in sorted(alerts)]
    return detail


def _shortened(kept: list[Entry], chars: int, known: list[secrets.Fingerprint]) -> Iterator[Entry]:
    """Masks before it cuts, so that no part of a secret is left."""
    for previous, entry in zip([None, *kept], kept, strict=False):
        title = entry.title
        if entry.call and entry.call is not previous:
            title += f" ({entry.call.title})"
        body = "\n".join(fold(secrets.mask_found(entry.body, known), 40))
        if len(body) > chars:
            body = f"{body[: chars // 2]}\n… folded …\n{body[-chars // 2 :]}"
        title = text.fit(secrets.mask_found(title, known), 300)
        yield Entry(entry.kind, entry.at_ms, title, body, entry.depth, entry.is_error)


def _runs(slices: set[int]) -> Iterator[tuple[float, float]]:
    for start in sorted(at for at in slices if at - 1 not in slices):
        stop = next(at for at in range(start, _SLICES + 1) if at not in slices)
        yield 100 * start / _SLICES, 100 * (stop - start) / _SLICES
