"""Ending a run's drivers and turns, by the identities that they recorded and never by name."""

import os
import time
from collections.abc import Iterator
from signal import SIGCONT, SIGKILL, SIGTERM

from driver.ops.recovery import tree_of
from driver.process import table
from driver.process.tree import Tree, stop_all
from driver.record.meta import header_of, read_meta
from driver.runs.history import RunHistory
from driver.runs.outcomes import STOPPED
from driver.runs.record import read_record
from driver.store import journal, lock
from driver.store.folder import RunFolder
from driver.store.sink import is_running
from engines.request import ConfigError

_DRIVER_S = 12.0  # a driver needs up to ten seconds to stop its turns
_KILLED_S = 2.0


def stop_runs(folder: RunFolder, only: str | None = None) -> Iterator[str]:
    """Yields a line for each thing that it ended, or could not end. `only` is an id or a branch."""
    claims = [each for each in lock.claims(folder) if not only or only in (each.run, each.branch)]
    drivers = _drivers_of(claims)
    turns = _live_turns(folder, drivers if only else None)
    if not only:
        drivers |= _drivers_of_lone_turns(folder)
    drivers = {driver for driver in drivers if table.is_alive(driver) and driver.pid != os.getpid()}
    _end_drivers(drivers)
    stop_all(turns.values())
    _note_the_stop(folder, claims)
    for driver in sorted(drivers):
        did = "could not end" if table.is_alive(driver) else "ended"
        yield f"{did} the driver, pid {driver.pid}"
    for name, tree in turns.items():
        did = "could not end" if tree.alive() else "ended"
        pid = f", pid {tree.leader.pid}" if tree.leader else ""
        yield f"{did} the turn {name}{pid}"


def _note_the_stop(folder: RunFolder, claims: list[lock.Claim]) -> None:
    """A driver that had to be killed could not say so itself."""
    for run_id in filter(None, (claim.run for claim in claims)):
        record = read_record(folder, folder.run_record(run_id))
        if record and not record.ended and not record.is_running:
            record.write(record.end_for(STOPPED, RunHistory(folder)))


def _drivers_of(claims: list[lock.Claim]) -> set[table.Identity]:
    for claim in claims:
        if claim.shared:
            raise ConfigError("a Dask worker runs this job; stop the batch's folder instead")
        if claim.machine != table.machine():
            raise ConfigError(f"its driver runs on {claim.machine.split()[0]}; stop it there")
    return {claim.driver for claim in claims}


def _drivers_of_lone_turns(folder: RunFolder) -> set[table.Identity]:
    """A turn that belongs to no stage makes no claim."""
    headers = map(header_of, filter(is_running, journal.streams_without_row(folder)))
    return {header.driver for header in headers if header and header.machine == table.machine()}


def _live_turns(folder: RunFolder, of_drivers: set[table.Identity] | None) -> dict[str, Tree]:
    turns = {}
    for each in (folder, *folder.jobs()):
        for stream in journal.streams_without_row(each):
            meta = read_meta(stream)
            tree = tree_of(stream, meta)
            is_meant = of_drivers is None or (meta.header and meta.header.driver in of_drivers)
            if tree and is_meant and tree.alive():
                turns[folder.relative(stream)] = tree
    return turns


def _end_drivers(drivers: set[table.Identity]) -> None:
    for driver in drivers:
        table.send(driver, SIGTERM)
        table.send(driver, SIGCONT)
    _wait_for(drivers, _DRIVER_S)
    for driver in drivers:
        table.send(driver, SIGKILL)
    _wait_for(drivers, _KILLED_S)


def _wait_for(drivers: set[table.Identity], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while any(map(table.is_alive, drivers)) and time.monotonic() < deadline:
        time.sleep(0.05)
