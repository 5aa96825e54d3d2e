"""Keeping the user's things while a program works in their own folder.

A snapshot keeps what git tracks. This keeps the rest: the old bytes of ignored files, or of all
files outside git, and the user's `.git`.

Small entries are copied beforehand, and the copies of those that did not change are dropped. A
large folder, or one with hard links, gets a layer. What was written to the layer is moved into the
folder afterwards, which replaces a file and never writes through it.

All of that waits in one folder under `_driver/`. If the driver dies, the next one finishes the job.
"""

import json
import logging
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct

from driver.git_layout import root_of
from driver.paths import is_direct, is_plain_folder
from driver.private_files import make_private_folder, write_private
from driver.process.forks import FolderLock
from driver.process.leftovers import remove
from driver.process.steps import Step
from driver.process.view import Mount, why_no_mounts
from driver.sandbox.users_git import PrivateGit
from driver.shortage import patiently, unless_short
from driver.store.folder import RunFolder
from driver.words import some_of
from driver.workspace import ignored, limits
from driver.workspace.git import GitError, users_git
from driver.workspace.supplies import SMALL_BYTES, SMALL_FILES, ignored_paths
from engines.grant import lies_in

MOST_COPIED_BYTES = 256 * 1024**2
_LIST = "list.json"
_NAMED = 5

log = logging.getLogger("driver")


class _Pending(Struct):
    """What there is to finish. The paths are absolute."""

    root: str
    copied: dict[str, str] = {}  # the stamp of each file
    layers: list[str] = []
    git: list[PrivateGit] = []


class UsersFiles:
    """For one turn or one check. Making one touches no file."""

    def __init__(self, folder: RunFolder, folders: list[Path], git: list[PrivateGit]) -> None:
        """`folders` are the user's own that the program can write."""
        self._folder, self._folders = folder, folders
        self._waiting = folder.users_files / "pending" / os.urandom(6).hex()
        self._pending = _Pending(str(folders[0] if folders else ""), git=git)
        self._lock: FolderLock | None = None
        self._has_begun = False

    def begin(self, *, with_layers: bool, spared: list[Path], is_tracked: bool) -> list[Step]:
        """Returns what shows the layers and the private `.git`. Raises OSError.

        `spared` paths get no layer. With `is_tracked`, a snapshot keeps files outside git too.
        """
        for left in self._waiting.parent.glob(f"*/{_LIST}"):
            self._finish_for_a_dead_driver(left.parent)
        found = [entry for each in self._folders for entry in self._entries_in(each, is_tracked)]
        if not found and not self._pending.git:
            return []
        make_private_folder(self._waiting)
        self._lock = patiently(_lock, self._waiting)
        room = MOST_COPIED_BYTES
        for entry in found:
            files = dict(islice(_files_in(entry), SMALL_FILES + 1))
            size = sum(each.st_size for each in files.values())
            may_layer = with_layers and not any(lies_in(path, [entry]) for path in spared)
            if may_layer and _needs_a_layer(entry, list(files.values())):
                self._pending.layers.append(str(entry))
            elif len(files) <= SMALL_FILES and size <= room:
                room -= size
                self._copy(files)
        steps = self._steps()
        self._has_begun = True
        return steps

    def finish(self, name: str, *, with_commits: bool) -> list[str]:
        """Brings the work back. Returns the overwritten files, which are now in `kept/<name>`."""
        if not self._has_begun:  # No program has run, so there are only our own copies.
            self._pending = _Pending(self._pending.root)
        if self._lock is None:
            return []
        if not with_commits:
            self._pending.git = []
        try:
            return _finish(self._pending, self._waiting, self._folder, name)
        except OSError as error:
            log.warning("some of the work is still in %s: %s", self._waiting, error)
            return []
        finally:
            self._lock.close()
            self._lock = None

    def on_disk(self, path: Path) -> Path:
        """Where a path is that may lie in a private `.git`."""
        for number, git in enumerate(self._pending.git):
            if path.is_relative_to(git.common_dir):
                return self._waiting / f"git{number}" / path.relative_to(git.common_dir)
        return path

    def _entries_in(self, folder: Path, is_tracked: bool) -> list[Path]:
        root = root_of(folder)
        found: list[Path] | None = [] if is_tracked else None
        with unless_short(GitError):
            if root:
                found = [root / path for path in ignored_paths(root, users_git(root), self._folder)]
        if found is None or lies_in(folder.parent, found):
            found = sorted(folder.iterdir())
        own = [self._folder.root, self._folder.checkouts, *self._folder.records_of_its_batch()]
        return [
            entry
            for entry in found
            if lies_in(entry, [folder])
            and not (entry.name == ".git" or ignored.is_cache(entry))
            and not any(lies_in(path, [entry]) for path in own)
        ]

    def _copy(self, files: dict[Path, os.stat_result]) -> None:
        for file, seen in files.items():
            with suppress(FileNotFoundError, PermissionError):
                copy = self._waiting / "copies" / file.relative_to("/")
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, copy, follow_symlinks=False)
                self._pending.copied[str(file)] = limits.stamp_of(seen)

    def _steps(self) -> list[Step]:
        pending, waiting, steps = self._pending, self._waiting, []
        trial = [Mount("layer", str(n), [path]) for n, path in enumerate(pending.layers)]
        if trial and why_no_mounts(waiting, trial):
            pending.layers = []
        for number, path in enumerate(pending.layers):
            top = waiting / f"layer{number}"
            top.mkdir()
            shutil.copymode(path, top)
            steps.append(Step("layer", path, [waiting / "work", top, path]))
        for number, git in enumerate(pending.git):
            git.make(waiting / f"git{number}")
            steps += git.steps(waiting / f"git{number}")
        write_private(waiting / _LIST, json.dumps(msgspec.to_builtins(pending)).encode())
        return steps

    def _finish_for_a_dead_driver(self, waiting: Path) -> None:
        # It fails where that driver lives, or has just finished.
        with suppress(OSError, ValueError), closing(_lock(waiting)):
            pending = msgspec.convert(json.loads((waiting / _LIST).read_bytes()), _Pending)
            # The run folder may be a copy, or the project may have been moved.
            if Path(pending.root) in self._folders:
                _finish(pending, waiting, self._folder, f"cut-off-{waiting.name}")


def _finish(pending: _Pending, waiting: Path, folder: RunFolder, name: str) -> list[str]:
    old = _OldBytes(Path(pending.root), folder, name)
    for file, stamp in pending.copied.items():
        copy = waiting / "copies" / Path(file).relative_to("/")
        now = limits.stamp_of(limits.look_at(b"", os.fsencode(file)))
        if now != stamp and os.path.lexists(copy):
            patiently(old.keep, Path(file), copy)
    for number, path in enumerate(pending.layers):
        top = waiting / f"layer{number}"
        if is_direct(Path(path)) and not patiently(_only_empties_packages, top, Path(path)):
            patiently(_move_in, top, Path(path), old)
    if old.named:
        words = "files that git does not keep were overwritten: %s. Their old bytes are in %s"
        log.warning(words, some_of(list(map(repr, old.named)), _NAMED), folder.kept / name)
    for number, git in enumerate(pending.git):
        bundle = folder.kept / name / f"commits{number}.bundle"
        patiently(git.bring_back, waiting / f"git{number}", bundle)
    (waiting / _LIST).unlink(missing_ok=True)
    remove(waiting)
    return old.named


class _OldBytes:
    """Where replaced files go. Packages and build output can be made again, and are not named."""

    def __init__(self, root: Path, folder: RunFolder, name: str) -> None:
        self._root, self._folder, self._name = root, folder, name
        self.named: list[str] = []

    def keep(self, path: Path, held_at: Path) -> None:
        inside = path.relative_to(self._root if path.is_relative_to(self._root) else "/")
        way = [each for each in (path, *path.parents) if not self._root.is_relative_to(each)]
        can_be_made = any(map(ignored.can_be_made_again, way))
        base = self._folder.users_files / "replaced" if can_be_made else self._folder.kept
        make_private_folder((base / self._name / inside).parent)
        shutil.move(held_at, base / self._name / inside)
        if not can_be_made:
            self.named.append(os.fsencode(inside).decode(errors="replace"))


def _move_in(top: Path, folder: Path, old: _OldBytes) -> None:
    """Makes the folder what it was seen to be with this layer over it. It can be run again."""
    top.chmod(top.stat().st_mode | stat.S_IRWXU)
    folder.mkdir(exist_ok=True)
    for written in sorted(top.iterdir()):
        path, mode = folder / written.name, written.lstat().st_mode
        both_are_folders = stat.S_ISDIR(mode) and is_plain_folder(path)
        if both_are_folders and not _replaces_its_folder(written):
            _move_in(written, path, old)
            continue
        if os.path.lexists(path):
            old.keep(path, path)
        if not stat.S_ISCHR(mode):  # a layer marks a deletion with a character device
            shutil.move(written, path)


def _only_empties_packages(top: Path, folder: Path) -> bool:
    """`rm -r .venv && uv venv` stops half way, since a folder with a layer cannot be removed."""
    written = {path.name: path.lstat().st_mode for path in top.iterdir()}
    only_deletes = all(map(stat.S_ISCHR, written.values()))
    return (
        only_deletes and ignored.is_dependencies(folder) and set(os.listdir(folder)) <= set(written)
    )


def _replaces_its_folder(written: Path) -> bool:
    with suppress(OSError):
        return os.getxattr(written, "user.overlay.opaque") == b"y"
    return False


def _needs_a_layer(entry: Path, files: list[os.stat_result]) -> bool:
    """A folder with a layer cannot be removed, and builds often begin by removing their output."""
    if not is_plain_folder(entry):
        return False
    if ignored.can_be_made_again(entry) and not ignored.is_dependencies(entry):
        return False
    is_large = len(files) > SMALL_FILES or sum(each.st_size for each in files) > SMALL_BYTES
    return is_large or any(each.st_nlink > 1 for each in files)


def _files_in(entry: Path) -> Iterator[tuple[Path, os.stat_result]]:
    with unless_short(OSError):
        seen = entry.lstat()
        if limits.is_storable(seen):
            yield entry, seen
        elif stat.S_ISDIR(seen.st_mode):
            for inner in entry.iterdir():
                yield from () if ignored.is_cache(inner) else _files_in(inner)


def _lock(folder: Path) -> FolderLock:
    lock = FolderLock(folder)
    try:
        lock.take()
    except OSError:
        lock.close()
        raise
    return lock
