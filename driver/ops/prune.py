"""Removing old runs: only what turn-driver made, and nothing that is still needed.

It goes by the names that turn-driver gives its files, so whatever else lies in a run folder stays.
That includes a job's `work/` folder, which holds what the agent made. No link is followed.
"""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from driver.errors import RunFolderBusy
from driver.ops.only_copies import only_copy_in
from driver.paths import entries_of
from driver.process.leftovers import remove
from driver.runs.history import RunHistory
from driver.runs.outcomes import AWAITING_A_PERSON
from driver.store import journal, lock
from driver.store.folder import RunFolder
from driver.store.places import is_a_default_run_dir
from driver.store.sink import is_running
from driver.workspace.checkout import HOLDS_NO_WORK
from driver.workspace.trees import abandoned_scratch
from driver.workspace.unsaved import has_unsaved_work, is_a_needless_copy

_OURS = re.compile(
    r".*\.jsonl|.*\.dispatch\.txt|brakes\.json|jobs\.json|kept"
    r"|published|recovery\.lock|runs|sessions|stages|work|.*\.part"
)
_OURS_IN_STREAMS = re.compile(r".+\.attempt\d+(\.repair\d+)?\.(jsonl|meta|stderr|patch)")


class Verdict(Struct, kw_only=True):
    """What becomes of one run folder, or of one job's."""

    folder: RunFolder
    paths: list[Path] = []  # to remove; of a run that is spared, only what a crash has left
    spared: str | None = None  # why


def verdicts_on(folder: RunFolder, older_than_s: float) -> list[Verdict]:
    """None for a run that is too young. Of a batch, the jobs come first."""
    jobs = [job for job in folder.jobs() if _is_a_real_run(job)]
    if not _is_a_real_run(folder):
        return []
    if max(each.changed_at() for each in (folder, *jobs)) > time.time() - older_than_s:
        return []
    in_use = next(filter(None, map(_why_in_use, (folder, *jobs))), None)
    if in_use:
        return [Verdict(folder=folder, spared=in_use)]
    verdicts = [_verdict(job) for job in jobs]
    if any(verdict.spared for verdict in verdicts):
        return [*verdicts, Verdict(folder=folder, spared="one of its jobs is spared")]
    return [*verdicts, _verdict(folder)]


def carry_out(run: RunFolder, verdicts: list[Verdict]) -> None:
    """Holds the run meanwhile. Raises RunFolderBusy if it has begun again, and OSError."""
    with lock.held(run, lock.Claim()):
        if _has_a_live_turn(run):
            raise RunFolderBusy(f"a turn has begun in {run.run_dir}")
        for verdict in verdicts:
            for path in verdict.paths:
                remove(path)
            if not verdict.spared:
                _remove_what_is_empty(verdict.folder, is_ours=verdict.folder is not run)


def _is_a_real_run(folder: RunFolder) -> bool:
    places = (folder.root, folder.streams, folder.run_dir, folder.run_dir.parent)
    return folder.streams.is_dir() and not any(path.is_symlink() for path in places)


def _has_a_live_turn(folder: RunFolder) -> bool:
    return any(map(is_running, journal.streams_without_row(folder)))


def _why_in_use(folder: RunFolder) -> str | None:
    if lock.claims(folder) or _has_a_live_turn(folder):
        return "it is running"
    for stage in RunHistory(folder).journals():
        end = stage.state.end
        if end and end.outcome == "parked":
            return "it waits for you" if end.cause in AWAITING_A_PERSON else "it is parked"
    return None


def _verdict(folder: RunFolder) -> Verdict:
    is_ours = not folder.checkouts.is_symlink() and (folder.checkouts / ".gitignore").is_file()
    checkouts = [path for path in entries_of(folder.checkouts) if path.is_dir()] if is_ours else []
    needless = [path for path in checkouts if is_a_needless_copy(path, folder)]
    unsaved = _unsaved_work_in([path for path in checkouts if path not in needless], folder)
    spared = unsaved or only_copy_in(folder)
    if spared:
        return Verdict(folder=folder, paths=[*needless, *abandoned_scratch(folder)], spared=spared)
    paths = [
        *checkouts,
        *(path for path in entries_of(folder.streams) if _OURS_IN_STREAMS.fullmatch(path.name)),
    ]
    if folder.throttle.exists():
        paths += filter(os.path.lexists, (folder.results, folder.results.with_suffix(".csv")))
    paths += [path for path in entries_of(folder.root) if _OURS.fullmatch(path.name)]
    return Verdict(folder=folder, paths=paths)


def _unsaved_work_in(checkouts: list[Path], folder: RunFolder) -> str | None:
    for checkout in checkouts:
        may_hold_work = not HOLDS_NO_WORK.search(checkout.name) and not checkout.is_symlink()
        if may_hold_work and has_unsaved_work(checkout, folder):
            return f"{checkout} holds work that is saved nowhere else"
    return None


def _remove_what_is_empty(folder: RunFolder, *, is_ours: bool) -> None:
    """`is_ours` says that turn-driver also made the run folder itself, as it does a job's."""
    with suppress(OSError):
        folder.streams.rmdir()
    folder.lock.unlink(missing_ok=True)
    remove(folder.claims)
    for own in (folder.root, folder.checkouts):
        if not own.is_symlink() and [path.name for path in entries_of(own)] == [".gitignore"]:
            remove(own)
    if is_ours or is_a_default_run_dir(folder.run_dir):
        around = [folder.run_dir.parent] if is_ours else []
        for empty in (folder.run_dir / "work", folder.run_dir, *around):
            with suppress(OSError):
                empty.rmdir()
