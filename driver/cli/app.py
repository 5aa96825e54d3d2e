"""The entry point of `turn-driver`. It answers `--version` and `--help` with no more imports."""

import sys

from driver.cli.catalogue import overview

VERSION = "0.1.0"


def main() -> None:
    """Runs the command line, and ends the process."""
    if sys.stdout and sys.argv[1:] == ["--version"]:
        print(f"turn-driver {VERSION}")
    elif sys.stdout and sys.argv[1:] in (["--help"], ["-h"]):
        print(overview())
    else:
        from driver.cli.dispatch import dispatch

        dispatch()


def __getattr__(name: str) -> object:
    """`app` is the Typer application, for a program that adds it to its own."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from driver.cli.dispatch import app

    return app
