"""One pipeline over many jobs, each of which ends as exactly one row."""

import asyncio
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from driver.batch.executors.cluster import Cluster
from driver.batch.executors.local import Here
from driver.batch.job import Batch, attempts_in, job_result
from driver.batch.jobs import Job, read_jobs
from driver.batch.preflight import Survey, lanes, survey
from driver.batch.results import JobResult, append_result, read_results, write_results
from driver.batch.throttle import SharedBrakes
from driver.paths import absolute
from driver.pipeline.load import load
from driver.pipeline.run import PathLike
from driver.record.result import Record, Usage
from driver.stages.context import tell
from driver.stages.ledger import Spent, spent_in
from driver.stages.model import Budget, Outcome
from driver.store import journal
from driver.store.lock import hold
from driver.turn.live import OnEvent
from driver.userfiles import build
from engines.events import Event
from engines.request import ConfigError


class JobEnded(Event, tag="job"):
    id: str
    outcome: Outcome
    cause: str | None
    done: int
    total: int


class BatchResult(Record):
    out: Path
    counts: dict[str, int]
    jobs: list[JobResult]
    usage: Usage | None
    cost_usd: float | None


async def run_batch(
    pipeline: PathLike,
    jobs: PathLike,
    out: PathLike,
    *,
    parallel: int | None = None,
    max_cost_usd: float | None = None,
    max_tokens: int | None = None,
    retry_failed: bool = False,
    dask: str | None = None,
    values: Mapping[str, str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    on_event: OnEvent | None = None,
) -> BatchResult:
    """Runs a pipeline file for each job of a CSV or JSON Lines file, continuing an earlier run."""
    if parallel is not None and parallel < 1:
        raise ConfigError("the number of jobs at once must be at least 1")
    batch = make_batch(pipeline, out, max_cost_usd, max_tokens, values, overrides)
    listed = read_jobs(Path(jobs))
    surveyed = survey(batch, listed, Path(jobs))
    place = Cluster(batch, dask) if dask else Here(batch)
    with hold(batch.folder, [""]):
        try:
            slots = await place.prepare(surveyed.samples, parallel)
            run = _Run(batch, listed, surveyed, on_event)
            await run.all(place, slots, retry_failed)
        except OSError as error:
            raise batch.folder.unwritable(error) from None
        finally:
            await place.close()
    rows = [run.rows[job.id] for job in listed]
    spent = spent_in(row for folder in batch.folder.jobs() for row in attempts_in(folder))
    counts = dict.fromkeys(get_args(Outcome), 0) | Counter(row.outcome for row in rows)
    return BatchResult(
        out=batch.out, counts=counts, jobs=rows, usage=spent.usage, cost_usd=spent.cost_usd
    )


def make_batch(
    file: PathLike,
    out: PathLike,
    max_cost_usd: float | None,
    max_tokens: int | None,
    values: Mapping[str, str] | None,
    overrides: Mapping[str, Any] | None = None,
) -> Batch:
    pipeline = load(Path(file)).given(values, overrides)
    budget = build(Budget, {"max_cost_usd": max_cost_usd, "max_tokens": max_tokens}, "the budget")
    return Batch(pipeline, absolute(out), budget, os.urandom(8).hex())


class _Run:
    def __init__(
        self, batch: Batch, jobs: list[Job], surveyed: Survey, on_event: OnEvent | None
    ) -> None:
        self._batch, self._jobs, self._survey, self._on_event = batch, jobs, surveyed, on_event
        self.rows = read_results(batch.folder)
        self._left = 0

    async def all(self, place: Here | Cluster, slots: int, retry_failed: bool) -> None:
        batch, kept = self._batch, ("passed",) if retry_failed else ("passed", "failed")
        for job in self._jobs:
            row = self.rows.get(job.id)
            if row and (
                row.outcome not in kept or row.inputs_sha256 != self._survey.inputs[job.id]
            ):
                del self.rows[job.id]
        todo = [job for job in self._jobs if job.id not in self.rows]
        self._left = len(todo)
        SharedBrakes(batch.folder, batch.budget).reset(batch.run, _journalled(batch))
        write_results(batch.folder, self.rows.values())
        waiting = iter(lanes(todo, self._survey.folders))

        async def work() -> None:
            for lane in waiting:
                for job in lane:
                    self._record(await place.run(job))
                    await asyncio.sleep(0)  # jobs that end at once must not hold the loop

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(slots, len(todo))):
                    group.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            for job in todo:
                self.rows[job.id] = self.rows.get(job.id) or job_result(
                    batch, job, "not_run", "cancelled"
                )
            # Rows of jobs that are no longer listed stay, after the others.
            in_order = {job.id: self.rows[job.id] for job in self._jobs} | self.rows
            write_results(batch.folder, in_order.values())

    def _record(self, row: JobResult) -> None:
        row.inputs_sha256 = self._survey.inputs[row.id]
        self.rows[row.id] = row
        append_result(self._batch.folder, row)
        self._left -= 1
        total = len(self._jobs)
        tell(self._on_event, JobEnded(row.id, row.outcome, row.cause, total - self._left, total))


def _journalled(batch: Batch) -> Spent:
    """A cut-off attempt reaches the brakes later, when its job records it."""
    return spent_in(row for folder in batch.folder.jobs() for row in journal.turns(folder))
