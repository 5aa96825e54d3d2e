"""Running stages in order, in a run folder that one driver holds."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from driver.ops.recovery import recover
from driver.pipeline.load import Pipeline, load, of_stages
from driver.pipeline.validate import validate_as_written, validate_here
from driver.record.result import Record, Usage
from driver.stages.context import Brakes, Context
from driver.stages.model import Budget, Outcome, Stage, StageResult
from driver.stages.runner import Climb
from driver.store.folder import RunFolder
from driver.store.lock import hold
from driver.turn.live import OnEvent
from driver.turn.plan import folder_of
from engines.request import ConfigError

PathLike = str | os.PathLike[str]


class PipelineResult(Record):
    outcome: Outcome  # that of the first stage that did not pass
    stages: list[StageResult]
    run_dir: Path
    usage: Usage | None
    cost_usd: float | None


async def run_stage(stage: Stage, *, on_event: OnEvent | None = None) -> StageResult:
    """Gets a checked result, or says why there is none. Its text is literal: `${` means nothing."""
    pipeline = of_stages([stage], literal=True)
    stages, folder = await prepare(pipeline, None)
    return (await run_prepared(pipeline, stages, folder, Brakes(), on_event)).stages[0]


async def run_pipeline(
    stages: PathLike | Sequence[Stage],
    *,
    run_dir: PathLike | None = None,
    values: Mapping[str, str] | None = None,
    budget: Budget | None = None,
    overrides: Mapping[str, Any] | None = None,
    on_event: OnEvent | None = None,
) -> PipelineResult:
    """Runs a pipeline file or a list of stages, continuing where an earlier run stopped.

    `overrides` are fields laid over every stage and rung, such as `ScriptedModel.options`.
    """
    pipeline = load(Path(stages)) if isinstance(stages, str | os.PathLike) else of_stages(stages)
    pipeline = pipeline.given(values, overrides)
    pipeline.budget = budget or pipeline.budget
    planned, folder = await prepare(pipeline, run_dir)
    return await run_prepared(pipeline, planned, folder, Brakes(), on_event)


async def prepare(pipeline: Pipeline, run_dir: PathLike | None) -> tuple[list[Stage], RunFolder]:
    """Validates the whole pipeline, and writes nothing."""
    stages = pipeline.stages()
    folder = folder_of(stages[0].model_copy(update={"run_dir": Path(run_dir)} if run_dir else {}))
    validate_as_written(stages, dollar_budget=bool(pipeline.budget.max_cost_usd))
    await validate_here(stages, folder.run_dir)
    return stages, folder


async def run_prepared(
    pipeline: Pipeline,
    stages: list[Stage],
    folder: RunFolder,
    brakes: Brakes,
    on_event: OnEvent | None,
    *,
    shared: bool = False,
) -> PipelineResult:
    labels = [stage.label for stage in stages]
    context = Context(folder, labels, pipeline.budget, brakes, on_event)
    results: dict[str, StageResult] = {}
    with hold(folder, labels, shared=shared):
        try:
            for row in await recover(folder):
                brakes.saw(row)
        except OSError as error:
            raise folder.unwritable(error) from None
        after = ""
        outcome: Outcome = "passed"
        for index, label in enumerate(labels):
            if outcome != "passed":
                results[label] = StageResult(label=label, outcome="not_run", cause="earlier_stage")
                continue
            try:
                climb = Climb(pipeline.stage(index, results), context, after)
            except ConfigError as error:  # an earlier answer does not fit where it is used
                results[label] = StageResult(
                    label=label, outcome="blocked", cause="bad_reference", detail=str(error)
                )
            else:
                results[label] = await climb.run()
                after = f"{climb.book.inputs} {results[label].stream}"
            outcome = results[label].outcome
    spent = context.spent(*labels)
    return PipelineResult(
        outcome=outcome,
        stages=list(results.values()),
        run_dir=folder.run_dir,
        usage=spent.usage,
        cost_usd=spent.cost_usd,
    )
