"""Looking over every job before anything is spent: can it run, and is there anything left to do?"""

import hashlib
import logging
import os
from itertools import islice
from pathlib import Path

from msgspec import Struct

from driver.batch.job import Batch
from driver.batch.jobs import Job
from driver.batch.results import JobResult
from driver.checks.files import present
from driver.checks.registry import check_digest
from driver.pipeline.mistakes import warnings_about
from driver.pipeline.model import errors_about
from driver.pipeline.outlook import standing
from driver.pipeline.upgrade import hash_of_a_job
from driver.pipeline.validate import validate_as_written, validate_here
from driver.pipeline.workspace import Seen, validate_workspace
from driver.stages.identity import Digester
from driver.stages.kinds.registry import kind_of
from driver.stages.model import Stage
from driver.workspace.model import Workspace
from driver.workspace.repository import Repository
from engines.request import ConfigError
from engines.traits import Trait, fields_with

_MOST_WARNINGS = 20

log = logging.getLogger("driver")


class Preflight(Struct):
    """What was found out about the jobs."""

    inputs: dict[str, str] = {}  # a digest of each job's stages, by its id
    folders: dict[str, set[Path]] = {}  # where each job works
    cwds: set[Path] = set()  # the user's own folders among those
    repositories: set[Path] = set()  # that are to get a branch
    samples: list[Job] = []  # one job for each way in which the CLIs are called


class _Branches:
    """The branches that the jobs so far are to deliver."""

    def __init__(self) -> None:
        self._jobs: dict[tuple[Path | None, str], str] = {}
        self._folders: dict[tuple[Path | None, str], str] = {}  # `fix` for `fix/1`

    def claim(self, repository: Repository, branch: str, job: Job) -> None:
        """Raises ConfigError if git could not hold this one beside another job's."""
        parts = branch.split("/")
        keys = [(repository.common_dir, "/".join(parts[: end + 1])) for end in range(len(parts))]
        other = self._folders.get(keys[-1]) or next(filter(None, map(self._jobs.get, keys)), None)
        if other:
            raise ConfigError(
                f"branch: {branch} clashes with that of job {other!r}; put ${{id}} in its name"
            )
        self._jobs[keys[-1]] = job.id
        self._folders |= dict.fromkeys(keys[:-1], job.id)


def preflight(batch: Batch, jobs: list[Job], source: Path) -> Preflight:
    """Raises ConfigError, with the row, for a job that could run on no machine. It blocks."""
    found = Preflight()
    samples: dict[str, Job] = {}
    branches = _Branches()
    seen: dict[Path, Seen] = {}
    warnings: dict[str, list[Job]] = {}
    dollar_budget = bool(batch.budget.max_cost_usd or batch.pipeline.budget.max_cost_usd)
    for job in jobs:
        with errors_about(f"{source}, row {job.row} (job {job.id!r})"):
            pipeline = batch.planned_for(job)
            stages = pipeline.stages()
            validate_as_written(stages, dollar_budget=dollar_budget)
            folders = {stage.cwd for stage in stages if stage.cwd}
            for folder in folders - {batch.own_work_folder(job)}:
                if not os.path.isdir(folder):
                    raise ConfigError(f"cwd: {folder} is not a folder")
                found.cwds.add(folder)
            for warning in warnings_about(pipeline, stages):
                warnings.setdefault(warning, []).append(job)
            run_folder, workspace = batch.folder.job(job.id), pipeline.workspace()
            repository = validate_workspace(pipeline, stages, run_folder, seen)
            if repository and workspace.branch:
                branches.claim(repository, workspace.branch, job)
                found.repositories.add(repository.root)
                folders = {run_folder.run_dir}  # so it waits for no other job
        found.inputs[job.id] = _digest_of(stages, workspace)
        found.folders[job.id] = folders
        samples.setdefault(_way_of_calling(stages), job)
    for warning, (first, *others) in islice(warnings.items(), _MOST_WARNINGS):
        more = f" and {len(others):,} more" if others else ""
        log.warning("%s, row %d (job %r)%s: %s", source, first.row, first.id, more, warning)
    found.samples = list(samples.values())
    return found


async def validate_samples(batch: Batch, samples: list[Job]) -> None:
    """Floors, sign-in and options, on the machine that calls it."""
    for job in samples:
        stages = []
        for stage in batch.pipeline_of(job).stages():
            not_made_yet = stage.cwd == batch.own_work_folder(job)
            stages.append(stage.model_copy(update={"cwd": Path("/")}) if not_made_yet else stage)
        await validate_here(stages, batch.folder.job(job.id).run_dir)


def still_stands(batch: Batch, job: Job, row: JobResult, inputs: str) -> bool:
    """Whether an earlier run's `passed` or `failed` is true of the job as it is now. It blocks."""
    folder = batch.folder.job(job.id)
    if row.outcome == "failed" and row.inputs_sha256 == inputs:
        return True
    if folder.root.is_dir():
        return standing(batch.planned_for(job), folder) == row.outcome
    # Its records were cleared away, so the row and the expected files are all that can be seen.
    stages = batch.planned_for(job).stages()
    files = [(stage.cwd or Path()) / file for stage in stages for file in stage.expect_files]
    is_in_place = row.outcome == "passed" and not row.branch
    has_its_files = not is_in_place or all(present([str(file)], Path()) for file in files)
    return row.inputs_sha256 in (inputs, hash_of_a_job(stages)) and has_its_files


def lanes(jobs: list[Job], folders: dict[str, set[Path]]) -> list[list[Job]]:
    """Jobs that share a folder, or whose folders nest, stand in one lane and run in turn."""
    used = {folder for job in jobs for folder in folders[job.id]}
    joined: dict[Path, Path] = {}  # from one lane to the lane that it became part of

    def lane_of(folder: Path) -> Path:
        lane = next(each for each in (*reversed(folder.parents), folder) if each in used)
        while lane in joined:
            lane = joined[lane]
        return lane

    for job in jobs:
        first, *others = {lane_of(folder) for folder in folders[job.id]}
        joined |= dict.fromkeys(others, first)
    grouped: dict[Path, list[Job]] = {}
    for job in jobs:
        any_folder = next(iter(folders[job.id]))
        grouped.setdefault(lane_of(any_folder), []).append(job)
    return list(grouped.values())


def _digest_of(stages: list[Stage], workspace: Workspace) -> str:
    parts: list[object] = ["branch", workspace.base] if workspace.branch else []
    if workspace.surroundings:
        parts.append(workspace.surroundings)
    for stage in stages:
        parts += [kind_of(stage).task("", Digester()), stage.cwd, stage.expect_files]
        if stage.approve or stage.when is not True:
            parts.append([stage.approve, stage.when])
        if stage.expect_changes:
            parts.append("expect_changes")
        if stage.bounds_its_change:
            parts.append([stage.only_paths, stage.max_changed_lines])
        for check in stage.check:
            sources = [str(source) for source in check.overlay.values()]
            parts.append(check_digest(check, stage, sources, Digester()))
    return hashlib.sha256(str(parts).encode()).hexdigest()


def _way_of_calling(stages: list[Stage]) -> str:
    return repr(
        [
            [getattr(stage, name) for name in fields_with(Stage, Trait.PICKS_THE_CLI)]
            for stage in stages
        ]
    )
