"""`turn-driver show`: a stream as a transcript."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Option

from driver.cli.common import RunDir, Target, print_json, print_lines
from driver.cli.streams import (
    Raw,
    is_a_file,
    latest_stream,
    open_playback,
    refuse_unrecognised,
)
from driver.views import text
from driver.views.masking import secrets_of_stage
from driver.views.status import ending
from driver.views.story import check_lines, checks_of, stage_lines
from driver.views.targets import find_target
from driver.views.text import Screen
from driver.views.transcript import Shown, transcript


def show(
    target: Target = ".",
    run_dir: RunDir = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Tail the live attempt.")] = False,
    errors: Annotated[bool, Option("--errors", help="Only what went wrong.")] = False,
    tool: Annotated[str | None, Option(metavar="NAME", help="Only this tool's calls.")] = None,
    full: Annotated[bool, Option("--full", help="Fold nothing.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the latest attempt's record.")] = False,
    raw: Raw = False,
) -> None:
    """Prints a transcript, and for a stage also its checks and its ending."""
    screen, shown = Screen(sys.stdout), Shown(errors, tool, full)
    if not (as_json or follow or is_a_file(target)):
        print_lines(_story(target, run_dir, screen, shown, raw=raw))
        return
    file = latest_stream(target, run_dir)
    playback = open_playback(file, follow, raw=raw)
    if as_json:
        record = playback.finish().model_dump(mode="json")
        print_json({name: playback.mask(value) for name, value in record.items()})
    else:
        lines = transcript(playback, screen, shown)
        if not print_lines(lines, flush=follow or file is None):
            return
    refuse_unrecognised(playback)


def _story(
    target: str, run_dir: Path | None, screen: Screen, shown: Shown, *, raw: bool
) -> Iterator[str]:
    found = find_target(target, run_dir)
    for attempt in found.attempts:
        yield screen.line(f"── {attempt.name} ──", "bold")
        checks = checks_of(attempt)
        if os.path.exists(attempt.stream):
            playback = open_playback(Path(attempt.stream), follow=False, raw=raw)
            yield from transcript(playback, screen, shown, was_checked=bool(checks))
        else:
            yield screen.line("its stream is gone", "yellow")
        yield from check_lines(checks, screen, shown)
    for stage in found.stages:
        known = [] if raw else secrets_of_stage(stage.folder, stage.ending.name)
        yield from stage_lines(stage, screen, known, shown)
    for job in found.jobs if found.name else ():
        yield screen.paint(text.one_line(f"job {ending(job)}"), text.STYLES.get(job.outcome))
