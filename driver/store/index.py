"""Where this user's run folders are, and which last worked in each project.

It is only a shortcut, in the user's state directory. A run never depends on it, so every error is
ignored, and an entry whose folder has gone is dropped.
"""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from driver.paths import entries_of, state_folder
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
    found = {folder.run_dir: folder for folder in _still_there("folders")}
    for run_dir in entries_of(state_folder() / "runs"):  # release 0.1.0 kept no index
        if RunFolder(run_dir).streams.is_dir():
            found[run_dir] = RunFolder(run_dir)
    return list(found.values())


def forget_removed_runs() -> None:
    """Drops every entry whose run folder has gone."""
    for kind in ("folders", "worked-in"):
        _still_there(kind)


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


def _still_there(kind: str) -> list[RunFolder]:
    """The run folders that the entries of one kind name. It drops the other entries."""
    found = []
    for entry in entries_of(state_folder() / "index" / kind):
        if entry.suffix == ".part":  # it is being written
            continue
        folder = _read(entry)
        if folder:
            found.append(folder)
        else:
            with suppress(OSError):
                entry.unlink()
    return found
