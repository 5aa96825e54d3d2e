"""Submodules, each of which a checkout holds as a small checkout of its own.

Their objects are borrowed from the user's. One that the user has not initialised stays an empty
folder, as it is for them.
"""

import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from driver.workspace.git import Git, GitError, split, users_git
from driver.workspace.repository import Repository, find_repository
from engines.request import ConfigError


class Submodule(NamedTuple):
    """One submodule, as a tree names it."""

    path: Path  # from the root of the repository that holds it
    commit: str
    source: Repository | None  # the user's copy

    def is_available(self) -> bool:
        """Whether the user's copy has this commit."""
        with suppress(GitError):
            if self.source:
                users_git(self.source.root).run("cat-file", "-e", f"{self.commit}^{{tree}}")
                return True
        return False


def submodules_in(git: Git, tree: str, root: Path) -> list[Submodule]:
    """Those that a tree names. `root` is the user's folder for that tree."""
    found = []
    for item in split(git.run("ls-tree", "-r", "-z", tree)):
        if item.startswith(b"160000 "):
            about, _, name = item.partition(b"\t")
            path = Path(os.fsdecode(name))
            is_initialised = os.path.exists(root / path / ".git")
            source = find_repository(root / path) if is_initialised else None
            own_source = source if source and source.root == root / path else None
            found.append(Submodule(path, about.split()[2].decode(), own_source))
    return found


def require_submodules(source: Repository, commit: str) -> None:
    """Raises ConfigError if a submodule of the user's lacks what this commit names for it."""
    if not os.path.exists(source.root / ".gitmodules"):
        return
    for submodule in submodules_in(users_git(source.root), commit, source.root):
        if submodule.source and not submodule.is_available():
            place = shlex.quote(str(submodule.source.root))
            raise ConfigError(
                f"the submodule {submodule.path} lacks the commit {submodule.commit[:12]}, which "
                f"the work starts from. Run: git -C {place} fetch"
            )
        if submodule.source:
            require_submodules(submodule.source, submodule.commit)
