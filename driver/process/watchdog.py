"""When a turn must be stopped. A pure state machine: it reads no clock and sends no signal."""

from typing import NamedTuple

from engines import events as ev

LINGER_S = 10.0
_MOST_OPEN = 10_000
_ONLY_PROGRESS = {ev.Progress, ev.Text, ev.Thinking}
_NO_PROGRESS = {ev.Notice, ev.Unknown, ev.SessionNamed, ev.Streamed, ev.Denied}


class Alarm(NamedTuple):
    """A moment at which to stop the process, and why."""

    at: float  # seconds since the spawn
    kind: ev.FailKind | None  # None where the turn is over and only its process is left
    detail: str


class Watchdog:
    """Follows what a turn has open, since that decides which timer applies."""

    def __init__(
        self, *, timeout_s: float, stall_s: float, tool_timeout_s: float, first_byte_s: float
    ) -> None:
        self._timeout_s = timeout_s
        self._stall_s = stall_s
        self._tool_timeout_s = tool_timeout_s
        self._first_byte_s = first_byte_s
        self._progress_at: float | None = None
        self._ended_at: float | None = None
        self._calls: dict[str, str] = {}
        self._tasks: set[str] = set()
        self._compacting = False
        self._drafting = False

    def observe(self, events: list[ev.Event], now: float) -> None:
        """Takes the events of one read, which may be none."""
        progressed = self._progress_at is None
        for event in events:
            if type(event) in _ONLY_PROGRESS:
                pass
            elif type(event) is ev.ToolResult:
                self._calls.pop(event.id, None)
            elif type(event) is ev.ToolCall:
                self._ended_at, self._drafting = None, False
                if len(self._calls) < _MOST_OPEN:
                    self._calls[event.id] = event.name
            elif type(event) is ev.Retry:
                self._drafting = False  # that reply was given up
                continue
            elif type(event) in _NO_PROGRESS or not self._change(event, now):
                continue
            progressed = True
        if progressed:
            self._progress_at = now

    def _change(self, event: ev.Event, now: float) -> bool:
        match event:
            case ev.Result(final=False):
                return False
            case ev.Result():
                self._ended_at, self._compacting = now, False
                self._drafting = False
                self._calls.clear()
            case ev.Drafting():
                self._drafting = True
            case ev.Started():
                self._ended_at = None
            case ev.Task(open=True) if len(self._tasks) < _MOST_OPEN:
                self._tasks.add(event.id)
            case ev.Task(open=False):
                self._tasks.discard(event.id)
                self._ended_at = None if self._ended_at is None else now
            case ev.Compaction():
                self._compacting = event.open
        return True

    def alarm(self) -> Alarm:
        """What is due next, if nothing more happens."""
        if self._ended_at is not None and not self._tasks:
            at = min(self._ended_at + LINGER_S, self._timeout_s)
            return Alarm(at, None, "the process lingered after its result")
        opened = self._opened()
        if self._progress_at is None:
            timer, limit, what = "first byte", self._first_byte_s, "no output"
        elif opened:
            timer, limit, what = "tool_timeout_s", self._tool_timeout_s, "no progress"
        else:
            timer, limit, what = "stall_s", self._stall_s, "no progress"
        state = f"with {opened or 'nothing'} open"
        at = (self._progress_at or 0) + limit
        if at < self._timeout_s:
            return Alarm(at, ev.FailKind.STALLED, f"{timer}: {what} for {limit:g} s, {state}")
        detail = f"timeout_s: still running after {self._timeout_s:g} s, {state}"
        return Alarm(self._timeout_s, ev.FailKind.TIMED_OUT, detail)

    def _opened(self) -> str | None:
        if self._calls:
            return f"a call to {next(reversed(self._calls.values()))}"
        if self._drafting:
            return "the input of a tool call"
        if self._compacting:
            return "compaction"
        return "a background task" if self._tasks else None
