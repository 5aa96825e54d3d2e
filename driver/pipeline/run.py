"""Running a pipeline: `prepare` refuses what cannot work, and `run_prepared` takes the stages.

The run holds its claim on the run folder throughout. It writes its record as it goes, and its
result is made from that record.
"""

import asyncio
import logging
import time
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from driver.errors import RunFolderBusy
from driver.events import Listener, OnEvent, Outcome, StageEnded
from driver.git_layout import root_of
from driver.ops.recovery import recover
from driver.pipeline.definition import as_it_ran, definition_of, secrets_in_stages
from driver.pipeline.mistakes import warnings_about
from driver.pipeline.model import Pipeline
from driver.pipeline.notify import Notifier, notice_of
from driver.pipeline.opened import OpenPipeline
from driver.pipeline.outlook import folder_for
from driver.pipeline.sessions import require_files_of_sessions
from driver.pipeline.validate import validate_as_written, validate_here
from driver.pipeline.workspace import follow_a_move_with_parts, validate_workspace
from driver.process.blocking import finish_despite_cancellation, in_a_thread
from driver.process.sigterm import sigterm_deferred
from driver.process.supervisor import require_a_plain_host
from driver.record.base import remember_class
from driver.runs.history import RunHistory, start_fresh
from driver.runs.ledger import Ledger
from driver.runs.outcomes import STOPPED
from driver.runs.record import RunRecord
from driver.runs.results import PipelineResult, result_of
from driver.stages.context import RunContext, Throttle
from driver.stages.endings import Ended
from driver.stages.file_watch import FileWatch
from driver.stages.kinds.registry import kind_of
from driver.stages.model import Stage
from driver.stages.runner import StageRunner
from driver.stages.workplaces.in_checkout import InCheckout
from driver.store.folder import RunFolder
from driver.store.index import note_run
from driver.store.lock import Claim, claims, hold
from driver.store.places import settle_default_run_dir
from driver.store.rows import EndRow, NotNeededRow
from driver.store.run_rows import RunBegan, RunEnded, StageReached
from driver.workspace.known import remembering
from driver.workspace.repository import Repository
from driver.workspace.site import Site
from engines.inputs import PathLike
from engines.request import ConfigError

log = logging.getLogger("driver")


class PipelinePlan(Struct):
    """A pipeline that has been validated."""

    pipeline: Pipeline
    stages: list[Stage]  # with a stand-in for each earlier answer
    folder: RunFolder
    in_default_folder: bool
    source: Repository | None  # that gets the branch


async def prepare(
    pipeline: Pipeline, run_dir: PathLike | None, *, warn: bool = True
) -> PipelinePlan:
    """Validates the whole pipeline, and writes nothing. Raises ConfigError."""
    require_a_plain_host()
    stages = await in_a_thread(pipeline.stages)
    dollar_budget = bool(pipeline.budget.max_cost_usd)
    await in_a_thread(validate_as_written, stages, dollar_budget=dollar_budget)
    for warning in await in_a_thread(warnings_about, pipeline, stages) if warn else ():
        log.warning("%s", warning)
    folder = await in_a_thread(folder_for, pipeline, stages, run_dir)
    source = await in_a_thread(validate_workspace, pipeline, stages, folder)
    await validate_here(stages, folder.run_dir)
    return PipelinePlan(pipeline, stages, folder, not (run_dir or stages[0].run_dir), source)


async def run_prepared(
    plan: PipelinePlan,
    *,
    fresh: bool = False,
    on_event: OnEvent | None = None,
    throttle: Throttle | None = None,
    shared: bool = False,
) -> PipelineResult:
    """`shared` says that this process is a worker which other runs use too."""
    pipeline, stages, folder = plan.pipeline, plan.stages, plan.folder
    if plan.in_default_folder:
        await in_a_thread(settle_default_run_dir, stages[0].cwd or Path())
        if not folder.root.is_dir():  # it may just have been renamed, after its project
            folder = await in_a_thread(folder_for, pipeline, stages, None)
    branch, labels = pipeline.workspace().branch, [stage.label for stage in stages]
    claim = Claim(run=pipeline.id_in(stages[0]), labels=labels, branch=branch, shared=shared)
    if not branch:
        cwds = [stage.cwd or Path() for stage in stages if kind_of(stage).writes()]
        claim.writes_in = [str(root_of(cwd) or cwd) for cwd in cwds]
    async with AsyncExitStack() as stack:
        stack.enter_context(sigterm_deferred())
        try:
            await stack.enter_async_context(hold(folder, claim))
        except RunFolderBusy:
            is_ours = any(each.run is None or each.branch == branch for each in claims(folder))
            if is_ours or not (plan.in_default_folder and branch):
                raise
            folder = folder.for_branch(branch)  # the same stages are running for another branch
            await stack.enter_async_context(hold(folder, claim))
        if branch:  # in place, an agent may remove the run folder with the objects in it
            stack.enter_context(remembering(folder))
        try:
            args = (plan, folder, throttle or Throttle(), Listener(on_event), fresh)
            run = await finish_despite_cancellation(_Run, *args)
        except OSError as error:
            raise folder.unwritable(error) from None
        notifier = Notifier(pipeline) if throttle is None else None  # a batch tells of its own jobs
        result = await run.run()
    if notifier:
        await notifier.tell(notice_of(result, branch))
    return result


class _Run:
    """One run, under its claim. Making one mends what a dead driver left, so it blocks."""

    def __init__(
        self,
        plan: PipelinePlan,
        folder: RunFolder,
        throttle: Throttle,
        listener: Listener,
        fresh: bool,
    ) -> None:
        self._history = RunHistory(folder, report=True)
        self._open = opened = OpenPipeline(plan.pipeline, plan.stages, self._history, plan.source)
        pipeline, workplace, history = opened.pipeline, opened.workplace, self._history
        note_run(folder, {stage.cwd for stage in plan.stages if stage.cwd})
        workplace.follow_a_move()
        follow_a_move_with_parts(opened.name, plan.stages, history)
        journals = opened.journals()
        # A session that is resumed may be any other run's.
        resumes = any(stage.resume for stage in plan.stages)
        self._recovered = recover(history, history.journals() + journals if resumes else journals)
        workplace.save_cut_off_work([journal for journal in journals if not journal.whole])
        if not pipeline.follows:  # whose branch has the session's work, or a person has undone it
            require_files_of_sessions(plan.stages, pipeline.workspace(), history)
        was_merged = not fresh and opened.was_merged()
        if fresh or was_merged:
            start_fresh(journals)
        if was_merged:
            log.warning("its base now holds what it delivered before, so it starts again")
            folder.delivery(opened.id).unlink()  # those branches must never be moved to new work
        spent = history.spent_by_run([*opened.labels, *opened.former_labels])
        history.ledger = Ledger(pipeline.budget, spent)
        self._context = RunContext(
            folder=folder,
            history=history,
            ledger=history.ledger,
            pipeline=opened.name,
            dropped=opened.dropped(),
            file_watch=None if pipeline.site else FileWatch(history),
            upgrade=opened.upgrade,
            workplace=workplace,
            site=pipeline.site,
            checkout=workplace.checkout if isinstance(workplace, InCheckout) else None,
            workspace=pipeline.workspace(),
            records=[*pipeline.records, *pipeline.messages],
            is_a_follow_up=pipeline.follows is not None,
            is_rehearsal=pipeline.harness is not None,
            throttle=throttle,
            listener=listener,
        )
        began = RunBegan(id=opened.id, at=time.time(), labels=opened.labels)
        began.former_labels, began.follows = opened.former_labels, pipeline.follows
        self._secrets = secrets_in_stages(plan.stages, plan.pipeline)
        began.definition = definition_of(plan.pipeline, plan.stages, self._secrets)
        self._record = RunRecord(folder, began)

    async def run(self) -> PipelineResult:
        record = self._record
        try:
            await finish_despite_cancellation(record.begin)
            for turn in self._recovered:
                await self._context.throttle.turn_ended(turn, None)
            await finish_despite_cancellation(self._finish, await self._run_stages())
        except asyncio.CancelledError:
            await finish_despite_cancellation(self._note_the_stop)
            raise
        except ConfigError as error:
            why = self._secrets.mask(str(error))
            refused = RunEnded(outcome="blocked", cause="cannot_start", detail=why)
            record.write(record.with_its_cost(refused, self._history))
            raise
        return record.result(self._history, self._open.results)

    async def _run_stages(self) -> Outcome:
        for index, label in enumerate(self._open.labels):
            row, result = await self._run_stage(index, label)
            # What only a rerun needs stays in the stage's own journal.
            end = replace(row, identity=None, files={}, matches={})
            reached = StageReached(end=end, reused=result.reused)
            if self._context.site and row.outcome == "passed":
                args = (self._open.pipeline, index, self._open.results, self._secrets)
                reached.stage = as_it_ran(*args)
            await finish_despite_cancellation(self._record.write, reached)
            has_run = row.outcome != "skipped"
            self._open.note(result, self._history.journal(label).state if has_run else None)
            if has_run and row.outcome != "passed":
                return row.outcome
        return "passed"

    async def _run_stage(self, index: int, label: str) -> Ended:
        try:
            if not self._open.is_needed(index):
                return await self._skip(label)
            kind, stage = self._open.prepare(index)
        except ConfigError as error:
            why = self._secrets.mask(str(error))
            row = EndRow(label=label, outcome="blocked", cause="bad_reference", detail=why)
            return Ended(row, result_of(row, self._history))
        procedure = kind.procedure(stage, self._context, partial(self._build, index))
        procedure = procedure or self._context.workplace.procedure(stage)
        ended = await StageRunner(stage, self._context, procedure=procedure).run()
        if kind.follows_its_schema:
            remember_class(ended.result, kind.stage.output_schema)
        return ended

    def _build(self, index: int, site: Site | None, item: object) -> Stage:
        return replace(self._open.pipeline, site=site).stage(index, self._open.results, item)

    async def _skip(self, label: str) -> Ended:
        journal = self._history.journal(label)
        if not any(isinstance(row, NotNeededRow) for row in journal.rows[-1:]):
            with suppress(OSError):  # no run depends on it
                await journal.write(NotNeededRow(label=label))
        self._context.listener.tell(StageEnded(label, "skipped"))
        row = EndRow(label=label, outcome="skipped")
        return Ended(row, result_of(row, self._history))

    def _finish(self, outcome: Outcome) -> None:
        """Delivery and its row are one step, so that a stop cannot come between them."""
        end = self._context.workplace.finish(outcome)
        self._record.write(self._record.with_its_cost(end, self._history))

    def _note_the_stop(self) -> None:
        if self._record.ended is None:
            with suppress(OSError):  # the turn that was stopped has a row, which counts
                self._record.write(self._record.end_for(STOPPED, RunHistory(self._history.folder)))
