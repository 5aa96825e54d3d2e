"""Tracking one turn: a snapshot before it, one after it, and the difference.

None of this may harm the turn. Where a snapshot fails, the turn's `changes` is null.
"""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec

from driver.paths import real
from driver.private_files import write_private
from driver.process.forks import FolderLock
from driver.record.changes import Span
from driver.record.meta import Changed, Tracking
from driver.shortage import patiently
from driver.store.folder import RunFolder
from driver.workspace.changes import describe, span_between
from driver.workspace.repository import Repository, find_repository
from driver.workspace.snapshot import Snapshot, take_snapshot
from driver.workspace.trees import open_trees, remove_abandoned_scratch

_WAIT_FOR_A_RESET_S = 10.0

log = logging.getLogger("driver")


def tracked_folder(cwd: Path, folder: RunFolder, *, also_outside_git: bool) -> Repository | None:
    """The repository that holds `cwd`, or else `cwd` alone if that is asked for."""
    repository = find_repository(cwd)
    # A batch's folder may lie in a repository, but its jobs' own folders are no part of that.
    if repository and cwd == folder.own_work_folder and repository.root != cwd:
        repository = None
    return repository or (Repository(root=cwd) if also_outside_git else None)


class Tracker:
    """Tracks the changes of one turn."""

    def __init__(self, cwd: Path, folder: RunFolder, stream: Path) -> None:
        self._cwd, self._folder, self._stream = cwd, folder, stream
        self._repository: Repository | None = None
        self._before: Snapshot | None = None
        self._lock: FolderLock | None = None
        self._has_finished = False

    def begin(self, also_outside_git: bool) -> Tracking | None:
        """Takes the first snapshot. Returns the row with which a later driver can finish."""
        try:
            patiently(self._begin, also_outside_git)
        except OSError as error:
            log.warning("the changes in %s are not tracked: %s", self._cwd, error)
            self._before = None
            return None
        if self._repository is None:
            return None
        # The folder is noted by both paths, since only one may still be right after a move.
        from_the_run = os.path.relpath(self._cwd, self._folder.run_dir)
        return Tracking(str(self._cwd), from_the_run, also_outside_git)

    def _begin(self, also_outside_git: bool) -> None:
        repository = tracked_folder(self._cwd, self._folder, also_outside_git=also_outside_git)
        if repository is None:
            return
        self._repository = repository
        self._lock = self._lock or _share(repository.root)
        remove_abandoned_scratch(self._folder)
        with open_trees(repository, self._folder) as trees:
            self._before = take_snapshot(trees)
        write_private(self._snapshot_file(), msgspec.msgpack.encode(self._before))

    def finish(self) -> Changed | None:
        """Takes the second snapshot, and writes the patch beside the stream."""
        if self._repository is None or self._before is None:
            return None
        try:
            changed = patiently(self._finish, self._repository, self._before)
        except OSError as error:
            log.warning("the changes in %s could not be read: %s", self._cwd, error)
            return None
        self._has_finished = True
        return changed

    def _finish(self, repository: Repository, before: Snapshot) -> Changed:
        self._folder.create()  # the agent may have removed it
        with open_trees(repository, self._folder) as trees:
            span = span_between(trees, before, take_snapshot(trees, before))
            return Changed(describe(trees, span, self._stream.with_suffix(".patch")), span)

    def close(self) -> None:
        """Call it once the change is written down. It lets resets happen in the folder again."""
        if self._has_finished:
            with suppress(OSError):
                self._snapshot_file().unlink()
        if self._lock is not None:
            self._lock.close()
            self._lock = None

    def span_so_far(self) -> tuple[Repository, Span] | None:
        """What has changed since the first snapshot, and where. Raises OSError."""
        if self._repository is None or self._before is None:
            return None
        with open_trees(self._repository, self._folder) as trees:
            now = take_snapshot(trees, self._before)
            return self._repository, span_between(trees, self._before, now)

    @classmethod
    def finish_for_a_dead_driver(
        cls, row: Tracking, folder: RunFolder, stream: Path
    ) -> Changed | None:
        """Whatever has happened in the folder since that driver's first snapshot."""
        with closing(cls.resumed(row, folder, stream)) as tracker:
            return tracker.finish()

    @classmethod
    def resumed(cls, row: Tracking, folder: RunFolder, stream: Path) -> "Tracker":
        """The tracker of another driver's turn, with its first snapshot."""
        cwd = real(folder.run_dir / row.cwd_from_run)
        moved_with_the_run = cwd.is_relative_to(folder.run_dir) or not os.path.isdir(row.cwd)
        tracker = cls(cwd if moved_with_the_run else Path(row.cwd), folder, stream)
        with suppress(OSError, ValueError):
            stored = tracker._snapshot_file().read_bytes()
            tracker._before = msgspec.msgpack.decode(stored, type=Snapshot)
            tracker._repository = tracked_folder(
                tracker._cwd, folder, also_outside_git=row.also_outside_git
            )
        return tracker

    def _snapshot_file(self) -> Path:
        return self._folder.work / f"{self._stream.stem}.snapshot"


@contextmanager
def alone_in(root: Path) -> Iterator[bool]:
    """Gives whether no turn, of any driver, is running in this folder, and keeps it so."""
    with closing(FolderLock(root)) as lock:
        try:
            lock.take()
            alone = True
        except OSError:
            alone = False
        yield alone


def _share(root: Path) -> FolderLock:
    lock = FolderLock(root)
    deadline = time.monotonic() + _WAIT_FOR_A_RESET_S
    while time.monotonic() < deadline:
        try:
            lock.take(shared=True)
        except BlockingIOError:
            time.sleep(0.05)
            continue
        except OSError:  # this file system has no such locks, so no reset gets one either
            pass
        break
    return lock
