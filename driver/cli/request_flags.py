"""A flag for each field of a request, for the commands that take one."""

import inspect
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from typer import Argument, Option

from driver.cli.common import Command, add_flags, pairs
from driver.cli.flag_help import FIELD_HELP
from driver.userfiles import MAX_FILE_BYTES, decode, read_text
from engines.fields import Json, mapping
from engines.request import ConfigError, TurnRequest
from engines.traits import Trait, fields_with

Message = Annotated[
    str, Argument(metavar="[MESSAGE]", help="The message, or - to read it from stdin.")
]

_HOW = {
    **dict.fromkeys(("output_schema", "mcp_servers"), "Give JSON, or its file."),
    "hosts": "Repeatable; '' is none.",
    "env": "NAME=VALUE, or NAME to pass it on.",
}
_VALUES = {
    **dict.fromkeys(("test_paths", "only_paths"), "PATTERN"),
    **dict.fromkeys(("timeout_s", "stall_s", "tool_timeout_s", "max_time_s"), "SECONDS"),
    **dict.fromkeys(("engine", "model", "label"), "NAME"),
    **dict.fromkeys(("output_schema", "mcp_servers"), "JSON"),
    **{"ask_before": "COMMAND", "resume": "SESSION", "hosts": "HOST", "base_url": "URL"},
    **{"max_cost_usd": "DOLLARS", "env": "NAME=VALUE"},
}


def field_flag(field: str, *names: str, how: str = "", of: type[TurnRequest] = TurnRequest) -> Any:
    """The option for a field. Its help is in `FIELD_HELP`, or begins the field's description."""
    info = of.model_fields[field]
    first_sentence = " ".join((info.description or "").split()).partition(". ")[0]
    words = FIELD_HELP.get(field) or first_sentence.removesuffix(".").replace("`", "")
    words = f"{words}. {how}".strip()
    if isinstance(info.default, int | float) and not isinstance(info.default, bool):
        words += f" Default: {info.default:g}."
    choices = "|".join(word for word in _parts_of(info.annotation) if isinstance(word, str))
    return Option(*names, help=words, metavar=_VALUES.get(field, choices) or None)


def _parts_of(annotation: object) -> list[object]:
    """The types and the literal values that it is made of, in order."""
    inner = [part for each in get_args(annotation) for part in _parts_of(each)]
    return [get_origin(annotation) or annotation, *inner]


def _flag_for(name: str) -> inspect.Parameter:
    """A flag that is not given is None, so that the field's own default holds."""
    kinds = _parts_of(TurnRequest.model_fields[name].annotation)
    given: Any = next((kind for kind in (bool, int, float, Path) if kind in kinds), str)
    if list in kinds or name == "env":
        given = list[Path] if name in fields_with(TurnRequest, Trait.PATHS) else list[str]
    how = _HOW.get(name, "Repeatable." if list in kinds else "")
    names = ("--images", "--image") if name == "images" else ()
    flag = Annotated[given | None, field_flag(name, *names, how=how)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=flag)


def with_request_flags(*left_out: str) -> Callable[[Command], Command]:
    """Gives a command those flags too. It gets them as keyword arguments."""
    without_a_flag = ("message", "tools", "on_tool")
    names = [name for name in TurnRequest.model_fields if name not in without_a_flag]
    return lambda command: add_flags(command, map(_flag_for, names), left_out)


def given_flags(flags: Json) -> list[str]:
    """Those that were given, as a person writes them."""
    return [
        f"--{name.replace('_', '-')}" for name, value in flags.items() if value not in (None, [])
    ]


def request_fields_of(message: str, flags: Json) -> Json:
    """The fields that the flags give, not yet validated. Raises ConfigError."""
    fields: Json = {"engine": "claude", "env": {}, "settings": []} | given_fields(flags)
    fields["message"] = read_stdin("the message") if message == "-" else message
    return fields


def given_fields(flags: Json) -> Json:
    """Just those whose flags were given. Raises ConfigError."""
    fields = {name: value for name, value in flags.items() if value is not None}
    if flags["env"]:
        fields["env"] = _environment(flags["env"])
    if flags["settings"]:
        fields["settings"] = [source for item in flags["settings"] for source in item.split(",")]
    if flags["hosts"]:
        fields["hosts"] = [host for item in flags["hosts"] for host in item.split(",") if host]
    if flags.get("output_schema"):
        fields["output_schema"] = _json_or_file(flags["output_schema"], "--output-schema")
    if flags["mcp_servers"]:
        servers = _json_or_file(flags["mcp_servers"], "--mcp-servers")
        fields["mcp_servers"] = mapping(servers).get("mcpServers", servers)
    return fields


def read_stdin(what: str) -> str:
    """Raises ConfigError at a terminal, and past the limit."""
    if sys.stdin is None or sys.stdin.isatty():
        raise ConfigError(f"give {what} as an argument, or pipe it in")
    data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{what} is larger than {MAX_FILE_BYTES >> 20} MiB")
    return decode(data, "stdin")


def _environment(given: list[str]) -> dict[str, str]:
    names = [item for item in given if "=" not in item]
    unset = [name for name in names if name not in os.environ]
    if unset:
        raise ConfigError(f"--env {unset[0]}: that variable is not set")
    passed_on = {name: os.environ[name] for name in names}
    return passed_on | pairs([item for item in given if "=" in item], "--env")


def _json_or_file(given: str, flag: str) -> Any:
    try:
        return json.loads(given if given.lstrip().startswith("{") else read_text(Path(given)))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{flag} is not JSON: {error}") from None
