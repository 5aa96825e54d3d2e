"""The `turn-driver` command. Each command imports what it needs when it runs."""

import io
import os
import re
import sys
from itertools import pairwise

import typer

from driver.cli import (
    approve,
    batch,
    demo,
    diff,
    doctor,
    export,
    install,
    report,
    run,
    selftest,
    show,
    stages,
    status,
    stop,
    task,
)
from driver.cli.common import INTERRUPTED, REFUSED, Verbose, complain, log_to_stderr
from driver.errors import ConfigError

# The options of `run` and `task` that take no value.
_SWITCHES = {
    *("--fresh", "--dry-run", "--expect-changes", "--no-expect-changes"),
    *("--json", "--verbose", "--project-docs", "--no-project-docs", "--confine", "--no-confine"),
    *("--allow-model-swap", "--no-allow-model-swap", "--track-changes", "--no-track-changes"),
}

app = typer.Typer(
    help="Run Claude Code and Codex unattended, and see what they did.",
    epilog="Example: turn-driver demo",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command, example in (
    (task.task, 'task "Fix the failing test" --check "pytest -q" --branch fix/test --confine'),
    (run.run, 'run "Fix the failing test" --engine codex --access run'),
    (stages.stages, "stages pipeline.toml --set target=README.md"),
    (batch.batch, "batch pipeline.toml jobs.csv --out night --jobs 8"),
    (approve.approve, "approve plan --note 'Keep the old API'"),
    (approve.reject, "reject plan --note 'Split the second part'"),
    (status.status, "status night --failed"),
    (show.show, "show fix --follow"),
    (diff.diff, "diff fix --stat"),
    (report.report, "report night -o report.html"),
    (export.export, "export fix.attempt1.jsonl --format atif"),
    (stop.stop, "stop night"),
    (doctor.doctor, "doctor codex --probe"),
    (selftest.selftest, "selftest claude"),
    (install.install, "install claude --yes"),
    (demo.demo, "demo --yes"),
):
    app.command(epilog=f"Example: turn-driver {example}")(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"turn-driver {version('turn-driver')}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
    verbose: Verbose = False,
) -> None:
    pass


def main() -> None:
    """The entry point. Whatever is refused ends with one message and exit code 2."""
    try:
        _prepare_streams()
        log_to_stderr()
        _refuse_a_message_read_as_a_flag(sys.argv[1:])
        app(prog_name="turn-driver")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except (ConfigError, OSError) as error:
        complain(str(error))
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
    for before, arg in pairwise(args):
        if arg == "--":
            return
        takes_a_value = before.startswith("--") and "=" not in before and before not in _SWITCHES
        if re.match(r"---|-[^=]*\s", arg) and not takes_a_value:
            raise ConfigError(
                "a message that starts with a dash reads as an option. Put it last, after two "
                f"dashes (turn-driver {args[0]} [OPTIONS] -- MESSAGE), or pipe it in"
            )
