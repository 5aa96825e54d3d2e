"""The `turn-driver` command. Each command imports what it needs when it runs."""

import io
import sys

import typer

from driver.cli import looking, running, setting_up, turn
from driver.cli.common import INTERRUPTED, REFUSED, complain
from engines.request import ConfigError

app = typer.Typer(
    help="Run Claude Code and Codex unattended, and see what they did.",
    epilog="Example: turn-driver demo",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command, example in (
    (turn.run, 'run "Fix the failing test" --engine codex --access run'),
    (running.stages, "stages pipeline.toml --set target=README.md"),
    (running.batch, "batch pipeline.toml jobs.csv --out night --jobs 8"),
    (looking.status, "status night --failed"),
    (looking.show, "show fix --follow"),
    (looking.report, "report night -o report.html"),
    (looking.export, "export fix.attempt1.jsonl --format atif"),
    (running.stop, "stop night"),
    (setting_up.doctor, "doctor codex --probe"),
    (setting_up.install, "install claude --yes"),
    (setting_up.demo, "demo --yes"),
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
) -> None:
    pass


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="turn-driver")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except (ConfigError, OSError) as error:
        complain(str(error))
        sys.exit(REFUSED)
