"""`turn-driver stop`: ending a run from outside."""

import typer

from driver.cli.common import FAILED, Folder, print_lines
from driver.ops.stop import stop_run
from driver.views import text
from driver.views.targets import find_folder


def stop(directory: Folder = None) -> None:
    """End a run's driver and its turns."""

    said = list(stop_run(find_folder(directory, follow_the_index=False)))
    print_lines(map(text.clean, said or ["nothing was running"]))
    raise typer.Exit(FAILED if any(line.startswith("could not") for line in said) else 0)
