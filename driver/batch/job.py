"""Running one job, in this process or on a worker."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from driver.batch.jobs import Job
from driver.batch.results import BATCH, JobResult, job_result
from driver.batch.throttle import SharedThrottle, ThrottleFile
from driver.errors import RunFolderBusy
from driver.events import OnEvent
from driver.pipeline.model import Pipeline
from driver.pipeline.run import prepare, run_prepared
from driver.process.blocking import in_a_thread
from driver.runs.ledger import Budget
from driver.runs.outcomes import first_not_passed
from driver.store.folder import RunFolder
from engines.request import ConfigError


class Batch(Struct, frozen=True):
    """What every job of one run shares."""

    pipeline: Pipeline  # as written: `${env.NAME}` is filled in where the job runs
    out: Path
    budget: Budget
    run: str  # tells this run of the batch from the others

    @property
    def folder(self) -> RunFolder:
        """The batch's own folder."""
        return RunFolder(self.out)

    @property
    def throttle(self) -> ThrottleFile:
        """What its jobs share."""
        return ThrottleFile(self.folder, self.run)

    def own_work_folder(self, job: Job) -> Path:
        """Where a job works if nothing names a `cwd` for it."""
        return self.folder.job(job.id).run_dir / "work"

    def pipeline_of(self, job: Job) -> Pipeline:
        """The pipeline with this job's folder and values."""
        cwd = Path(job.cwd) if job.cwd else self.own_work_folder(job)
        defaults = dict(self.pipeline.defaults)
        if job.cwd:
            defaults.pop("cwd", None)
        values = {**self.pipeline.values, **job.values, "cwd": str(cwd)}
        records = [*self.pipeline.records, *self.folder.batch_records()]
        return replace(
            self.pipeline, cwd=cwd, defaults=defaults, values=values, records=records, name=BATCH
        )

    def planned_for(self, job: Job) -> Pipeline:
        """The same, to be looked at on a machine that may lack the job's variables."""
        return replace(self.pipeline_of(job), env_known=False)


async def run_job(
    batch: Batch, job: Job, *, shared: bool = False, on_event: OnEvent | None = None
) -> JobResult:
    """Gives a row whatever goes wrong. Only on a `shared` worker does it raise RunFolderBusy."""
    throttle = SharedThrottle(batch.throttle, batch.budget)
    try:
        if not job.cwd:
            batch.own_work_folder(job).mkdir(parents=True, exist_ok=True)
        plan = await prepare(batch.pipeline_of(job), batch.folder.job(job.id).run_dir, warn=False)
        result = await run_prepared(plan, on_event=on_event, throttle=throttle, shared=shared)
        await throttle.job_ended()
    except (ConfigError, OSError) as error:
        if shared and isinstance(error, RunFolderBusy):
            raise
        why = str(error)
        return await in_a_thread(job_result, batch.folder, job.id, "blocked", "cannot_start", why)
    row = await in_a_thread(job_result, batch.folder, job.id, result.outcome)
    row.changes, row.tests, row.branch = result.changes, result.tests, result.branch
    row.base, row.base_commit = result.base, result.base_commit
    row.pull_request, row.publish_error = result.pull_request, result.publish_error
    row.cause, row.detail = result.cause, result.detail
    answered = [stage for stage in result.stages if stage.text or stage.output is not None]
    if answered:
        row.text, row.output = answered[-1].text, answered[-1].output
    last = first_not_passed(result.stages)
    if last:
        row.stage, row.resets_at = last.label, last.resets_at
        row.cause, row.detail, row.advice = last.cause, last.detail, last.advice
    return row
