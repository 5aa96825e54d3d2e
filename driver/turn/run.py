"""One turn: check, launch, supervise, fold."""

import inspect
import logging
import shlex
import warnings
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from driver.events import OnEvent
from driver.private_files import write_private
from driver.process.blocking import block_on
from driver.process.leftovers import Leftovers
from driver.process.sigterm import sigterm_deferred
from driver.process.supervisor import require_a_plain_host
from driver.record.result import TurnResult
from driver.sandbox.terms import Setting
from driver.secrets import mask_found
from driver.shortage import shared_patience, shortage_in
from driver.store.index import note_run
from driver.store.sink import claim
from driver.turn.admission import admitted
from driver.turn.embedding import with_its_tools_served
from driver.turn.live import EndedTurn, LiveTurn
from driver.turn.plan import Plan, make_plan
from engines.request import ConfigError, TurnRequest

log = logging.getLogger("driver")


async def run_turn(request: TurnRequest, *, on_event: OnEvent | None = None) -> TurnResult:
    """Runs one turn to its end, and leaves no process behind.

    Args:
        request: What to ask, of which engine, and on what terms.
        on_event: A plain function that gets each event as it arrives. It runs on the event loop,
            so keep it quick. Its errors are logged, and never harm the turn.

    Returns:
        The turn's record. From the spawn on, every failure is in its `fail`.

    Raises:
        ConfigError: The request cannot be run here. Nothing was spent.

    If it is cancelled, it ends the processes and journals the attempt before the cancellation goes
    on. In the main thread it holds back a SIGTERM that would end the program until then too.
    """
    check_a_stage_as_a_turn(request)
    ended = await run_journalled_turn(request, on_event)
    return ended.result


def run_turn_sync(request: TurnRequest, *, on_event: OnEvent | None = None) -> TurnResult:
    """`run_turn` for code with no event loop, with the same arguments, result and errors.

    Ctrl-C and SIGTERM cancel the turn cleanly, and then have their usual effect. Inside a running
    event loop it raises RuntimeError.
    """
    return block_on(run_turn(request, on_event=on_event))


def check_a_stage_as_a_turn(request: TurnRequest) -> None:
    """A Stage is a request too, but only `run_stage` knows its own fields. Raises ConfigError."""
    for name in ("message_file", "command", "for_each"):
        if getattr(request, name, None) is not None:
            raise ConfigError(f"a lone turn cannot honour a Stage's `{name}`; use run_stage")
    if getattr(request, "check", None) or getattr(request, "expect_files", None):
        message = "a lone turn ignores a Stage's checks; use run_stage to have them run"
        warnings.warn(message, stacklevel=3)


class TurnHooks(NamedTuple):
    """For callers that must know more than a turn's return says."""

    planned: Callable[[], object] = lambda: None  # it was not refused
    ended: Callable[[TurnResult], object] = lambda _: None  # called also if it is cancelled


async def run_journalled_turn(
    request: TurnRequest,
    on_event: OnEvent | None,
    hooks: TurnHooks | None = None,
    setting: Setting | None = None,
    approved: str | None = None,
) -> EndedTurn:
    """As `run_turn`, and also gives the row that was written. For `approved`, see `LiveTurn`."""
    require_a_plain_host()
    if inspect.iscoroutinefunction(on_event):
        raise ConfigError("on_event must be a plain function; for async code there is stream_turn")
    if not request.message.strip():  # `model_copy` makes a request that was never validated.
        raise ConfigError("the message is empty")
    try:
        with shared_patience():
            async with admitted() as has_started, with_its_tools_served(request) as served:
                plan = await make_plan(served, setting)
                return await _run_plan(plan, on_event, hooks or TurnHooks(), has_started, approved)
    except Exception as error:
        shortage = shortage_in(error)
        if shortage is None:
            raise
        # It came before the spawn, since a `LiveTurn` lets none out.
        raise ConfigError(f"the turn cannot start: {shortage}") from None


async def _run_plan(
    plan: Plan,
    on_event: OnEvent | None,
    hooks: TurnHooks,
    has_started: Callable[[], None],
    approved: str | None,
) -> EndedTurn:
    request = plan.request
    _log_plan(plan)
    for warning in plan.command.warnings:
        _warn_once(warning)
    plan.folder.create()  # or its `_driver/` would pass for a placeholder
    note_run(plan.folder, [plan.cwd])
    with sigterm_deferred():
        async with ready_on_disk(plan) as leftovers:
            with closing(claim(plan.folder, plan.header, request.message.encode())) as sink:
                hooks.planned()
                turn = LiveTurn(plan, sink, leftovers, on_event, has_started, approved)
                ended = await turn.run(hooks.ended)
    result = ended.result
    outcome = result.fail.kind if result.fail else "succeeded"
    log.debug("%s: %s; the stream is %s", request.label, outcome, result.stream.file)
    return ended


@asynccontextmanager
async def ready_on_disk(plan: Plan, *, only_for_a_probe: bool = False) -> AsyncIterator[Leftovers]:
    """Makes what the turn's processes need, and clears it away again. Raises ConfigError."""
    command, sandbox = plan.command, plan.sandbox
    async with sandbox.made(
        plan.header.marker,
        command.mount_points,
        command.left_by_the_cli,
        only_for_a_probe=only_for_a_probe,
    ) as made:
        _write_private_files(plan)
        plan.program = replace(plan.program, steps=sandbox.steps())
        if plan.sandbox_probe:
            plan.sandbox_probe = replace(plan.sandbox_probe, steps=sandbox.steps(for_a_probe=True))
        yield made


def _write_private_files(plan: Plan) -> None:
    folder = plan.sandbox.scratch.private
    try:
        for name, content in plan.command.files.items():
            data = content.encode() if isinstance(content, str) else content
            write_private(folder / name, data)
            if data.startswith(b"#!"):
                (folder / name).chmod(0o700)
        for path in plan.command.temp_folders:
            path.mkdir(0o700)
    except OSError as error:
        raise ConfigError(f"cannot write {folder}: {error.strerror}") from None


@cache
def _warn_once(warning: str) -> None:
    log.warning("%s", warning)


def _log_plan(plan: Plan) -> None:
    if not log.isEnabledFor(logging.DEBUG):
        return
    label, cli = plan.header.label, plan.header.cli
    argv = mask_found(list(plan.program.argv), plan.header.secrets)
    log.debug("%s: the CLI is %s, version %s", label, cli["path"], cli["version"])
    log.debug("%s: who pays: %s", label, plan.payer.in_words())
    log.debug("%s: in %s: %s", label, plan.program.cwd, shlex.join(argv))
    log.debug("%s: variables: %s", label, " ".join(sorted(plan.program.env)))
