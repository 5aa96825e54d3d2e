"""One turn: check, launch, supervise, fold."""

import inspect
from contextlib import closing

from driver.process.blocking import block_on
from driver.process.sigterm import sigterm_deferred
from driver.process.supervisor import guarded
from driver.record.result import TurnResult
from driver.setup.caches import make_caches
from driver.store.folder import private
from driver.store.sink import claim
from driver.turn.live import LiveTurn, OnEvent
from driver.turn.plan import Plan, make_plan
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
        make_caches(plan.caches)
        with closing(claim(plan.folder, plan.header, request.message.encode())) as sink:
            return await LiveTurn(plan, sink, on_event).run()


def run_turn_sync(request: TurnRequest, *, on_event: OnEvent | None = None) -> TurnResult:
    """`run_turn` for code with no event loop. Ctrl-C and SIGTERM cancel the turn cleanly."""
    return block_on(run_turn(request, on_event=on_event))


def _write_private_files(plan: Plan) -> None:
    if folder := plan.program.private:
        try:
            folder.mkdir(0o700)
            for name, content in plan.files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with open(folder / name, "xb", opener=private) as file:
                    file.write(content.encode())
        except OSError as error:
            raise ConfigError(f"cannot write {folder}: {error.strerror}") from None
