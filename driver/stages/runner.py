"""Running one stage to its end. This is the thin part that does the I/O.

It asks the policy for a step, carries it out, and journals what happened. It decides nothing from
memory: all that it knows is the state that those rows add up to.
"""

import asyncio
import logging
import math
import random
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from msgspec.structs import asdict, replace

from driver.checks.base import Submission
from driver.checks.runner import CheckRunner
from driver.checks.tests.guard import TestGuard
from driver.config import adapter_of, row_of
from driver.events import Decided, StageEnded
from driver.process.blocking import finish_despite_cancellation, in_a_thread
from driver.process.view import View
from driver.record.result import TurnResult
from driver.runs.answers import Answer
from driver.runs.labels import JUDGE_SUFFIX
from driver.runs.ledger import Allowance, allowance
from driver.runs.results import StageResult, result_of
from driver.runs.tries import Step, Try
from driver.sandbox.terms import Setting
from driver.stages import advice, endings, gate, person, policy
from driver.stages.context import HeldBack, RunContext
from driver.stages.endings import Ended
from driver.stages.kinds.base import StageKind
from driver.stages.model import Stage, budget_of
from driver.stages.paying_keys import env_for
from driver.stages.policy import End, Response
from driver.stages.prepare import prepare_stage
from driver.stages.prepared import PreparedStage
from driver.stages.procedure import Procedure
from driver.stages.prompts import message_for
from driver.stages.rerun import Keep, StartAgain, plan_by_looking
from driver.stages.rounds import open_stage, start_round
from driver.stages.setup_commands import set_up_first
from driver.stages.workplaces.in_place import InPlace
from driver.store.rows import DecisionRow, SkipRow, WaitRow
from driver.turn.recorded import sha256_of_text
from driver.turn.run import run_journalled_turn
from engines.events import FailKind
from engines.request import ConfigError, TurnRequest

BUDGET = FailKind.LIMIT_REACHED.value
BREAKER = "breaker_open"
_WAIT_SLICE_S = 5.0

log = logging.getLogger("driver")


class StageRunner:
    """One run of one stage."""

    def __init__(
        self,
        stage: PreparedStage,
        context: RunContext,
        payer: Stage | None = None,
        procedure: Procedure | None = None,
    ) -> None:
        """`payer` is the stage whose judge or part this is, and whose budget it draws on."""
        self._stage, self._context, self._procedure = stage, context, procedure
        self._payer = payer or stage.stage
        self._label = stage.stage.label
        self._journal = context.history.journal(self._label)
        self._rules = policy.Rules(
            rungs=len(stage.rungs),
            attempts=stage.stage.attempts,
            repairs=stage.stage.repairs,
            backoff_s=stage.stage.backoff_s,
            max_wait_s=stage.stage.max_wait_s,
            patient="attempts" not in self._payer.model_fields_set,
            takes_turns=procedure is None or procedure.turns_may_follow,
        )
        self._result: TurnResult | None = None  # of the last turn, to save reading its stream

    async def run(self) -> Ended:
        """Ends with a result whatever happens, unless it is cancelled."""
        stage, journal, context = self._stage, self._journal, self._context
        try:
            kept = await finish_despite_cancellation(open_stage, stage, journal, context)
            if kept:
                ended = await in_a_thread(endings.kept, kept, self._label, context.history)
            else:
                end = await self._set_up_the_checkout()
                while end is None:
                    end = await self._advance()
                ended = await self._close(end)
            context.workplace.stage_ended(stage, journal.state)
            if context.file_watch:
                await finish_despite_cancellation(context.file_watch.watch, journal, stage.cwd)
        except OSError as error:  # unrecorded work could be paid for again and again
            end = End("blocked", "run_folder", f"the stage's files could not be kept: {error}")
            row = endings.end_row(end, self._result, stage, journal.state, context.history)
            ended = Ended(row, result_of(row, context.history, answer=_answer_of(self._result)))
        log.debug("%s: %s (%s)", self._label, ended.row.outcome, ended.row.cause or "no fault")
        context.listener.tell(StageEnded(self._label, ended.row.outcome))
        return ended

    async def would_be_kept(self) -> bool:
        """Whether it has a pass that still stands. This runs nothing."""
        await finish_despite_cancellation(self._context.upgrade, self._stage, self._journal)
        args = (self._stage, self._journal.state, self._context.folder, self._context.workplace)
        return isinstance(await in_a_thread(plan_by_looking, *args), Keep)

    async def give_up(self, end: End) -> None:
        """Journals the end of a run that was cancelled for good, with what it cost and changed."""
        context = self._context
        for label in (self._label + JUDGE_SUFFIX, self._label):
            for turn in await finish_despite_cancellation(context.history.catch_up, label):
                await context.throttle.turn_ended(turn, None)
        state = self._journal.state
        if state.start and state.end is None:
            await finish_despite_cancellation(context.workplace.after_turn, self._journal)
            await self._close(end)

    async def _set_up_the_checkout(self) -> End | None:
        context = self._context
        problem = await set_up_first(self._stage, self._journal.state, context)
        while context.set_ups and not problem:
            problem = await context.set_ups.pop(0)()
        return End("blocked", policy.CHECK_ERROR, problem) if problem else None

    async def _close(self, end: End) -> Ended:
        stage, journal, context = self._stage, self._journal, self._context
        # A rerun then goes on from here, where otherwise it starts a new round.
        still_open = end.outcome in ("parked", "not_run") or end.cause == policy.CHECK_ERROR
        if end.cause == BUDGET and (await self._allowance()).used_up:
            still_open = True

        def close() -> Ended:
            reused = end.outcome == "passed" and journal.state.accepted is not None
            turn = self._result or endings.last_turn(journal.state, context.folder)
            row = endings.end_row(end, turn, stage, journal.state, context.history)
            row.open, answer = still_open, _answer_of(turn)
            endings.close_round(row, answer, stage, journal, context)
            return Ended(row, result_of(row, context.history, reused=reused, answer=answer))

        ended = await finish_despite_cancellation(close)
        tries = [tried for tried in journal.state.tries if _is_from_this_run(tried)]
        with_rungs = [(stage.rungs[tried.step.rung], tried) for tried in tries]
        await context.throttle.stage_ended(ended.result, with_rungs)
        return ended

    async def _advance(self) -> End | None:
        """Does the one thing that the journal calls for next. None if the stage then goes on."""
        state = self._journal.state
        if gate.has_every_pass(self._stage, state):
            args = (self._stage, state, self._context.workplace)
            return await finish_despite_cancellation(gate.decide, *args)
        if state.awaits_checks:
            return await self._check()
        if self._procedure and not state.tries:
            return await self._follow(self._procedure)
        if state.waits_on and state.awaits_reply and self._context.is_rehearsal:
            await finish_despite_cancellation(person.reply_for_a_rehearsal, self._journal)
            return None
        step = policy.next_step(self._rules, state.tries, time.time(), random.random())
        if isinstance(step, End):
            return await self._with_its_true_cause(step)
        if not state.tries and state.start:
            step = replace(step, why=state.start.why)
        return await self._out_of_budget() or await self._take_baselines() or await self._take(step)

    async def _take_baselines(self) -> End | None:
        """Before the round's first turn, which may change what no tree holds."""
        stage, journal = self._stage, self._journal
        if journal.state.tries:
            return None
        async with aclosing(TestGuard(stage, journal, self._context)) as guard:
            problem = await guard.take_baselines((await self._allowance()).seconds)
        return End("blocked", policy.CHECK_ERROR, problem) if problem else None

    async def _follow(self, procedure: Procedure) -> End | None:
        workplace, journal = self._context.workplace, self._journal
        step = Step("continue", 0, "its own work")
        await finish_despite_cancellation(workplace.before_turn, self._stage, journal, step)
        async with self._watching_the_folder():
            end = await procedure.run(journal, self._allowance)
        await finish_despite_cancellation(workplace.after_turn, journal)
        if end and end.why is None:
            return await self._out_of_budget() or end
        return end

    async def _check(self) -> End | None:
        """Gives the last try its verdict or a mended tree, or returns the End that came first."""
        stage, journal, context = self._stage, self._journal, self._context
        if self._result is None:
            self._result = await in_a_thread(endings.last_turn, journal.state, context.folder)
        if self._result is None or self._result.fail:
            await self._start_again(StartAgain("the last turn's stream is damaged", same_work=True))
            return None
        await finish_despite_cancellation(context.workplace.before_checks, stage, journal)
        guard = TestGuard(stage, journal, context)
        work = Submission(stage, journal, context, self._result, self._run_judge, guard)
        checks = CheckRunner(work)
        async with self._watching_the_folder():
            end = await checks.run(self._allowance)
        state = journal.state
        if state.tries[-1].check == "fail" and state.folder_replaced:
            await self._start_again(StartAgain("a check fails on the files as they are now"))
        elif state.tries[-1].check == "fail" and state.checked_again:
            await self._start_again(StartAgain("the last run's work still fails", same_work=True))
        return end and await self._with_its_true_cause(end)

    async def _start_again(self, plan: StartAgain) -> None:
        self._result = None
        await finish_despite_cancellation(
            start_round, self._stage, self._journal, plan, self._context.workplace
        )

    async def _run_judge(self, judge: Stage, earlier: str) -> StageResult:
        # A judge only reads, wherever that is.
        context = replace(self._context, workplace=InPlace(self._context.folder))
        folder, site = context.folder, context.site
        prepared = prepare_stage(
            StageKind(judge), earlier, folder, context.pipeline, site, is_guest=True
        )
        prepared.secrets, prepared.keys = self._stage.secrets, self._stage.keys
        return (await StageRunner(prepared, context, self._payer).run()).result

    async def _take(self, step: Step) -> End | None:
        """Adds one try to the round, unless the budget runs out or no check could follow it."""
        rung = self._stage.rungs[step.rung]
        if step.wait_s:
            wait_s = round(step.wait_s, 3)
            await self._journal.write(WaitRow(label=self._label, why=step.why, wait_s=wait_s))
            self._announce(step)
            await _sleep_until(time.time() + step.wait_s)
        held_back = await self._context.throttle.admit(rung)
        if held_back:
            await self._skip(step, held_back)
            return None
        stage, journal, context = self._stage, self._journal, self._context
        async with context.sharing.share(self._allowance) as left:
            if left.used_up:
                return None
            await finish_despite_cancellation(context.workplace.before_turn, stage, journal, step)
            problem = await in_a_thread(advice.why_a_check_cannot_start, stage, context)
            if problem:
                return End("blocked", policy.CHECK_ERROR, problem)
            setting = await in_a_thread(context.setting_for, stage)
            await self._run_turn(step, self._request(step, rung, left, setting.view), setting)
        await finish_despite_cancellation(context.workplace.after_turn, journal)
        return None

    async def _run_turn(self, step: Step, request: TurnRequest, setting: Setting) -> None:
        rung, context = self._stage.rungs[step.rung], self._context
        approved = self._journal.state.approved_call
        await self._journal.write(_decision(step, request, rung))
        self._announce(replace(step, wait_s=0.0))
        try:
            async with self._watching_the_folder():
                ended = await run_journalled_turn(
                    request,
                    context.listener.on_event,
                    setting=setting,
                    approved=approved.digest if approved else None,
                )
        except ConfigError as error:
            await self._skip(step, HeldBack("refused", self._stage.secrets.mask(str(error))))
            return
        self._result = ended.result
        if ended.row is None:
            raise OSError(ended.result.stream.reason)
        self._journal.take(ended.row)
        await self._context.throttle.turn_ended(ended.row, rung)

    async def _skip(self, step: Step, held_back: HeldBack) -> None:
        log.debug("%s: rung %d is skipped: %s", self._label, step.rung, held_back.why)
        fields = asdict(step) | held_back._asdict()
        row = SkipRow(label=self._label, **fields)
        await self._journal.write(row)

    def _announce(self, step: Step) -> None:
        engine = self._stage.rungs[step.rung].engine
        words = f"after {step.wait_s:.0f} s" if step.wait_s else "now"
        log.debug("%s: %s on %s %s: %s", self._label, step.action, engine, words, step.why)
        self._context.listener.tell(
            Decided(self._label, engine, step.action, step.why, step.wait_s)
        )

    def _request(
        self, step: Step, rung: TurnRequest, left: Allowance, view: View | None
    ) -> TurnRequest:
        folder, state = self._context.folder, self._journal.state
        repaired = state.turns[-1] if step.action == "repair" else None
        if repaired and repaired.label == self._label:
            attempt = repaired.attempt
            repair = folder.next_repair(self._label, attempt, repaired.repair + 1)
        else:
            attempt, repair = folder.next_attempt(self._label), 0
        engine = adapter_of(row_of(rung.engine))
        capped = left.usd < math.inf and "max_cost_usd" in engine.capabilities.options
        lost = any(policy.RESPONSES[tried.fail] is Response.START_AFRESH for tried in state.tries)
        lost = lost or (self._context.is_a_follow_up and bool(state.turns))
        message = message_for(step, rung.message, state)
        as_seen = view.text if view else str
        update = {
            "message": as_seen(message),
            "system_prompt": rung.system_prompt and as_seen(rung.system_prompt),
            "resume": step.session or (None if lost else rung.resume),
            "track_changes": True if self._must_track(rung) else rung.track_changes,
            "env": env_for(rung.engine, rung.env, self._stage.keys),
            "images": [] if step.action == "repair" else rung.images,  # its session has them
            "run_dir": folder.run_dir,
            "attempt": attempt,
            "repair": repair,
            "timeout_s": min(rung.timeout_s, left.seconds),
            "max_cost_usd": left.usd if capped else None,
        }
        return rung.model_copy(update=update)

    def _must_track(self, rung: TurnRequest) -> bool:
        """Outside git, tracking is off unless something needs it."""
        for_checks = self._stage.stage.needs_tracking or self._journal.state.has_baseline
        needed = for_checks or self._context.workspace.resets or rung.protect
        return bool(needed) and rung.access != "read" and rung.track_changes is None

    @asynccontextmanager
    async def _watching_the_folder(self) -> AsyncIterator[None]:
        """Around whatever runs the agent, or the code that it wrote."""
        overlays = self._stage.overlays.trusted.values()

        def look() -> None:
            for trusted in overlays:
                trusted.after_turn()
            if self._context.file_watch:
                self._context.file_watch.look_after(self._label)

        for trusted in overlays:
            await finish_despite_cancellation(trusted.before_turn)
        try:
            yield
        finally:
            await finish_despite_cancellation(look)

    async def _allowance(self) -> Allowance:
        spent = self._context.history.spent_by_stage(self._payer.label)
        own = allowance("stage", budget_of(self._payer), spent)
        return await self._context.throttle.allowance() & own & self._context.ledger.allowance()

    async def _out_of_budget(self) -> End | None:
        why = (await self._allowance()).used_up
        if why is None:
            return None
        by_the_batch = (await self._context.throttle.allowance()).used_up
        began = (self._journal.state.turns or self._journal.state.spans) and not by_the_batch
        return End("failed" if began else "not_run", BUDGET, why)

    async def _with_its_true_cause(self, end: End) -> End:
        """The policy sees neither the budgets, nor a batch's breaker, nor what checks are given."""
        state = self._journal.state
        if state.waits_on:
            run_dir = self._context.folder.run_dir
            return replace(end, why=person.what_to_do(state.waits_on, self._journal, run_dir))
        said = self._result.text if self._result else ""
        if (end.why or "").startswith("no file was changed") and said.strip():
            hints = (person.IF_IT_ASKED,) if end.why == policy.ONLY_ASKED else ()
            return replace(end, why=person.last_words(said), advice=hints)
        if end.cause in (policy.CHECK_FAILED, policy.CHECK_ERROR, policy.SANDBOX):
            args = (self._stage, state, self._context)
            end = replace(end, advice=await in_a_thread(advice.after_a_failed_check, *args))
        out_of_time = end.cause == policy.CHECK_ERROR and (await self._allowance()).seconds <= 0
        if end.cause == BUDGET or out_of_time:
            return await self._out_of_budget() or end
        if end.outcome == "blocked" and state.tries[-1].skipped == "breaker":
            return End("blocked" if state.turns else "not_run", BREAKER, end.why)
        return end


def _answer_of(turn: TurnResult | None) -> Answer:
    return Answer(turn.text, turn.output) if turn else Answer()


def _is_from_this_run(tried: Try) -> bool:
    return not tried.earlier_run and not tried.work and tried.skipped in (None, "refused")


def _decision(step: Step, request: TurnRequest, rung: TurnRequest) -> DecisionRow:
    return DecisionRow(
        label=request.label,
        **asdict(step),
        attempt=request.attempt or 0,
        repair=request.repair,
        cap_usd=request.max_cost_usd,
        deadline_is_budget=request.timeout_s < rung.timeout_s,
        message_sha256=sha256_of_text(request.message),
    )


async def _sleep_until(moment: float) -> None:
    """By the wall clock, since a limit lifts while a laptop sleeps."""
    while time.time() < moment:
        await asyncio.sleep(min(moment - time.time(), _WAIT_SLICE_S))
