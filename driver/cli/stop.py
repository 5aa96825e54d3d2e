"""`turn-driver stop`: ending a run from outside."""

from typing import Annotated

import typer

from driver.cli.common import FAILED, Folder, print_lines
from driver.ops.stop import stop_runs
from driver.views import text
from driver.views.targets import find_folders


def stop(
    directory: Folder = None,
    run_id: Annotated[
        str | None, typer.Option("--run", metavar="ID|BRANCH", help="Only this one of its runs.")
    ] = None,
) -> None:
    """End a run's driver and its turns."""
    folders = find_folders(directory, follow_the_index=False)
    said = [line for folder in folders for line in stop_runs(folder, run_id)]
    print_lines(map(text.clean, said or ["nothing was running"]))
    raise typer.Exit(FAILED if any(line.startswith("could not") for line in said) else 0)
