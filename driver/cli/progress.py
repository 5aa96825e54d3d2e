"""Live progress on stderr: one changing line on a terminal, plain lines in a log."""

import time
from contextlib import AbstractContextManager

from driver.cli.drawing import Drawing, RawStderr
from driver.events import Checked, Decided, OnEvent, StageEnded
from driver.views import text
from driver.views.entries import alert, call_title
from driver.views.reasons import reason_in
from engines import events as ev

_LOG_COUNTDOWN_S = 300


class Progress(Drawing):
    """Shows one turn, or one stage after another."""

    def __init__(self, title: str = "") -> None:
        super().__init__()
        self._title, self._doing = title, "starting"
        self._began = time.monotonic()
        self._tokens: int | None = None
        self._until = 0.0
        self._counted_at = 0.0

    def __call__(self, event: ev.Event) -> None:
        """Takes an event, as an `on_event`."""
        match event:
            case ev.ToolCall():
                self._doing = text.one_line(call_title(event))
                self.log(f"  {self._doing}")
            case ev.ToolResult() | ev.Started():
                self._doing = "thinking"
            case ev.Streamed():
                self._tokens = event.tokens.total
            case Decided():
                self._decided(event)
            case Checked():
                style = "dim" if event.verdict == "pass" else "yellow"
                self.say(f"  check {event.verdict}: {reason_in(event.detail) or event.name}", style)
            case StageEnded():
                self.log(f"{event.label}: {event.outcome}")
            case _:
                trouble = alert(event)
                if trouble:
                    self.say(f"  {trouble}", "yellow")

    def _decided(self, step: Decided) -> None:
        self._title, self._doing = step.label, "starting"
        if step.engine:
            self._title += f" on {step.engine}"
        self._began, self._tokens = time.monotonic(), None
        self._until, self._counted_at = time.time() + step.wait_s, time.time()
        if step.wait_s:
            until = f"{text.duration(step.wait_s)}, until {text.clock(self._until)}"
            self.say(f"{self._title}: waiting {until} ({step.why})", "cyan")
        else:
            self.say(f"{self._title}: {_step_in_words(step)}")

    def _status(self) -> str:
        left = self._until - time.time()
        if left > 0:
            return f"{self._title}: resuming in {text.duration(left)}"
        used = "" if self._tokens is None else f" · {text.tokens(self._tokens)} tokens"
        elapsed = text.duration(time.monotonic() - self._began)
        return f"{self._title} · {elapsed}{used} · {self._doing}"

    def draw(self) -> None:
        """On a terminal the last line is drawn anew each time."""
        erase = "\r\x1b[K" if self.screen.is_terminal else ""
        for is_last in self.frames():
            if self._counted_at + _LOG_COUNTDOWN_S < time.time() < self._until:
                self._counted_at = time.time()
                self.log(self._status())
            out = erase + self.take_text()
            if erase and not is_last:
                out += self.screen.line(text.fit(self._status(), self.screen.width - 1), "cyan")
            RawStderr().write(out)


def _step_in_words(step: Decided) -> str:
    if step.action in ("command", "compare"):
        return f"running {step.why}"
    if step.why.endswith(step.action):  # as "the first attempt" does
        return step.why
    return f"{step.action} ({step.why})"


def watcher_for(as_events: bool, title: str = "") -> AbstractContextManager[OnEvent]:
    """What follows a run: JSON Lines for a program, or else progress for a person."""
    if as_events:
        from driver.cli.event_lines import EventLines  # it loads the exporters, which is slow

        return EventLines()
    return Progress(title)
