"""Noticing that a turn's sandbox cannot start, which the CLI itself takes for a failed command.

A turn that needs no tool runs well without the sandbox, so nothing is tried beforehand. And a
command's output proves nothing, so nothing is read into it. Instead, when the model has asked for a
command or an edit and none has worked, the sandbox is tried once with a command that cannot fail.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from driver.process.blocking import finish_despite_cancellation
from driver.process.capture import capture
from driver.process.supervisor import Program
from engines.contract import Engine, Facts
from engines.events import Event, ToolCall, ToolResult
from engines.request import ConfigError

_LOOK_EVERY_S = 3.0  # some calls that fail leave no event, only a row in the CLI's own files
_PROBE_S = 20.0
_TRIES = 3  # one can fail because another process removes a placeholder just then


class SandboxWatch:
    """Follows one turn until its sandbox is known to work, or not to."""

    def __init__(self, engine: Engine, probe: Program, facts: Callable[[], Facts]) -> None:
        """`facts` reads the CLI's own files, and is called in a thread."""
        self._engine, self._probe, self._facts = engine, probe, facts
        own_sandbox = engine.capabilities.sandboxes_commands
        self._sandboxed = ("command", "write") if own_sandbox else ("command",)
        self._calls: set[str] = set()
        self._worked = False
        self._failed = False
        self._turn_over = False
        self._changed = asyncio.Event()

    def observe(self, events: list[Event]) -> None:
        """Takes the events of one read."""
        if self._worked or self._failed:
            return
        for event in events:
            if isinstance(event, ToolCall) and event.action in self._sandboxed:
                self._calls.add(event.id)
            elif isinstance(event, ToolResult) and event.id in self._calls:
                self._failed = event.is_error
                self._worked = not event.is_error
                self._changed.set()
                return

    def turn_ended(self) -> None:
        """Makes `problem` take one last look, and return."""
        self._turn_over = True
        self._changed.set()

    async def problem(self) -> str | None:
        """Waits until it is known. Gives the cause and the cure, or None if all is well."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_EVERY_S):  # `wait_for` can lose a cancellation.
                    await self._changed.wait()
            last_look = self._turn_over
            if self._worked:
                return None
            if self._failed or (await finish_despite_cancellation(self._facts)).needed_sandbox:
                return await probe_sandbox(self._engine, self._probe)
            if last_look:
                return None


async def probe_sandbox(engine: Engine, probe: Program) -> str | None:
    """The cause and the cure if the sandbox cannot start, else None."""
    for _ in range(_TRIES):
        try:
            answer = await capture(probe, _PROBE_S)
        except ConfigError:  # no process can be started, which says nothing of the sandbox
            return None
        if not answer.code:
            return None
    return engine.sandbox_problem(answer.output)
