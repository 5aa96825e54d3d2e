"""`turn-driver report`: a run as one page."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from driver.cli.common import Folder, note, print_lines
from driver.cli.streams import Raw
from driver.paths import absolute
from driver.private_files import private
from driver.views import markdown
from driver.views.report.page import render
from driver.views.runs import read_run
from driver.views.targets import find_folder
from engines.request import ConfigError


class Format(StrEnum):
    """What `report` can write."""

    HTML = "html"
    MARKDOWN = "md"


def report(
    directory: Folder = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="The file. Default: report.html, or stdout for Markdown."),
    ] = None,
    format: Annotated[
        Format, Option(help="A page with every transcript (the default), or a short summary.")
    ] = Format.HTML,
    raw: Raw = False,
) -> None:
    """Writes a run as one self-contained HTML page, or as Markdown."""
    run = read_run(find_folder(directory))
    if format is Format.MARKDOWN and output is None:
        print_lines([markdown.render(run, raw=raw)])
        return
    output = output or Path("report.html")
    if "_driver" in absolute(output).parts and output.exists():
        raise ConfigError(f"{output} belongs to a run, and is never overwritten")
    if not os.path.isdir(output.parent):
        raise ConfigError(f"cannot write {output}: there is no folder {absolute(output.parent)}")
    renderer = markdown.render if format is Format.MARKDOWN else render
    page = renderer(run, raw=raw)
    try:
        with open(output, "w", encoding="utf-8", opener=private) as file:
            file.write(page)
    except OSError as error:
        raise ConfigError(f"cannot write {output}: {error.strerror}") from None
    note(f"wrote {output}")
