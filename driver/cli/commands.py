"""The commands, and how each is loaded and explained. Only the one that is run is imported."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Any, get_args

import typer
from typer.core import TyperCommand

from driver.cli.catalogue import COMMANDS
from driver.cli.flag_help import in_groups

_VALUE_NAMES = {Path: "PATH", int: "N", float: "N"}


class PlainCommand(TyperCommand):
    """Its help has plain names for values, and its options in groups."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Writes one section of the help for each group."""
        arguments: list[tuple[str, str]] = []
        options: dict[str, tuple[str, str]] = {}  # by each one's longest name
        for param in self.get_params(ctx):
            words = getattr(param, "help", None) or ""
            if param.param_type_name == "argument":
                name = param.metavar or str(param.name).upper()
                arguments.append((name.replace("[", "").replace("]", ""), words))
            elif not getattr(param, "hidden", False):
                options[max(param.opts, key=len)] = (_usage_of(param), words)
        sections = {"Arguments": arguments} if arguments else {}
        for title, flags in in_groups(str(self.name), list(options)).items():
            sections[title] = [options[flag] for flag in flags]
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """The usage line, which names the required options too."""
        arguments = [each for each in self.get_params(ctx) if each.param_type_name == "argument"]
        required = [
            each for each in self.get_params(ctx) if each.required and each not in arguments
        ]
        names = [each.metavar or str(each.name).upper() for each in arguments]
        return ["[OPTIONS]", *map(_usage_of, required), *names]


class Commands(Mapping[str, Any]):
    """Knows the commands by name, and imports one when it is asked for."""

    def __iter__(self) -> Iterator[str]:
        return iter(COMMANDS)

    def __len__(self) -> int:
        return len(COMMANDS)

    def __getitem__(self, name: str) -> Any:
        about = COMMANDS[name]
        in_python = name.replace("-", "_")
        function = getattr(import_module(f"driver.cli.{about.module or in_python}"), in_python)
        one = typer.Typer(add_completion=False, rich_markup_mode=None)
        example = f"Example: turn-driver {name} {about.example}"
        one.command(name, cls=PlainCommand, help=about.summary, epilog=example)(function)
        command = typer.main.get_command(one)
        for param in command.params:
            if param.param_type_name == "option" and not param.metavar:
                param.metavar = _value_name(function.__annotations__[param.name]) or "TEXT"
        return command


def _value_name(annotation: Any) -> str | None:
    """What a value of this type is called in the help, or its choices."""
    if not isinstance(annotation, type):
        return next(filter(None, map(_value_name, get_args(annotation))), None)
    if issubclass(annotation, StrEnum):
        return "|".join(annotation)
    return _VALUE_NAMES.get(annotation)


def _usage_of(option: Any) -> str:
    names = ", ".join(sorted(option.opts, key=len, reverse=True))  # `--help` has them in a set.
    if option.is_flag:
        return " / ".join([names, *option.secondary_opts])
    return f"{names} {option.metavar}"
