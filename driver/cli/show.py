"""`turn-driver show`: a stream as a transcript."""

import sys
from typing import Annotated

from typer import Option

from driver.cli.common import (
    RunDir,
    Target,
    print_json,
    print_lines,
)
from driver.cli.streams import find_streams, open_playback, refuse_unrecognised
from driver.views.text import Screen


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

    streams, screen = find_streams(target, run_dir), Screen(sys.stdout)
    if follow or as_json:
        streams = streams[-1:]
    for name, file in streams:
        playback = open_playback(file, follow)
        if as_json:
            print_json(playback.finish().model_dump(mode="json"))
        else:
            if name:
                print_lines([screen.line(f"── {name} ──", "bold")])
            lines = transcript(playback, screen, errors=errors, tool=tool, full=full)
            if not print_lines(lines, flush=follow or file is None):
                return
    refuse_unrecognised(playback)
