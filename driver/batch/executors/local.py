"""Running a batch's jobs in this process."""

import os
import resource
from contextlib import suppress
from functools import partial
from pathlib import Path

from driver.batch.job import Batch, run_job
from driver.batch.jobs import Job
from driver.batch.preflight import validate_samples
from driver.batch.results import JobResult
from driver.events import OnJobEvent
from engines.request import ConfigError

_JOB_BYTES = 400 * 1024**2  # a CLI takes about 200 MB, and its commands need room too
_JOBS_PER_CORE = 4
_FILES_PER_JOB = 12
_SPARE_FILES = 64


class LocalExecutor:
    """Runs each job as a task of this process's event loop."""

    def __init__(self, batch: Batch, on_job_event: OnJobEvent | None = None) -> None:
        self._batch, self._on_job_event = batch, on_job_event

    async def prepare(self, samples: list[Job], parallel: int | None) -> int:
        """Refuses what cannot run here, and says how many jobs to run at once."""
        await validate_samples(self._batch, samples)
        parallel = parallel or default_parallel()
        _allow_open_files(parallel)
        return parallel

    async def run(self, job: Job) -> JobResult:
        """Runs one job to its row."""
        on_event = partial(self._on_job_event, job.id) if self._on_job_event else None
        return await run_job(self._batch, job, on_event=on_event)

    async def close(self) -> None:
        """There is nothing to close."""


def default_parallel() -> int:
    """As many jobs as fit in free memory, and a few for each core at most."""
    import psutil

    memory = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container's own limit
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return max(1, min(memory // _JOB_BYTES, _JOBS_PER_CORE * (os.cpu_count() or 1)))


def _allow_open_files(parallel: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = parallel * _FILES_PER_JOB + _SPARE_FILES
    # With no more than they need, some turns would have to wait for descriptors.
    wanted = max(needed, min(2 * needed, hard))
    if 0 <= soft < wanted:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        except (OSError, ValueError):
            why = f"{parallel} jobs at once need {needed} open files, and the limit is {hard}"
            raise ConfigError(why) from None
