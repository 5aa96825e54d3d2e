"""A flag for each key of a pipeline's `[workspace]`, for `task`, `stages` and `batch`."""

import inspect
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from driver.cli.common import Command, add_flags
from driver.userfiles import build
from driver.workspace.model import Workspace
from engines.request import ConfigError

_SHELL_SIGNS = set("();<>|&")


def _flag(words: str, metavar: str | None = None) -> Any:
    return Option(help=words, metavar=metavar)


def _workspace_flags(
    branch: Annotated[
        str | None, _flag("Work in a private checkout, and commit to this branch.", "NAME")
    ] = None,
    base: Annotated[str | None, _flag("What the branch starts from. Default: HEAD.", "REF")] = None,
    setup: Annotated[
        list[str] | None,
        _flag("Run this to install packages, before work and checks. Repeatable.", "COMMAND"),
    ] = None,
    copy: Annotated[
        list[Path] | None,
        _flag("Copy this untracked path or pattern into the checkout. Repeatable.", "PATH"),
    ] = None,
    subject: Annotated[str | None, _flag("The first line of each commit.", "TEXT")] = None,
    signoff: Annotated[bool | None, _flag("Add a Signed-off-by trailer.")] = None,
    sign: Annotated[bool | None, _flag("Sign the commits. Default: as your git does.")] = None,
    mount: Annotated[
        bool | None, _flag("Show the checkout at the project's own path. Default: on.")
    ] = None,
) -> None:
    """Only its signature is used. Each flag has its key's name."""


def with_workspace_flags(*left_out: str) -> Callable[[Command], Command]:
    """Gives a command those flags too. It gets them as keyword arguments."""
    flags = inspect.signature(_workspace_flags).parameters.values()
    return lambda command: add_flags(command, flags, left_out)


def take_workspace(flags: dict[str, Any]) -> Workspace:
    """Removes them from `flags`. Returns what they lay over the pipeline's own `[workspace]`."""
    names = inspect.signature(_workspace_flags).parameters
    values = {name: flags.pop(name, None) for name in names}
    given = {name: value for name, value in values.items() if value not in (None, [])}
    if "setup" in given:
        given["setup"] = [words_of(command, "--setup") for command in given["setup"]]
    for name in given:  # the branch that some of them need may be in the pipeline's file
        build(Workspace, {"branch": "any", name: given[name]}, f"--{name}")
    return Workspace.model_construct(**given)


def words_of(command: str, flag: str) -> list[str]:
    """Splits it as a shell would. Raises ConfigError for what only a shell could run."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise ConfigError(f"{flag} {command!r}: {str(error).lower()}") from None
    if not words:
        raise ConfigError(f"{flag} is empty")
    unquoted = re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", "x", command)
    needs_a_shell = any(set(word) <= _SHELL_SIGNS or word == "2>&1" for word in unquoted.split())
    if needs_a_shell or "&&" in unquoted or re.match(r"\w+=", words[0]):
        instead = shlex.quote(shlex.join(["sh", "-c", command]))
        raise ConfigError(
            f"{flag} {command!r} needs a shell, and none runs it. Give each command a {flag} of "
            f"its own, or write {flag} {instead}"
        )
    return words
