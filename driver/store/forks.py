"""Keeping locks out of forked children.

A lock on a file lasts as long as any process has that file open. A Python check that starts a
process pool forks the driver, and the workers would hold its locks after it died.
"""

import os
from typing import IO, Any, TypeVar
from weakref import WeakSet

File = TypeVar("File", bound=IO[Any])

_files: WeakSet[IO[Any]] = WeakSet()


def closed_in_forks(file: File) -> File:
    """Returns the file, which no forked child will keep open."""
    _files.add(file)
    return file


def _drop_in_child() -> None:
    # The file is swapped and not closed, so that nothing buffered is written a second time.
    nothing = os.open(os.devnull, os.O_RDWR)
    for file in list(_files):
        if not file.closed:
            os.dup2(nothing, file.fileno(), inheritable=False)
    os.close(nothing)


os.register_at_fork(after_in_child=_drop_in_child)
