"""`turn-driver export`: a stream for other tools."""

import json
from enum import StrEnum
from typing import Annotated

from typer import Option

from driver.cli.common import RunDir, Target, print_json, print_lines
from driver.cli.streams import Raw, latest_stream, open_playback, refuse_unrecognised
from driver.views.export import event_rows, trajectory


class Format(StrEnum):
    """What `export` can write."""

    EVENTS = "events"
    ATIF = "atif"


def export(
    target: Target,
    format: Annotated[Format, Option(help="JSON Lines of events, or ATIF.")] = Format.EVENTS,
    run_dir: RunDir = None,
    raw: Raw = False,
) -> None:
    """Print a stream in a format for other tools."""
    playback = open_playback(latest_stream(target, run_dir), follow=False, raw=raw)
    if format is Format.ATIF:
        print_json(trajectory(playback))
    else:
        print_lines(map(json.dumps, event_rows(playback)))
    refuse_unrecognised(playback)
