"""`--publish` for one pipeline: the look before its first turn, and the push after its last."""

from pathlib import Path

from driver.forge.preflight import NEEDS_A_BRANCH, require_a_way_to_publish
from driver.forge.publish import OnPublished, Options, Wanted, publish_all
from driver.pipeline.run import PipelinePlan
from driver.pipeline.workspace import planned_base
from driver.process.blocking import in_a_thread
from driver.runs.results import PipelineResult
from driver.store.folder import RunFolder
from engines.request import ConfigError


async def require_publishable(plan: PipelinePlan, *, fresh: bool) -> None:
    """Raises ConfigError if its branch, once it has passed, could not be published."""
    branch = plan.pipeline.workspace().branch
    base = await in_a_thread(planned_base, plan.pipeline, plan.folder, fresh=fresh)
    if not (branch and base):
        raise ConfigError(NEEDS_A_BRANCH)
    await require_a_way_to_publish(plan.stages[0].cwd or Path(), branch, *base)


async def publish_result(result: PipelineResult, on_published: OnPublished | None = None) -> None:
    """Publishes its branch, if it delivered one, and says in the result how that went."""
    if result.outcome == "passed" and result.branch:
        wanted = Wanted(RunFolder(result.run_dir), result.branch)
        (published,) = await publish_all([wanted], Options(), on_published)
        result.pull_request, result.publish_error = published.pull_request, published.error
