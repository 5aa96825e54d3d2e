"""Live progress on stderr: one changing line on a terminal, plain lines in a log."""

import os
import sys
import threading
import time
from collections import deque
from contextlib import AbstractContextManager, suppress
from typing import Self

from driver.events import Checked, Decided, OnEvent, StageEnded
from driver.views import text
from driver.views.entries import alert, call_title
from driver.views.reasons import reason_in
from driver.views.text import Screen
from engines import events as ev

_REDRAW_S = 0.2
_LOG_COUNTDOWN_S = 300
_MOST_WAITING = 10_000


class Progress:
    """Only its own thread writes, so that a stuck stderr can never hold up a watchdog."""

    def __init__(self, title: str = "") -> None:
        self._screen = Screen(sys.stderr)
        self._title, self._doing = title, "starting"
        self._began = time.monotonic()
        self._tokens: int | None = None
        self._until = 0.0
        self._counted_at = 0.0
        self._lines: deque[str] = deque(maxlen=_MOST_WAITING)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._draw, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join(5)

    def __call__(self, event: ev.Event) -> None:
        """Takes an event, as an `on_event`."""
        match event:
            case ev.ToolCall():
                self._doing = text.one_line(call_title(event))
                self._log(f"  {self._doing}")
            case ev.ToolResult() | ev.Started():
                self._doing = "thinking"
            case ev.Streamed():
                self._tokens = event.tokens.total
            case Decided():
                self._decided(event)
            case Checked():
                style = "dim" if event.verdict == "pass" else "yellow"
                self._say(
                    f"  check {event.verdict}: {reason_in(event.detail) or event.name}", style
                )
            case StageEnded():
                self._log(f"{event.label}: {event.outcome}")
            case _:
                trouble = alert(event)
                if trouble:
                    self._say(f"  {trouble}", "yellow")

    def _decided(self, step: Decided) -> None:
        self._title, self._doing = step.label, "starting"
        if step.engine:
            self._title += f" on {step.engine}"
        self._began, self._tokens = time.monotonic(), None
        self._until, self._counted_at = time.time() + step.wait_s, time.time()
        if step.wait_s:
            until = f"{text.duration(step.wait_s)}, until {text.clock(self._until)}"
            self._say(f"{self._title}: waiting {until} ({step.why})", "cyan")
        else:
            self._say(f"{self._title}: {step.action} ({step.why})")

    def _say(self, line: str, style: str | None = None) -> None:
        self._lines.append(self._screen.line(line, style))

    def _log(self, line: str) -> None:
        if not self._screen.is_terminal:
            self._say(line)

    def _status(self) -> str:
        left = self._until - time.time()
        if left > 0:
            return f"{self._title}: resuming in {text.duration(left)}"
        used = "" if self._tokens is None else f" · {text.tokens(self._tokens)} tokens"
        elapsed = text.duration(time.monotonic() - self._began)
        return f"{self._title} · {elapsed}{used} · {self._doing}"

    def _draw(self) -> None:
        erase = "\r\x1b[K" if self._screen.is_terminal else ""
        done = False
        while not done:
            done = self._done.wait(_REDRAW_S)
            if self._counted_at + _LOG_COUNTDOWN_S < time.time() < self._until:
                self._counted_at = time.time()
                self._log(self._status())
            out = erase + "".join(f"{self._lines.popleft()}\n" for _ in range(len(self._lines)))
            if erase and not done:
                out += self._screen.line(text.fit(self._status(), self._screen.width - 1), "cyan")
            with suppress(OSError):
                data = out.encode(sys.stderr.encoding, "replace")
                while data:  # past Python's buffer, whose lock a stuck write would keep
                    data = data[os.write(2, data) :]


def watcher_for(as_events: bool, title: str = "") -> AbstractContextManager[OnEvent]:
    """What follows a run: JSON Lines for a program, or else progress for a person."""
    if as_events:
        from driver.cli.event_lines import EventLines

        return EventLines()
    return Progress(title)
