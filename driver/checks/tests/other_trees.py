"""Running a stage's command checks on a tree other than the work: the old code, or the old tests.

Each tree gets one side folder for as long as the checks go on. A check may need what those before
it built, so they run there first, each once.
"""

import logging
import math
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from driver.checks.process import Purpose, command_for, scratch_folder
from driver.checks.tests.asking import Run
from driver.checks.tests.baselines import StoredBaseline
from driver.config import is_confined
from driver.events import Decided
from driver.process.blocking import finish_despite_cancellation, in_a_thread
from driver.runs.history import StageJournal
from driver.stages.context import RunContext
from driver.stages.identity import digest
from driver.stages.prepared import PlannedCheck, PreparedStage
from driver.stages.workplaces.base import SideFolder, Tree
from driver.workspace.supplies import SETUP_PREFIX
from engines.request import ConfigError

_COULD_NOT_RUN = Run(has_passed=False)

log = logging.getLogger("driver")


class OutOfTime(Exception):
    """The stage's budget of time ended a run, which then says nothing of the tree."""


@dataclass
class _Side:
    folder: SideFolder
    runs: dict[str, Run] = field(default_factory=dict)  # the first of each check, by its digest


class OtherTrees:
    """Its methods raise OutOfTime, and OSError if a folder cannot be made. Close it after use."""

    def __init__(self, stage: PreparedStage, journal: StageJournal, context: RunContext) -> None:
        self._stage, self._journal, self._context = stage, journal, context
        self._sides: dict[Tree, _Side] = {}
        self._folders = AsyncExitStack()
        self._deadline = math.inf

    def allow(self, seconds: float) -> None:
        """Bounds all the runs from now on."""
        self._deadline = time.monotonic() + seconds

    async def aclose(self) -> None:
        """Removes the side folders."""
        self._sides.clear()
        await self._folders.aclose()

    async def baseline(self, check: PlannedCheck, old: Tree, *, is_first: bool = False) -> Run:
        """The check on the old code. It runs only if no stored one will do."""
        stored = StoredBaseline(self._context.folder, self._key_of(check, old))
        async with stored.alone():
            run = await in_a_thread(stored.read, only_from_this_run=is_first)
            if run is None:
                run = await self.run(check, old, "on the code as it was")
                if run is not _COULD_NOT_RUN:
                    await finish_despite_cancellation(stored.write, run)
        return run

    async def run(self, check: PlannedCheck, tree: Tree, why: str, *, again: bool = False) -> Run:
        """`why` says which tree it is. Unless it is to run `again`, an earlier run is given."""
        side = await self._side_at(tree)
        for each in self._commands_up_to(check):
            if each is check and again:
                return await self._run_in(side.folder, each, why)
            if each.digest not in side.runs:
                side.runs[each.digest] = await self._run_in(side.folder, each, why)
        return side.runs[check.digest]

    async def _side_at(self, tree: Tree) -> _Side:
        if tree not in self._sides:
            workplace = self._context.workplace
            scratch = await self._folders.enter_async_context(
                scratch_folder(workplace.place_for_side_folders())
            )
            args = (self._stage, self._journal.state, tree, scratch, self._context.workspace)
            try:
                folder = await finish_despite_cancellation(workplace.side_folder, *args)
            except ConfigError as error:
                raise OSError(str(error)) from None
            self._sides[tree] = _Side(folder)
        return self._sides[tree]

    async def _run_in(self, folder: SideFolder, planned: PlannedCheck, why: str) -> Run:
        stage, context, check = self._stage, self._context, planned.check
        tries = self._journal.state.tries
        rung = stage.rungs[tries[-1].step.rung if tries else 0]
        purpose = Purpose.SETUP if planned.is_setup else Purpose.CHECK
        try:
            args = (check, purpose, rung, stage, context)
            command = await finish_despite_cancellation(command_for, *args)
        except ConfigError:  # the old tree may lack a folder that the request names
            return _COULD_NOT_RUN
        command = command.in_a_side_folder(folder.original, folder.view)
        context.listener.tell(Decided(stage.stage.label, "", "compare", f"{command.name} {why}", 0))
        timeout_s = min(check.timeout_s, self._deadline - time.monotonic())
        if timeout_s <= 0:
            raise OutOfTime
        overlays = stage.overlays.copies(check.overlay)
        found = await command.run(overlays, timeout_s, with_report=planned.is_guarded)
        if found.timed_out and timeout_s < check.timeout_s:
            raise OutOfTime
        log.debug("%s: `%s` %s: %s", stage.stage.label, found.name, why, found.verdict)
        if found.verdict == "error":
            return _COULD_NOT_RUN
        return found.run or Run(has_passed=found.verdict == "pass")

    def _commands_up_to(self, check: PlannedCheck) -> list[PlannedCheck]:
        number = [each.digest for each in self._stage.checks].index(check.digest)
        return [each for each in self._stage.checks[: number + 1] if each.check.command]

    def _key_of(self, check: PlannedCheck, old: Tree) -> str:
        """All that is known to decide what the check shows."""
        stage, context, rung = self._stage, self._context, self._stage.rungs[0]
        given = [stage.site.workspace.surroundings] if stage.site else []
        if context.checkout:
            supplies = context.checkout.supplies
            own = [path for path in supplies.made if not path.name.startswith(SETUP_PREFIX)]
            given.append({"own": [*own, *(path for path in supplies.expected if path.exists())]})
        grant = [is_confined(rung), rung.access, rung.hosts, rung.show, rung.env]
        checks = [each.digest for each in self._commands_up_to(check)]
        return digest([old, stage.identity.place.cwd, checks, given, grant])
