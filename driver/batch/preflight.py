"""Looking over every job before anything is spent."""

import os
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from driver.batch.job import Batch
from driver.batch.jobs import Job
from driver.pipeline.validate import validate_as_written, validate_here
from driver.stages.model import Stage, inputs_hash
from engines.request import ConfigError

_DECIDES_THE_CLI = ("engine", "model", "effort", "billing", "base_url", "access", "fallback")


class Survey(Struct):
    inputs: dict[str, str] = {}  # by job id
    folders: dict[str, set[Path]] = {}  # where each job works
    samples: list[Job] = []  # one job for each way in which the CLIs are called


def survey(batch: Batch, jobs: list[Job], source: Path) -> Survey:
    found, seen = Survey(), set()
    dollars = bool(batch.budget.max_cost_usd or batch.pipeline.budget.max_cost_usd)
    for job in jobs:
        try:
            stages = replace(batch.pipeline_of(job), env_known=False).stages()
            validate_as_written(stages, dollar_budget=dollars)
            folders = {stage.cwd for stage in stages if stage.cwd}
            for folder in folders - {batch.fresh_folder(job)}:
                if not os.path.isdir(folder):
                    raise ConfigError(f"cwd: {folder} is not a folder")
        except ConfigError as error:
            raise ConfigError(f"{source}, row {job.row} (job {job.id!r}): {error}") from None
        digest = ""
        for stage in stages:
            digest = inputs_hash(stage, digest)
        found.inputs[job.id], found.folders[job.id] = digest, folders
        if (way := _way(stages)) not in seen:
            seen.add(way)
            found.samples.append(job)
    return found


async def validate_samples(batch: Batch, samples: list[Job]) -> None:
    """Floors, sign-in and options, on the machine that calls it."""
    for job in samples:
        stages = [
            stage.model_copy(update={"cwd": Path("/")})
            if stage.cwd == batch.fresh_folder(job)  # not made yet
            else stage
            for stage in batch.pipeline_of(job).stages()
        ]
        await validate_here(stages, batch.folder.job(job.id).run_dir)


def lanes(jobs: list[Job], folders: dict[str, set[Path]]) -> list[list[Job]]:
    """Jobs that share a folder, or whose folders nest, stand in one lane and run in turn."""
    used = {folder for job in jobs for folder in folders[job.id]}
    joined: dict[Path, Path] = {}

    def lane_of(folder: Path) -> Path:
        top = next(each for each in (*reversed(folder.parents), folder) if each in used)
        while top in joined:
            top = joined[top]
        return top

    for job in jobs:
        first, *others = {lane_of(folder) for folder in folders[job.id]}
        joined |= dict.fromkeys(others, first)
    grouped: dict[Path, list[Job]] = {}
    for job in jobs:
        grouped.setdefault(lane_of(next(iter(folders[job.id]))), []).append(job)
    return list(grouped.values())


def _way(stages: list[Stage]) -> str:
    return repr([[getattr(stage, name) for name in _DECIDES_THE_CLI] for stage in stages])
