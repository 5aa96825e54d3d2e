"""Which runs are running in a run folder. The system frees a lock when its holder dies.

Each run holds a lock on a file of its own, its *claim*, which says what it must have to itself: its
labels, its branch and, if it works in place, the user's folder. Runs whose claims do not clash go
on side by side. A new claim is compared and made under `_driver/lock`, which is held only that
long.
"""

import asyncio
import fcntl
import io
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from itertools import product
from pathlib import Path

import msgspec

from driver.errors import RunFolderBusy
from driver.private_files import make_private_folder
from driver.process import table
from driver.process.blocking import finish_despite_cancellation
from driver.process.forks import open_privately
from driver.store.folder import RunFolder

_LONGEST_WAIT_S = 20.0
_BETWEEN_TRIES_S = 0.005
_BETWEEN_LOOKS_S = 0.2


class Claim(msgspec.Struct, kw_only=True):
    """What a driver holds. One with no `run` holds the whole folder, as a batch and `prune` do."""

    run: str | None = None
    labels: list[str] = []
    branch: str | None = None
    writes_in: list[str] = []  # the user's folders that it changes in place
    shared: bool = False  # by a worker that other runs use too, which `stop` must not end
    driver: table.Identity = msgspec.field(default_factory=lambda: table.identify(os.getpid()))
    machine: str = msgspec.field(default_factory=table.machine)

    def clashes_with(self, other: "Claim") -> bool:
        """Whether the two must not run at once."""
        if self.run is None or other.run in (None, self.run):
            return True
        if not set(self.labels).isdisjoint(other.labels):
            return True
        return self.branch == other.branch and not (self.branch is None and self._is_beside(other))

    def must_wait_for(self, other: "Claim") -> bool:
        """Two that wrote in one folder would mix their changes. One program's take turns there."""
        pairs = product(map(Path, self.writes_in), map(Path, other.writes_in))
        overlap = any(one.is_relative_to(two) or two.is_relative_to(one) for one, two in pairs)
        return overlap and self._is_beside(other)

    def _is_beside(self, other: "Claim") -> bool:
        return (self.driver, self.machine) == (other.driver, other.machine)


class _NotYet(RunFolderBusy):
    """Another run of this program writes in the same place."""


# The runs that this code is a part of, as a check's function is. To wait for one would never end.
_outer_runs: ContextVar[tuple[str | None, ...]] = ContextVar("outer_runs", default=())


@asynccontextmanager
async def hold(folder: RunFolder, claim: Claim) -> AsyncIterator[None]:
    """As `held`, in a thread. It waits for those that the claim `must_wait_for`."""
    stack, outer = ExitStack(), _outer_runs.get()
    try:
        while True:
            with suppress(_NotYet):
                await finish_despite_cancellation(stack.enter_context, held(folder, claim))
                break
            await asyncio.sleep(_BETWEEN_LOOKS_S)
        _outer_runs.set((*outer, claim.run))
        yield
    finally:
        _outer_runs.set(outer)
        await finish_despite_cancellation(stack.close)


@contextmanager
def held(folder: RunFolder, claim: Claim) -> Iterator[None]:
    """Raises RunFolderBusy if another claim clashes with this one. It blocks."""
    folder.create()
    path = folder.claims / f"{os.urandom(8).hex()}.json"
    with ExitStack() as stack:
        try:
            with exclusive(folder.lock):
                _refuse_a_clash(folder, claim)
                make_private_folder(folder.claims)
                file = stack.enter_context(open_privately(path, "ab"))
                stack.callback(_remove, path)
                file.write(msgspec.json.encode(claim))
                fcntl.flock(file, fcntl.LOCK_EX)
        except OSError as error:
            raise folder.unwritable(error) from None
        yield


@contextmanager
def exclusive(path: Path, longest_wait_s: float = _LONGEST_WAIT_S) -> Iterator[None]:
    """Holds a lock on this file for a short piece of work. Raises RunFolderBusy and OSError."""
    deadline = time.monotonic() + longest_wait_s
    with open_privately(path, "ab") as file:
        while not _try_to_lock(file, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise RunFolderBusy(f"{path} is held by another driver; wait for it")
            time.sleep(_BETWEEN_TRIES_S)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # a child that is being spawned may share the file


def claims(folder: RunFolder) -> list[Claim]:
    """Those of the drivers that are alive, as far as this user can read them."""
    with suppress(PermissionError):
        return list(filter(None, map(_live_claim, folder.claim_files())))
    return []


def _refuse_a_clash(folder: RunFolder, claim: Claim) -> None:
    """It also clears away the claims of drivers that have died."""
    for path in folder.claim_files():
        other = _live_claim(path)
        if other is None:
            _remove(path)
        elif claim.clashes_with(other):
            raise RunFolderBusy(f"{folder.run_dir} is held by {_in_words(other, claim)}")
        elif claim.must_wait_for(other) and other.run not in _outer_runs.get():
            raise _NotYet(f"{folder.run_dir} is held by {_in_words(other, claim)}")


def _in_words(other: Claim, own: Claim) -> str:
    who = f"pid {other.driver.pid} on {other.machine.split()[0]}"
    if other.run is None or own.run is None:
        return f"{who}; wait for it, or end it with `turn-driver stop`"
    if other.driver == own.driver:
        return (
            f"this program, for the run {other.run!r}; await that, or give this one another label"
        )
    cure = "--branch" if own.branch == other.branch else "--run-dir"
    return f"{who}, for the run {other.run!r}; wait for it, or give this one a {cure} of its own"


def _live_claim(path: Path) -> Claim | None:
    with suppress(FileNotFoundError, ValueError), path.open("rb", buffering=0) as file:
        if not _try_to_lock(file, fcntl.LOCK_SH):
            return msgspec.json.decode(file.readall(), type=Claim)
    return None


def _try_to_lock(file: io.FileIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _remove(path: Path) -> None:
    with suppress(OSError):  # a claim that nobody holds does no harm
        path.unlink()
