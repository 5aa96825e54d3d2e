"""Where work on a branch happens: the user's repository, and the private checkout made from it.

A file has a path in each. The driver uses the checkout's real path, while a program in a mounted
checkout knows the same file by the user's path.
"""

import glob
import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

from driver.process.view import why_no_mounts
from driver.workspace.git import split, users_git
from driver.workspace.model import Workspace
from driver.workspace.repository import Repository
from engines.request import ConfigError

_NEVER_SEARCHED = {".git", "_driver", "_checkouts", "node_modules", "site-packages"}


class Site(NamedTuple):
    """Where a pipeline with a branch works, or one part of a stage."""

    workspace: Workspace
    source: Repository
    checkout: Path
    copied: tuple[Path, ...] = ()  # what `workspace.copy` finds

    @property
    def is_mounted(self) -> bool:
        """Whether programs see the checkout at the user's own path. The first call blocks."""
        return why_not_mounted(self.workspace) is None

    def in_checkout(self, path: Path) -> Path:
        """A path outside the repository stays as it is."""
        if path.is_relative_to(self.checkout) or not path.is_relative_to(self.source.root):
            return path
        return self.checkout / path.relative_to(self.source.root)

    def in_source(self, path: Path) -> Path:
        """The user's own path for one in the checkout. Any other stays as it is."""
        if not path.is_relative_to(self.checkout):
            return path
        return self.source.root / path.relative_to(self.checkout)


def site_of(workspace: Workspace, source: Repository, checkout: Path) -> Site:
    """Raises ConfigError if `copy` names what is not there, or is in the checkout already."""
    copied = [path for name in workspace.copy for path in _found_by(name, source.root)]
    return Site(workspace, source, checkout, tuple(dict.fromkeys(copied)))


def why_not_mounted(workspace: Workspace) -> str | None:
    """None if checkouts and copies are mounted at the user's own path. The first call blocks."""
    return _why_this_machine_cannot_mount() if workspace.mount else "`mount` is off"


@cache
def _why_this_machine_cannot_mount() -> str | None:
    return why_no_mounts()


def _found_by(name: Path, root: Path) -> list[Path]:
    if os.path.exists(root / name):
        matches = [name]
    else:
        found = glob.glob(str(name), root_dir=root, recursive=True, include_hidden=True)
        searched = _NEVER_SEARCHED.difference(name.parts)
        matches = [path for path in map(Path, sorted(found)) if searched.isdisjoint(path.parts)]
    if not matches:
        raise ConfigError(f"copy: {root / name} does not exist")
    git = users_git(root).literal()
    tracked = [Path(os.fsdecode(item)) for item in split(git.run("ls-files", "-z", "--", *matches))]
    with_tracked_files = {above for path in tracked for above in (path, *path.parents)}
    untracked = [path for path in matches if path not in with_tracked_files]
    if not untracked:
        raise ConfigError(f"copy: {name} is tracked, so the checkout has it already")
    return untracked
