"""`run_stage` and `run_pipeline`. A stage is run as a pipeline of one."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from driver.events import OnEvent
from driver.pipeline.load import load, of_stages
from driver.pipeline.publish import publish_result, require_publishable
from driver.pipeline.run import prepare, run_prepared
from driver.process.blocking import in_a_thread
from driver.runs.ledger import Budget
from driver.runs.results import PipelineResult, StageResult
from driver.stages.model import Stage
from driver.workspace.model import Workspace
from engines.inputs import PathLike


async def run_stage(
    stage: Stage,
    *,
    budget: Budget | None = None,
    workspace: Workspace | None = None,
    fresh: bool = False,
    on_event: OnEvent | None = None,
) -> StageResult:
    """Gets a checked result, or says why there is none.

    It checks the work, repairs it, waits out usage limits and falls back to other rungs. Called
    again with the same label and run folder, it keeps a pass that still stands, and otherwise goes
    on where it was, so give each round of a loop a label of its own. The stage's text is literal:
    `${` means nothing, but for the `${item}` of a `for_each`.

    Args:
        stage: What to ask, and what says that it is done.
        budget: Bounds on what it may spend, beside its own.
        workspace: As for `run_pipeline`. A stage whose branch cannot be delivered is `blocked`.
        fresh: Reuse nothing, and start the budget at zero. Old records stay.
        on_event: As for `run_turn`. It also gets the stage's decisions and checks.

    Raises:
        ConfigError: The stage cannot be run here, or another driver is running it. Nothing was
            spent.

    If it is cancelled, the running turn is ended and journalled, and the next call resumes it.
    """
    pipeline = of_stages([stage], literal=True).given(None, None, workspace, budget)
    result = await run_prepared(await prepare(pipeline, None), fresh=fresh, on_event=on_event)
    own = result.stages[0]
    if result.cause:
        own.outcome, own.cause, own.detail = result.outcome, result.cause, result.detail
    return own


async def run_pipeline(
    stages: PathLike | Sequence[Stage],
    *,
    run_dir: PathLike | None = None,
    values: Mapping[str, str] | None = None,
    budget: Budget | None = None,
    overrides: Mapping[str, Any] | None = None,
    workspace: Workspace | None = None,
    fresh: bool = False,
    publish: bool = False,
    notify: Sequence[str] | None = None,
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
        publish: Push the branch if it passes, and open a draft pull request. A failure to do so is
            in the result's `publish_error`.
        notify: A command that gets one line of JSON when the run ends, in place of the file's.
        on_event: As for `run_stage`.

    Raises:
        ConfigError: Some stage cannot be run here, or another driver is running it. All the
            stages are validated first, so nothing was spent.

    If it is cancelled, the running turn is ended and journalled, and the next call resumes it.
    """
    if isinstance(stages, str | os.PathLike):
        pipeline = await in_a_thread(load, Path(stages))
    else:
        pipeline = of_stages(stages)
    plan = await prepare(pipeline.given(values, overrides, workspace, budget, notify), run_dir)
    if publish:
        await require_publishable(plan, fresh=fresh)
    result = await run_prepared(plan, fresh=fresh, on_event=on_event)
    if publish:
        await publish_result(result)
    return result
