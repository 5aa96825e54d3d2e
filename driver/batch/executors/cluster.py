"""Running a batch's jobs on a Dask cluster that shares its folder. Dask does all the transport."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from driver.batch.job import Batch, run_job
from driver.batch.jobs import Job
from driver.batch.preflight import validate_samples
from driver.batch.results import JobResult, job_result
from driver.errors import RunFolderBusy
from driver.pipeline.model import Pipeline, tables_in
from driver.process.blocking import finish_despite_cancellation, in_a_thread
from driver.secrets import is_secret, is_secret_name
from driver.store.lock import claims
from engines.fields import Json, mapping
from engines.request import ConfigError
from engines.traits import Trait

NO_WORKER_S = 300.0
_CONNECT_S = 15
_POLL_S = 0.5
_STOPPING_S = 30.0


class ClusterExecutor:
    """Sends each job to a worker. It has the methods of `LocalExecutor`."""

    def __init__(self, batch: Batch, address: str) -> None:
        self._batch, self._address = batch, address
        self._client: Any = None
        self._worker_seen = time.monotonic()

    async def prepare(self, samples: list[Job], parallel: int | None) -> int:
        """Connects, has each worker check its CLIs, and says how many jobs to run at once."""
        _refuse_written_secrets(self._batch.pipeline)
        try:
            from distributed import Client
        except ImportError:
            raise ConfigError('--dask needs the extra: pip install ".[dask]"') from None
        connect: Any = Client
        try:
            self._client = await connect(
                self._address, asynchronous=True, set_as_default=False, timeout=_CONNECT_S
            )
            await self._client.wait_for_workers(1, timeout=_CONNECT_S)
            problems = await self._client.run(
                _check_worker, self._batch, samples, on_error="return"
            )
        except Exception as error:  # Dask raises many kinds for a wrong address
            raise ConfigError(f"no Dask worker answers at {self._address}: {error}") from None
        found = [f"worker {worker}: {why}" for worker, why in problems.items() if why]
        if found:
            raise ConfigError("\n".join(found))
        return parallel or sum((await self._client.nthreads()).values())

    async def run(self, job: Job) -> JobResult:
        """Runs one job to its row. If it is cancelled, it tells all the workers to stop."""
        try:
            future = self._client.submit(_work, self._batch, job, pure=False)
            answer = asyncio.ensure_future(future.result())
            try:
                while not answer.done():
                    await self._require_a_worker()
                    await asyncio.wait([answer], timeout=10)
            except asyncio.CancelledError:
                await finish_despite_cancellation(self._batch.throttle.stop)
                await asyncio.wait([answer], timeout=_STOPPING_S)
                raise
            finally:
                answer.cancel()
                future.release()
            if answer.cancelled():
                raise ConnectionError("the scheduler dropped the job")
            return JobResult.model_validate_json(answer.result())
        except Exception as error:  # the cluster's trouble is this job's outcome
            row = await in_a_thread(
                job_result, self._batch.folder, job.id, "blocked", "cluster", repr(error)
            )
            return row.model_copy(update={"detail": str(row.detail)[:500]})

    async def close(self) -> None:
        """Disconnects."""
        if self._client:
            await self._client.close()

    async def _require_a_worker(self) -> None:
        if await self._client.nthreads():
            self._worker_seen = time.monotonic()
        elif time.monotonic() - self._worker_seen > NO_WORKER_S:
            raise ConnectionError(f"the cluster has had no worker for {NO_WORKER_S:g} s")


def _refuse_written_secrets(pipeline: Pipeline) -> None:
    """The pipeline crosses the wire, so it may only name its secrets."""
    stages = [pipeline.defaults, pipeline.overrides, *pipeline.written]
    rungs = [*stages, *(rung for stage in stages for rung in tables_in(stage, Trait.REQUESTS))]
    servers = [mapping(s) for rung in rungs for s in mapping(rung.get("mcp_servers")).values()]
    checks = [check for stage in stages for check in tables_in(stage, Trait.CHECKS)]
    for table in (*rungs, *servers, *checks):
        for name, value in _secrets_written_in(table).items():
            if "${env." not in str(value):
                raise ConfigError(
                    f"{name} would be sent to the workers; set it in their environment, "
                    'and where a stage must pass it on, write "${env.NAME}"'
                )


def _secrets_written_in(table: Json) -> Json:
    found = {}
    for name, value in mapping(table.get("env")).items():
        if value and is_secret_name(name) and is_secret(name, str(value)):
            found[name] = value
    for name, value in mapping(table.get("headers")).items():
        if is_secret_name(name) or "auth" in name.lower():
            found[name] = value
    return found


async def _check_worker(batch: Batch, samples: list[Job]) -> str | None:
    def check() -> None:
        if not batch.folder.root.is_dir():
            raise ConfigError(f"it does not share the folder {batch.out}")
        asyncio.run(validate_samples(batch, samples))

    try:
        with ThreadPoolExecutor(1) as pool:  # the worker's own loop must stay free
            await asyncio.wrap_future(pool.submit(check))
    except ConfigError as error:
        return str(error)
    return None


def _work(batch: Batch, job: Job) -> str:
    return asyncio.run(_while_wanted(batch, job)).model_dump_json()


async def _while_wanted(batch: Batch, job: Job) -> JobResult:
    """Dask cannot stop a running task, so the task watches for its driver's end."""

    def is_wanted() -> bool:
        return bool(claims(batch.folder)) and batch.throttle.is_current()

    work = None
    while await in_a_thread(is_wanted):
        work = work or asyncio.ensure_future(_when_free(batch, job))
        await asyncio.wait([work], timeout=_POLL_S)
        if work.done():
            return work.result()
    if work:
        work.cancel()
        await asyncio.wait([work])
    return job_result(batch.folder, job.id, "not_run", "cancelled")


async def _when_free(batch: Batch, job: Job) -> JobResult:
    """The worker that had the job before may still be ending its turn."""
    deadline = time.monotonic() + _STOPPING_S
    while time.monotonic() < deadline:
        with suppress(RunFolderBusy):
            return await run_job(batch, job, shared=True)
        await asyncio.sleep(_POLL_S)
    return await run_job(batch, job, shared=True)
