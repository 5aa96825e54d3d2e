"""`turn-driver demo`: a tour that needs no account."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from driver.cli.common import (
    FAILED,
    Yes,
)
from driver.cli.install import ask_and_install


def demo(
    yes: Yes = False,
    out: Annotated[Path | None, Option(help="A new folder to work in.")] = None,
) -> None:
    """Run both real CLIs against a scripted model. Needs no account."""
    from driver.cli.tour import run_tour

    worked = run_tour(out, lambda name, floor: ask_and_install(name, floor, yes))
    raise typer.Exit(0 if worked else FAILED)
