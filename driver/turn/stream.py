"""A turn whose events are iterated over, for programs that pass them on."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

from driver.events import Event
from driver.process.blocking import wait_despite_cancellation
from driver.record.result import TurnResult
from driver.turn.run import TurnHooks, check_a_stage_as_a_turn, run_journalled_turn
from engines.request import TurnRequest


class TurnStream:
    """A running turn. Iterate over it for its events, and then await `result()`.

    The turn never waits for its reader: events that have not been taken yet are kept in memory.
    """

    def __init__(self, request: TurnRequest) -> None:
        self._events: asyncio.Queue[Event | None] = asyncio.Queue()
        self._result: TurnResult | None = None
        self._planned = asyncio.Event()
        hooks = TurnHooks(planned=self._planned.set, ended=self._keep)
        self._task = asyncio.create_task(
            run_journalled_turn(request, self._events.put_nowait, hooks)
        )
        self._task.add_done_callback(self._done)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        event = await self._events.get()
        if event is None:
            self._events.put_nowait(None)  # for whoever iterates next
            raise StopAsyncIteration
        return event

    async def result(self) -> TurnResult:
        """Waits for the turn's record. For a turn that was left early, that says `cancelled`."""
        await asyncio.wait([self._task])
        return self._result or self._task.result().result

    def _keep(self, result: TurnResult) -> None:
        self._result = result

    def _done(self, task: object) -> None:
        self._planned.set()
        self._events.put_nowait(None)

    async def _begin(self) -> None:
        await self._planned.wait()
        if self._task.done():
            self._task.result()  # raises what refused it

    async def _end(self) -> None:
        self._task.cancel()
        cancellation = await wait_despite_cancellation(self._task)
        if cancellation:
            raise cancellation


@asynccontextmanager
async def stream_turn(request: TurnRequest) -> AsyncIterator[TurnStream]:
    """Runs one turn as `run_turn` does, and gives its events as an async iterator.

        async with stream_turn(request) as turn:
            async for event in turn:
                ...
            result = await turn.result()

    Leaving the block cancels a turn that still runs, and waits until its processes are gone and
    its record is written.

    Raises:
        ConfigError: On entering, if the request cannot be run here. Nothing was spent.
    """
    check_a_stage_as_a_turn(request)
    turn = TurnStream(request)
    try:
        await turn._begin()
        yield turn
    finally:
        await turn._end()
