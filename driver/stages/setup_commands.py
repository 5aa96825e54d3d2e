"""What makes a checkout's ignored files: the workspace's `setup`, and command stages.

Such files are in no commit. So a command runs in a clean checkout, and what it changes among them
is kept beside the checkout and given to every later one. See `workspace/supplies.py`.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from driver.checks.finding import Finding
from driver.checks.process import Purpose, command_for
from driver.checks.runner import start_and_end
from driver.events import Decided
from driver.process.blocking import finish_despite_cancellation
from driver.runs.state import StageState
from driver.stages.context import RunContext
from driver.stages.model import Check
from driver.stages.prepared import PreparedStage
from driver.stages.workplaces.in_checkout import InCheckout
from engines.request import ConfigError


async def set_up_first(stage: PreparedStage, state: StageState, context: RunContext) -> str | None:
    """Runs `setup` on the commit that the work started from, unless what it made is still kept.

    No agent has written that commit, so only here does it get the user's registry tokens. Returns
    what failed.
    """
    workplace = context.workplace
    needed = isinstance(workplace, InCheckout) and workplace.first_setup(state.base)
    if not needed:
        return None
    purpose = Purpose.FIRST_SETUP if needed.is_the_users_own else Purpose.SETUP
    run = partial(run_setup, stage, context, purpose)
    failed = await make_ignored_files(stage, context, needed.commit, needed.kept, run)
    return failed and f"`setup` failed before the first turn: {failed}"


async def run_setup(stage: PreparedStage, context: RunContext, purpose: Purpose) -> str | None:
    """Runs the `setup` commands in the checkout as it is. Returns what failed."""
    for words in context.workspace.setup:
        check = Check(command=words)
        found = await run_command(check, purpose, stage, context, check.timeout_s)
        if found.verdict != "pass":
            return words_for(found)
    return None


async def run_command(
    check: Check,
    purpose: Purpose,
    stage: PreparedStage,
    context: RunContext,
    timeout_s: float,
    marker: str | None = None,
) -> Finding:
    """Runs a command that is no check, and tells the listener of it."""
    try:
        args = (check, purpose, stage.rungs[0], stage, context)
        command = await finish_despite_cancellation(command_for, *args)
    except ConfigError as error:
        return Finding("command", "error", str(error))
    context.listener.tell(Decided(stage.stage.label, "", "command", command.name, 0.0))
    return await command.run({}, timeout_s, marker)


async def make_ignored_files(
    stage: PreparedStage,
    context: RunContext,
    commit: str,
    kept: Path,
    run: Callable[[], Awaitable[str | None]],
) -> str | None:
    """Calls `run` in a clean checkout of the commit, and keeps what it made, or says why not."""
    workplace = context.workplace
    assert isinstance(workplace, InCheckout)
    try:
        await finish_despite_cancellation(workplace.set_aside_for, commit)
        before = await finish_despite_cancellation(workplace.checkout.stamps)
        failed = await run()
        if not failed:
            await finish_despite_cancellation(context.keep_home_of, stage)
            await finish_despite_cancellation(workplace.checkout.keep_made, kept, before)
        return failed
    finally:
        await finish_despite_cancellation(workplace.checkout.bring_back)


def words_for(found: Finding, log: Path | None = None) -> str:
    """How a command failed, with the start and the end of its output."""
    return f"{found.detail}\n{start_and_end(found.output.strip(), log)}".strip()
