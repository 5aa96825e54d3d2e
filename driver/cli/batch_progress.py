"""A batch's progress on stderr: a live table on a terminal, and plain lines in a log."""

import io
import os
import sys
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from driver.events import Checked, Decided, JobEnded, JobStarted
from driver.views import text
from driver.views.entries import call_title
from driver.views.text import STYLES, Screen
from engines import events as ev

if TYPE_CHECKING:
    from rich.console import RenderableType

_REDRAW_S = 0.25
_MOST_WAITING = 10_000
_MOST_SHOWN = 15


class _Running:
    def __init__(self) -> None:
        self.began = time.monotonic()
        self.stage, self.doing = "", "starting"


class BatchProgress:
    """Only its own thread writes, so that a stuck stderr can never hold up a watchdog."""

    def __init__(self) -> None:
        self._screen = Screen(sys.stderr)
        self._running: dict[str, _Running] = {}
        self._counts: Counter[str] = Counter()
        self._ended = self._total = 0
        self._lines: deque[tuple[str, str | None]] = deque(maxlen=_MOST_WAITING)
        self._done = threading.Event()
        draw = self._draw_live if self._screen.is_terminal else self._draw_plain
        self._thread = threading.Thread(target=draw, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join(5)

    def __call__(self, event: ev.Event) -> None:
        """Takes the batch's own events, as an `on_event`."""
        if isinstance(event, JobEnded):
            self._running.pop(event.id, None)
            self._counts[event.outcome] += 1
            self._ended, self._total = event.done, event.total
            line = f"[{event.done}/{event.total}] {event.id}: {event.outcome}"
            if event.outcome != "passed":
                self._lines.append((f"{line} ({event.cause})", STYLES[event.outcome]))
            elif not self._screen.is_terminal:
                self._lines.append((line, None))

    def of_job(self, job: str, event: ev.Event) -> None:
        """Takes an event from inside one job."""
        running = self._running.setdefault(job, _Running())
        match event:
            case JobStarted():
                self._ended, self._total = event.done, event.total
            case Decided():
                wait = f"waiting until {text.clock(time.time() + event.wait_s)}"
                running.stage, running.doing = event.label, wait if event.wait_s else event.action
                if event.wait_s and not self._screen.is_terminal:
                    self._lines.append((f"{job}/{event.label}: {wait} ({event.why})", None))
            case ev.ToolCall():
                running.doing = call_title(event)
            case ev.ToolResult() | ev.Started():
                running.doing = "thinking"
            case ev.Result() | Checked():
                running.doing = "checking"

    def _draw_plain(self) -> None:
        done = False
        while not done:
            done = self._done.wait(_REDRAW_S)
            _Stderr().write(
                "".join(f"{self._screen.line(line)}\n" for line, _ in self._take_lines())
            )

    def _draw_live(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        console = Console(file=_Stderr(), force_terminal=True, width=self._screen.width)  # type: ignore[arg-type]
        no_redirects = {"redirect_stdout": False, "redirect_stderr": False}
        with Live(console=console, auto_refresh=False, transient=True, **no_redirects) as live:  # type: ignore[arg-type]
            done = False
            while not done:
                done = self._done.wait(_REDRAW_S)
                for line, style in self._take_lines():
                    console.print(Text(text.one_line(line), style or ""))
                live.update(self._picture(), refresh=True)

    def _take_lines(self) -> list[tuple[str, str | None]]:
        return [self._lines.popleft() for _ in range(len(self._lines))]

    def _picture(self) -> "RenderableType":
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        running = list(self._running.items())
        counts = [f"{number:,} {outcome}" for outcome, number in list(self._counts.items())]
        counts += [
            f"{len(running):,} running",
            f"{max(0, self._total - self._ended - len(running)):,} queued",
        ]
        top = Table.grid(padding=(0, 1))
        bar = ProgressBar(total=max(1, self._total), completed=self._ended, width=20)
        top.add_row(bar, Text(f"{self._ended:,}/{self._total:,}: {', '.join(counts)}"))
        jobs = Table.grid(padding=(0, 2))
        for width in (20, 16, 7, max(10, self._screen.width - 50)):
            jobs.add_column(max_width=width, no_wrap=True)
        for name, job in running[:_MOST_SHOWN]:
            cells = (name, job.stage, text.duration(time.monotonic() - job.began), job.doing)
            jobs.add_row(*(Text(text.one_line(cell), "cyan") for cell in cells))
        return Group(top, jobs)


class _Stderr(io.TextIOBase):
    """Writes past Python's buffer, whose lock a stuck write would keep."""

    encoding = sys.stderr.encoding

    def write(self, words: str) -> int:
        with suppress(OSError):
            data = words.encode(self.encoding, "replace")
            while data:
                data = data[os.write(2, data) :]
        return len(words)
