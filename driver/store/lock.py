"""One driver holds a run folder. The system frees the lock when its holder dies."""

import fcntl
import io
import os
import threading
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec

from driver.errors import RunFolderBusy
from driver.private_files import private
from driver.process import table
from driver.process.blocking import finish_despite_cancellation
from driver.store.folder import RunFolder
from driver.store.forks import closed_in_forks

_TRIES = 20  # `holder` takes the lock for an instant
_BETWEEN_TRIES_S = 0.005


class Holder(msgspec.Struct, frozen=True):
    """The driver that holds a folder."""

    driver: table.Identity
    machine: str
    shared: bool = False  # a worker that other runs use too, which `stop` must not end


class _Held(msgspec.Struct):
    file: io.FileIO
    labels: set[str] = set()


_held: dict[Path, _Held] = {}
_held_lock = threading.Lock()
os.register_at_fork(after_in_child=_held.clear)


@asynccontextmanager
async def hold(
    folder: RunFolder, labels: Iterable[str], *, shared: bool = False
) -> AsyncIterator[None]:
    """Raises RunFolderBusy. One process may hold a folder several times, for different labels."""
    taken: set[str] = set()

    def take() -> None:
        _take(folder, set(labels), shared)
        taken.update(labels)

    try:
        await finish_despite_cancellation(take)
        yield
    finally:
        if taken:
            await finish_despite_cancellation(_give_back, folder, taken)


def holder(folder: RunFolder) -> Holder | None:
    """Who holds the folder now, if anyone does."""
    try:
        with folder.lock.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return msgspec.json.decode(file.read(), type=Holder)
    except (OSError, ValueError):
        pass
    return None


def _take(folder: RunFolder, labels: set[str], shared: bool) -> None:
    with _held_lock:
        if folder.root not in _held:
            _held[folder.root] = _Held(acquire(folder, shared=shared))
        held = _held[folder.root]
        if held.labels & labels:
            raise _busy(folder)
        held.labels |= labels


def _give_back(folder: RunFolder, labels: set[str]) -> None:
    with _held_lock:
        held = _held[folder.root]
        held.labels -= labels
        if not held.labels:
            del _held[folder.root]
            fcntl.flock(held.file, fcntl.LOCK_UN)  # a child that is being spawned may share it
            held.file.close()


def acquire(folder: RunFolder, *, shared: bool) -> io.FileIO:
    """Holds the folder until the file is closed. Raises RunFolderBusy. It blocks."""
    folder.create()
    me = Holder(table.identify(os.getpid()), table.machine(), shared)
    try:
        file = closed_in_forks(open(folder.lock, "ab", buffering=0, opener=private))  # noqa: SIM115
    except OSError as error:
        raise folder.unwritable(error) from None
    for _ in range(_TRIES):
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            file.truncate(0)
            file.write(msgspec.json.encode(me))
            return file
        except BlockingIOError:
            time.sleep(_BETWEEN_TRIES_S)
        except OSError as error:
            file.close()
            raise folder.unwritable(error) from None
    file.close()
    raise _busy(folder)


def _busy(folder: RunFolder) -> RunFolderBusy:
    who = holder(folder)
    name = f"pid {who.driver.pid} on {who.machine.split()[0]}" if who else "another driver"
    return RunFolderBusy(
        f"{folder.run_dir} is held by {name}; wait for it, or end it with `turn-driver stop`"
    )
