"""The entry point of `turn-driver`. It answers `--version` and `--help` with no more imports."""

import atexit
import gc
import sys

from driver.cli.catalogue import VERSION, overview

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main() -> None:
    """Runs the command line, and ends the process."""
    if sys.stdout and sys.argv[1:] == ["--version"]:
        print(f"turn-driver {VERSION}")
    elif sys.stdout and sys.argv[1:] in (["--help"], ["-h"]):
        print(overview())
    else:
        _run_a_command()


def _run_a_command() -> None:
    # Imports make many objects and no garbage. To search them for cycles, again and again and
    # once more at the exit, would take a fifth of a short command's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from driver.cli.dispatch import dispatch

    atexit.register(gc.freeze)
    dispatch()
