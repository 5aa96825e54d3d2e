"""`turn-driver run`: one turn, with a flag for each field of a request."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from driver.cli.common import (
    FAILED,
    AsEvents,
    AsJson,
    Verbose,
    ending_its_events,
    note,
    print_json,
    print_lines,
    print_result,
    wait_for,
)
from driver.cli.progress import watcher_for
from driver.cli.request_flags import (
    Message,
    given_flags,
    read_stdin,
    request_fields_of,
    with_request_flags,
)
from driver.record.result import TurnResult
from driver.turn.run import TurnHooks, run_journalled_turn
from driver.userfiles import build, read_text
from driver.views import text
from driver.views.entries import ending_lines
from engines.request import ConfigError, TurnRequest


@with_request_flags()
def run(
    message: Message = "-",
    request_file: Annotated[
        str | None,
        Option("--request", metavar="FILE", help="The whole request as JSON, or - for stdin."),
    ] = None,
    as_json: AsJson = False,
    as_events: AsEvents = False,
    verbose: Verbose = False,
    **flags: Any,
) -> None:
    """Runs one turn, and prints its answer."""
    if request_file is None:
        request = build(TurnRequest, request_fields_of(message, flags), "run")
    else:
        request = _request_in(request_file, given_flags(flags) if message == "-" else ["a message"])
    ended: list[TurnResult] = []

    def record_so_far() -> object:
        return ended[0].model_dump(mode="json") if ended else None

    with (
        ending_its_events(as_events, record_so_far),
        watcher_for(as_events, request.engine) as watcher,
    ):
        result = wait_for(
            run_journalled_turn(request, watcher, TurnHooks(ended=ended.append))
        ).result
    if as_json or as_events:
        print_result(result, as_events=as_events)
    elif result.output is not None:
        print_json(result.output)
    elif result.text:
        print_lines([text.clean(result.text)])
    _summarise(result)
    raise typer.Exit(FAILED if result.fail else 0)


def _request_in(file: str, also_given: list[str]) -> TurnRequest:
    if also_given:
        raise ConfigError(
            f"--request holds the whole request, so leave out {', '.join(also_given)}"
        )
    written = read_stdin("the request") if file == "-" else read_text(Path(file))
    try:
        fields = json.loads(written)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"--request is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise ConfigError("--request must be one JSON object")
    return build(TurnRequest, fields, "--request")


def _summarise(result: TurnResult) -> None:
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
    elif result.fail:
        note(f"next: {shlex.join(['turn-driver', 'show', str(result.stream.file), '--errors'])}")
