"""Dividing what a budget has left among turns that run at once.

Each turn is given an equal share of what no running turn has been promised, as its dollar cap and
its deadline. One that uses its share up is resumed with a new share, so no money lies idle.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from driver.runs.ledger import Allowance, AskAllowance

_NOTHING = 1e-6


class Sharing:
    """One for each stage whose parts run at once."""

    def __init__(self) -> None:
        self._members = 0
        self._promised: list[Allowance] = []
        self._freed = asyncio.Event()

    @contextmanager
    def member(self) -> Iterator[None]:
        """Around a part, for as long as it may want turns."""
        self._members += 1
        try:
            yield
        finally:
            self._members -= 1

    @asynccontextmanager
    async def share(self, allowance: AskAllowance) -> AsyncIterator[Allowance]:
        """Around one turn. It waits while all that is left is promised to others."""
        while True:
            freed = self._freed
            left = await allowance()
            if freed.is_set():  # a turn ended meanwhile, and `left` may not count it
                continue
            usd = _less(left.usd, [each.usd for each in self._promised])
            seconds = _less(left.seconds, [each.seconds for each in self._promised])
            if left.used_up or not self._promised or min(usd, seconds) > _NOTHING:
                break
            await freed.wait()
        waiting = max(1, self._members - len(self._promised))
        own = Allowance(usd / waiting, seconds / waiting, left.used_up)
        self._promised.append(own)
        try:
            yield own
        finally:
            self._promised.remove(own)
            self._freed.set()
            self._freed = asyncio.Event()


def _less(left: float, promised: list[float]) -> float:
    return left if left == math.inf else left - sum(promised)
