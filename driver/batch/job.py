"""Running one job, in this process or on a worker."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from driver import secrets
from driver.batch.jobs import Job
from driver.batch.results import JobResult
from driver.batch.throttle import SharedBrakes
from driver.pipeline.load import Pipeline
from driver.pipeline.run import prepare, run_prepared
from driver.stages.ledger import spent_in
from driver.stages.model import Budget, Outcome
from driver.store import journal
from driver.store.folder import RunFolder
from driver.store.lock import RunFolderBusy
from engines.fields import Json
from engines.request import ConfigError


class Batch(Struct, frozen=True):
    """What every job of one run shares."""

    pipeline: Pipeline  # as written: `${env.NAME}` is filled in where the job runs
    out: Path
    budget: Budget
    run: str

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.out)

    def fresh_folder(self, job: Job) -> Path:
        return self.folder.job(job.id).run_dir / "work"

    def pipeline_of(self, job: Job) -> Pipeline:
        pipeline = self.pipeline
        cwd = Path(job.cwd) if job.cwd else self.fresh_folder(job)
        defaults = {k: v for k, v in pipeline.defaults.items() if k != "cwd" or not job.cwd}
        values = {**pipeline.values, **job.values, "cwd": str(cwd)}
        return replace(pipeline, cwd=cwd, defaults=defaults, values=values)


async def run_job(batch: Batch, job: Job, *, shared: bool = False) -> JobResult:
    brakes, folder = SharedBrakes(batch.folder, batch.budget), batch.folder.job(job.id)
    pipeline = batch.pipeline_of(job)
    try:
        if not job.cwd:
            batch.fresh_folder(job).mkdir(parents=True, exist_ok=True)
        stages, _ = await prepare(pipeline, folder.run_dir)
        result = await run_prepared(pipeline, stages, folder, brakes, None, shared=shared)
        brakes.job_ended()
    except (ConfigError, OSError) as error:
        if shared and isinstance(error, RunFolderBusy):
            raise
        return job_result(batch, job, "blocked", "cannot_start", str(error))
    last = next((stage for stage in result.stages if stage.outcome != "passed"), None)
    if last is None:
        return job_result(batch, job, "passed")
    row = job_result(batch, job, last.outcome, last.cause, last.detail)
    return row.model_copy(update={"stage": last.label, "resets_at": last.resets_at})


def attempts_in(folder: RunFolder) -> list[Json]:
    """Its turn rows. A cut-off attempt that has none yet stands as a turn of unknown cost."""
    rows = journal.turns(folder)
    return rows + [{"type": "turn"} for _ in journal.streams_without_row(folder, rows)]


def job_result(
    batch: Batch, job: Job, outcome: Outcome, cause: str | None = None, detail: str | None = None
) -> JobResult:
    folder = batch.folder.job(job.id)
    spent = spent_in(attempts_in(folder))
    if detail:
        detail = secrets.mask(detail, secrets.own_fingerprints())
    return JobResult(
        id=job.id,
        outcome=outcome,
        cause=cause,
        detail=detail,
        turns=spent.turns,
        usage=spent.usage,
        cost_usd=spent.cost_usd,
        run_dir=batch.folder.relative(folder.run_dir),
    )
