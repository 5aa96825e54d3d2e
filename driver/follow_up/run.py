"""`run_follow_up`: planning a follow-up, and running it."""

from collections.abc import Mapping
from typing import Any

from driver.events import OnEvent
from driver.follow_up.plan import FollowedBranch, Wanted, branch_of
from driver.pipeline.run import prepare, run_prepared
from driver.process.blocking import in_a_thread
from driver.runs.ledger import Budget
from driver.runs.results import PipelineResult
from driver.store.folder import RunFolder
from driver.stored_run import StoredRun, record_of
from driver.workspace.model import Workspace
from engines.request import ConfigError


async def run_follow_up(
    run: StoredRun,
    *,
    message: str | None = None,
    from_pr: bool = False,
    merge: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    workspace: Workspace | None = None,
    budget: Budget | None = None,
    fresh: bool = False,
    on_event: OnEvent | None = None,
) -> PipelineResult | None:
    """Does more work on a run's delivered branch, under that run's checks. It pushes nothing.

    Args:
        run: From `open_run`. Of a batch, it is one job's.
        message: What to change.
        from_pr: Take the pull request's failed checks and unresolved review threads.
        merge: A commit to merge in first, such as `origin/main`.
        overrides: A stage's fields to lay over the stored ones.
        workspace: Its fields go over the stored ones, but for `branch` and `base`.
        budget: Bounds on this follow-up, in place of the run's.
        fresh: Also take up what earlier follow-ups have done, and start the budgets at zero.
        on_event: As for `run_stage`.

    Returns:
        None if earlier follow-ups have done all that is asked.

    Raises:
        ConfigError: It cannot be run here. Nothing was spent.
    """
    wanted = Wanted(message, from_pr, merge, overrides or {}, workspace, budget, fresh)
    record = await in_a_thread(record_of, run)
    return await follow_up(RunFolder(run.run_dir), branch_of(record), wanted, on_event)


async def follow_up(
    folder: RunFolder, branch: str, wanted: Wanted, on_event: OnEvent | None
) -> PipelineResult | None:
    """As `run_follow_up`. Where the remote's commits must be merged first, that is a run too."""
    require_a_request(wanted)
    result = None
    while result is None or result.outcome == "passed":
        planned = await (await in_a_thread(FollowedBranch, folder, branch, wanted)).plan()
        if planned is None:
            break
        plan = await prepare(planned.pipeline, folder.run_dir, warn=False)
        result = await run_prepared(plan, fresh=wanted.fresh, on_event=on_event)
        if planned.is_all:
            break
    return result


def require_a_request(wanted: Wanted) -> None:
    """Raises ConfigError if it asks for nothing."""
    if not ((wanted.message or "").strip() or wanted.from_pr or wanted.merge):
        raise ConfigError("say what to do, with --message, --from-pr or --merge")
