"""Finding the changes that `diff` is asked for."""

import os
from pathlib import Path

from driver.record.changes import Changes, ChangesFields
from driver.record.meta import read_meta
from driver.userfiles import nearest
from driver.views import text
from driver.views.runs import Attempt, Run, find_folder, read_run
from engines.request import ConfigError

Named = list[tuple[str, Changes]]


def find_changes(target: str, run_dir: Path | None) -> Named:
    """One for each job of a batch, and otherwise just one. Raises ConfigError."""
    if os.path.isfile(target) and target.endswith(".jsonl"):
        changed = read_meta(Path(target)).changed
        changes = _named(target, changed.changes if changed else None, "")[0][1]
        return [(target, changes.model_copy(update={"patch": Path(target).with_suffix(".patch")}))]
    if target != "." and (run_dir or not os.path.isdir(target)):
        return _by_name(read_run(find_folder(run_dir)), target)
    try:
        folder = find_folder(run_dir or Path(target))
    except ConfigError:
        if target == ".":
            raise
        return _by_name(read_run(find_folder(None)), target)  # a stage that is named like a folder
    return _of_the_whole(read_run(folder))


def stat_lines(changes: Changes) -> list[str]:
    """A line for each file, and one for the sum."""
    lines = []
    for file in changes.files:
        counts = "" if file.added is None else f"  +{file.added:,} -{file.removed:,}"
        path = text.clean(file.path).replace("\n", "\\n")
        lines.append(f"{file.status:<8}  {path}{counts}")
    return [*lines, text.changed(changes)]


def _of_the_whole(run: Run) -> Named:
    jobs = [job for job in run.jobs if job.changes]
    if jobs:
        return [found for job in jobs for found in _named(job.name, job.changes, run.run_dir)]
    if run.stages and run.changes:
        return _named("the run", run.changes, run.run_dir)
    return _of_the_last(run.attempts, "the run")


def _by_name(run: Run, name: str) -> Named:
    for ending in (*run.jobs, *run.stages):
        if ending.name == name and ending.changes:
            return _named(name, ending.changes, run.run_dir)
    attempts = [attempt for attempt in run.attempts if name in attempt.names]
    if not attempts:
        hint = nearest(name, {attempt.job or attempt.label for attempt in run.attempts})
        raise ConfigError(f"no attempt, stage or job matches {name!r}{hint}")
    last = attempts[-1]
    if last.job and name in (last.label, f"{last.job}/{last.label}"):
        of_each_job = {attempt.job: attempt for attempt in attempts}
        return [found for attempt in of_each_job.values() for found in _of_its_stage(attempt)]
    return _of_the_last(attempts, name)


def _of_its_stage(attempt: Attempt) -> Named:
    job_run = read_run(find_folder(Path(attempt.stream).parent))
    return [(f"{attempt.job}/{name}", found) for name, found in _by_name(job_run, attempt.label)]


def _of_the_last(attempts: list[Attempt], name: str) -> Named:
    """For plain turns, and for a stage that has not ended."""
    tracked = [attempt for attempt in attempts if attempt.changes]
    if not tracked:
        return _named(name, None, "")
    return _named(tracked[-1].name, tracked[-1].changes, "")


def _named(name: str, changes: ChangesFields | None, run_dir: str) -> Named:
    if changes is None:
        raise ConfigError(
            f"no changes are recorded for {name}. They are once a turn has ended that could write, "
            "in a git repository or with track_changes"
        )
    return [(name, changes.record(Path(run_dir)))]
