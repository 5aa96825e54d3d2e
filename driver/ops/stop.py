"""Ending a run's drivers and turns, by the identities that they recorded."""

import os
import time
from collections.abc import Iterator
from signal import SIGCONT, SIGKILL, SIGTERM

from driver.ops.recovery import tree_of
from driver.process import table
from driver.process.tree import stop_all
from driver.record.meta import read_meta
from driver.store import journal, lock
from driver.store.folder import RunFolder
from driver.store.sink import is_running
from engines.request import ConfigError

_DRIVER_S = 12.0  # a driver needs up to ten seconds to stop its turns


def stop_run(folder: RunFolder) -> Iterator[str]:
    """Yields a line for each thing that it ended."""
    held = lock.holder(folder)
    if held and held.shared:
        raise ConfigError("a Dask worker runs this job; stop the batch's folder instead")
    if held and held.machine != table.machine():
        raise ConfigError(f"its driver runs on {held.machine.split()[0]}; stop it there")
    drivers = {held.driver} if held else set()
    turns = {}
    for each in (folder, *folder.jobs()):
        for stream in journal.streams_without_row(each):
            meta = read_meta(stream)
            if (tree := tree_of(meta)) and tree.alive():
                turns[folder.relative(stream)] = tree
            if tree and meta.header and each is folder and is_running(stream):
                drivers.add(meta.header.driver)
    drivers = {driver for driver in drivers if table.is_alive(driver) and driver.pid != os.getpid()}
    for driver in drivers:
        table.send(driver, SIGTERM)
        table.send(driver, SIGCONT)
    _wait_for(drivers, _DRIVER_S)
    for driver in drivers:
        table.send(driver, SIGKILL)
    _wait_for(drivers, 2)
    stop_all(turns.values())
    for driver in sorted(drivers):
        did = "could not end" if table.is_alive(driver) else "ended"
        yield f"{did} the driver, pid {driver.pid}"
    for name, tree in turns.items():
        pid = f", pid {tree.leader.pid}" if tree.leader else ""
        yield f"{'could not end' if tree.alive() else 'ended'} the turn {name}{pid}"


def _wait_for(drivers: set[table.Identity], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while any(map(table.is_alive, drivers)) and time.monotonic() < deadline:
        time.sleep(0.05)
