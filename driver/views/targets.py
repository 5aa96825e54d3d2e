"""What a command's TARGET names: a folder, a run or its branch, a job, a stage or an attempt.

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

    @property
    def name_to_reply_to(self) -> str:
        """Several parts of one stage can each wait on a question or a call of their own."""
        return self.name if self.ending.waits_on else self.written_name

    @property
    def in_words(self) -> str:
        """That, with the branch which tells it from the same stage of another run."""
        branch = None if self.job else self.ending.for_branch
        return self.name_to_reply_to + (f" (for the branch {branch})" if branch else "")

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
                names = [None, job, ending.name, ending.stage, stage.name, stage.written_name]
                names += [ending.for_branch] if job else []
                found += [stage] if self.name in names else []
        return found

    @property
    def attempts(self) -> list[Attempt]:
        """The oldest first, with those that are running last. Failing its own, a stage's parts'."""
        every = self.run.attempts
        found = [each for each in every if self.name is None or self.name in each.names]
        found = found or [each for each in every if self.name in (each.stage, each.stage_of_job)]
        return sorted(found, key=lambda attempt: attempt.state == "running")

    @property
    def is_found(self) -> bool:
        """Whether its name stands for anything."""
        return self.name is None or bool(self.jobs or self.stages or self.attempts)

    def or_refuse(self) -> "Target":
        """Itself. Raises ConfigError if its name stands for nothing."""
        if self.is_found:
            return self
        known = {attempt.job or attempt.label for attempt in self.run.attempts}
        hint = nearest(str(self.name), known)
        raise ConfigError(f"no file, attempt, stage or job matches {self.name!r}{hint}")


def find_targets(text: str | None, run_dir: Path | None) -> list[Target]:
    """One for each run folder in which it names something, the newest first. Raises ConfigError."""
    if text is None or text == ".":
        return [Target(read_run(folder)) for folder in find_folders(run_dir)]
    may_be_a_folder = run_dir is None and os.path.isdir(text)
    if may_be_a_folder and not RunFolder(Path(text)).root.is_dir():
        with suppress(ConfigError):
            return _by_name(text, None)
    return find_targets(None, Path(text)) if may_be_a_folder else _by_name(text, run_dir)


def find_target(text: str | None, run_dir: Path | None) -> Target:
    """The newest of those."""
    return find_targets(text, run_dir)[0]


def find_folders(given: Path | None, *, follow_the_index: bool = True) -> list[RunFolder]:
    """The one that is named, or else a working folder's, the newest first. Raises ConfigError.

    A working folder has its default run folder and those of its branches. With `follow_the_index`,
    one that has none stands for the last run that worked there.
    """
    place = absolute(given or Path())
    if place.name == "streams" and place.parent.name == "_driver":
        place = place.parent
    named = RunFolder(place.parent if place.name == "_driver" else place)
    if named.root.is_dir():
        return [named]
    folders = RunFolder(default_run_dir(place)).with_its_branches()
    folders = [folder for folder in folders if folder.root.is_dir()]
    if folders:
        return sorted(folders, key=lambda folder: -folder.changed_at())
    for project in reversed(project_folders(place)) if follow_the_index else ():
        last = last_to_work_in(project)
        if last:
            return [last]
    raise ConfigError(f"no run was found in {place}; `turn-driver ls` lists all of yours")


def find_folder(given: Path | None) -> RunFolder:
    """The newest of those."""
    return find_folders(given)[0]


def _by_name(name: str, run_dir: Path | None) -> list[Target]:
    try:
        folders = find_folders(run_dir)
    except ConfigError as error:
        raise ConfigError(f"{name} is no file, and {error}") from None
    found, missed = [], []
    for folder in folders:
        target = Target(read_run(folder), name)
        if target.is_found:
            found.append(target)
        elif any(name in (run.name, run.for_branch) for run in target.run.runs):
            found.append(Target(read_run(folder, name)))
        else:
            missed.append(target)
    return found or [missed[0].or_refuse()]
