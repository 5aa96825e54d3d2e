"""`turn-driver install`: getting an engine's CLI."""

import sys
from typing import Annotated

import typer
from typer import Option

from driver import config
from driver.cli.common import FAILED, EngineName, Yes, complain, note, print_lines, wait_for
from driver.programs.install import InstallFailed, check_installable, install_copy
from driver.views.text import clean
from engines.request import ConfigError


def install(
    engine: EngineName = None,
    version: Annotated[str | None, Option(help="A version or an npm tag (latest).")] = None,
    yes: Yes = False,
) -> None:
    """Install an engine's CLI with npm, into turn-driver's own folder."""
    if version and not engine:
        raise ConfigError("--version needs the name of an engine")
    installable = [name for name, row in config.table().items() if row.package]
    for name in [engine] if engine else installable:
        ask_and_install(name, version or "latest", yes)


def ask_and_install(name: str, version: str, yes: bool) -> None:
    """States the size and the licence first. Raises ConfigError unless the answer is yes."""
    row = config.row_of(name)
    check_installable(name, row, version)
    size = f"about {row.size_mb} MB or more" if row.size_mb else "size unknown"
    note(f"{row.package}@{version}: {size}; licence: {row.licence}")
    note(f"It goes into {config.engines_dir() / name}")
    if not yes:
        print("Install it? [y/N] ", end="", file=sys.stderr, flush=True)
        if not sys.stdin or sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise ConfigError("nothing was installed; answer y, or give --yes")
    try:
        copy = wait_for(install_copy(name, row, version))
    except InstallFailed as error:
        complain(str(error))
        raise typer.Exit(FAILED) from None
    print_lines([clean(f"installed {name} {copy.version}: {copy.path}")])
