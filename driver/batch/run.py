"""One pipeline over many jobs, each of which ends as exactly one row."""

import asyncio
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from driver.batch.executors.cluster import ClusterExecutor
from driver.batch.executors.local import LocalExecutor
from driver.batch.job import Batch
from driver.batch.jobs import Job, read_jobs
from driver.batch.preflight import Preflight, lanes, preflight
from driver.batch.publish import publish_batch, require_publishable
from driver.batch.results import (
    BATCH,
    BatchResult,
    JobResult,
    append_result,
    batch_result,
    job_result,
    read_results,
    write_results,
)
from driver.batch.selection import Terms, is_kept, selected_among
from driver.events import JobEnded, JobStarted, Listener, OnEvent, OnJobEvent
from driver.paths import absolute
from driver.pipeline.load import load
from driver.pipeline.notify import Notice, Notifier
from driver.private_files import write_private
from driver.process.blocking import finish_despite_cancellation, in_a_thread
from driver.process.sigterm import sigterm_deferred
from driver.runs.history import RunHistory, start_fresh
from driver.runs.ledger import Budget
from driver.runs.record import RunRecord
from driver.store.index import note_run
from driver.store.lock import Claim, hold
from driver.store.run_rows import RunBegan
from driver.userfiles import build
from driver.workspace.model import Workspace
from engines.inputs import PathLike
from engines.request import ConfigError

Executor = LocalExecutor | ClusterExecutor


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
    workspace: Workspace | None = None,
    fresh: bool = False,
    only: Sequence[str] | None = None,
    publish: bool = False,
    notify: Sequence[str] | None = None,
    on_event: OnEvent | None = None,
) -> BatchResult:
    """Runs a pipeline file once for each job, continuing an earlier run in the same folder.

    Args:
        pipeline: The pipeline file.
        jobs: A CSV, JSON Lines or JSON file, with an `id` for each job.
        out: The batch's folder.
        parallel: How many jobs run at once. By default as many as fit in memory.
        max_cost_usd: A budget in dollars, over all jobs and runs.
        max_tokens: The same in tokens.
        retry_failed: Redo the jobs that failed in an earlier run too.
        dask: The address of a Dask scheduler whose workers run the jobs.
        values: What each `${name}` stands for, where a job's own columns do not say.
        overrides: Fields to lay over every stage and rung, such as `ScriptedModel.options`.
        workspace: As for `run_pipeline`. Give each job a branch of its own, such as `fix/${id}`.
        fresh: Reuse nothing, and start the budgets at zero. Old records stay.
        only: The ids of the only jobs to run, or outcomes such as `failed` that pick them. Every
            other row is kept, whatever was edited.
        publish: When the jobs have ended, push each branch that passed, and open its draft pull
            request. A failure to do so is in that job's `publish_error`.
        notify: A command that gets one line of JSON for each job that parks or is blocked, and when
            the batch ends.
        on_event: A plain function that gets a `job` event as each job ends.

    Raises:
        ConfigError: Some job cannot be run, or another driver holds the folder. Every job is
            validated first, so nothing was spent.

    If it is cancelled, or gets a SIGTERM, its turns are ended and every job still gets a row.
    """
    budget = {"max_cost_usd": max_cost_usd, "max_tokens": max_tokens}
    batch = await in_a_thread(
        make_batch, pipeline, out, budget, values, overrides, workspace, notify
    )
    terms = Terms(retry_failed=retry_failed, fresh=fresh, only=only)
    result = await run_jobs(batch, Path(jobs), terms, parallel, dask, on_event, publish=publish)
    return await publish_batch(result) if publish else result


async def run_jobs(
    batch: Batch,
    jobs: Path,
    terms: Terms,
    parallel: int | None,
    dask: str | None,
    on_event: OnEvent | None,
    on_job_event: OnJobEvent | None = None,
    *,
    publish: bool = False,
) -> BatchResult:
    """As `run_batch`, for a batch that has been read. Only local jobs tell their own events.

    `publish` only makes sure that `publish_batch` can follow.
    """
    if parallel is not None and parallel < 1:
        raise ConfigError("the number of jobs at once must be at least 1")
    listed = await in_a_thread(read_jobs, jobs)
    selected = await in_a_thread(selected_among, batch, listed, terms)
    found = await in_a_thread(preflight, batch, selected, jobs)
    if publish:
        await require_publishable(found)
    run = _BatchRun(batch, listed, selected, terms, found, Listener(on_event))
    executor = ClusterExecutor(batch, dask) if dask else LocalExecutor(batch, on_job_event)
    run.on_job_event = on_job_event
    with sigterm_deferred():
        async with hold(batch.folder, Claim()):
            try:
                slots = await executor.prepare(found.samples, parallel)
                await run.run(executor, slots)
            except OSError as error:
                raise batch.folder.unwritable(error) from None
            finally:
                await executor.close()
    result = await in_a_thread(run.result)
    notice = Notice(kind="batch", id=None, outcome=result.outcome, run_dir=str(result.out))
    notice.counts = result.counts
    await run.notifier.tell(notice)
    return result


def make_batch(
    file: PathLike,
    out: PathLike,
    budget: Mapping[str, float | None],
    values: Mapping[str, str] | None,
    overrides: Mapping[str, Any] | None = None,
    workspace: Workspace | None = None,
    notify: Sequence[str] | None = None,
) -> Batch:
    """Reads the pipeline file. Raises ConfigError."""
    pipeline = load(Path(file)).given(values, overrides, workspace, None, notify)
    return Batch(pipeline, absolute(out), build(Budget, budget, "the budget"), os.urandom(8).hex())


class _BatchRun:
    def __init__(
        self,
        batch: Batch,
        jobs: list[Job],
        selected: list[Job],
        terms: Terms,
        found: Preflight,
        listener: Listener,
    ) -> None:
        self._selected, self._terms = selected, terms
        self._batch, self._jobs, self._found, self._listener = batch, jobs, found, listener
        self._rows: dict[str, JobResult] = {}
        self._to_do: list[Job] | None = None  # known once the earlier rows have been looked at
        self._left = 0
        self.notifier = Notifier(batch.pipeline)
        self.on_job_event: OnJobEvent | None = None

    async def run(self, executor: Executor, slots: int) -> None:
        try:
            to_do = await finish_despite_cancellation(self._open_folder)
            waiting = iter(lanes(to_do, self._found.folders))
            async with asyncio.TaskGroup() as group:
                for _ in range(min(slots, len(to_do))):
                    group.create_task(self._work(executor, waiting))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            await finish_despite_cancellation(self._give_every_job_a_row)

    def result(self) -> BatchResult:
        rows = [self._rows[job.id] for job in self._jobs]
        return batch_result(self._batch.folder, rows, self._selected_ids())

    def _selected_ids(self) -> list[str] | None:
        return None if self._terms.only is None else [job.id for job in self._selected]

    def _open_folder(self) -> list[Job]:
        """Drops the rows that no longer stand, and gives the jobs that then have none."""
        batch, terms = self._batch, self._terms
        self._rows = read_results(batch.folder)
        for job in self._selected:
            row = self._rows.pop(job.id, None)
            if row and is_kept(batch, job, row, self._found.inputs[job.id], terms):
                self._rows[job.id] = row
        if terms.fresh:
            selected = [batch.folder.job(job.id) for job in self._selected]
            for folder in batch.folder.jobs() if terms.only is None else selected:
                start_fresh(RunHistory(folder).journals())
        batch.throttle.reset()
        write_private(batch.folder.job_list, json.dumps([job.id for job in self._jobs]).encode())
        began = RunBegan(id=BATCH, at=time.time(), selected=self._selected_ids())
        RunRecord(batch.folder, began).begin()
        note_run(batch.folder, self._found.cwds)
        write_results(batch.folder, self._rows.values())
        self._to_do = [job for job in self._selected if job.id not in self._rows]
        self._left = len(self._to_do)
        return self._to_do

    async def _work(self, executor: Executor, waiting: Iterator[list[Job]]) -> None:
        for lane in waiting:
            for job in lane:
                if self.on_job_event:
                    total = len(self._selected)
                    self.on_job_event(job.id, JobStarted(total - self._left, total))
                await self._record(await executor.run(job))

    async def _record(self, row: JobResult) -> None:
        row.inputs_sha256 = self._found.inputs[row.id]
        self._rows[row.id] = row
        await finish_despite_cancellation(append_result, self._batch.folder, row)
        self._left -= 1
        total = len(self._selected)
        self._listener.tell(JobEnded(row.id, row.outcome, row.cause, total - self._left, total))
        if row.outcome in ("parked", "blocked"):
            notice = Notice(
                kind="job", id=row.id, outcome=row.outcome, run_dir=str(self._batch.out)
            )
            notice.cause, notice.stage, notice.detail = row.cause, row.stage, row.detail
            await self.notifier.tell(notice)

    def _give_every_job_a_row(self) -> None:
        if self._to_do is None:
            return
        for jobs, cause in ((self._to_do, "cancelled"), (self._jobs, "not_selected")):
            for job in jobs:
                if job.id not in self._rows:
                    self._rows[job.id] = job_result(self._batch.folder, job.id, "not_run", cause)
        # Rows of jobs that are no longer listed stay, after the others.
        in_order = {job.id: self._rows[job.id] for job in self._jobs} | self._rows
        write_results(self._batch.folder, in_order.values())
