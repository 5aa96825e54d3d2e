"""A flag for each field of a request, for the commands that take one."""

import inspect
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option

from driver.cli.common import Command, add_flags, pairs
from driver.userfiles import MAX_FILE_BYTES, decode, read_text
from engines.fields import Json, mapping
from engines.request import ConfigError, TurnRequest

Message = Annotated[
    str, Argument(metavar="[MESSAGE]", help="The message, or - to read it from stdin.")
]

_REPEATABLE = "Repeatable."
_JSON_OR_FILE = "Give JSON, or its file."
_GROUPS = {
    "The model": {"engine", "model", "effort", "resume", "allow_model_swap"},
    "What it is told": {"system_prompt", "output_schema", "images", "project_docs", "settings"},
    "What it may do": {
        "cwd",
        "access",
        "confine",
        "hosts",
        "show",
        "hide",
        "add_dirs",
        "protect",
        "mcp_servers",
        "allowed_tools",
    },
    "The CLI and who pays": {"billing", "base_url", "env", "extra_args"},
    "The record": {"run_dir", "label", "attempt", "repair", "track_changes"},
}
_VALUES = {
    **dict.fromkeys(("timeout_s", "stall_s", "tool_timeout_s", "max_time_s"), "SECONDS"),
    **dict.fromkeys(("engine", "model", "label"), "NAME"),
    **dict.fromkeys(("output_schema", "mcp_servers"), "JSON"),
    **{"resume": "SESSION", "hosts": "HOST", "base_url": "URL"},
    **{"max_cost_usd": "DOLLARS", "env": "NAME=VALUE"},
}


def field_flag(field: str, *names: str, how: str = "", of: type[TurnRequest] = TurnRequest) -> Any:
    """The option for a field. Its help is the first sentence of the field's description."""
    info = of.model_fields[field]
    first_sentence = " ".join((info.description or "").split()).partition(". ")[0]
    words = f"{first_sentence.removesuffix('.').replace('`', '')}. {how}".strip()
    if isinstance(info.default, int | float) and not isinstance(info.default, bool):
        words += f" Default: {info.default:g}."
    group = next((title for title, fields in _GROUPS.items() if field in fields), "Limits")
    choices = "|".join(word for word in _literals_in(info.annotation))
    return Option(
        *names, help=words, rich_help_panel=group, metavar=_VALUES.get(field, choices) or None
    )


def _literals_in(annotation: object) -> list[str]:
    return [
        word
        for each in get_args(annotation)
        for word in ([each] if isinstance(each, str) else _literals_in(each))
    ]


def _request_flags(
    engine: Annotated[str, field_flag("engine")] = "claude",
    cwd: Annotated[Path | None, field_flag("cwd")] = None,
    run_dir: Annotated[Path | None, field_flag("run_dir")] = None,
    label: Annotated[str | None, field_flag("label")] = None,
    attempt: Annotated[int | None, field_flag("attempt")] = None,
    repair: Annotated[int | None, field_flag("repair")] = None,
    model: Annotated[str | None, field_flag("model")] = None,
    effort: Annotated[str | None, field_flag("effort")] = None,
    resume: Annotated[str | None, field_flag("resume")] = None,
    system_prompt: Annotated[str | None, field_flag("system_prompt")] = None,
    output_schema: Annotated[str | None, field_flag("output_schema", how=_JSON_OR_FILE)] = None,
    images: Annotated[
        list[Path] | None, field_flag("images", "--images", "--image", how=_REPEATABLE)
    ] = None,
    access: Annotated[str | None, field_flag("access")] = None,
    add_dirs: Annotated[
        list[Path] | None, field_flag("add_dirs", "--add-dirs", "--add-dir", how=_REPEATABLE)
    ] = None,
    protect: Annotated[list[Path] | None, field_flag("protect", how=_REPEATABLE)] = None,
    confine: Annotated[bool | None, field_flag("confine")] = None,
    hosts: Annotated[list[str] | None, field_flag("hosts", how="Repeatable; '' is none.")] = None,
    show: Annotated[list[Path] | None, field_flag("show", how=_REPEATABLE)] = None,
    hide: Annotated[list[Path] | None, field_flag("hide", how=_REPEATABLE)] = None,
    mcp_servers: Annotated[str | None, field_flag("mcp_servers", how=_JSON_OR_FILE)] = None,
    allowed_tools: Annotated[list[str] | None, field_flag("allowed_tools", how=_REPEATABLE)] = None,
    settings: Annotated[list[str] | None, field_flag("settings", how=_REPEATABLE)] = None,
    project_docs: Annotated[bool, field_flag("project_docs")] = True,
    billing: Annotated[str | None, field_flag("billing")] = None,
    base_url: Annotated[str | None, field_flag("base_url")] = None,
    timeout_s: Annotated[float | None, field_flag("timeout_s")] = None,
    stall_s: Annotated[float | None, field_flag("stall_s")] = None,
    tool_timeout_s: Annotated[float | None, field_flag("tool_timeout_s")] = None,
    max_cost_usd: Annotated[float | None, field_flag("max_cost_usd")] = None,
    allow_model_swap: Annotated[bool, field_flag("allow_model_swap")] = False,
    track_changes: Annotated[bool | None, field_flag("track_changes")] = None,
    env: Annotated[
        list[str] | None, field_flag("env", how="NAME=VALUE, or NAME to pass it on.")
    ] = None,
    extra_args: Annotated[list[str] | None, field_flag("extra_args", how=_REPEATABLE)] = None,
) -> None:
    """Only its signature is used. Each flag has its field's name."""


def with_request_flags(*left_out: str) -> Callable[[Command], Command]:
    """Gives a command those flags too. It gets them as keyword arguments."""

    shared = inspect.signature(_request_flags).parameters.values()
    added = [each for each in shared if each.name not in left_out]
    return lambda command: add_flags(command, added)


def given_flags(flags: Json) -> list[str]:
    """Those that differ from their defaults, as a person writes them."""
    shared = inspect.signature(_request_flags).parameters
    names = [name for name, value in flags.items() if value not in (shared[name].default, [])]
    return [f"--{name.replace('_', '-')}" for name in names]


def request_fields_of(message: str, flags: Json) -> Json:
    """The fields that the flags give, not yet validated. Raises ConfigError."""
    fields = {name: value for name, value in flags.items() if value is not None}
    fields["engine"] = flags["engine"] or "claude"
    fields["message"] = read_stdin("the message") if message == "-" else message
    fields["env"] = _environment(flags["env"] or [])
    fields["settings"] = [source for item in flags["settings"] or () for source in item.split(",")]
    if flags["hosts"]:
        fields["hosts"] = [host for item in flags["hosts"] for host in item.split(",") if host]
    if flags["output_schema"]:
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
