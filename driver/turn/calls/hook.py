"""The hook of one live turn: it takes calls from the CLI, and brings the rulings back.

One CLI asks on its stdout and is answered on its stdin, which then stays open until its result. The
other starts a program for each call, which reaches the driver through `relay.py`.
"""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from driver.process.supervisor import Controls
from driver.process.watchdog import Alarm
from driver.record.meta import Meta
from driver.store.sink import Sink
from driver.turn.calls import relay
from driver.turn.calls.rulings import Rulings
from driver.turn.plan import Plan
from engines.events import CallAsked, Event, FailKind, HookSet, Result, ToolCall, ToolResult

_MOST_DENIAL_CHARS = 2000  # so that a ruling fits in an empty pipe
_PASSED_OVER = "the CLI ran a tool without calling its hook, so the turn was stopped"


class Hook:
    """`stop` says when the turn has to end."""

    def __init__(self, plan: Plan, approved: str | None, meta: Meta, sink: Sink) -> None:
        self._plan, self._meta = plan, meta
        self._rulings = Rulings(plan.request, approved, meta, sink)
        self._message = plan.command.message_after_hook
        self._controls: Controls | None = None
        self._deciding: set[asyncio.Task[None]] = set()
        self._was_called = False
        self._unasked: set[str] = set()  # the commands and edits before its first call
        self.stop: Alarm | None = None

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Around the process. If the relay cannot be made, `stop` says so."""
        with ExitStack() as stack:
            try:
                if self._message is None:
                    stack.enter_context(
                        relay.relayed(self._plan.sandbox.scratch.private, self._ask)
                    )
            except OSError as error:
                self.stop = Alarm(0, FailKind.CANNOT_START, f"the hook cannot be set up: {error}")
            try:
                yield
            finally:
                for task in self._deciding:
                    task.cancel()

    def talk(self, controls: Controls) -> None:
        """For the supervisor."""
        self._controls = controls
        controls.stdin.send(b"", is_all=self._message is None)

    def observe(self, events: list[Event]) -> None:
        """Takes the events of one read."""
        for event in events:
            match event:
                case CallAsked():
                    self._ask(event)
                case HookSet(problem=str(problem)):
                    self.stop = Alarm(0, FailKind.CANNOT_START, problem)
                case HookSet() if self._controls and self._message:
                    self._controls.stdin.send(self._message)
                case Result(final=True) if self._controls:
                    self._controls.stdin.send(b"", is_all=True)
                case ToolCall(action="command" | "write") if not self._was_called:
                    self._unasked.add(event.id)
                case ToolResult(is_error=False) if event.id in self._unasked:
                    self.stop = Alarm(0, FailKind.CANNOT_START, _PASSED_OVER)

    def _ask(self, call: CallAsked) -> None:
        self._was_called = True
        self._unasked.clear()
        task = asyncio.create_task(self._rule_on(call))
        self._deciding.add(task)
        task.add_done_callback(self._deciding.discard)

    async def _rule_on(self, call: CallAsked) -> None:
        decision = await self._rulings.decide(call)
        assert self._controls
        if decision.waits:
            assert self._meta.waits_on
            self.stop = Alarm(0, FailKind(self._meta.waits_on.ruling), "it waits for a person")
            self._controls.look_again()
            return
        denial = decision.denial and decision.denial[:_MOST_DENIAL_CHARS]
        ruling = self._plan.engine.ruling(call, denial)
        if self._message is None:
            relay.answer(self._plan.sandbox.scratch.private, call, ruling)
        else:
            self._controls.stdin.send(ruling)
