"""Where this user's run folders are, and which last worked in each project.

It is only a shortcut, in the user's state directory. A run never depends on it, so every error is
ignored, and an entry whose folder has gone is dropped.
"""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from driver.paths import state_folder
from driver.private_files import write_private
from driver.store.folder import RunFolder


def note_run(folder: RunFolder, cwds: Iterable[Path]) -> None:
    """Call it when work begins in a run folder. A job is found through its batch."""
    if folder.records_of_its_batch():
        return
    _point("folders", folder.run_dir, folder)
    for cwd in cwds:
        if not cwd.is_relative_to(folder.checkouts):
            _point("worked-in", cwd, folder)


def known_runs() -> list[RunFolder]:
    """Every run folder and batch folder that is still there."""
    found = {}
    for entry in _entries(state_folder() / "index/folders"):
        folder = _read(entry)
        if folder:
            found[folder.run_dir] = folder
        else:
            with suppress(OSError):
                entry.unlink()
    for run_dir in _entries(state_folder() / "runs"):  # release 0.1.0 kept no index
        if RunFolder(run_dir).streams.is_dir():
            found[run_dir] = RunFolder(run_dir)
    return list(found.values())


def last_to_work_in(cwd: Path) -> RunFolder | None:
    """The run that last began to work there."""
    return _read(_entry("worked-in", cwd))


def _point(kind: str, path: Path, folder: RunFolder) -> None:
    entry, target = _entry(kind, path), os.fsencode(folder.run_dir)
    with suppress(OSError):
        if not os.path.isfile(entry) or entry.read_bytes() != target:
            write_private(entry, target)


def _read(entry: Path) -> RunFolder | None:
    with suppress(OSError, ValueError):
        folder = RunFolder(Path(os.fsdecode(entry.read_bytes())))
        if folder.run_dir.is_absolute() and folder.streams.is_dir():
            return folder
    return None


def _entry(kind: str, path: Path) -> Path:
    return state_folder() / f"index/{kind}/{hashlib.sha256(os.fsencode(path)).hexdigest()[:24]}"


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [path for path in folder.iterdir() if path.suffix != ".part"]
    return []
