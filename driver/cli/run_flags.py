"""The flags that `task`, `stages` and `batch` share: how to run, and what to print."""

import inspect
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Option

from driver.cli.common import AsEvents, AsJson, Command, Verbose, add_flags, note
from engines.request import ConfigError

REHEARSED = "This was a rehearsal on a scripted model, in a copy. Nothing of yours was changed."

DryRun = Annotated[bool, Option("--dry-run", help="Validate, print the plan, and spend nothing.")]
Fresh = Annotated[bool, Option("--fresh", help="Reuse nothing, and start the budgets at zero.")]
Publish = Annotated[
    bool, Option("--publish", help="Push each branch that passes, and open a draft pull request.")
]
Rehearse = Annotated[
    Path | None,
    Option(metavar="SCRIPT.toml", help="Run on the scripted model, in a copy of the folders."),
]


class RunFlags(NamedTuple):
    """Each field is a flag."""

    fresh: Fresh = False
    publish: Publish = False
    dry_run: DryRun = False
    rehearse: Rehearse = None
    as_json: AsJson = False
    as_events: AsEvents = False
    verbose: Verbose = False


def with_run_flags(command: Command) -> Command:
    """Gives a command those flags too. It gets them as keyword arguments."""
    return add_flags(command, list(inspect.signature(RunFlags).parameters.values()))


def take_run_flags(flags: dict[str, Any]) -> RunFlags:
    """Removes them from `flags`. Raises ConfigError."""
    taken = RunFlags(*map(flags.pop, RunFlags._fields))
    if taken.dry_run and taken.as_events:
        raise ConfigError("a dry run has no events; give --json for its plan")
    if taken.rehearse and taken.publish:
        note("a rehearsal publishes nothing", "yellow")
        return taken._replace(publish=False)
    return taken
