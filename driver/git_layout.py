"""Where a folder's repository is, and what `git commit` must be able to write there.

This reads git's layout and runs no git. An earlier turn may have written what it reads, so a
pointer to a folder elsewhere counts only if that folder points back.
"""

import os
import re
from pathlib import Path

from msgspec import Struct

from driver.paths import read_if_regular, real
from driver.shortage import raise_if_short

_MOST_BYTES = 65536
# These decide what git will run, or where it looks for that.
_SHUT = ("hooks", "config", "config.worktree", "commondir", "gitdir")


class GitPaths(Struct, frozen=True):
    """What git must be able to write, and what stays shut there."""

    writable: list[Path] = []
    read_only: list[Path] = []


def project_folders(cwd: Path) -> list[Path]:
    """From the repository's root down to `cwd`; outside a repository, `cwd` alone."""
    upward = []
    for folder in (cwd, *cwd.parents):
        upward.append(folder)
        if _is_repository(folder):
            return upward[::-1]
    return [cwd]


def root_of(folder: Path) -> Path | None:
    """The root of the repository that holds the folder, if one does."""
    root = project_folders(folder)[0]
    return root if _is_repository(root) else None


def git_paths(folder: Path) -> GitPaths:
    """The git folders that a commit, or a `git init`, in `folder` writes."""
    paths = GitPaths()
    if not _is_repository(folder) and not os.path.islink(folder / ".git"):
        paths.writable.append(folder / ".git")
    # A sandbox does not start if it is told to open a folder that the user cannot write.
    git_dirs = [git_dir for git_dir in git_dirs_of(folder) if os.access(git_dir, os.W_OK)]
    paths.writable.extend(git_dirs)
    for git_dir in _with_inner_git_dirs(git_dirs):
        for name in _SHUT:
            file = git_dir / name
            # A sandbox cannot shut a link. It can shut a missing path, by a stand-in.
            missing_hooks = name == "hooks" and os.path.isdir(git_dir / "objects")
            if not os.path.islink(file) and (os.path.exists(file) or missing_hooks):
                paths.read_only.append(file)
    return paths


def git_dirs_of(folder: Path) -> list[Path]:
    """The repository's git folder, and then a worktree's own. None outside a repository."""
    entry = project_folders(folder)[0] / ".git"
    # A command could point a link at hooks of its own.
    if not _is_repository(entry.parent) or os.path.islink(entry):
        return []
    return [entry] if os.path.isdir(entry) else _linked_git_dirs(entry)


def run_by_git(folder: Path) -> list[Path]:
    """The hooks and config files that the repository's config names, wherever they are."""
    root, found = project_folders(folder)[0], []
    for git_dir in git_dirs_of(folder)[:1]:
        named = re.findall(
            r'(?im)^\s*(hookspath|path)\s*=\s*"?(.+?)"?\s*$', _read(git_dir / "config")
        )
        found += [(git_dir if key == "path" else root) / value for key, value in named]
    return [real(path) for path in found if real(path) != root]


def _is_repository(folder: Path) -> bool:
    """A sandbox that was killed can leave an empty `.git` behind, even in /tmp."""
    entry = f"{folder}/.git"  # Every turn asks this of many folders, and a `Path` is slow to make.
    if os.path.isfile(entry):
        return _read(Path(entry)).startswith("gitdir:")
    return os.path.exists(f"{entry}/HEAD")


def _linked_git_dirs(git_file: Path) -> list[Path]:
    """The folders behind the `.git` file of a worktree or a submodule."""
    target = _read(git_file).removeprefix("gitdir:").strip()
    if not target:
        return []
    git_dir = real(git_file.parent / target)
    way_back = _read(git_dir / "gitdir").strip()
    if git_dir.parent.name == "worktrees" and real(git_dir / way_back) == git_file:
        return [git_dir.parent.parent, git_dir]
    config = _read(git_dir / "config")
    work_tree = re.search(r"(?m)^\s*worktree\s*=\s*(.+?)\s*$", config)
    if work_tree and real(git_dir / work_tree[1]) == git_file.parent:
        return [git_dir]
    # `--separate-git-dir` leaves no way back, but its folder is neither bare nor another's `.git`.
    is_separate = re.search(r"(?m)^\s*bare\s*=\s*false", config)
    return [git_dir] if is_separate and not work_tree and git_dir.name != ".git" else []


def _with_inner_git_dirs(git_dirs: list[Path]) -> list[Path]:
    """Each worktree and submodule has a git folder of its own inside the main one."""
    found = list(git_dirs)
    for git_dir in git_dirs:
        for kind in ("worktrees", "modules"):
            for parent, folders, files in os.walk(git_dir / kind, onerror=raise_if_short):
                if "HEAD" in files:
                    found.append(Path(parent))
                    folders[:] = [name for name in folders if name == "modules"]
    return list(dict.fromkeys(found))


def _read(file: Path) -> str:
    text = read_if_regular(file, _MOST_BYTES).decode(errors="replace")
    return text.replace("\0", "").replace("\r\n", "\n")
