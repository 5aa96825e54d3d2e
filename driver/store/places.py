"""Knowing a folder again after it has been moved, and finding a project's default run folder.

A path says nothing once someone runs `mv`, and an inode number is soon given to a new folder. An
inode with its time of birth tells a folder that moved from one that was made again.
"""

import ctypes
import hashlib
import os
import re
import struct
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from driver.paths import real, state_folder
from driver.private_files import write_private
from driver.shortage import unless_short
from driver.store.folder import RunFolder
from driver.store.lock import claims

# From <linux/stat.h>. Python's `os.stat` has no time of birth on Linux.
_AT_FDCWD = -100
_STATX_BTIME = 0x800
_STATX_BYTES = 256
_BTIME_OFFSET = 80


def folder_id(folder: Path) -> str:
    """Stays the same when the folder is moved within its disk. Empty if it is not there."""
    try:
        stat = os.stat(folder)
    except OSError:
        return ""
    born = getattr(stat, "st_birthtime", None) or _born_on_linux(folder)
    return f"{stat.st_ino}-{born}" if born else str(stat.st_ino)


def born_at(folder: Path) -> float | None:
    """When it was made, in epoch seconds. None where the file system does not say."""
    born = folder_id(folder).partition("-")[2]
    return float(born) if born else None


def is_unique(identity: str) -> bool:
    """False on a file system with no times of birth, where a new folder can get an old id."""
    return "-" in identity


def default_run_dir(cwd: Path) -> Path:
    """Outside the project, where `git clean` cannot reach it. It follows a project that moved."""
    by_path = _by_path(cwd)
    if by_path.exists():
        return by_path
    with unless_short(OSError, ValueError):
        former = _runs() / _pointer(cwd).read_text()
        if RunFolder(former).root.is_dir():
            return former
    return by_path


def is_a_default_run_dir(run_dir: Path) -> bool:
    """Whether turn-driver chose and made it."""
    return run_dir.is_relative_to(_runs())


def settle_default_run_dir(cwd: Path) -> Path:
    """As `default_run_dir`, but a moved project's folder also gets the name of its new path.

    A new project at the old path then starts with no records. This also leaves the pointer by
    which the next move is followed.
    """
    run_dir, by_path = default_run_dir(cwd), _by_path(cwd)
    with suppress(OSError):  # without it, a move only costs a new run folder
        if run_dir != by_path and not claims(RunFolder(run_dir)):
            run_dir = run_dir.rename(by_path)
        if is_unique(folder_id(cwd)):
            write_private(_pointer(cwd), run_dir.name.encode())
    return run_dir


def _runs() -> Path:
    return real(state_folder() / "runs")


def _by_path(cwd: Path) -> Path:
    project = real(cwd)
    digest = hashlib.sha256(os.fsencode(project)).hexdigest()[:12]
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", project.name)[:40]
    return _runs() / f"{readable}-{digest}"


def _pointer(cwd: Path) -> Path:
    return _runs().parent / "projects" / folder_id(cwd)


def _born_on_linux(folder: Path) -> str | None:
    statx = _statx()
    answer = ctypes.create_string_buffer(_STATX_BYTES)
    if statx is None or statx(_AT_FDCWD, os.fsencode(folder), 0, _STATX_BTIME, answer) != 0:
        return None
    (filled_in,) = struct.unpack_from("I", answer)
    seconds, nanoseconds = struct.unpack_from("qI", answer, _BTIME_OFFSET)
    return f"{seconds}.{nanoseconds:09}" if filled_in & _STATX_BTIME else None


@cache
def _statx() -> Any:
    return getattr(ctypes.CDLL(None), "statx", None)
