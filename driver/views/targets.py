"""What a command's TARGET names: a folder, a run, a job, a stage, a part or an attempt.

Every command finds its target here. A stage may well be called `docs`, in a project that has such a
folder. So a name wins over a folder, unless that folder is a run folder itself.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from driver.git_layout import project_folders
from driver.paths import absolute
from driver.store.folder import RunFolder
from driver.store.index import last_to_work_in
from driver.store.places import default_run_dir
from driver.userfiles import nearest
from driver.views.attempts import Attempt
from driver.views.runs import Ending, Run, read_run
from engines.request import ConfigError


class FoundStage(NamedTuple):
    """A stage or a part, and where it is."""

    folder: RunFolder
    job: str | None
    ending: Ending

    @property
    def name(self) -> str:
        """With its job's id, in a batch."""
        return self._in_its_job(self.ending.name)

    @property
    def written_name(self) -> str:
        """The same for the stage that the user wrote, where this is one of its parts."""
        return self._in_its_job(self.ending.stage or self.ending.name)

    def _in_its_job(self, label: str) -> str:
        return f"{self.job}/{label}" if self.job else label


class Target(NamedTuple):
    """What a name stands for in a run. With no name, it is all of it."""

    run: Run
    name: str | None = None

    @property
    def jobs(self) -> list[Ending]:
        """Of a batch."""
        return [job for job in self.run.jobs if self.name in (None, job.name)]

    @property
    def stages(self) -> list[FoundStage]:
        """A part goes with its stage."""
        folder, found = RunFolder(Path(self.run.run_dir), read_only=True), []
        for job, endings in [(None, self.run.stages), *self.run.stages_of_jobs.items()]:
            for ending in endings:
                stage = FoundStage(folder.job(job) if job else folder, job, ending)
                names = (None, job, ending.name, ending.stage, stage.name, stage.written_name)
                found += [stage] if self.name in names else []
        return found

    @property
    def attempts(self) -> list[Attempt]:
        """The oldest first, with those that are running last. Failing its own, a stage's parts'."""
        every = self.run.attempts
        found = [each for each in every if self.name is None or self.name in each.names]
        found = found or [each for each in every if self.name in (each.stage, each.stage_of_job)]
        return sorted(found, key=lambda attempt: attempt.state == "running")

    def or_refuse(self) -> "Target":
        """Itself. Raises ConfigError if its name stands for nothing."""
        if self.name is None or self.jobs or self.stages or self.attempts:
            return self
        known = {attempt.job or attempt.label for attempt in self.run.attempts}
        hint = nearest(self.name, known)
        raise ConfigError(f"no file, attempt, stage or job matches {self.name!r}{hint}")


def find_target(text: str | None, run_dir: Path | None) -> Target:
    """Raises ConfigError if it names nothing."""
    if text in (None, "."):
        return Target(read_run(find_folder(run_dir)))
    assert text is not None
    may_be_a_folder = run_dir is None and os.path.isdir(text)
    if may_be_a_folder and not RunFolder(Path(text)).root.is_dir():
        with suppress(ConfigError):
            return _by_name(text, None)
    if may_be_a_folder:
        return Target(read_run(find_folder(Path(text))))
    return _by_name(text, run_dir)


def _by_name(name: str, run_dir: Path | None) -> Target:
    try:
        folder = find_folder(run_dir)
    except ConfigError as error:
        raise ConfigError(f"{name} is no file, and {error}") from None
    target = Target(read_run(folder), name)
    if not target.stages and any(run.name == name for run in target.run.runs):
        return Target(read_run(folder, name))
    return target.or_refuse()


def find_folder(given: Path | None, *, follow_the_index: bool = True) -> RunFolder:
    """A run folder, its `_driver`, or a working folder.

    For that it is the default run folder or, with `follow_the_index`, the last to work there.
    """
    place = absolute(given or Path())
    if place.name == "streams" and place.parent.name == "_driver":
        place = place.parent
    named = place.parent if place.name == "_driver" else place
    for folder in (RunFolder(named), RunFolder(default_run_dir(place))):
        if folder.root.is_dir():
            return folder
    for project in reversed(project_folders(place)) if follow_the_index else ():
        last = last_to_work_in(project)
        if last:
            return last
    raise ConfigError(f"no run was found in {place}; `turn-driver ls` lists all of yours")
