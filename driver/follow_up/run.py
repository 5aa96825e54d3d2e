"""`run_follow_up`: planning a follow-up, and running it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from driver.batch.results import read_results, spent_in, write_results
from driver.errors import RunFolderBusy
from driver.events import OnEvent
from driver.follow_up.plan import FollowedBranch, Wanted, branch_of
from driver.forge.passed import passed_branch
from driver.forge.publish import OnPublished
from driver.pipeline.publish import publish_result
from driver.pipeline.run import prepare, run_prepared
from driver.process.blocking import finish_despite_cancellation, in_a_thread
from driver.record.tests import of_several_stages
from driver.runs.history import RunHistory
from driver.runs.ledger import Budget
from driver.runs.results import PipelineResult
from driver.store.folder import RunFolder
from driver.store.lock import Claim, hold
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
    publish: bool = False,
    notify: Sequence[str] | None = None,
    on_event: OnEvent | None = None,
) -> PipelineResult | None:
    """Does more work on a run's delivered branch, under that run's checks.

    Args:
        run: From `open_run`. Of a batch, it is one job's.
        message: What to change.
        from_pr: Take the pull request's failed checks and unresolved review threads.
        merge: A commit to merge in first, such as `origin/main`.
        overrides: A stage's fields to lay over the stored ones.
        workspace: Its fields go over the stored ones, but for `branch` and `base`.
        budget: Bounds on this follow-up, in place of the run's.
        fresh: Also take up what earlier follow-ups have done, and start the budgets at zero.
        publish: As for `run_pipeline`.
        notify: As for `run_pipeline`.
        on_event: As for `run_stage`.

    Returns:
        None if nothing is left to do. With `publish` it is then the last run that passed.

    Raises:
        ConfigError: It cannot be run here. Nothing was spent.
    """
    wanted = Wanted(
        message, from_pr, merge, overrides or {}, workspace, budget, fresh, publish, notify
    )
    record = await in_a_thread(record_of, run)
    return await follow_up(RunFolder(run.run_dir), branch_of(record), wanted, on_event)


async def follow_up(
    folder: RunFolder,
    branch: str,
    wanted: Wanted,
    on_event: OnEvent | None,
    on_published: OnPublished | None = None,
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
    if wanted.publish:  # which a crash may have kept from the last time
        result = result or await in_a_thread(_last_that_passed, folder, branch)
        await publish_result(result, on_published)
    if result and folder.records_of_its_batch():
        batch = RunFolder(folder.run_dir.parent.parent)
        with suppress(RunFolderBusy):  # the batch is running, and its results are its own to write
            async with hold(batch, Claim()):
                await finish_despite_cancellation(_update_its_job, batch, folder, result)
    return result


def _last_that_passed(folder: RunFolder, branch: str) -> PipelineResult:
    result = passed_branch(folder, branch).runs[-1].record.result(RunHistory(folder), {})
    for stage in result.stages:
        stage.reused = stage.outcome == "passed"
    return result


def _update_its_job(batch: RunFolder, folder: RunFolder, result: PipelineResult) -> None:
    """The job stays passed whatever became of its follow-up, since its branch has passed."""
    jobs = read_results(batch).values()
    for job in (each for each in jobs if batch.job(each.id).run_dir == folder.run_dir):
        spent = spent_in(folder)
        job.turns, job.usage, job.cost_usd = spent.turns, spent.usage, spent.cost_usd
        if result.branch:
            tests = of_several_stages(each.fields() for each in (job.tests, result.tests) if each)
            job.changes, job.tests = result.changes, tests.record() if tests else None
            job.pull_request, job.publish_error = result.pull_request, result.publish_error
    write_results(batch, jobs)


def require_a_request(wanted: Wanted) -> None:
    """Raises ConfigError if it asks for nothing."""
    if not ((wanted.message or "").strip() or wanted.from_pr or wanted.merge):
        raise ConfigError("say what to do, with --message, --from-pr or --merge")
