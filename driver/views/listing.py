"""This user's runs, one line each."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from driver.store.folder import RunFolder
from driver.views.attempts import totals_of
from driver.views.overview import headline, rows_of
from driver.views.runs import read_run


class Listed(Struct, kw_only=True):
    """One run folder or batch folder."""

    run_dir: str
    kind: str  # `batch`, `pipeline` or `turns`
    state: str
    summary: str
    changed_at: float
    attempts: int
    cost_usd: float | None
    known_cost_usd: float
    pull_request: str | None  # of its newest run; a batch's are in its results
    bytes: int  # of its records and checkouts


def listed(folder: RunFolder) -> Listed:
    """Its state is as `status` has it."""
    run = read_run(folder)
    rows, totals = rows_of(run), totals_of(run.attempts)
    own = [folder, *folder.jobs()]
    return Listed(
        run_dir=run.run_dir,
        kind="batch" if folder.throttle.exists() else "pipeline" if rows else "turns",
        state=run.state,
        summary=headline(run, rows),
        changed_at=max(each.changed_at() for each in own),
        attempts=totals.attempts,
        cost_usd=totals.cost_usd,
        known_cost_usd=totals.known_cost_usd,
        pull_request=run.runs[-1].pull_request if run.runs else None,
        bytes=sum(size_of(each.root) + size_of(each.checkouts) for each in own),
    )


def size_of(path: Path) -> int:
    """The bytes of a file, or of all the files in a folder. It follows no link."""
    total, folders = 0, []
    with suppress(OSError):
        total = path.lstat().st_size
        folders = [] if path.is_symlink() or not path.is_dir() else [str(path)]
    for folder in folders:  # grows as it is walked
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                total += entry.stat(follow_symlinks=False).st_size
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
    return total
