"""What the jobs of a batch share: a budget, pauses for usage limits, and two breakers.

It all lives in one small locked file, so that a worker on any machine can read it. A pause or a
breaker holds for an *account*: one engine with one credential. Another key is another account.
"""

import asyncio
import fcntl
import logging
import os
import time
from collections.abc import Callable
from io import FileIO
from typing import TypeVar

import msgspec
from msgspec import Struct

from driver.config import adapter_of, row_of
from driver.private_files import private
from driver.process.blocking import finish_despite_cancellation
from driver.process.forks import closed_in_forks
from driver.programs.environment import cli_home
from driver.runs.history import RunHistory
from driver.runs.ledger import NOTHING, Allowance, Budget, Spent, allowance, cost_of_turn
from driver.runs.results import StageResult
from driver.runs.tries import Try
from driver.stages import policy
from driver.stages.context import HeldBack, Throttle
from driver.stages.identity import digest
from driver.store.folder import RunFolder
from driver.store.rows import TurnRow
from driver.turn.plan import choose_cli_and_payer
from engines.events import FailKind
from engines.request import ConfigError, TurnRequest
from engines.traits import Trait, fields_with

BREAKER_JOBS = 5
# Higher, since such a job loses nothing: once its check is mended, its turn is checked for free.
CHECK_BREAKER_JOBS = 10
STAGGER_S = 0.25
UNKNOWN_RESET_S = 10.0

T = TypeVar("T")

log = logging.getLogger("driver")


class _Pause(Struct):
    until: float
    one_model: bool = False
    met_by: str | None = None  # the model that was asked for; None is the CLI's default
    named: str | None = None  # the vendor's name for what the limit covers

    def covers(self, model: str | None) -> bool:
        if not self.one_model or model == self.met_by:
            return True
        return bool(self.named and model and self.named in model.lower())


class _Account(Struct):
    pauses: list[_Pause] = []
    blocked_in_a_row: int = 0
    warm: bool = False  # a turn has just succeeded, so the sign-in is fresh
    next_start: float = 0.0


class _State(Struct):
    run: str  # the run of the batch that this belongs to; empty once that is stopping
    spent: Spent
    accounts: dict[str, _Account] = {}
    check_errors_in_a_row: int = 0

    def account(self, key: str) -> _Account:
        return self.accounts.setdefault(key, _Account())


class ThrottleFile:
    """The shared file. Its methods take a lock, so they block."""

    def __init__(self, folder: RunFolder, run: str) -> None:
        self._folder, self._run = folder, run

    def reset(self) -> None:
        """Begins a run: nothing is held back, and the spending is that of the journals."""

        def begin(state: _State) -> None:
            state.run, state.spent = self._run, self._journalled()
            state.accounts, state.check_errors_in_a_row = {}, 0

        self.change(begin)

    def stop(self) -> None:
        """Tells the workers that this run is over."""
        self.change(lambda state: setattr(state, "run", ""))

    def is_current(self) -> bool:
        """Whether this run is still wanted."""
        return self.change(lambda state: state.run == self._run)

    def change(self, action: Callable[[_State], T]) -> T:
        """Calls `action` with the state, and writes back what it changed."""
        path = self._folder.throttle
        with closed_in_forks(lambda: FileIO(path, "r+b", opener=_made_if_missing)) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            before = file.readall()
            state = self._decoded(before)
            answer = action(state)
            # Padded and not truncated: one write, which a kill cannot leave half done.
            after = msgspec.json.encode(state).ljust(len(before))
            if after != before:
                file.seek(0)
                file.write(after)
            return answer

    def _decoded(self, stored: bytes) -> _State:
        try:
            return msgspec.json.decode(stored, type=_State)
        except (ValueError, RecursionError):
            if stored:
                log.warning("%s was damaged; it is made again", self._folder.throttle)
            return _State(self._run, self._journalled())

    def _journalled(self) -> Spent:
        """A cut-off attempt is added later, when its job gives it a row."""
        return sum((RunHistory(job).spent() for job in self._folder.jobs()), NOTHING)


class SharedThrottle(Throttle):
    """One job's handle on the file. `Throttle` says what each method is for."""

    def __init__(self, file: ThrottleFile, budget: Budget) -> None:
        self._file, self._budget = file, budget
        self._keys: dict[str, str] = {}
        self._served: dict[str, bool] = {}  # by account: whether it worked for this job
        self._paid = False
        self._check_could_not_run = False

    async def admit(self, request: TurnRequest) -> HeldBack | None:
        key = await self._account_of(request)

        def take_a_place(state: _State) -> float:
            # Sign-in refreshes that run side by side can log each other out.
            account = state.account(key)
            if account.warm or _held_back(state, key, request):
                return 0.0
            start = max(time.time(), account.next_start)
            account.next_start = start + STAGGER_S
            return start

        def look(state: _State) -> tuple[HeldBack | None, bool]:
            return _held_back(state, key, request), state.account(key).warm

        start = await self._change(take_a_place)
        while True:
            held_back, warm = await self._change(look)
            if held_back or warm or time.time() >= start:
                return held_back
            await asyncio.sleep(min(start - time.time(), STAGGER_S))

    async def allowance(self) -> Allowance:
        if self._budget == Budget():
            return Allowance()
        return await self._change(lambda state: allowance("batch", self._budget, state.spent))

    async def turn_ended(self, turn: TurnRow, request: TurnRequest | None) -> None:
        key = await self._account_of(request) if request else None
        self._paid |= request is not None

        def note(state: _State) -> None:
            state.spent += cost_of_turn(turn)
            if key and request:
                _note_turn(state.account(key), turn, _model_of(request))

        await self._change(note)

    async def stage_ended(self, result: StageResult, tries: list[tuple[TurnRequest, Try]]) -> None:
        self._check_could_not_run = result.cause == policy.CHECK_ERROR
        latest = {await self._account_of(request): tried for request, tried in tries}
        for key, tried in latest.items():
            if tried.fail is not FailKind.RATE_LIMITED and not tried.interrupted:
                self._served[key] = not policy.is_trouble(tried)

    async def job_ended(self) -> None:
        """Counts the job towards the breakers. Once one is open it stays open, for this run."""

        def note(state: _State) -> None:
            for key, served in self._served.items():
                account = state.account(key)
                if account.blocked_in_a_row < BREAKER_JOBS:
                    account.blocked_in_a_row = 0 if served else account.blocked_in_a_row + 1
            # A job that only checks an old turn again does not count, so a rerun gets further.
            if self._paid and state.check_errors_in_a_row < CHECK_BREAKER_JOBS:
                errors = state.check_errors_in_a_row + 1
                state.check_errors_in_a_row = errors if self._check_could_not_run else 0

        await self._change(note)

    async def _change(self, action: Callable[[_State], T]) -> T:
        return await finish_despite_cancellation(self._file.change, action)

    async def _account_of(self, request: TurnRequest) -> str:
        given = digest(
            request.model_dump(include=set(fields_with(TurnRequest, Trait.PICKS_THE_PAYER)))
        )
        if given not in self._keys:
            try:
                _, payer = await choose_cli_and_payer(request)
            except ConfigError:  # the turn itself will say why
                return request.engine
            home = cli_home(adapter_of(row_of(request.engine)).account, os.environ | request.env)
            self._keys[given] = digest([request.engine, home, msgspec.to_builtins(payer)])
        return self._keys[given]


def _made_if_missing(path: str, flags: int) -> int:
    return private(path, flags | os.O_CREAT)


def _model_of(request: TurnRequest) -> str | None:
    return row_of(request.engine).model_for(request.model)


def _note_turn(account: _Account, turn: TurnRow, model: str | None) -> None:
    fail = turn.fail
    if fail and fail.known_kind is FailKind.RATE_LIMITED:
        until = fail.resets_at or time.time() + UNKNOWN_RESET_S
        account.pauses = [pause for pause in account.pauses if pause.until > time.time()]
        account.pauses.append(_Pause(until, fail.scope == "model", model, fail.model))
        account.warm = False
    elif fail is None:
        ends = [pause.until for pause in account.pauses if pause.covers(model)]
        account.warm |= max(ends, default=0) < (turn.started_at or 0)


def _held_back(state: _State, key: str, request: TurnRequest) -> HeldBack | None:
    account = state.account(key)
    if state.check_errors_in_a_row >= CHECK_BREAKER_JOBS:
        why = f"{CHECK_BREAKER_JOBS} jobs in a row had a check that could not run; run it again"
        return HeldBack("breaker", why)
    if account.blocked_in_a_row >= BREAKER_JOBS:
        why = f"{BREAKER_JOBS} jobs in a row were blocked on {request.engine}"
        return HeldBack("breaker", why)
    model = _model_of(request)
    until = max((pause.until for pause in account.pauses if pause.covers(model)), default=0)
    if until > time.time():
        return HeldBack("paused", f"another job met the usage limit of {request.engine}", until)
    return None
