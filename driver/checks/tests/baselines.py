"""Keeping what a check showed on the old code, for later turns and for other jobs.

The jobs of a batch keep theirs in the batch's folder. The first job to need one takes it, and the
others wait. More than the tree decides what a check shows, such as the installed packages, so a new
round never builds on one from an earlier run.
"""

import asyncio
import fcntl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec

from driver.checks.tests.asking import Run
from driver.private_files import make_private_folder, write_private
from driver.process.forks import open_privately
from driver.store.folder import RunFolder

_BETWEEN_TRIES_S = 0.05


class StoredBaseline:
    """The place of one baseline. Its methods raise OSError."""

    def __init__(self, folder: RunFolder, key: str) -> None:
        """`key` is a digest of the tree, the checks, and what they are given."""
        is_a_job = bool(folder.records_of_its_batch())
        self._folder = RunFolder(folder.run_dir.parent.parent) if is_a_job else folder
        self._file = self._folder.work / "baselines" / f"{key}.msgpack"

    def read(self, *, only_from_this_run: bool) -> Run | None:
        """None if there is none. It blocks."""
        with suppress(OSError, ValueError):
            claims = self._folder.claim_files() if only_from_this_run else []
            run_began_at = min((claim.stat().st_mtime_ns for claim in claims), default=0)
            if self._file.stat().st_mtime_ns >= run_began_at:
                return msgspec.msgpack.decode(self._file.read_bytes(), type=Run)
        return None

    def write(self, run: Run) -> None:
        """Errors are left out: no one is shown them, and they may hold secrets. It blocks."""
        for case in run.report.cases.values() if run.report else ():
            case.error = ""
        write_private(self._file, msgspec.msgpack.encode(run))

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """Waits until no other job is taking it. The system frees the lock of one that dies."""
        make_private_folder(self._file.parent)
        with open_privately(self._file.with_suffix(".lock"), "ab") as lock:
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    await asyncio.sleep(_BETWEEN_TRIES_S)
            try:
                yield
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # a child that is being spawned may share it
