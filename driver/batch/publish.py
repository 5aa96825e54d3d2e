"""Publishing a batch's branches, and putting their addresses into its results."""

from collections.abc import Collection

from driver.batch.preflight import Preflight
from driver.batch.results import BatchResult, read_results, write_results
from driver.forge.preflight import NEEDS_A_BRANCH, require_remotes
from driver.forge.publish import OnPublished, Options, Publication, Wanted, publish_all
from driver.process.blocking import finish_despite_cancellation, in_a_thread
from driver.store.folder import RunFolder
from driver.store.lock import Claim, hold
from driver.store.published import last_published
from engines.request import ConfigError


async def require_publishable(found: Preflight) -> None:
    """Raises ConfigError for a missing branch, remote or sign-in."""
    if found.inputs and not found.repositories:
        raise ConfigError(NEEDS_A_BRANCH)
    await require_remotes(found.repositories)


async def publish_batch(
    result: BatchResult, on_published: OnPublished | None = None
) -> BatchResult:
    """Publishes the jobs that the run selected. Returns its result, which now has the addresses."""
    ids = [job.id for job in result.jobs] if result.selected is None else result.selected
    published = await publish_jobs(RunFolder(result.out), set(ids), Options(), on_published)
    jobs = {job.id: job for job in result.jobs}
    for each in published:
        job = jobs[str(each.job)]
        job.pull_request, job.publish_error = each.pull_request, each.error
    return result


async def publish_jobs(
    folder: RunFolder, ids: Collection[str], options: Options, on_published: OnPublished | None
) -> list[Publication]:
    """Those of these jobs that passed with a branch. Raises RunFolderBusy while the batch runs."""
    if options.dry_run:
        return await publish_all(await in_a_thread(_wanted, folder, ids), options, on_published)
    async with hold(folder, Claim()):
        try:
            return await publish_all(await in_a_thread(_wanted, folder, ids), options, on_published)
        finally:
            await finish_despite_cancellation(_update_results, folder)


def _wanted(folder: RunFolder, ids: Collection[str]) -> list[Wanted]:
    jobs = [job for job in read_results(folder).values() if job.id in ids]
    passed = [job for job in jobs if job.outcome == "passed"]
    return [Wanted(folder.job(job.id), job.branch, job.id) for job in passed if job.branch]


def _update_results(folder: RunFolder) -> None:
    jobs = read_results(folder).values()
    for job in jobs:
        row = last_published(folder.job(job.id), job.branch, job.base_commit)
        if row.branch:  # a job whose records were cleared away keeps its address
            job.pull_request, job.publish_error = row.pull_request, row.error
    write_results(folder, jobs)
