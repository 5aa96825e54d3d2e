"""Carrying out the policy's steps for one stage, until it ends."""

import asyncio
import math
import random
import time
from pathlib import Path

import msgspec

from driver.config import adapter_of, row_of
from driver.record.replay import replay
from driver.record.result import TurnResult
from driver.stages import policy
from driver.stages import state as history
from driver.stages.checks.runner import Inspection
from driver.stages.context import Context, Decided, StageEnded
from driver.stages.journal import Book
from driver.stages.ledger import Allowance, allowance, tightest
from driver.stages.model import Budget, Stage, StageResult, rungs_of
from driver.stages.policy import End, Step, Try
from driver.stages.prompts import message_for
from driver.turn.run import run_turn
from engines.events import FailKind
from engines.request import ConfigError, TurnRequest

_WAIT_SLICE_S = 5.0
BUDGET = "limit_reached"
BREAKER = "breaker_open"


class Climb:
    def __init__(self, stage: Stage, context: Context, after: str, payer: Stage | None = None):
        """`payer` is the stage that this one judges, whose budget it draws on."""
        self._stage, self._context, self._payer = stage, context, payer or stage
        self._rungs = rungs_of(stage)
        self._rules = policy.Rules(
            len(self._rungs),
            stage.attempts,
            stage.repairs,
            stage.backoff_s,
            stage.max_wait_s,
            patient="attempts" not in self._payer.model_fields_set,
        )
        self.book = Book(stage, self._rungs, context.folder, after)
        self._result: TurnResult | None = None  # of the latest turn
        self._breaker: Try | None = None

    async def run(self) -> StageResult:
        result = self.book.passed_before()
        if result is None:
            try:
                self.book.open_round(self._stage.cwd or Path())
                end = await self._climb()
                result = self._outcome(end)
                # A rerun then goes on from here, where otherwise it starts a new round.
                still_open = end.outcome in ("parked", "not_run") or end.cause == "check_error"
                self.book.close(result, still_open=still_open or self._budget_ended(end))
                self._report_engines(end)
            except OSError as error:  # unrecorded work could be paid for again and again
                why = f"the stage's files could not be kept: {error}"
                result = self._outcome(End("blocked", "run_folder", why))
        result.detail = self.book.masked(result.detail)
        self._context.tell(StageEnded(result.label, result.outcome))
        return result

    async def _climb(self) -> End:
        tries = self.book.round.tries
        unchecked = bool(tries) and tries[-1].check in (None, "error")
        while True:
            if unchecked and tries[-1].fail is None and (end := await self._check(tries[-1])):
                return end
            step = policy.next_step(self._rules, tries, time.time(), random.random())
            if isinstance(step, End):
                return self._as_budget_or_breaker(step)
            if end := self._out_of_budget():
                return end
            await self._take(step)
            unchecked = bool(tries) and tries[-1].check is None

    async def _take(self, step: Step) -> None:
        """Adds one try to the history, unless the budget runs out meanwhile."""
        rung, tries = self._rungs[step.rung], self.book.round.tries
        decided = Decided(self._stage.label, rung.engine, step.action, step.why, step.wait_s)
        if step.wait_s:
            self.book.write("wait", why=step.why, wait_s=round(step.wait_s, 3))
            self._context.tell(decided)
            await _sleep_until(time.time() + step.wait_s)
        if closed := await self._context.brakes.admit(rung.engine):
            self.book.write("skip", rung=step.rung, why=closed.why)
            kind = FailKind.RATE_LIMITED if closed.until else FailKind.CANNOT_START
            tries.append(Try(step, kind, closed.why, resets_at=closed.until))
            self._breaker = self._breaker if closed.until else tries[-1]
            return
        if (left := self._allowance()).used_up:
            return
        request = self._request(step, rung, left)
        numbers = {"attempt": request.attempt or 0, "repair": request.repair}
        self.book.write(
            "decision", **msgspec.to_builtins(step), **numbers, cap_usd=request.max_cost_usd
        )
        self._context.tell(msgspec.structs.replace(decided, wait_s=0.0))
        try:
            self._result = await run_turn(request, on_event=self._context.on_event)
        except ConfigError as error:
            tries.append(Try(step, FailKind.CANNOT_START, str(error)))
            return
        if (row := self.book.turn_row(**numbers)) is None:
            raise OSError(self._result.stream.reason)
        self._context.brakes.saw(row)
        self.book.round.turns.append(row)
        tries.append(history.tried(step, row, request.max_cost_usd))

    def _request(self, step: Step, rung: TurnRequest, left: Allowance) -> TurnRequest:
        folder, turns = self._context.folder, self.book.round.turns
        if step.action == "repair":
            attempt, repair = turns[-1]["attempt"], turns[-1]["repair"] + 1
            repair = folder.next_repair(rung.label, attempt, repair)
        else:
            attempt, repair = folder.next_attempt(rung.label), 0
        capped = left.usd < math.inf and adapter_of(row_of(rung.engine)).reports_cost
        lost = any(t.fail in policy.AFRESH for t in self.book.round.tries)
        update = {
            "message": message_for(step, rung.message),
            "resume": step.session or (None if lost else rung.resume),
            "run_dir": folder.run_dir,
            "attempt": attempt,
            "repair": repair,
            "timeout_s": min(rung.timeout_s, left.seconds),
            "max_cost_usd": left.usd if capped else None,
        }
        return rung.model_copy(update=update)

    async def _check(self, last: Try) -> End | None:
        if (result := self._latest_result()) is None or result.fail:
            last.fail, last.interrupted = FailKind.NO_RESULT, True  # its stream is gone
            return None

        async def judge(stage: Stage, after: str) -> StageResult:
            return await Climb(stage, self._context, after, self._stage).run()

        rung = self._rungs[last.step.rung]
        inspection = Inspection(self._stage, rung, self._context, self.book, result, judge)
        end = await inspection.run(last, self._allowance)
        return (self._out_of_budget() or end) if end and end.cause == BUDGET else end

    def _latest_result(self) -> TurnResult | None:
        if self._result is None and (turns := self.book.round.turns):
            stream = self._context.folder.run_dir / turns[-1]["stream"]["file"]
            self._result = replay(stream) if stream.is_file() else None
        return self._result

    def _allowance(self) -> Allowance:
        payer, context = self._payer, self._context
        own = Budget(**{name: getattr(payer, name) for name in Budget.model_fields})
        limits = (("stage", own, [payer.label]), ("pipeline", context.budget, context.labels))
        return tightest(
            context.brakes.allowance(),
            *(allowance(who, it, context.spent(*of)) for who, it, of in limits if it != Budget()),
        )

    def _out_of_budget(self) -> End | None:
        if not (why := self._allowance().used_up):
            return None
        began = self.book.round.turns and not self._context.brakes.allowance().used_up
        return End("failed" if began else "not_run", BUDGET, why)

    def _budget_ended(self, end: End) -> bool:
        return end.cause == BUDGET and self._allowance().used_up is not None

    def _as_budget_or_breaker(self, end: End) -> End:
        if end.cause == FailKind.TIMED_OUT:  # the deadline may have been the budget's
            return self._out_of_budget() or end
        if self.book.round.tries[-1] is self._breaker:
            turns = self.book.round.turns
            return End("blocked" if turns else "not_run", BREAKER, end.why)
        return end

    def _report_engines(self, end: End) -> None:
        """Tells the brakes which engines worked, and which this stage had to give up on."""
        tries = [tried for tried in self.book.round.tries if tried is not self._breaker]
        for tried in {self._rungs[t.step.rung].engine: t for t in tries}.values():
            if tried.fail is not FailKind.RATE_LIMITED and not tried.interrupted:
                stuck = policy.is_trouble(tried) or (
                    tried is tries[-1] and end.outcome == "blocked"
                )
                self._context.brakes.engine_served(self._rungs[tried.step.rung].engine, not stuck)

    def _outcome(self, end: End) -> StageResult:
        spent = self._context.spent(self._stage.label)
        result = StageResult(
            label=self._stage.label,
            outcome=end.outcome,
            cause=end.cause,
            detail=end.why,
            resets_at=end.resets_at,
            passed_after=history.passed_after(self.book.round) if end.outcome == "passed" else [],
            turns=spent.turns,
            usage=spent.usage,
            cost_usd=spent.cost_usd,
        )
        if turn := self._latest_result():
            result.text, result.output = turn.text, turn.output
            result.engine, result.session_ref = turn.engine, turn.session_ref
            result.stream = self._context.folder.relative(turn.stream.file)
        return result


async def _sleep_until(moment: float) -> None:
    """By the wall clock, since a limit lifts while a laptop sleeps."""
    while (left := moment - time.time()) > 0:
        await asyncio.sleep(min(left, _WAIT_SLICE_S))
