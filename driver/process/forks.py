"""Keeping our descriptors out of the children that the host program forks.

A fork with no exec, such as a `multiprocessing` worker, keeps every descriptor open. It would hold
our locks for as long as it lives, and a program that reads a pipe of ours would never see its end.
So each such descriptor is noted here, and a forked child gets /dev/null in its place.
"""

import fcntl
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from io import FileIO
from pathlib import Path
from typing import Protocol, TypeVar
from weakref import WeakSet

from driver.private_files import private

# The host's own fork hooks take locks too, in any order, so a fork never waits for ours for long.
_FORK_WAITS_S = 2.0


class _Open(Protocol):
    def fileno(self) -> int: ...


File = TypeVar("File", bound=_Open)

_files: WeakSet[_Open] = WeakSet()
_lock = threading.RLock()


def closed_in_forks(open_it: Callable[[], File]) -> File:
    """Opens a file that no forked child will keep. No fork can come before it is noted."""
    with no_forks():
        file = open_it()
        _files.add(file)
    return file


def open_privately(path: Path, mode: str) -> FileIO:
    """The same for an unbuffered file, which only its owner can read if it is new."""
    return closed_in_forks(lambda: FileIO(path, mode, opener=private))


def no_forks() -> AbstractContextManager[object]:
    """Other threads' forks wait until this is left, so keep it short."""
    return _lock


class Descriptor:
    """One that no forked child keeps. Open it, and make this, inside `no_forks`."""

    def __init__(self, number: int) -> None:
        self._fd = number
        _files.add(self)

    def fileno(self) -> int:
        """Its number, or -1 once it is closed."""
        return self._fd

    def close(self) -> None:
        """It may be called again."""
        with no_forks():
            if self._fd >= 0:
                os.close(self._fd)
            self._fd = -1


class FolderLock(Descriptor):
    """A lock on a folder itself, which needs no file in it. Closing it gives the lock back."""

    def __init__(self, folder: Path) -> None:
        with no_forks():
            super().__init__(os.open(folder, os.O_RDONLY))

    def take(self, *, shared: bool = False) -> None:
        """Raises BlockingIOError if it is held, and OSError on a disk that has no such locks."""
        fcntl.flock(self, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)


def _before_a_fork() -> None:
    _lock.acquire(timeout=_FORK_WAITS_S)


def _in_the_parent() -> None:
    with suppress(RuntimeError):  # The fork did not get the lock in time.
        _lock.release()


def _in_the_child() -> None:
    global _lock
    _lock = threading.RLock()
    for file in list(_files):
        with suppress(ValueError, OSError):  # It was closed already.
            _replace_with_nothing(file.fileno())
    _files.clear()


def _replace_with_nothing(descriptor: int) -> None:
    """The number stays in use, since the file's object will still flush to it and close it."""
    os.close(descriptor)  # This comes first, as the child may have no descriptor free.
    nothing = os.open(os.devnull, os.O_RDWR)
    if nothing != descriptor:
        os.dup2(nothing, descriptor, inheritable=False)
        os.close(nothing)


os.register_at_fork(
    before=_before_a_fork, after_in_parent=_in_the_parent, after_in_child=_in_the_child
)
