"""What the commands share: exit codes, option types and printing."""

import json
import os
import sys
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from typing import Annotated, Any, TypeVar

import typer

from driver.views.text import Screen
from engines.request import ConfigError

T = TypeVar("T")

FAILED, REFUSED, BLOCKED, PARKED, INTERRUPTED = 1, 2, 3, 75, 130
EXIT_CODES = {
    "passed": 0,
    "failed": FAILED,
    "blocked": BLOCKED,
    "not_run": BLOCKED,
    "parked": PARKED,
}

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    from driver.process.blocking import block_on

    try:
        return block_on(work, as_interrupt=True)
    except KeyboardInterrupt:
        note("interrupted")
        raise typer.Exit(INTERRUPTED) from None


def note(text: str, style: str | None = None) -> None:
    with suppress(OSError):  # a lost terminal must not change the outcome
        Screen(sys.stderr).say(text, style)


def complain(text: str) -> None:
    note(f"turn-driver: {text}", "red")


def print_lines(lines: Iterable[str], *, flush: bool = False) -> bool:
    """Stops quietly, and returns False, when the reader closes the pipe."""
    try:
        for line in lines:
            print(line, flush=flush)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return False
    return True


def print_json(value: object) -> None:
    """In ASCII, so that no control character reaches a terminal."""
    print_lines(
        [json.dumps(value, indent=2 if sys.stdout.isatty() else None).replace("\x7f", "\\u007f")]
    )


def pairs(given: list[str] | None, flag: str) -> dict[str, str]:
    for item in given or ():
        if "=" not in item[1:]:
            raise ConfigError(f"{flag} takes NAME=VALUE")
    return dict(item.split("=", 1) for item in given or ())
