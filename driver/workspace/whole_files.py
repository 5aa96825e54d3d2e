"""Replacing files so that each is whole or as it was, also when the disk fills.

Every new file is first written beside its place. Only when all of them are there does anything of
the user's change, and then by renames, which need no room.
"""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from driver.paths import is_plain_folder

# Snapshots pass over names with this end, since a driver that is killed can leave one behind.
PARTIAL_SUFFIX = ".turn-driver-partial"


class NewFile(NamedTuple):
    """A file or a link that is to be put in a folder."""

    source: Path
    path: Path  # from the folder's root
    sets_executable: bool  # if not, a file that it replaces keeps that bit of its mode too


class Ready(NamedTuple):
    """A whole copy of a new file, on the file system of its place."""

    partial: Path
    path: Path

    def put_in(self, root: Path) -> None:
        """Gives it its name, in place of any file that has it."""
        target = root / self.path
        target.parent.mkdir(parents=True, exist_ok=True)
        self.partial.replace(target)


@contextmanager
def made_ready(root: Path, files: Sequence[NewFile]) -> Iterator[list[Ready]]:
    """Copies them all, or raises OSError. A copy that is not put in its place is removed again."""
    ready = []
    try:
        for file in files:
            ready.append(Ready(_partial_for(root, file.path), file.path))
            _copy(file, ready[-1].partial, root / file.path)
        yield ready
    finally:
        for each in ready:
            each.partial.unlink(missing_ok=True)


def _partial_for(root: Path, path: Path) -> Path:
    """A name in the deepest real folder on the way to the path. It is the same on every run."""
    folder = root
    for name in path.parent.parts:
        if not is_plain_folder(folder / name):
            break
        folder /= name
    digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
    return folder / f".{digest}{PARTIAL_SUFFIX}"


def _copy(file: NewFile, partial: Path, target: Path) -> None:
    partial.unlink(missing_ok=True)
    if file.source.is_symlink():
        partial.symlink_to(file.source.readlink())
        return
    partial.touch(0o600, exist_ok=False)  # the file that it replaces may be a private one
    shutil.copyfile(file.source, partial)
    new_mode = stat.S_IMODE(file.source.stat().st_mode)
    if target.is_symlink() or not os.path.isfile(target):
        partial.chmod(new_mode)
        return
    old = target.stat()
    with suppress(OSError):  # only root may give a file away
        os.chown(partial, old.st_uid, old.st_gid)
    shutil.copystat(target, partial)  # which also brings its access lists along
    os.utime(partial)
    if file.sets_executable:
        partial.chmod(_with_executable(stat.S_IMODE(old.st_mode), bool(new_mode & stat.S_IXUSR)))


def _with_executable(mode: int, is_executable: bool) -> int:
    """Whoever may read an executable file may run it."""
    if is_executable:
        return mode | (mode & 0o444) >> 2
    return mode & ~0o111
