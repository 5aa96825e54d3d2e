"""`turn-driver diff`: the patch of an attempt, a stage, a job or a run."""

import os
import shutil
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from driver.cli.common import RunDir, note, print_lines
from driver.views import text
from driver.views.text import Screen

if TYPE_CHECKING:
    from driver.record.changes import Changes

_LINE_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def diff(
    target: Annotated[
        str, Argument(metavar="[TARGET]", help="An attempt, a stage, a job or a folder.")
    ] = ".",
    run_dir: RunDir = None,
    stat: Annotated[bool, Option("--stat", help="Only the files and their counts.")] = False,
) -> None:
    """Print what changed in the files, as a patch."""
    from driver.views.patches import find_changes, stat_lines

    found = find_changes(target, run_dir)
    for name, changes in found:
        heading = [f"# {text.one_line(name)}"] if len(found) > 1 else []
        if stat:
            print_lines([*heading, *stat_lines(changes)])
            continue
        print_lines(heading)  # `git apply` skips such a line
        _print_patch(changes)
        if changes.truncated or not changes.files:
            note(f"{name}: {text.changed(changes)}", "yellow")


def _print_patch(changes: "Changes") -> None:
    """Byte for byte, unless it goes to a terminal, which a file's contents could steer."""
    with changes.patch.open("rb") as patch:
        if not sys.stdout.isatty():
            with suppress(BrokenPipeError), os.fdopen(1, "wb", closefd=False) as out:
                shutil.copyfileobj(patch, out)
            return
        screen = Screen(sys.stdout)
        lines = (text.clean(line.decode(errors="replace")).removesuffix("\n") for line in patch)
        print_lines(screen.paint(line, _LINE_STYLES.get(line[:1])) for line in lines)
