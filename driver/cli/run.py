"""`turn-driver run`."""

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from driver.cli.common import FAILED, AsJson, note, pairs, print_json, print_lines, wait_for
from driver.userfiles import MAX_FILE_BYTES, build, decode, read_text
from driver.views import text
from engines.fields import mapping
from engines.request import ConfigError, TurnRequest

if TYPE_CHECKING:
    from driver.record.result import TurnResult


def run(
    message: Annotated[str, typer.Argument(help="The message, or - to read it from stdin.")] = "-",
    engine: Annotated[str | None, Option(help="claude (the default) or codex.")] = None,
    cwd: Annotated[Path | None, Option(help="Where the engine works.")] = None,
    run_dir: Annotated[Path | None, Option(help="Where _driver/ goes.")] = None,
    label: Annotated[str | None, Option(help="Names the attempt's files.")] = None,
    attempt: Annotated[int | None, Option(help="Default: the next free number.")] = None,
    repair: Annotated[int | None, Option(help="The repair number of that attempt.")] = None,
    model: Annotated[str | None, Option(help="judgment, sweep, cheap, or a vendor id.")] = None,
    effort: Annotated[str | None, Option(help="low, medium, high or max.")] = None,
    resume: Annotated[str | None, Option(help="An earlier session_ref.")] = None,
    system_prompt: Annotated[str | None, Option(help="Added instructions.")] = None,
    output_schema: Annotated[str | None, Option(help="A JSON Schema, or its file.")] = None,
    access: Annotated[str | None, Option(help="read, edit (the default) or run.")] = None,
    add_dirs: Annotated[
        list[Path] | None, Option("--add-dirs", "--add-dir", help="Also writable; repeatable.")
    ] = None,
    protect: Annotated[list[Path] | None, Option(help="Read-only; repeatable.")] = None,
    mcp_servers: Annotated[str | None, Option(help="Servers as JSON, or its file.")] = None,
    allowed_tools: Annotated[list[str] | None, Option(help="A tool; repeatable.")] = None,
    settings: Annotated[list[str] | None, Option(help="user or project; repeatable.")] = None,
    project_docs: Annotated[bool, Option(help="Give it CLAUDE.md or AGENTS.md.")] = True,
    billing: Annotated[str | None, Option(help="auto, subscription, api-key or cloud.")] = None,
    base_url: Annotated[str | None, Option(help="A gateway or a scripted model.")] = None,
    timeout_s: Annotated[float | None, Option(help="The deadline (3600).")] = None,
    stall_s: Annotated[float | None, Option(help="Longest wait for progress.")] = None,
    tool_timeout_s: Annotated[float | None, Option(help="The same, in a tool call (1800).")] = None,
    max_cost_usd: Annotated[float | None, Option(help="A cap within the turn.")] = None,
    allow_model_swap: Annotated[bool, Option(help="Let the CLI change models.")] = False,
    env: Annotated[list[str] | None, Option(help="NAME=VALUE, or NAME to pass it on.")] = None,
    extra_args: Annotated[list[str] | None, Option(help="One more argument; repeatable.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run one turn, and print its answer."""
    fields = {name: value for name, value in locals().items() if value is not None}
    del fields["as_json"]
    from driver.cli.progress import Progress
    from driver.turn.run import run_turn

    fields["engine"] = engine or "claude"
    fields["message"] = _read_stdin() if message == "-" else message
    fields["env"] = _environment(env or [])
    fields["settings"] = [source for given in settings or () for source in given.split(",")]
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
    summarise(result)
    raise typer.Exit(FAILED if result.fail else 0)


def summarise(result: "TurnResult") -> None:
    from driver.views.entries import ending_lines

    *facts, outcome = ending_lines(result)
    if session := result.session:
        cuts = text.counted(len(session.classifier_cuts), "classifier cut")
        stops = f" ({session.safety_stops} safety stops in all)" if session.safety_stops else ""
        calls = text.counted(result.tool_calls or 0, "tool call")
        facts.append(f"{calls}, {result.tool_calls_refused} refused; {cuts}{stops}")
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
    if len(data := sys.stdin.buffer.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise ConfigError(f"the message is larger than {MAX_FILE_BYTES >> 20} MiB")
    return decode(data, "stdin")


def _environment(given: list[str]) -> dict[str, str]:
    names = [item for item in given if "=" not in item]
    if unset := [name for name in names if name not in os.environ]:
        raise ConfigError(f"--env {unset[0]}: that variable is not set")
    passed_on = {name: os.environ[name] for name in names}
    return passed_on | pairs([item for item in given if "=" in item], "--env")


def _json_or_file(given: str, flag: str) -> Any:
    try:
        return json.loads(given if given.lstrip().startswith("{") else read_text(Path(given)))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{flag} is not JSON: {error}") from None
