"""Making a turn wait until the program has the descriptors to see it through.

Turns of every thread and event loop stand in one line, and only the first of them looks at how many
descriptors are free. It waits for as long as other turns run, since each of those will give some
back. With no other turn to wait for, it is refused.
"""

import asyncio
import errno
import math
import os
import resource
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager

from driver import shortage
from engines.request import ConfigError

# A running turn holds about ten. It needs as many again while it starts its CLI or runs git.
_TO_START = 24
_TO_END = 4
_LOOK_EVERY_S = 0.02


class _Line:
    def __init__(self) -> None:
        self._forget_everything()
        os.register_at_fork(after_in_child=self._forget_everything)

    @asynccontextmanager
    async def admitted(self) -> AsyncIterator[Callable[[], None]]:
        """Gives a function to call once the turn has opened its files. Raises ConfigError."""
        ticket: Future[None] = Future()
        ticket.set_running_or_notify_cancel()  # A cancelled waiter must not cancel it.

        def has_started() -> None:
            self._claims[ticket] = _TO_END

        try:
            await self._wait_in_line(ticket)
            yield has_started
        finally:
            self._claims.pop(ticket, None)

    async def _wait_in_line(self, ticket: Future[None]) -> None:
        with self._lock:
            self._waiting.append(ticket)
            self._call_the_first()
        try:
            if not ticket.done():
                await asyncio.wrap_future(ticket)
            await self._wait_for_room()
            self._claims[ticket] = _TO_START
        finally:
            with self._lock:
                self._waiting.remove(ticket)
                self._call_the_first()

    def _call_the_first(self) -> None:
        if self._waiting and not self._waiting[0].done():
            self._waiting[0].set_result(None)

    async def _wait_for_room(self) -> None:
        pauses = shortage.pauses()
        while _free_descriptors() < _TO_START + sum(self._claims.copy().values()):
            pause = _LOOK_EVERY_S if self._claims else next(pauses, None)
            if pause is None:
                why = shortage.describe(errno.EMFILE)
                raise ConfigError(f"a turn needs {_TO_START} free descriptors, and {why}")
            await asyncio.sleep(pause)

    def _forget_everything(self) -> None:
        self._lock = threading.RLock()  # The garbage collector may end an abandoned turn.
        self._waiting: deque[Future[None]] = deque()
        self._claims: dict[Future[None], int] = {}  # how many more each admitted turn may open


def _free_descriptors() -> float:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        return math.inf
    try:
        # From Linux 6.2 the folder's size is the count, which saves listing it.
        has_a_count = os.path.isdir("/proc/self/fd") and os.stat("/proc/self/fd").st_size
        return limit - (has_a_count or len(os.listdir("/dev/fd")))
    except OSError as error:
        return 0 if shortage.shortage_in(error) else math.inf


admitted = _Line().admitted
