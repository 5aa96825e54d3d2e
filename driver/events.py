"""What `on_event` is called with: a turn's own events, and those of stages and batches.

`Event` is a union, so a type checker knows an event's attributes once its `kind` has been tested.
Later releases may add kinds.
"""

import logging
from collections.abc import Callable
from typing import ClassVar, Literal, cast

from engines import events as turn_events

Outcome = Literal["passed", "failed", "blocked", "parked", "not_run", "skipped"]

log = logging.getLogger("driver")


class Decided(turn_events.Event, tag="decision"):
    """A stage chose its next step."""

    kind: ClassVar[Literal["decision"]] = "decision"
    label: str
    """The stage's label."""
    engine: str
    """The engine that takes the step, or `""` for a command."""
    action: str
    """`attempt`, `repair`, `continue`, `command`, or `compare` for a check on another tree."""
    why: str
    """The reason, in words."""
    wait_s: float
    """How long it waits first. The step is told again, with 0, when the wait is over."""


class Checked(turn_events.Event, tag="check"):
    """A check gave its verdict."""

    kind: ClassVar[Literal["check"]] = "check"
    label: str
    """The stage's label."""
    name: str
    """The check's command, function or kind."""
    verdict: str
    """`pass`, `fail`, or `error` for a check that could not run."""
    detail: str
    """What the check said."""


class StageEnded(turn_events.Event, tag="stage"):
    """A stage ended."""

    kind: ClassVar[Literal["stage"]] = "stage"
    label: str
    """The stage's label."""
    outcome: Outcome
    """How it ended."""


class JobEnded(turn_events.Event, tag="job"):
    """A job of a batch ended."""

    kind: ClassVar[Literal["job"]] = "job"
    id: str
    """The job's id."""
    outcome: Outcome
    """How it ended."""
    cause: str | None
    """Why it did not pass."""
    done: int
    """How many of the batch's jobs have ended."""
    total: int
    """How many there are."""


class JobStarted(turn_events.Event, tag="job_started"):
    """A job of a batch began. Only `--events` gives it."""

    kind: ClassVar[Literal["job_started"]] = "job_started"
    done: int
    """How many of the batch's jobs have ended."""
    total: int
    """How many there are."""


Event = (
    turn_events.SessionNamed
    | turn_events.Started
    | turn_events.Served
    | turn_events.Text
    | turn_events.Thinking
    | turn_events.ToolCall
    | turn_events.ToolResult
    | turn_events.Denied
    | turn_events.Cut
    | turn_events.Refusal
    | turn_events.RefusalStop
    | turn_events.Swap
    | turn_events.Retry
    | turn_events.Notice
    | turn_events.Unknown
    | turn_events.Task
    | turn_events.Compaction
    | turn_events.Streamed
    | turn_events.Result
    | Decided
    | Checked
    | StageEnded
    | JobEnded
)
OnEvent = Callable[[Event], object]
OnJobEvent = Callable[[str, turn_events.Event], object]  # with the job's id


class Listener:
    """A caller's `on_event`, guarded so that its errors never harm the work."""

    def __init__(self, on_event: OnEvent | None) -> None:
        self.on_event = on_event
        self._has_failed = False

    def tell(self, event: turn_events.Event) -> None:
        """Passes the event on, unless it is mere progress. Only the first error is logged."""
        if self.on_event is None or isinstance(event, turn_events.Progress):
            return
        try:
            self.on_event(cast(Event, event))
        except Exception:
            if not self._has_failed:
                log.exception("on_event failed; the work goes on")
            self._has_failed = True
