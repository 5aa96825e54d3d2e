"""`turn-driver run`: one turn, with a flag for each field of a request."""

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from driver.cli.common import (
    FAILED,
    AsJson,
    Verbose,
    note,
    pairs,
    print_json,
    print_lines,
    wait_for,
)
from driver.userfiles import MAX_FILE_BYTES, build, decode, read_text
from driver.views import text
from engines.fields import mapping
from engines.request import ConfigError, TurnRequest

if TYPE_CHECKING:
    from driver.record.result import TurnResult

_REPEATABLE = "Repeatable."
_JSON_OR_FILE = "Give JSON, or its file."


def _flag(field: str, *names: str, how: str = "") -> Any:
    """The option for a request field. Its help is the first sentence of the field's description."""
    info = TurnRequest.model_fields[field]
    first_sentence = " ".join((info.description or "").split()).partition(". ")[0]
    words = f"{first_sentence.removesuffix('.').replace('`', '')}. {how}".strip()
    if isinstance(info.default, int | float) and not isinstance(info.default, bool):
        words += f" Default: {info.default:g}."
    return Option(*names, help=words)


def run(
    message: Annotated[str, typer.Argument(help="The message, or - to read it from stdin.")] = "-",
    engine: Annotated[str, _flag("engine")] = "claude",
    cwd: Annotated[Path | None, _flag("cwd")] = None,
    run_dir: Annotated[Path | None, _flag("run_dir")] = None,
    label: Annotated[str | None, _flag("label")] = None,
    attempt: Annotated[int | None, _flag("attempt")] = None,
    repair: Annotated[int | None, _flag("repair")] = None,
    model: Annotated[str | None, _flag("model")] = None,
    effort: Annotated[str | None, _flag("effort")] = None,
    resume: Annotated[str | None, _flag("resume")] = None,
    system_prompt: Annotated[str | None, _flag("system_prompt")] = None,
    output_schema: Annotated[str | None, _flag("output_schema", how=_JSON_OR_FILE)] = None,
    access: Annotated[str, _flag("access")] = "edit",
    add_dirs: Annotated[
        list[Path] | None, _flag("add_dirs", "--add-dirs", "--add-dir", how=_REPEATABLE)
    ] = None,
    protect: Annotated[list[Path] | None, _flag("protect", how=_REPEATABLE)] = None,
    confine: Annotated[bool, _flag("confine")] = False,
    hide: Annotated[list[Path] | None, _flag("hide", how=_REPEATABLE)] = None,
    mcp_servers: Annotated[str | None, _flag("mcp_servers", how=_JSON_OR_FILE)] = None,
    allowed_tools: Annotated[list[str] | None, _flag("allowed_tools", how=_REPEATABLE)] = None,
    settings: Annotated[list[str] | None, _flag("settings", how=_REPEATABLE)] = None,
    project_docs: Annotated[bool, _flag("project_docs")] = True,
    billing: Annotated[str | None, _flag("billing")] = None,
    base_url: Annotated[str | None, _flag("base_url")] = None,
    timeout_s: Annotated[float | None, _flag("timeout_s")] = None,
    stall_s: Annotated[float | None, _flag("stall_s")] = None,
    tool_timeout_s: Annotated[float | None, _flag("tool_timeout_s")] = None,
    max_cost_usd: Annotated[float | None, _flag("max_cost_usd")] = None,
    allow_model_swap: Annotated[bool, _flag("allow_model_swap")] = False,
    track_changes: Annotated[bool | None, _flag("track_changes")] = None,
    env: Annotated[list[str] | None, _flag("env", how="NAME=VALUE, or NAME to pass it on.")] = None,
    extra_args: Annotated[list[str] | None, _flag("extra_args", how=_REPEATABLE)] = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Run one turn, and print its answer."""
    given = dict(locals())  # each flag has its field's name
    fields = {name: given[name] for name in TurnRequest.model_fields if given[name] is not None}
    from driver.cli.progress import Progress
    from driver.turn.run import run_turn

    fields["engine"] = engine or "claude"
    fields["message"] = _read_stdin() if message == "-" else message
    fields["env"] = _environment(env or [])
    fields["settings"] = [source for item in settings or () for source in item.split(",")]
    if output_schema:
        fields["output_schema"] = _json_or_file(output_schema, "--output-schema")
    if mcp_servers:
        servers = _json_or_file(mcp_servers, "--mcp-servers")
        fields["mcp_servers"] = mapping(servers).get("mcpServers", servers)
    request = build(TurnRequest, fields, "run")
    with Progress(request.engine) as progress:
        result = wait_for(run_turn(request, on_event=progress))
    if as_json:
        print_json(result.model_dump(mode="json"))
    elif result.output is not None:
        print_json(result.output)
    elif result.text:
        print_lines([text.clean(result.text)])
    _summarise(result)
    raise typer.Exit(FAILED if result.fail else 0)


def _summarise(result: "TurnResult") -> None:
    from driver.views.entries import ending_lines

    *facts, outcome = ending_lines(result)
    session = result.session
    if session:
        cuts = text.counted(len(session.classifier_cuts), "classifier cut")
        stops = f" ({session.safety_stops} safety stops in all)" if session.safety_stops else ""
        calls = text.counted(result.tool_calls or 0, "tool call")
        facts.append(f"{calls}, {result.tool_calls_refused} refused; {cuts}{stops}")
    if result.write_boundary_reason:
        facts.append(f"the write boundary is partial: {result.write_boundary_reason}")
    if result.session_ref:
        facts.append(f"session: {result.session_ref}")
    for fact in (*facts, f"stream: {result.stream.file}"):
        note(fact, "dim")
    note(outcome, "red" if result.fail else "green")
    if result.fail and result.fail.resets_at:
        note(f"the limit resets at {text.clock(result.fail.resets_at)}")


def _read_stdin() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        raise ConfigError("give the message as an argument, or pipe it in")
    data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"the message is larger than {MAX_FILE_BYTES >> 20} MiB")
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
