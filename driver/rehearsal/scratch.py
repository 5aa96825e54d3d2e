"""A rehearsal's model, copies and run folder, and how a pipeline is made to use them.

The pipeline runs as it would for real, but its requests go to the scripted model and its paths lead
into copies. The commands in a script really run, so they are confined. Where no sandbox can start
they are left out.
"""

import logging
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from msgspec.structs import replace

from driver import config
from driver.git_layout import root_of
from driver.paths import absolute
from driver.pipeline.checkout_paths import with_paths_moved
from driver.pipeline.model import Pipeline
from driver.process import table
from driver.process.blocking import block_on
from driver.process.leftovers import Leftovers
from driver.process.supervisor import guarded
from driver.process.view import View
from driver.programs.environment import inherited
from driver.rehearsal.copy import FolderCopy, environments_beside
from driver.rehearsal.script import model_for
from driver.sandbox.machine import working_sandbox
from driver.stages.kinds.registry import kind_of
from driver.stages.model import Check, Stage
from driver.testing import ScriptedModel
from driver.workspace.copy import COPY_PREFIX
from driver.workspace.git import users_git
from engines.fields import Json
from engines.request import ConfigError
from engines.traits import Trait, defaults_of

_LEFT_OUT = defaults_of(Stage, Trait.NOT_REHEARSED)

log = logging.getLogger("driver")


class Rehearsal:
    """A `Harness`. A folder is copied when a stage first names it, which blocks."""

    def __init__(self, model: ScriptedModel, copies: Path, run_dir: Path, has_sandbox: bool):
        self.run_dir, self.runs_commands = run_dir, has_sandbox
        self._model, self._copies = model, copies
        self._copy_of: dict[Path, Path] = {}
        self._lock = threading.Lock()
        self._said: set[str] = set()

    def of(self, pipeline: Pipeline) -> Pipeline:
        """The same pipeline, to be run in `run_dir`."""
        for key in _LEFT_OUT:
            if any(table.get(key) for table in (pipeline.defaults, *pipeline.written)):
                self._say_once(f"a rehearsal leaves out `{key}`")
        options = self._model.options
        switches = [name for account in config.accounts() for name in account.cloud_switches]
        options["env"] |= dict.fromkeys(switches, "")
        grant: Json = {"confine": True}
        if not self.runs_commands:
            grant = {"confine": False, "hide": None, "hosts": None}
        overrides = options | _LEFT_OUT | grant | {"run_dir": None}
        return replace(pipeline, overrides=overrides, harness=self, env_known=False)

    def stage(self, stage: Stage) -> Stage:
        """With its paths in the copies."""
        cwd = stage.cwd or Path()
        added = [absolute(path, cwd) for rung in kind_of(stage).rungs() for path in rung.add_dirs]
        with self._lock:
            for folder in (cwd, *added):
                self._copy(folder)
        moved = with_paths_moved(stage, self.path, self._original)
        moved = moved.model_copy(update={"env": stage.env | self._moved_search_paths(stage)})
        return moved if self.runs_commands else self._without_commands(moved)

    def path(self, path: Path) -> Path:
        """A path in no folder that was copied stays as it is."""
        for original, copy in list(self._copy_of.items()):
            if path.is_relative_to(original) and not self._is_scratch(path):
                return copy / path.relative_to(original)
        return path

    def make_room(self, root: Path, branch: str) -> None:
        """A real run may have delivered the branch already. This removes it from the copy."""
        key = f"{root} {branch}"
        if root.is_relative_to(self._copies) and key not in self._said:
            self._said.add(key)
            git, ref = users_git(root), f"refs/heads/{branch}"
            if git.head_ref() != ref:
                git.run("branch", "-D", "--", branch, may_say_no=True)

    def _moved_search_paths(self, stage: Stage) -> dict[str, str]:
        """An active `.venv` is on PATH, and its programs would test the original's code."""
        given = moved = inherited() | stage.env
        for original, copy in list(self._copy_of.items()):
            moved = View(str(copy), str(original), is_mounted=False).environment(moved)
        return {name: value for name, value in moved.items() if value != given[name]}

    def _original(self, path: Path) -> Path:
        for original, copy in list(self._copy_of.items()):
            if path.is_relative_to(copy):
                return original / path.relative_to(copy)
        return path

    def _is_scratch(self, path: Path) -> bool:
        return path.is_relative_to(self._copies) or path.is_relative_to(self.run_dir)

    def _copy(self, folder: Path) -> None:
        if self._is_scratch(self.path(folder)) or not os.path.isdir(folder):
            return
        original = root_of(folder) or folder
        if self.run_dir.is_relative_to(original):
            raise ConfigError(f"a rehearsal would have to copy all of {original}; name a project")
        try:
            project = self._copy_once(original)
            for prefix in environments_beside(original, os.environ.get("PATH", "")):
                project.move_environment(self._copy_once(prefix).path)
        except OSError as error:
            raise ConfigError(f"could not copy {original} for the rehearsal: {error}") from None

    def _copy_once(self, original: Path) -> FolderCopy:
        new_place = self._copies / str(len(self._copy_of)) / original.name
        copy = FolderCopy(original, self._copy_of.get(original, new_place))
        if original not in self._copy_of:
            copy.make()
            self._copy_of[original] = copy.path
        return copy

    def _without_commands(self, stage: Stage) -> Stage:
        """With no sandbox, nothing would keep a command from the user's files."""

        def others(checks: list[Check]) -> list[Check]:
            return [check for check in checks if not check.command]

        def without_a_shell(fields: Json) -> Json:
            return {"access": "edit"} if fields.get("access") == "run" else {}

        if kind_of(stage).commands():
            self._say_once(f"{stage.label}: its commands are skipped, as there is no sandbox")
        update = without_a_shell(dict(stage)) | {
            "check": others(stage.check),
            "merged_check": others(stage.merged_check),
            "fallback": [rung | without_a_shell(rung) for rung in stage.fallback],
            "best_of": [each | without_a_shell(each) for each in stage.best_of],
        }
        return stage.model_copy(update=update)

    def _say_once(self, words: str) -> None:
        if words not in self._said:
            self._said.add(words)
            log.warning("%s", words)


@contextmanager
def rehearsal(script: Path) -> Iterator[Rehearsal]:
    """The copies are removed at the end, and the run folder stays. Raises ConfigError."""
    model = model_for(script)
    try:
        has_sandbox = bool(block_on(working_sandbox()))
    except ConfigError as error:
        log.warning("this rehearsal runs no commands: %s", str(error).removeprefix("confine: "))
        has_sandbox = False
    cache = platformdirs.user_cache_path("turn-driver", ensure_exists=True)
    run_dir = absolute(tempfile.mkdtemp(prefix="rehearsal-", dir=cache))
    copies = absolute(tempfile.mkdtemp(prefix=COPY_PREFIX))
    try:
        with guarded(table.new_marker(), Leftovers([str(copies)])), model:
            yield Rehearsal(model, copies, run_dir, has_sandbox)
    finally:
        if not os.listdir(run_dir):
            run_dir.rmdir()
