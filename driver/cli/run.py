"""`turn-driver run`: one turn, with a flag for each field of a request."""

from typing import TYPE_CHECKING, Any

import typer

from driver.cli.common import FAILED, AsJson, Verbose, note, print_json, print_lines, wait_for
from driver.cli.request_flags import Message, request_fields_of, with_request_flags
from driver.userfiles import build
from driver.views import text
from engines.request import TurnRequest

if TYPE_CHECKING:
    from driver.record.result import TurnResult


@with_request_flags()
def run(
    message: Message = "-", as_json: AsJson = False, verbose: Verbose = False, **flags: Any
) -> None:
    """Run one turn, and print its answer."""
    from driver.cli.progress import Progress
    from driver.turn.run import run_turn

    request = build(TurnRequest, request_fields_of(message, flags), "run")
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
