"""`status`, `show`, `report` and `export`."""

import json
import os
import shutil
import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer
from typer import Argument, Option

from driver.cli.common import FAILED, AsJson, complain, note, print_json, print_lines
from driver.paths import absolute
from driver.views.text import Screen, clean
from engines.request import ConfigError

if TYPE_CHECKING:
    from driver.record.replay import Playback
    from driver.views.runs import Run

Folder = Annotated[
    Path | None, Argument(metavar="[DIR]", help="A run, batch or working folder (default: here).")
]
Target = Annotated[
    str, Argument(metavar="FILE|DIR|LABEL", help="A stream, - for stdin, a folder or a label.")
]
RunDir = Annotated[Path | None, Option(help="Where to look for a label.")]
_WATCH_S = 1.0


class Format(StrEnum):
    EVENTS = "events"
    ATIF = "atif"


def status(
    directory: Folder = None,
    failed: Annotated[bool, Option("--failed", help="List only what went wrong.")] = False,
    watch: Annotated[bool, Option("--watch", help="Refresh until the run ends.")] = False,
    verify: Annotated[bool, Option("--verify", help="Check the stored hashes.")] = False,
    as_json: AsJson = False,
) -> None:
    """List a run's attempts, its totals and its failures."""
    from driver.views.runs import find_folder, read_run
    from driver.views.status import status_lines

    folder, screen = find_folder(directory), Screen(sys.stdout)
    run, shown = read_run(folder), None
    while watch and run.active:
        states = [(attempt.stream, attempt.state) for attempt in run.attempts]
        if screen.is_terminal and not as_json:
            lines = list(status_lines(run, screen, failed_only=failed))
            print_lines(["\x1b[H\x1b[2J", *lines[2 - shutil.get_terminal_size().lines :]])
        elif states != shown and not as_json:
            print_lines([*status_lines(run, screen, failed_only=failed), ""])
        time.sleep(_WATCH_S)
        run, shown = read_run(folder), states
    changed = None
    if verify:
        from driver.views.verify import changed_files

        changed = list(changed_files(folder))
    if as_json:
        print_json(_status_json(run, failed, changed))
    else:
        print_lines(["\x1b[H\x1b[2J"] if shown is not None and screen.is_terminal else [])
        print_lines(status_lines(run, screen, failed_only=failed))
        print_lines(map(clean, changed or ["every stored file matches its hash"] * verify))
    raise typer.Exit(FAILED if changed else 0)


def show(
    target: Target = ".",
    run_dir: RunDir = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Tail the live attempt.")] = False,
    errors: Annotated[bool, Option("--errors", help="Only what went wrong.")] = False,
    tool: Annotated[str | None, Option(metavar="NAME", help="Only this tool's calls.")] = None,
    full: Annotated[bool, Option("--full", help="Fold nothing.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the latest attempt's record.")] = False,
) -> None:
    """Print a stream as a transcript."""
    from driver.views.transcript import transcript

    streams, screen = _streams(target, run_dir), Screen(sys.stdout)
    for name, file in streams[-1:] if follow or as_json else streams:
        playback = _playback(file, follow)
        if as_json:
            print_json(playback.finish().model_dump(mode="json"))
        else:
            print_lines([screen.line(f"── {name} ──", "bold")] if name else [])
            lines = transcript(playback, screen, errors=errors, tool=tool, full=full)
            if not print_lines(lines, flush=follow or file is None):
                return
    _refuse_unrecognised(playback)


def report(
    directory: Folder = None,
    output: Annotated[Path, Option("--output", "-o", help="The page.")] = Path("report.html"),
) -> None:
    """Write a run as one self-contained HTML page."""
    from driver.store.folder import private
    from driver.views.report import render
    from driver.views.runs import find_folder, read_run

    folder = find_folder(directory)
    if "_driver" in absolute(output).parts and output.exists():
        raise ConfigError(f"{output} belongs to a run, and is never overwritten")
    page = render(read_run(folder))
    with open(output, "w", encoding="utf-8", opener=private) as file:
        file.write(page)
    note(f"wrote {output}")


def export(
    target: Target,
    format: Annotated[Format, Option(help="JSON Lines of events, or ATIF.")] = Format.EVENTS,
    run_dir: RunDir = None,
) -> None:
    """Print a stream in a format for other tools."""
    from driver.views.export import event_rows, trajectory

    playback = _playback(_streams(target, run_dir)[-1][1], follow=False)
    if format is Format.ATIF:
        print_json(trajectory(playback))
    else:
        print_lines(map(json.dumps, event_rows(playback)))
    _refuse_unrecognised(playback)


def _status_json(run: "Run", failed_only: bool, changed: list[str] | None) -> object:
    from driver.views.runs import totals_of

    groups = run.failures()
    fields = msgspec.structs.asdict(run) | {
        "totals": totals_of(run.attempts),
        "failures": {cause: [a.name for a in group] for cause, group in groups.items()},
        "changed": changed,
    }
    if failed_only:
        fields["attempts"] = [attempt for group in groups.values() for attempt in group]
    return msgspec.to_builtins(fields)


def _streams(target: str, run_dir: Path | None) -> list[tuple[str, Path | None]]:
    """Each with its name, oldest first and those that are running last. None is stdin."""
    from driver.userfiles import nearest
    from driver.views.runs import find_folder, read_run

    if target == "-":
        return [("", None)]
    is_folder = os.path.isdir(target) and run_dir is None
    if os.path.exists(target) and not os.path.isdir(target):
        return [("", Path(target))]
    try:
        attempts = read_run(find_folder(Path(target) if is_folder else run_dir)).attempts
    except ConfigError as error:
        raise ConfigError(
            str(error) if is_folder else f"{target} is no file, and {error}"
        ) from None
    found = [
        a
        for a in attempts
        if is_folder
        or target in (".", a.label, a.job, a.name, f"{a.job}/{a.label}", Path(a.stream).stem)
    ]
    if not found:
        hint = nearest(target, {attempt.label for attempt in attempts})
        raise ConfigError(f"no file or attempt matches {target!r}{hint}")
    return [(a.name, Path(a.stream)) for a in sorted(found, key=lambda a: a.state == "running")]


def _playback(file: Path | None, follow: bool) -> "Playback":
    from driver.record.replay import Playback, unmarked_chunks
    from driver.views.follow import live_chunks

    if file is None:
        return Playback(Path("/dev/stdin"), unmarked_chunks(open(0, "rb", closefd=False)))
    return Playback(file, live_chunks(file) if follow else None)


def _refuse_unrecognised(playback: "Playback") -> None:
    from driver.record.recorder import NOT_RECOGNISED

    if playback.recorder.decoder.name is None:
        complain(NOT_RECOGNISED)
        raise typer.Exit(FAILED)
