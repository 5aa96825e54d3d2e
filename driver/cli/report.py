"""`turn-driver report`: a run as one page."""

from pathlib import Path
from typing import Annotated

from typer import Option

from driver.cli.common import (
    Folder,
    note,
)
from driver.errors import ConfigError
from driver.paths import absolute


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
