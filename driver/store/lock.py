"""One driver holds a run folder. The system frees the lock when its holder dies."""

import fcntl
import io
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from driver.process import table
from driver.store.folder import RunFolder, private
from engines.request import ConfigError

_TRIES = 20  # `holder` takes the lock for an instant


class RunFolderBusy(ConfigError):
    """Another driver holds the run folder."""


class Holder(msgspec.Struct, frozen=True):
    driver: table.Identity
    machine: str
    shared: bool = False  # a worker that other runs use too, which `stop` must not end


_held: dict[Path, tuple[io.FileIO, set[str]]] = {}
_held_lock = threading.Lock()


@contextmanager
def hold(folder: RunFolder, labels: Iterable[str], *, shared: bool = False) -> Iterator[None]:
    """One process may hold a folder several times over, for different labels."""
    mine = set(labels)
    with _held_lock:
        if folder.root not in _held:
            _held[folder.root] = (_acquire(folder, shared), set())
        file, running = _held[folder.root]
        if running & mine:
            raise _busy(folder)
        running |= mine
    try:
        yield
    finally:
        with _held_lock:
            running -= mine
            if not running:
                del _held[folder.root]
                fcntl.flock(file, fcntl.LOCK_UN)  # a forked child may share the descriptor
                file.close()


def holder(folder: RunFolder) -> Holder | None:
    try:
        with folder.lock.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return msgspec.json.decode(file.read(), type=Holder)
    except (OSError, ValueError):
        pass
    return None


def _acquire(folder: RunFolder, shared: bool) -> io.FileIO:
    folder.create()
    me = Holder(table.identify(os.getpid()), table.machine(), shared)
    try:
        file = open(folder.lock, "ab", buffering=0, opener=private)  # noqa: SIM115
    except OSError as error:
        raise folder.unwritable(error) from None
    for _ in range(_TRIES):
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            file.truncate(0)
            file.write(msgspec.json.encode(me))
            return file
        except BlockingIOError:
            time.sleep(0.005)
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
