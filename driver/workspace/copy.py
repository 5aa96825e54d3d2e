"""A throwaway copy of a project, in which a check can change what it likes.

Like a checkout, it is mounted at the original's path, with installed packages as private layers.
"""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from driver.paths import is_plain_folder
from driver.process.leftovers import remove
from driver.process.view import Mount, View, why_no_mounts
from driver.store.folder import RunFolder
from driver.workspace.git import GitError, users_git
from driver.workspace.gitdir import Head, write_git_dir
from driver.workspace.ignored import is_dependencies
from driver.workspace.refs import read_refs
from driver.workspace.repository import find_repository
from driver.workspace.tracker import tracked_folder

COPY_PREFIX = "turn-driver-check-"


def root_to_copy(cwd: Path, folder: RunFolder) -> Path:
    """The whole repository, since a project's tools look above the folder that they run in."""
    with suppress(GitError):
        repository = tracked_folder(cwd, folder, also_outside_git=False)
        return repository.root if repository else cwd
    return cwd


def copy_for_a_check(original: View, scratch: Path) -> View:
    """Copies the folder, ignored files too, into `scratch`. Returns how a program is to see it."""
    root, copy = Path(original.folder), scratch / "copy" / Path(original.at).name
    mounts = [
        mount._replace(kind="layer", sources=[str(root / mount.path), *mount.sources])
        if mount.kind.endswith("layer")
        else mount
        for mount in original.mounts
    ]
    layered = {root / mount.path for mount in mounts if mount.kind == "layer"}
    can_layer: bool | None = None  # found out when it first matters

    def becomes_a_layer(path: Path) -> bool:
        nonlocal can_layer
        if not original.is_mounted or not is_plain_folder(path):
            return False
        if path not in layered and is_dependencies(path):
            layer = Mount("layer", str(path.relative_to(root)), [str(path)])
            if can_layer is None:
                can_layer = why_no_mounts(scratch, [layer]) is None
            if can_layer:
                layered.add(path)
                mounts.append(layer)
        return path in layered

    def not_copied(folder: str, names: list[str]) -> list[str]:
        return left_out(folder, names) + [n for n in names if becomes_a_layer(Path(folder, n))]

    shutil.copytree(root, copy, symlinks=True, ignore=not_copied)
    for parent, folders, files in os.walk(copy):
        if ".git" in (*folders, *files):
            separate_git(root / Path(parent).relative_to(copy), Path(parent))
        folders[:] = [name for name in folders if name != ".git"]
    # With no mounts, the paths that were turned towards a checkout are now turned towards the copy.
    at = original.at if original.is_mounted else original.folder
    return View(str(copy), at, str(scratch / "layers"), mounts, original.is_mounted)


def separate_git(original: Path, copy: Path) -> None:
    """Sees to it that git, run in the copy of a repository, changes nothing outside the copy."""
    entry = copy / ".git"
    if is_plain_folder(entry):
        remove(entry / "worktrees")  # these name the user's other checkouts
        return
    source = find_repository(original)
    remove(entry)
    if source is None or source.git_dir is None:
        return
    git = users_git(source.root)
    head = Head(git.head_ref().removeprefix("refs/heads/") or None, git.object_of("HEAD") or None)
    write_git_dir(entry, source, head, read_refs(source))
    for index in (*source.git_dir.glob("index"), *source.git_dir.glob("sharedindex.*")):
        shutil.copy2(index, entry)


def left_out(folder: str, names: list[str]) -> list[str]:
    """What no copy takes: run folders, other copies, and all but readable files and links."""

    def is_left_out(name: str) -> bool:
        path = os.path.join(folder, name)
        if name == "_driver":
            return os.path.isdir(f"{path}/streams") and os.path.isfile(f"{path}/.gitignore")
        if name == "_checkouts":
            return os.path.isdir(f"{folder}/_driver/streams")
        mode = os.lstat(path).st_mode
        is_plain = (stat.S_ISREG(mode) or stat.S_ISDIR(mode)) and os.access(path, os.R_OK)
        return name.startswith(COPY_PREFIX) or not (is_plain or stat.S_ISLNK(mode))

    return list(filter(is_left_out, names))
