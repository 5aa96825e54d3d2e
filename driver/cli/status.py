"""`turn-driver status`: a run in one screen."""

import shlex
import shutil
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from typer import Option

from driver.cli.common import FAILED, AsJson, Folder, note, print_json, print_lines
from driver.paths import absolute
from driver.store.folder import RunFolder
from driver.store.index import last_to_work_in
from driver.views.attempts import totals_of
from driver.views.overview import failure_groups, rows_of
from driver.views.runs import Run, read_run
from driver.views.status import status_lines
from driver.views.targets import find_folder, find_folders
from driver.views.text import Screen, clean
from driver.views.verify import changed_files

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
    folder, screen = find_folder(directory), Screen(sys.stdout)
    run = read_run(folder)
    if watch and run.active:
        run = _watch(folder, run, None if as_json else screen, failed)
    changed = None
    if verify:
        changed = list(changed_files(folder))
    if as_json:
        print_json(_status_json(run, failed, changed))
    else:
        print_lines(status_lines(run, screen, failed_only=failed, with_attempts=attempts))
        _mention_other_runs(directory)
        if verify:
            print_lines(map(clean, changed or ["every stored file matches its hash"]))
    raise typer.Exit(FAILED if changed else 0)


def _mention_other_runs(directory: Path | None) -> None:
    own = [each.run_dir for each in find_folders(directory)]
    if own[1:]:
        note(f"other branches have run folders of their own ({len(own) - 1:,}): turn-driver ls")
    later = last_to_work_in(absolute(directory or Path()))
    if later and later.run_dir not in own:
        command = shlex.join(["turn-driver", "status", str(later.run_dir)])
        note(f"a later run worked here: {command}")


def _watch(folder: RunFolder, run: Run, screen: Screen | None, failed_only: bool) -> Run:
    """Returns the run once it has ended. A terminal is redrawn; a log gets only what changed."""
    shown = None
    while run.active:
        states = [(attempt.stream, attempt.state) for attempt in run.attempts]
        if screen and screen.is_terminal:
            lines = list(status_lines(run, screen, failed_only=failed_only))
            room = shutil.get_terminal_size().lines - 2
            print_lines([_CLEAR_SCREEN, *(lines[:room] if run.jobs else lines[-room:])])
        elif screen and states != shown:
            print_lines([*status_lines(run, screen, failed_only=failed_only), ""])
        shown = states
        time.sleep(_WATCH_S)
        run = read_run(folder)
    if screen and screen.is_terminal:
        print_lines([_CLEAR_SCREEN])
    return run


def _status_json(run: Run, failed_only: bool, changed: list[str] | None) -> object:
    failed = [attempt for attempt in run.attempts if attempt.state in ("failed", "cut off")]
    causes = Counter(attempt.cause or "cut_off" for attempt in failed)
    last = run.runs[-1] if run.runs else None
    fields = msgspec.structs.asdict(run) | {
        "state": run.state,
        **{name: last and getattr(last, name) for name in ("changes", "branch", "base")},
        **{name: last and getattr(last, name) for name in ("pull_request", "publish_error")},
        "totals": totals_of(run.attempts),
        "failures": {
            cause: [a.name for a in failed if (a.cause or "cut_off") == cause]
            for cause, _ in causes.most_common()
        },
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
    del fields["stages_of_jobs"]
    if failed_only:
        fields["attempts"] = failed
    return msgspec.to_builtins(fields)
