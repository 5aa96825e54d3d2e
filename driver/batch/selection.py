"""Which of a batch's jobs a run takes up, and which rows it keeps. Everything here blocks."""

from collections.abc import Sequence

from msgspec import Struct

from driver.batch.job import Batch
from driver.batch.jobs import Job
from driver.batch.preflight import still_stands
from driver.batch.results import JOB_OUTCOMES, JobResult, read_results
from driver.pipeline.outlook import Outlook, outlook_of
from driver.userfiles import nearest
from engines.request import ConfigError


class Terms(Struct, kw_only=True):
    """What a caller has said about earlier runs."""

    retry_failed: bool = False
    fresh: bool = False
    only: Sequence[str] | None = None  # ids and outcomes, also several in one text with commas


def selected_among(batch: Batch, jobs: list[Job], terms: Terms) -> list[Job]:
    """Raises ConfigError for a name that is neither a job's id nor an outcome."""
    if terms.only is None:
        return jobs
    ids = {job.id for job in jobs}
    given = [terms.only] if isinstance(terms.only, str) else terms.only
    names = {
        name.strip() for each in given for name in ([each] if each in ids else each.split(","))
    }
    for name in sorted(names - ids - set(JOB_OUTCOMES)):
        raise ConfigError(f"only: no job has the id {name!r}{nearest(name, [*ids, *JOB_OUTCOMES])}")
    rows = read_results(batch.folder)
    outcomes = names - ids
    return [
        job
        for job in jobs
        if job.id in names or (rows[job.id].outcome if job.id in rows else "not_run") in outcomes
    ]


def is_kept(batch: Batch, job: Job, row: JobResult, inputs: str, terms: Terms) -> bool:
    """Whether the run leaves this row of a selected job as it is."""
    retries = terms.retry_failed or terms.only is not None
    kept = ["passed"] if retries else ["passed", "failed"]
    return not terms.fresh and row.outcome in kept and still_stands(batch, job, row, inputs)


def outlooks_of(
    batch: Batch, jobs: list[Job], inputs: dict[str, str], terms: Terms
) -> dict[str, list[Outlook]]:
    """What a run would do with each job that has run before. `inputs` has the selected ones."""
    rows = read_results(batch.folder)
    found = {}
    for job in jobs:
        row, folder = rows.get(job.id), batch.folder.job(job.id)
        if job.id not in inputs:
            found[job.id] = [Outlook("", "kept", "the job is not selected")]
        elif row and is_kept(batch, job, row, inputs[job.id], terms):
            found[job.id] = [Outlook("", "kept", f"it {row.outcome}, and nothing has changed")]
        elif folder.root.is_dir():
            found[job.id] = outlook_of(batch.planned_for(job), folder, fresh=terms.fresh)
    return found
