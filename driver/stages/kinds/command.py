"""A stage that runs a command and no model. Its stdout is its answer.

A row is written before the command starts, so that a rerun can end what a crash left running. A
command that was cut off runs again from its start.
"""

import json
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from driver.checks.finding import Finding
from driver.checks.process import Purpose
from driver.private_files import write_private
from driver.process import table
from driver.process.blocking import finish_despite_cancellation
from driver.process.tree import Tree
from driver.record.lines import valid_unicode
from driver.record.output import too_deep
from driver.runs.answers import Answer
from driver.runs.history import StageJournal
from driver.runs.ledger import AskAllowance
from driver.stages.context import RunContext
from driver.stages.identity import Digester
from driver.stages.kinds.base import BuildStage, StageKind
from driver.stages.model import Check
from driver.stages.policy import End, shut_out_in
from driver.stages.prepared import PreparedStage
from driver.stages.procedure import Procedure, record_work
from driver.stages.setup_commands import make_ignored_files, run_command, run_setup, words_for
from driver.stages.workplaces.in_checkout import InCheckout
from driver.store.folder import safe_name
from driver.store.rows import BeginRow, WorkRow
from driver.workspace.tracker import Tracker
from engines.events import FailKind

COMMAND_FAILED = "command_failed"


class CommandStage(StageKind):
    """It is supervised and confined like a check, and takes no turn."""

    key = "command"
    asks_a_model = False
    follows_its_schema = False

    def in_words(self, mask: Callable[[str], str] = str) -> str:
        return shlex.join(map(mask, self.stage.command or []))

    def commands(self) -> list[Check]:
        return [Check(command=self.stage.command), *super().commands()]

    def own_fields(self, digester: Digester) -> dict[str, object]:
        return {self.key: digester.arguments(self.stage.command or [])}

    def procedure(self, stage: PreparedStage, context: RunContext, build: BuildStage) -> Procedure:
        command = _RunCommand(stage, context)
        if context.site:
            context.set_ups.append(command.set_up_again)
        return command


class _RunCommand:
    turns_may_follow = False

    def __init__(self, stage: PreparedStage, context: RunContext) -> None:
        self._stage, self._context = stage, context
        self._label = stage.stage.label
        self._journal = context.history.journal(self._label)
        self._in_checkout = context.workplace if isinstance(context.workplace, InCheckout) else None
        self._ignored_before: dict[Path, str] = {}

    async def run(self, journal: StageJournal, allowance: AskAllowance) -> End | None:
        await finish_despite_cancellation(self._close_a_cut_off_run)
        left_s, own_s = (await allowance()).seconds, self._stage.stage.timeout_s
        if left_s <= 0:
            return End("failed", FailKind.LIMIT_REACHED.value)
        log = self._log_of(len(journal.rows))
        tracker = Tracker(self._stage.cwd, self._context.folder, log)
        try:
            await finish_despite_cancellation(self._begin, tracker)
            assert journal.state.begun
            began = time.monotonic()
            found = await self._execute(min(own_s, left_s), journal.state.begun.marker)
            row = WorkRow(label=self._label, ok=found.verdict == "pass")
            row.wall_s = round(time.monotonic() - began, 3)
            await finish_despite_cancellation(self._finish, tracker, row, found, log)
        finally:
            tracker.close()
        if found.timed_out and left_s < own_s:
            return End("failed", FailKind.LIMIT_REACHED.value)
        return None if row.ok else self._end_for(found, log)

    async def set_up_again(self) -> str | None:
        """Runs a command that has passed once more, if the ignored files that it made are gone.

        Those are in no commit, so a checkout that is made again lacks them. Returns what failed.
        """
        state, workplace = self._journal.state, self._in_checkout
        if workplace is None or state.work is None or not state.work.left_ignored:
            return None
        kept = workplace.made_by(self._label)
        if workplace.checkout.supplies.use_made(kept):
            return None

        async def run() -> str | None:
            found = await self._execute(self._stage.stage.timeout_s, None)
            return None if found.verdict == "pass" else words_for(found)

        failed = await make_ignored_files(self._stage, self._context, state.base, kept, run)
        return failed and f"{self._label} had to run again in a new checkout: {failed}"

    async def _execute(self, timeout_s: float, marker: str | None) -> Finding:
        stage, context = self._stage, self._context
        # An earlier stage may have changed what is to be installed.
        if self._in_checkout and stage.earlier:
            failed = await run_setup(stage, context, Purpose.SETUP)
            if failed:
                return Finding("setup", "fail", failed)
        check = Check(command=stage.stage.command)
        return await run_command(check, Purpose.STAGE, stage, context, timeout_s, marker)

    def _close_a_cut_off_run(self) -> None:
        """Ends its processes, and notes what it changed. A checkout has been put back already."""
        begun = self._journal.state.begun
        if begun is None or begun.marker is None:
            return
        if begun.driver and not table.is_alive(begun.driver):  # its guardian may not be done
            for pause in Tree(begun.marker).sweep():
                time.sleep(pause)
        if begun.tracking and not self._stage.in_checkout:
            folder, log = self._context.folder, self._log_of(begun.number)
            changed = Tracker.finish_for_a_dead_driver(begun.tracking, folder, log)
            self._journal.write_now(
                WorkRow(label=self._label, span=changed.span if changed else None)
            )

    def _begin(self, tracker: Tracker) -> None:
        stage = self._stage.stage
        if self._in_checkout and self._journal.state.checkpoint:
            # What it makes is given to checks, so nothing that a turn has left may get into that.
            self._in_checkout.checkout.make_again(self._journal.state.checkpoint)
            self._ignored_before = self._in_checkout.checkout.stamps()
        row = BeginRow(label=self._label, number=len(self._journal.rows), marker=table.new_marker())
        row.driver = table.own_identity()
        if stage.track_changes is not False:
            needed = stage.track_changes or stage.needs_tracking or self._context.workspace.resets
            row.tracking = tracker.begin(also_outside_git=bool(needed))
        self._journal.write_now(row)

    def _finish(self, tracker: Tracker, row: WorkRow, found: Finding, log: Path) -> None:
        folder = self._context.folder
        changed = tracker.finish()
        row.span = changed.span if changed else None
        write_private(log, found.output.encode())
        row.log = folder.relative(log)
        if not row.ok:
            self._journal.write_now(row)
            return
        self._context.keep_home_of(self._stage)
        workplace = self._in_checkout
        if workplace:
            workplace.keep_expected_files(self._stage, self._journal.state)
            # A layer would take those files out of the driver's sight.
            workplace.use_expected_files(self._label)
            kept = workplace.made_by(self._label)
            row.left_ignored = workplace.checkout.keep_made(kept, self._ignored_before)
        record_work(self._journal, folder, row, Answer(found.stdout, _as_json(found.stdout)))

    def _end_for(self, found: Finding, log: Path) -> End:
        words = words_for(found, log)
        advice = tuple(shut_out_in(found.output))
        if found.verdict == "error":
            return End("blocked", FailKind.CANNOT_START.value, words, advice=advice)
        cause = FailKind.TIMED_OUT.value if found.timed_out else COMMAND_FAILED
        return End("failed", cause, words, advice=advice)

    def _log_of(self, number: int) -> Path:
        name = f"{safe_name(self._label)}.command{number}.log"
        return self._context.folder.stage_files(self._label) / name


def _as_json(text: str) -> object:
    """None if it is not JSON that a later stage could use."""

    def refuse(word: str) -> None:
        raise ValueError(word)

    with suppress(ValueError, RecursionError):
        value = json.loads(text.lstrip("\ufeff"), parse_constant=refuse)
        if not too_deep(value):
            return json.loads(valid_unicode(json.dumps(value, ensure_ascii=False)))
    return None
