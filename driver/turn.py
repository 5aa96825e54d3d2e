"""One turn: check, launch, supervise, fold."""

import inspect
from contextlib import closing

from driver.live import LiveTurn, OnEvent
from driver.plan import Plan, make_plan
from driver.process.blocking import block_on
from driver.process.sigterm import sigterm_deferred
from driver.process.supervisor import Exit, guarded, supervise
from driver.process.watchdog import Alarm
from driver.record.result import TurnResult
from driver.store.folder import private
from driver.store.sink import claim
from engines.events import FailKind
from engines.request import ConfigError, TurnRequest


async def run_turn(request: TurnRequest, *, on_event: OnEvent | None = None) -> TurnResult:
    """Runs one turn to its end. Raises ConfigError before the spawn, and returns a result after.

    On cancellation it ends the processes and journals the attempt before it raises.
    """
    if inspect.iscoroutinefunction(on_event):
        raise ConfigError("on_event must be a plain function; hand events on through a queue")
    plan = await make_plan(request)
    with sigterm_deferred(), guarded(plan.header.marker, plan.program.private):
        _write_private_files(plan)
        with closing(claim(plan.folder, plan.header, request.message.encode())) as sink:
            turn = LiveTurn(plan, sink, on_event)
            if plan.lost_session:
                ended = Exit(stop=Alarm(0, FailKind.SESSION_LOST, plan.lost_session))
            else:
                ended = await supervise(plan.program, turn, plan.header.marker)
            result = turn.finish(ended)
    if ended.cancellation:
        raise ended.cancellation
    return result


def run_turn_sync(request: TurnRequest, *, on_event: OnEvent | None = None) -> TurnResult:
    """`run_turn` for code with no event loop. Ctrl-C and SIGTERM cancel the turn cleanly."""
    return block_on(run_turn(request, on_event=on_event))


def _write_private_files(plan: Plan) -> None:
    if folder := plan.program.private:
        try:
            folder.mkdir(0o700)
            for name, content in plan.files.items():
                with open(folder / name, "xb", opener=private) as file:
                    file.write(content.encode())
        except OSError as error:
            raise ConfigError(f"cannot write {folder}: {error.strerror}") from None
