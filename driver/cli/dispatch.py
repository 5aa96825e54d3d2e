"""Running the command that the arguments name, and turning its refusals into one message."""

import io
import os
import re
import sys
from itertools import pairwise, takewhile
from typing import Any

import typer
from typer.core import TyperGroup

from driver.cli.catalogue import COMMANDS, VERSION, overview
from driver.cli.commands import Commands
from driver.cli.common import INTERRUPTED, REFUSED, Verbose, complain, log_to_stderr, print_json
from driver.shortage import shortage_in
from driver.userfiles import nearest
from engines.request import ConfigError


class _Group(TyperGroup):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.commands = Commands()  # type: ignore[assignment]

    def get_help(self, ctx: Any) -> str:
        return overview()

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"there is no command {args[0]!r}{nearest(args[0], COMMANDS)}")
        return super().resolve_command(ctx, args)


app = typer.Typer(
    cls=_Group,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"turn-driver {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
    verbose: Verbose = False,
) -> None:
    pass


def dispatch() -> None:
    """Whatever is refused ends with one message and exit code 2."""
    try:
        _prepare_streams()
        log_to_stderr()
        _refuse_a_message_read_as_a_flag(sys.argv[1:])
        sys.exit(app(prog_name="turn-driver", standalone_mode=False) or 0)
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(INTERRUPTED)
    except (ConfigError, OSError) as error:
        complain(str(error))
        _refuse(str(error))
    except Exception as error:
        shortage = shortage_in(error)
        if shortage:
            complain(shortage)
            _refuse(shortage)
        # Typer's error for a wrong argument, whose class it does not export.
        if not hasattr(error, "format_message"):
            raise
        error.show()  # type: ignore[attr-defined]
        _refuse(error.format_message())
    finally:
        _drop_what_cannot_be_written()


def _drop_what_cannot_be_written() -> None:
    """Python flushes both streams as it exits, and changes the exit code to 120 if that fails."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError as error:
            if stream is sys.stderr or isinstance(error, BrokenPipeError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _refuse(detail: str) -> None:
    """A program that asked for JSON gets JSON here too."""
    options = set(takewhile(lambda arg: arg != "--", sys.argv[1:]))
    if sys.stdout and options & {"--json", "--events"}:
        print_json({"kind": "refused", "detail": detail}, on_one_line="--events" in options)
    sys.exit(REFUSED)


def _prepare_streams() -> None:
    # The next file to be opened would take a closed stream's number, and get what we print.
    for number in (0, 1, 2):
        try:
            os.fstat(number)
        except OSError:
            os.open(os.devnull, os.O_RDWR)
    if sys.stderr is None:
        sys.stderr = os.fdopen(2, "w", closefd=False)
    if sys.stdout is None:
        raise ConfigError("stdout is closed; to discard the output, send it to /dev/null")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _refuse_a_message_read_as_a_flag(args: list[str]) -> None:
    if args[:1] not in (["run"], ["task"]):
        return
    for before, arg in pairwise(takewhile(lambda arg: arg != "--", args)):
        if re.match(r"---|-[^=]*\s", arg) and not _takes_a_value(args[0], before):
            raise ConfigError(
                "a message that starts with a dash reads as an option. Put it last, after two "
                f"dashes (turn-driver {args[0]} [OPTIONS] -- MESSAGE), or pipe it in"
            )


def _takes_a_value(command: str, option: str) -> bool:
    params = Commands()[command].params
    return any(option in param.opts and not getattr(param, "is_flag", True) for param in params)
