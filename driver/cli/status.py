"""`turn-driver status`: a run in one screen."""

import shlex
import shutil
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer
from typer import Option

from driver.cli.common import (
    FAILED,
    AsJson,
    Folder,
    note,
    print_json,
    print_lines,
)
from driver.paths import absolute
from driver.views.text import Screen, clean

if TYPE_CHECKING:
    from driver.store.folder import RunFolder
    from driver.views.runs import Run


_WATCH_S = 1.0
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def status(
    directory: Folder = None,
    failed: Annotated[bool, Option("--failed", help="List only what went wrong.")] = False,
    watch: Annotated[bool, Option("--watch", help="Refresh until the run ends.")] = False,
    verify: Annotated[bool, Option("--verify", help="Check the stored hashes.")] = False,
    attempts: Annotated[bool, Option("--attempts", help="List each job's attempts too.")] = False,
    as_json: AsJson = False,
) -> None:
    """List a run's attempts, its totals and its failures."""
    from driver.views.runs import find_folder, read_run
    from driver.views.status import status_lines

    folder, screen = find_folder(directory), Screen(sys.stdout)
    run = read_run(folder)
    if watch and run.active:
        run = _watch(folder, run, None if as_json else screen, failed)
    changed = None
    if verify:
        from driver.views.verify import changed_files

        changed = list(changed_files(folder))
    if as_json:
        print_json(_status_json(run, failed, changed))
    else:
        print_lines(status_lines(run, screen, failed_only=failed, with_attempts=attempts))
        _mention_a_later_run(folder, directory)
        if verify:
            print_lines(map(clean, changed or ["every stored file matches its hash"]))
    raise typer.Exit(FAILED if changed else 0)


def _mention_a_later_run(folder: "RunFolder", directory: Path | None) -> None:
    from driver.store.index import last_to_work_in

    later = last_to_work_in(absolute(directory or Path()))
    if later and later.run_dir != folder.run_dir:
        note(
            f"a later run worked here: {shlex.join(['turn-driver', 'status', str(later.run_dir)])}"
        )


def _watch(folder: "RunFolder", run: "Run", screen: Screen | None, failed_only: bool) -> "Run":
    """Returns the run once it has ended. A terminal is redrawn; a log gets only what changed."""
    from driver.views.runs import read_run
    from driver.views.status import status_lines

    shown = None
    while run.active:
        states = [(attempt.stream, attempt.state) for attempt in run.attempts]
        if screen and screen.is_terminal:
            lines = list(status_lines(run, screen, failed_only=failed_only))
            room = shutil.get_terminal_size().lines - 2
            print_lines([_CLEAR_SCREEN, *(lines[:room] if run.listed else lines[-room:])])
        elif screen and states != shown:
            print_lines([*status_lines(run, screen, failed_only=failed_only), ""])
        shown = states
        time.sleep(_WATCH_S)
        run = read_run(folder)
    if screen and screen.is_terminal:
        print_lines([_CLEAR_SCREEN])
    return run


def _status_json(run: "Run", failed_only: bool, changed: list[str] | None) -> object:
    from driver.views.overview import failure_groups, rows_of
    from driver.views.runs import totals_of

    groups = run.failures()
    fields = msgspec.structs.asdict(run) | {
        "totals": totals_of(run.attempts),
        "failures": {cause: [a.name for a in group] for cause, group in groups.items()},
        "failure_groups": [
            {"cause": group.cause, "why": group.why, "attempts": [a.name for a in group.attempts]}
            for group in failure_groups(run.attempts)
        ],
        "rows": [
            msgspec.structs.asdict(row) | {"attempts": [a.name for a in row.attempts]}
            for row in rows_of(run)
        ],
        "changed": changed,
    }
    del fields["stages_of_jobs"], fields["listed"], fields["live_jobs"]
    if failed_only:
        fields["attempts"] = [attempt for group in groups.values() for attempt in group]
    return msgspec.to_builtins(fields)
