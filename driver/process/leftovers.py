"""What a process needs on disk while it runs, and is cleared away after it, however it ends.

A sandbox needs something to mount on where a shut path is missing, so an empty *placeholder* is
made there. Turns in one folder share those, and to remove one lifts the other turn's mount. So each
turn lists its placeholders in its private folder, and the last to end removes them.
"""

import json
import os
import shutil
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from driver.shortage import patiently, unless_short

# The private folders of all of a user's turns lie in one, so that a sandbox can hide them all.
SHARED_PREFIX = "turn-driver-user-"


_LIST = "placeholders.json"


class Leftovers(NamedTuple):
    """Paths as text, since the guardian gets them as JSON."""

    folders: Sequence[str] = ()  # to remove whole
    # Deepest first. If there are any, the first of `folders` is the private one.
    placeholders: Sequence[str] = ()

    def list_placeholders(self) -> None:
        """Tells the other turns of them. Call it before any is made."""
        if self.placeholders:
            Path(self.folders[0], _LIST).write_text(json.dumps(self.placeholders))

    def clear(self) -> bool:
        """Call it when the processes are gone. It blocks. False if a shortage kept it from that."""
        try:
            patiently(self._clear)
        except OSError:
            return False
        return True

    def _clear(self) -> None:
        # A turn calls this several times, and mostly finds nothing left.
        for folder in map(Path, filter(os.path.lexists, self.folders)):
            with unless_short(OSError):
                _remove(folder)
                if folder.parent.name.startswith(SHARED_PREFIX):
                    folder.parent.rmdir()  # unless another turn has its folder there
        present = [path for path in self.placeholders if os.path.lexists(path)]
        in_use = _listed_beside(Path(self.folders[0])) if present else set()
        for path in present:
            if path not in in_use:
                _remove_if_empty(path)


def placeholders_among(paths: Sequence[Path], private: Path) -> list[str]:
    """Those that are missing or are another turn's placeholders, with such parents of theirs."""
    in_use = _listed_beside(private) if any(map(_is_empty, paths)) else set()
    found = set()
    for path in paths:
        while str(path) in in_use or not os.path.lexists(path):
            found.add(str(path))
            path = path.parent
    return sorted(found, reverse=True)


def remove(path: Path) -> None:
    """Removes a file or a whole folder, also a read-only one. It follows no link."""
    patiently(_remove, path)


def _remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        _make_writable(path)
        shutil.rmtree(path)


def _make_writable(folder: Path) -> None:
    with unless_short(OSError):
        folder.chmod(stat.S_IRWXU)
        for inner in folder.iterdir():
            if inner.is_dir() and not inner.is_symlink():
                _make_writable(inner)


def _listed_beside(private: Path) -> set[str]:
    listed: set[str] = set()
    if private.parent.name.startswith(SHARED_PREFIX):
        with unless_short(OSError):
            for name in os.listdir(private.parent):
                with unless_short(OSError, ValueError):
                    listed.update(json.loads((private.parent / name / _LIST).read_text()))
    return listed


def _is_empty(path: Path | str) -> bool:
    with unless_short(OSError):
        found = os.lstat(path)
        if stat.S_ISDIR(found.st_mode):
            with os.scandir(path) as entries:
                return next(entries, None) is None
        return stat.S_ISREG(found.st_mode) and found.st_size == 0
    return False


def _remove_if_empty(path: str) -> None:
    with unless_short(OSError):
        if os.path.isdir(path):
            os.rmdir(path)
        elif _is_empty(path):
            os.unlink(path)
