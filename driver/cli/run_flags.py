"""The flags that `task`, `stages` and `batch` share: how to run, and what to print."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Option

from driver.cli.common import AsEvents, AsJson, Command, Verbose, add_flags, note
from driver.cli.workspace_flags import words_of
from engines.request import ConfigError

REHEARSED = "This was a rehearsal on a scripted model, in a copy. Nothing of yours was changed."

DryRun = Annotated[bool, Option("--dry-run", help="Validate, print the plan, and spend nothing.")]
Fresh = Annotated[bool, Option("--fresh", help="Reuse nothing, and start the budgets at zero.")]
Publish = Annotated[
    bool, Option("--publish", help="Push each branch that passes, and open a draft pull request.")
]
Notify = Annotated[
    str | None,
    Option(
        metavar="COMMAND", help="Run this with a line of JSON when a run waits, is blocked or ends."
    ),
]
Rehearse = Annotated[
    Path | None,
    Option(
        metavar="SCRIPT.toml",
        help="Try it for free on a scripted model, in a copy of your folders.",
    ),
]


class RunFlags(NamedTuple):
    """Each field is a flag."""

    fresh: Fresh = False
    publish: Publish = False
    notify: Notify = None
    dry_run: DryRun = False
    rehearse: Rehearse = None
    as_json: AsJson = False
    as_events: AsEvents = False
    verbose: Verbose = False

    @property
    def notify_command(self) -> list[str] | None:
        """Raises ConfigError for what only a shell could run."""
        return words_of(self.notify, "--notify") if self.notify else None


def with_run_flags(*left_out: str) -> Callable[[Command], Command]:
    """Gives a command those flags too. It gets them as keyword arguments."""
    flags = inspect.signature(RunFlags).parameters.values()
    return lambda command: add_flags(command, flags, left_out)


def take_run_flags(flags: dict[str, Any]) -> RunFlags:
    """Removes them from `flags`. Raises ConfigError."""
    taken = RunFlags(*map(flags.pop, RunFlags._fields))
    if taken.dry_run and taken.as_events:
        raise ConfigError("a dry run has no events; give --json for its plan")
    if taken.rehearse and taken.publish:
        note("a rehearsal publishes nothing", "yellow")
        return taken._replace(publish=False)
    return taken
