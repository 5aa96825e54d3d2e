"""`turn-driver diff`: the patch of an attempt, a stage, a job or a run."""

import os
import shutil
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from driver.cli.common import RunDir, Work, note, print_lines
from driver.record.changes import Changes
from driver.views import text
from driver.views.changes import changes_of, changes_of_a_stream, stat_lines
from driver.views.targets import find_target
from driver.views.text import Screen

_LINE_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def diff(
    target: Work = ".",
    run_dir: RunDir = None,
    stat: Annotated[bool, Option("--stat", help="Only the files and their counts.")] = False,
) -> None:
    """Print what changed in the files, as a patch."""
    with ExitStack() as stack:
        if os.path.isfile(target) and target.endswith(".jsonl"):
            found = changes_of_a_stream(Path(target))
        else:
            found = stack.enter_context(changes_of(find_target(target, run_dir)))
        for name, changes in found:
            print_lines([f"# {text.one_line(name)}"] if found[1:] else [])  # `git apply` skips it
            if stat:
                print_lines(stat_lines(changes))
                continue
            _print_patch(changes)
            if changes.truncated or not changes.files:
                note(f"{name}: {text.changed(changes)}", "yellow")


def _print_patch(changes: Changes) -> None:
    """Byte for byte, unless it goes to a terminal, which a file's contents could steer."""
    with changes.patch.open("rb") as patch:
        if not sys.stdout.isatty():
            with suppress(BrokenPipeError), os.fdopen(1, "wb", closefd=False) as out:
                shutil.copyfileobj(patch, out)
            return
        screen = Screen(sys.stdout)
        lines = (text.clean(line.decode(errors="replace")).removesuffix("\n") for line in patch)
        print_lines(screen.paint(line, _LINE_STYLES.get(line[:1])) for line in lines)
