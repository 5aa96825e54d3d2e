"""A batch's progress on stderr: a live table on a terminal, and plain lines in a log."""

import time
from collections import Counter

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from driver.cli.drawing import Drawing, RawStderr
from driver.events import Checked, Decided, JobEnded, JobStarted
from driver.views import text
from driver.views.entries import call_title
from driver.views.text import STYLES
from engines import events as ev

_MOST_SHOWN = 15


class _Running:
    def __init__(self) -> None:
        self.began = time.monotonic()
        self.stage, self.doing = "", "starting"


class BatchProgress(Drawing):
    """Shows how many jobs have ended, and what the running ones are doing."""

    def __init__(self) -> None:
        super().__init__()
        self._running: dict[str, _Running] = {}
        self._counts: Counter[str] = Counter()
        self._ended = self._total = 0

    def __call__(self, event: ev.Event) -> None:
        """Takes the batch's own events, as an `on_event`."""
        if isinstance(event, JobEnded):
            self._running.pop(event.id, None)
            self._counts[event.outcome] += 1
            self._ended, self._total = event.done, event.total
            line = f"[{event.done}/{event.total}] {event.id}: {event.outcome}"
            if event.outcome != "passed":
                self.say(f"{line} ({event.cause})", STYLES[event.outcome])
            else:
                self.log(line)

    def of_job(self, job: str, event: ev.Event) -> None:
        """Takes an event from inside one job."""
        running = self._running.setdefault(job, _Running())
        match event:
            case JobStarted():
                self._ended, self._total = event.done, event.total
            case Decided():
                wait = f"waiting until {text.clock(time.time() + event.wait_s)}"
                running.stage, running.doing = event.label, wait if event.wait_s else event.action
                if event.wait_s:
                    self.log(f"{job}/{event.label}: {wait} ({event.why})")
            case ev.ToolCall():
                running.doing = call_title(event)
            case ev.ToolResult() | ev.Started():
                running.doing = "thinking"
            case ev.Result() | Checked():
                running.doing = "checking"

    def draw(self) -> None:
        """A log gets only the lines that stay."""
        if self.screen.is_terminal:
            self._draw_live()
            return
        for _ in self.frames():
            RawStderr().write(self.take_text())

    def _draw_live(self) -> None:
        console = Console(file=RawStderr(), force_terminal=True, width=self.screen.width)  # type: ignore[arg-type]
        no_redirects = {"redirect_stdout": False, "redirect_stderr": False}
        with Live(console=console, auto_refresh=False, transient=True, **no_redirects) as live:  # type: ignore[arg-type]
            for _ in self.frames():
                for line, style in self.take_lines():
                    console.print(Text(text.one_line(line), style or ""))
                live.update(self._picture(), refresh=True)

    def _picture(self) -> Group:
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
        for width in (20, 16, 7, max(10, self.screen.width - 50)):
            jobs.add_column(max_width=width, no_wrap=True)
        for name, job in running[:_MOST_SHOWN]:
            cells = (name, job.stage, text.duration(time.monotonic() - job.began), job.doing)
            jobs.add_row(*(Text(text.one_line(cell), "cyan") for cell in cells))
        return Group(top, jobs)
