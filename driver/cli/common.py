"""What the commands share: exit codes, option types and printing."""

import json
import logging
import os
import sys
from collections.abc import Callable, Container, Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from typer import Argument, Option

from driver.views import text
from driver.views.text import Screen
from engines.request import ConfigError

if TYPE_CHECKING:
    from pydantic import BaseModel

    from driver.batch.results import BatchResult
    from driver.runs.results import PipelineResult

T = TypeVar("T")
Command = TypeVar("Command", bound=Callable[..., None])

FAILED, REFUSED, BLOCKED, PARKED, INTERRUPTED = 1, 2, 3, 75, 130
EXIT_CODES = {
    "passed": 0,
    "failed": FAILED,
    "blocked": BLOCKED,
    "not_run": BLOCKED,
    "parked": PARKED,
}


class _LogFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        erase = "\r\x1b[K" if Screen(sys.stderr).is_terminal else ""  # the line of progress
        return f"{erase}turn-driver: {text.clean(super().format(record))}"


def log_to_stderr() -> None:
    """Shows the `driver` logger's warnings, and with `-v` its debug lines too."""
    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormat())
    logging.getLogger("driver").addHandler(handler)


def _show_debug_lines(wanted: bool) -> None:
    if wanted:
        logging.getLogger("driver").setLevel(logging.DEBUG)


Verbose = Annotated[
    bool,
    Option(
        "--verbose",
        "-v",
        callback=_show_debug_lines,
        help="Log the CLI, the payer, the command line and each decision.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
AsEvents = Annotated[bool, Option("--events", help="Print what happens as JSON Lines.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Install without asking.")]
Values = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="What ${NAME} stands for. Repeatable."),
]
RunDir = Annotated[Path | None, Option(help="Where to look for a job, a stage or an attempt.")]
EngineName = Annotated[str | None, Argument(metavar="[ENGINE]", help="Default: every engine.")]
PipelineFile = Annotated[Path, Argument(metavar="PIPELINE.toml", help="The pipeline.")]
Folder = Annotated[
    Path | None, Argument(metavar="[DIR]", help="A run, batch or working folder (default: here).")
]
Target = Annotated[
    str,
    Argument(
        metavar="[TARGET]", help="A file, - for stdin, a folder, a job, a stage or an attempt."
    ),
]
Work = Annotated[str, Argument(metavar="[TARGET]", help="An attempt, a stage, a job or a folder.")]


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Runs the work. After Ctrl-C or SIGTERM it lets the work clean up, and exits with 130."""
    from driver.process.blocking import block_on

    try:
        return block_on(work, as_interrupt=True)
    except KeyboardInterrupt:
        note("interrupted")
        raise typer.Exit(INTERRUPTED) from None


def note(words: str, style: str | None = None) -> None:
    """Prints a line for a person, on stderr."""
    with suppress(OSError):  # a lost terminal must not change the outcome
        Screen(sys.stderr).say(words, style)


def complain(words: str) -> None:
    """Prints why the command cannot go on."""
    note(f"turn-driver: {words}", "red")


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


def print_json(value: object, *, on_one_line: bool = False) -> None:
    """In ASCII, so that no control character reaches a terminal."""
    written = json.dumps(value, indent=2 if sys.stdout.isatty() and not on_one_line else None)
    print_lines([written.replace("\x7f", "\\u007f")])


def print_result(result: "BaseModel", *, as_events: bool) -> None:
    """As `--json` has it, or as the last line of `--events`."""
    fields = result.model_dump(mode="json")
    print_json({"kind": "done", "result": fields} if as_events else fields, on_one_line=as_events)


def pairs(given: list[str] | None, flag: str) -> dict[str, str]:
    """Reads the values of a repeatable NAME=VALUE option."""
    for item in given or ():
        if "=" not in item[1:]:
            raise ConfigError(f"{flag} takes NAME=VALUE")
    return dict(item.split("=", 1) for item in given or ())


def add_flags(command: Command, flags: Iterable[Parameter], left_out: Container[str]) -> Command:
    """Shows typer more parameters, which the command gets as keyword arguments."""
    own = [each for each in signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]
    parameters = [*own, *(flag for flag in flags if flag.name not in left_out)]
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def spending_line(result: "PipelineResult | BatchResult") -> str:
    """The tokens and the cost of a whole run."""
    usage = result.usage
    used = text.tokens(usage.total, at_least=usage.basis != "turn") if usage else "unknown"
    return f"{used} tokens, cost {text.dollars(result.cost_usd)}"


@contextmanager
def ending_its_events(wanted: bool, result: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Gives `--events` its last line when the run is interrupted."""
    try:
        yield
    except typer.Exit as stop:
        if wanted and stop.exit_code == INTERRUPTED:
            print_json({"kind": "done", "result": result(), "interrupted": True}, on_one_line=True)
        raise
