"""Brakes that all the jobs of a batch share: one small locked file, so any worker can read it."""

import asyncio
import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from msgspec import Struct

from driver.stages.context import Brakes, Closed
from driver.stages.ledger import Allowance, Spent, allowance
from driver.stages.model import Budget
from driver.store.folder import RunFolder, write_private
from engines.fields import Json, amount, mapping

BREAKER_JOBS = 5
STAGGER_S = 0.25
UNKNOWN_RESET_S = 10.0


class _EngineState(Struct):
    paused_until: float = 0.0
    blocked_in_a_row: int = 0
    warm: bool = False  # a turn has just succeeded, so the sign-in is fresh
    next_start: float = 0.0


class _State(Struct):
    run: str  # the run of the batch that this belongs to; empty once that is stopping
    spent: Spent
    engines: dict[str, _EngineState] = {}

    def of(self, engine: str) -> _EngineState:
        return self.engines.setdefault(engine, _EngineState())


class SharedBrakes(Brakes):
    """One job's handle on the brakes."""

    def __init__(self, folder: RunFolder, budget: Budget) -> None:
        self._file, self._budget = folder.brakes, budget
        self._served: dict[str, bool] = {}

    def reset(self, run: str, spent: Spent) -> None:
        write_private(self._file, msgspec.json.encode(_State(run, spent)))

    def stop(self) -> None:
        with self._state() as state:
            state.run = ""

    def current_run(self) -> str:
        with self._state() as state:
            return state.run

    async def admit(self, engine: str) -> Closed | None:
        with self._state() as state:
            mine, now = state.of(engine), time.time()
            if (closed := _closed(engine, mine)) or mine.warm:
                return closed
            # Sign-in refreshes that run side by side can log each other out.
            start = max(now, mine.next_start)
            mine.next_start = start + STAGGER_S
        while (left := start - time.time()) > 0:
            await asyncio.sleep(min(left, STAGGER_S))
            with self._state() as state:
                if (closed := _closed(engine, state.of(engine))) or state.of(engine).warm:
                    return closed
        return None

    def allowance(self) -> Allowance:
        if self._budget == Budget():
            return Allowance()
        with self._state() as state:
            return allowance("batch", self._budget, state.spent)

    def saw(self, turn: Json) -> None:
        fail = mapping(turn.get("fail"))
        with self._state() as state:
            state.spent.add(turn)
            mine = state.of(str(turn.get("engine")))
            if fail.get("kind") == "rate_limited":
                until = amount(fail.get("resets_at")) or time.time() + UNKNOWN_RESET_S
                mine.paused_until, mine.warm = max(mine.paused_until, until), False
            elif not fail and mine.paused_until < (amount(turn.get("started_at")) or 0):
                mine.warm = True

    def engine_served(self, engine: str, served: bool) -> None:
        self._served[engine] = served

    def job_ended(self) -> None:
        with self._state() as state:
            for engine, served in self._served.items():
                mine = state.of(engine)
                if mine.blocked_in_a_row < BREAKER_JOBS:  # once open, it stays open
                    mine.blocked_in_a_row = 0 if served else mine.blocked_in_a_row + 1

    @contextmanager
    def _state(self) -> Iterator[_State]:
        with self._file.open("r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            before = file.readall()
            state = msgspec.json.decode(before, type=_State)
            yield state
            # Padded and not truncated: one write, which a kill cannot leave half done.
            if (after := msgspec.json.encode(state).ljust(len(before))) != before:
                file.seek(0)
                file.write(after)


def _closed(engine: str, state: _EngineState) -> Closed | None:
    if state.blocked_in_a_row >= BREAKER_JOBS:
        return Closed(f"{BREAKER_JOBS} jobs in a row were blocked on {engine}", None)
    if state.paused_until > time.time():
        return Closed(f"another job met the usage limit of {engine}", state.paused_until)
    return None
