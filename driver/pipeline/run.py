"""Running stages in order, in a run folder that one driver holds."""

import asyncio
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from driver.checks.files import FileWatch
from driver.events import Listener, OnEvent, Outcome, StageEnded
from driver.ops.recovery import recover
from driver.paths import absolute
from driver.pipeline.load import load, of_stages
from driver.pipeline.mistakes import warnings_about
from driver.pipeline.model import Pipeline
from driver.pipeline.outlook import dropped_stages, earlier_for_the_next
from driver.pipeline.sessions import require_files_of_sessions
from driver.pipeline.validate import validate_as_written, validate_here
from driver.pipeline.workspace import follow_a_move_with_parts, open_workspace, validate_workspace
from driver.process.blocking import finish_despite_cancellation
from driver.process.sigterm import sigterm_deferred
from driver.record.base import Record, remember_class
from driver.record.changes import Changes
from driver.record.result import Usage
from driver.runs.history import RunHistory, start_fresh
from driver.runs.ledger import NOTHING, Ledger
from driver.stages.context import RunContext, Throttle
from driver.stages.kinds.best_of import BestOf
from driver.stages.kinds.command import CommandStage
from driver.stages.kinds.for_each import ForEach
from driver.stages.kinds.group import Group
from driver.stages.model import Budget, Stage, StageResult
from driver.stages.prepared import Earlier, PreparedStage, prepare_stage
from driver.stages.procedure import Procedure
from driver.stages.runner import StageRunner
from driver.stages.workplaces.in_checkout import InCheckout
from driver.store.folder import RunFolder
from driver.store.index import note_run
from driver.store.lock import hold
from driver.store.places import default_run_dir, settle_default_run_dir
from driver.store.rows import NotNeededRow, TurnRow
from driver.workspace.model import Workspace
from driver.workspace.site import Site
from engines.inputs import PathLike
from engines.request import ConfigError

log = logging.getLogger("driver")


class PipelineResult(Record):
    """How a pipeline ended."""

    outcome: Outcome
    """`passed`, or the outcome of the first stage that did not pass. It is `blocked` if they all
    passed and the branch could not be delivered."""
    detail: str | None = None
    """Why the branch could not be delivered."""
    stages: list[StageResult]
    """The result of each stage, in order. Those that were not reached are `not_run`."""
    changes: Changes | None = None
    """What its stages changed together. `null` if that was not tracked."""
    branch: str | None = None
    """The branch that was delivered, or `null`. None is made where nothing changed."""
    base: str | None = None
    """With a branch: what it starts from, as `base` names it or else as the checked-out branch."""
    base_commit: str | None = None
    """The commit that this was when the work began."""
    checkout: Path | None = None
    """The private checkout, where one was kept because its branch was not delivered."""
    run_dir: Path
    """The folder that holds `_driver/`."""
    usage: Usage | None
    """The tokens of all its turns in this run folder, as its budget counts them."""
    cost_usd: float | None
    """Their cost, or `null` if any part is unknown."""


async def run_stage(
    stage: Stage, *, fresh: bool = False, on_event: OnEvent | None = None
) -> StageResult:
    """Gets a checked result, or says why there is none.

    It checks the work, repairs it, waits out usage limits and falls back to other rungs. Called
    again with the same label and run folder, it keeps a pass that still stands, and otherwise goes
    on where it was. The stage's text is literal: `${` means nothing, but for the `${item}` of a
    `for_each`.

    Args:
        stage: What to ask, and what says that it is done.
        fresh: Reuse nothing, and start the budget at zero. Old records stay.
        on_event: As for `run_turn`. It also gets the stage's decisions and checks.

    Raises:
        ConfigError: The stage cannot be run here, or another driver holds its run folder. Nothing
            was spent.

    If it is cancelled, the running turn is ended and journalled, and the next call resumes it.
    """
    plan = await prepare(of_stages([stage], literal=True), None)
    result = await run_prepared(plan, fresh=fresh, on_event=on_event)
    return result.stages[0]


async def run_pipeline(
    stages: PathLike | Sequence[Stage],
    *,
    run_dir: PathLike | None = None,
    values: Mapping[str, str] | None = None,
    budget: Budget | None = None,
    overrides: Mapping[str, Any] | None = None,
    workspace: Workspace | None = None,
    fresh: bool = False,
    on_event: OnEvent | None = None,
) -> PipelineResult:
    """Runs stages in order, up to the first that does not pass, continuing an earlier run.

    Args:
        stages: A pipeline file, or a list of stages.
        run_dir: Where `_driver/` goes. By default it is where the first stage says.
        values: What each `${name}` stands for.
        budget: Bounds over all the stages, in place of the file's `[budget]`.
        overrides: Fields to lay over every stage and rung, such as `ScriptedModel.options`.
        workspace: A branch to deliver, and whether to reset. Its fields go over the file's.
        fresh: Reuse nothing, and start the budgets at zero. Old records stay.
        on_event: As for `run_stage`.

    Raises:
        ConfigError: Some stage cannot be run here, or another driver holds the run folder. All the
            stages are validated first, so nothing was spent.

    If it is cancelled, the running turn is ended and journalled, and the next call resumes it.
    """
    if isinstance(stages, str | os.PathLike):
        pipeline = await asyncio.to_thread(load, Path(stages))
    else:
        pipeline = of_stages(stages)
    pipeline = pipeline.given(values, overrides, workspace)
    pipeline.budget = budget or pipeline.budget
    plan = await prepare(pipeline, run_dir)
    return await run_prepared(plan, fresh=fresh, on_event=on_event)


class PipelinePlan(Struct):
    """A pipeline that has been validated."""

    pipeline: Pipeline
    stages: list[Stage]  # with a stand-in for each earlier answer
    folder: RunFolder
    in_default_folder: bool


async def prepare(
    pipeline: Pipeline, run_dir: PathLike | None, *, warn: bool = True
) -> PipelinePlan:
    """Validates the whole pipeline, and writes nothing. Raises ConfigError."""
    stages = await asyncio.to_thread(pipeline.stages)
    chosen = run_dir or stages[0].run_dir
    folder = RunFolder(absolute(chosen or default_run_dir(stages[0].cwd or Path())))
    dollar_budget = bool(pipeline.budget.max_cost_usd)
    await asyncio.to_thread(validate_as_written, stages, dollar_budget=dollar_budget)
    for warning in await asyncio.to_thread(warnings_about, pipeline, stages) if warn else ():
        log.warning("%s", warning)
    await asyncio.to_thread(validate_workspace, pipeline, stages, folder)
    await validate_here(stages, folder.run_dir)
    return PipelinePlan(pipeline, stages, folder, in_default_folder=not chosen)


async def run_prepared(
    plan: PipelinePlan,
    *,
    fresh: bool = False,
    on_event: OnEvent | None = None,
    throttle: Throttle | None = None,
    shared: bool = False,
) -> PipelineResult:
    """`shared` says that this process is a worker which other runs use too."""
    folder = plan.folder
    if plan.in_default_folder:
        cwd = plan.stages[0].cwd or Path()
        folder = RunFolder(await asyncio.to_thread(settle_default_run_dir, cwd))
    run = _PipelineRun(plan, folder, throttle or Throttle(), Listener(on_event))
    with sigterm_deferred():
        async with hold(folder, run.labels, shared=shared):
            return await run.run(fresh)


class _PipelineRun:
    def __init__(
        self, plan: PipelinePlan, folder: RunFolder, throttle: Throttle, listener: Listener
    ) -> None:
        self._pipeline, self._folder = plan.pipeline, folder
        self._throttle, self._listener = throttle, listener
        self._name = plan.pipeline.name_in(plan.stages[0])
        self._stages = plan.stages
        self.labels = [stage.label for stage in plan.stages]
        self._results: dict[str, StageResult] = {}
        self._earlier = Earlier()

    async def run(self, fresh: bool) -> PipelineResult:
        try:
            context, recovered = await finish_despite_cancellation(self._open_folder, fresh)
        except OSError as error:
            raise self._folder.unwritable(error) from None
        for turn in recovered:
            await self._throttle.turn_ended(turn, None)
        outcome: Outcome = "passed"
        for index, label in enumerate(self.labels):
            if outcome == "passed":
                result = await self._run_stage(index, context)
                outcome = "passed" if result.outcome == "skipped" else result.outcome
            else:
                result = StageResult(label=label, outcome="not_run", cause="earlier_stage")
            self._results[label] = result
        left = await finish_despite_cancellation(context.work.finish, outcome == "passed")
        undelivered = left.problem if outcome == "passed" else None
        return PipelineResult(
            outcome="blocked" if undelivered else outcome,
            detail=undelivered,
            changes=left.changes.record(self._folder.run_dir) if left.changes else None,
            branch=left.branch,
            base=left.base,
            base_commit=left.base_commit,
            checkout=left.checkout,
            stages=list(self._results.values()),
            run_dir=self._folder.run_dir,
            usage=context.ledger.spent.usage,
            cost_usd=context.ledger.spent.cost_usd,
        )

    def _open_folder(self, fresh: bool) -> tuple[RunContext, list[TurnRow]]:
        """Reads the journals, once. Also gives the stages' turns that a dead driver left."""
        history = RunHistory(self._folder)
        note_run(self._folder, {stage.cwd for stage in self._stages if stage.cwd})
        self._pipeline, work = open_workspace(self._pipeline, self._stages, history)
        work.follow_a_move()
        follow_a_move_with_parts(self._name, self._stages, history)
        recovered = []
        for turn in recover(self._folder, history.turns()):
            if history.journal(turn.label).take(turn) is not NOTHING:
                recovered.append(turn)
        journals = history.of_pipeline(self._name, self.labels)
        work.save_cut_off_work([journal for journal in journals if not journal.is_part])
        require_files_of_sessions(self._stages, self._pipeline.workspace(), history)
        if fresh:
            start_fresh(journals)
        spent = sum((journal.charged for journal in journals), NOTHING)
        history.ledger = Ledger(self._pipeline.budget, spent)
        file_watch = FileWatch()
        for journal in (each for each in history.journals() if not each.is_part):
            if journal.state.identity and journal.state.checkpoint is None:
                file_watch.watch(journal, Path(journal.state.identity.place.cwd))
        context = RunContext(
            folder=self._folder,
            history=history,
            ledger=history.ledger,
            pipeline=self._name,
            dropped=dropped_stages(history, self._name, self.labels),
            file_watch=file_watch,
            work=work,
            site=self._pipeline.site,
            checkout=work.checkout if isinstance(work, InCheckout) else None,
            workspace=self._pipeline.workspace(),
            records=[*self._pipeline.records, *self._pipeline.messages],
            is_rehearsal=self._pipeline.harness is not None,
            throttle=self._throttle,
            listener=self._listener,
        )
        return context, recovered

    async def _run_stage(self, index: int, context: RunContext) -> StageResult:
        label = self.labels[index]
        try:
            if not self._pipeline.is_needed(index, self._results):
                return await self._skip(label, context)
            stage = self._pipeline.stage(index, self._results)
            prepared = prepare_stage(stage, self._earlier, self._folder, self._name, context.site)
        except ConfigError as error:  # an earlier answer does not fit where it is used
            why = str(error)
            return StageResult(label=label, outcome="blocked", cause="bad_reference", detail=why)
        procedure = self._procedure_of(index, stage, prepared, context)
        result = await StageRunner(prepared, context, procedure=procedure).run()
        if stage.for_each is None:
            remember_class(result, stage.output_schema)
        self._earlier = earlier_for_the_next(context.history.journal(label).state)
        return result

    def _procedure_of(
        self, index: int, stage: Stage, prepared: PreparedStage, context: RunContext
    ) -> Procedure | None:
        if stage.command:
            command = CommandStage(prepared, context)
            if context.site:
                context.set_ups.append(command.set_up_again)
            return command
        if not stage.has_parts:
            return None

        def build(site: Site | None, item: object) -> Stage:
            return replace(self._pipeline, site=site).stage(index, self._results, item)

        group = Group(stage, prepared, context, build)
        return BestOf(group) if stage.best_of else ForEach(group)

    async def _skip(self, label: str, context: RunContext) -> StageResult:
        journal = context.history.journal(label)
        if not any(isinstance(row, NotNeededRow) for row in journal.rows[-1:]):
            with suppress(OSError):  # only the views read it
                await journal.write(NotNeededRow(label=label))
        self._listener.tell(StageEnded(label, "skipped"))
        return StageResult(label=label, outcome="skipped")
