"""A stage that runs a command and no model. Its stdout is its answer."""

import json
import time
from contextlib import suppress
from pathlib import Path

from driver.errors import ConfigError
from driver.events import Decided
from driver.private_files import write_private
from driver.process import table
from driver.process.blocking import finish_despite_cancellation
from driver.process.tree import Tree
from driver.record.lines import valid_unicode
from driver.record.output import too_deep
from driver.stages.answers import Answer
from driver.stages.checks.command import command_for
from driver.stages.checks.finding import Finding
from driver.stages.checks.runner import start_and_end
from driver.stages.context import RunContext
from driver.stages.journal import StageJournal
from driver.stages.model import Check
from driver.stages.policy import End
from driver.stages.prepared import PreparedStage
from driver.stages.procedure import AskAllowance, record_work
from driver.store.folder import safe_name
from driver.store.places import folder_id
from driver.store.rows import BeginRow, WorkRow
from driver.workspace.copy import ignored_paths
from driver.workspace.tracker import Tracker
from engines.events import FailKind

COMMAND_FAILED = "command_failed"


class CommandStage:
    """A `Procedure`."""

    turns_may_follow = False

    def __init__(self, stage: PreparedStage, context: RunContext) -> None:
        self._stage, self._context = stage, context
        self._label = stage.stage.label

    async def run(self, journal: StageJournal, allowance: AskAllowance) -> End | None:
        await finish_despite_cancellation(self._close_a_cut_off_run, journal)
        left_s, own_s = (await allowance()).seconds, self._stage.stage.timeout_s
        if left_s <= 0:
            return End("failed", FailKind.LIMIT_REACHED.value)
        log = self._log_of(len(journal.rows))
        tracker = Tracker(self._stage.cwd, self._context.folder, log)
        try:
            ignored = await finish_despite_cancellation(self._begin, journal, tracker)
            assert journal.state.begun
            began = time.monotonic()
            found = await self._execute(min(own_s, left_s), journal.state.begun.marker)
            row = WorkRow(label=self._label, ok=found.verdict == "pass")
            row.wall_s = round(time.monotonic() - began, 3)
            await finish_despite_cancellation(
                self._finish, journal, tracker, row, found, log, ignored
            )
        finally:
            tracker.close()
        if found.timed_out and left_s < own_s:
            return End("failed", FailKind.LIMIT_REACHED.value)
        return None if row.ok else self._end_for(found, log)

    async def set_up_again(self) -> str | None:
        """Runs a command that has passed once more, if the ignored files that it made are gone.

        Those are in no commit, so a checkout that is made again lacks them. Returns what failed.
        """
        work = self._context.history.journal(self._label).state.work
        if work is None or not work.left_ignored:
            return None
        with suppress(OSError):
            if self._note_file().read_text() == folder_id(self._stage.cwd):
                return None
        found = await self._execute(self._stage.stage.timeout_s, None)
        if found.verdict != "pass":
            return f"{self._label} had to run again in a new checkout: {self._words_for(found)}"
        await finish_despite_cancellation(self._note_the_checkout)
        return None

    async def _execute(self, timeout_s: float, marker: str | None) -> Finding:
        stage, context = self._stage, self._context
        try:
            check = Check(command=stage.stage.command)
            command = command_for(check, stage.rungs[0], stage, context)
        except ConfigError as error:
            return Finding("command", "error", str(error))
        context.listener.tell(Decided(self._label, "", "command", command.name, 0.0))
        return await command.run(stage.cwd, {}, timeout_s, marker)

    def _close_a_cut_off_run(self, journal: StageJournal) -> None:
        """Ends its processes, and notes what it changed. A checkout has been put back already."""
        begun = journal.state.begun
        if begun is None or begun.marker is None:
            return
        if begun.driver and not table.is_alive(begun.driver):  # its guardian may not be done
            for pause in Tree(begun.marker).sweep():
                time.sleep(pause)
        if begun.tracking and not self._stage.in_checkout:
            folder, log = self._context.folder, self._log_of(begun.number)
            changed = Tracker.finish_for_a_dead_driver(begun.tracking, folder, log)
            journal.write_now(WorkRow(label=self._label, span=changed.span if changed else None))

    def _begin(self, journal: StageJournal, tracker: Tracker) -> list[Path]:
        """Returns the ignored paths that a checkout has now."""
        stage = self._stage.stage
        row = BeginRow(label=self._label, number=len(journal.rows), marker=table.new_marker())
        row.driver = table.own_identity()
        if stage.track_changes is not False:
            needed = stage.track_changes or stage.expect_changes or self._context.resets
            row.tracking = tracker.begin(also_outside_git=bool(needed))
        journal.write_now(row)
        return self._ignored()

    def _finish(
        self,
        journal: StageJournal,
        tracker: Tracker,
        row: WorkRow,
        found: Finding,
        log: Path,
        ignored_before: list[Path],
    ) -> None:
        folder = self._context.folder
        changed = tracker.finish()
        row.span = changed.span if changed else None
        write_private(log, found.output.encode())
        row.log = folder.relative(log)
        row.left_ignored = not set(self._ignored()) <= set(ignored_before)
        if not row.ok:
            journal.write_now(row)
            return
        if row.left_ignored:
            self._note_the_checkout()
        record_work(journal, folder, row, Answer(found.stdout, _as_json(found.stdout)))

    def _end_for(self, found: Finding, log: Path) -> End:
        words = self._words_for(found, log)
        if found.verdict == "error":
            return End("blocked", FailKind.CANNOT_START.value, words)
        return End("failed", FailKind.TIMED_OUT.value if found.timed_out else COMMAND_FAILED, words)

    def _words_for(self, found: Finding, log: Path | None = None) -> str:
        return f"{found.detail}\n{start_and_end(found.output.strip(), log)}".strip()

    def _ignored(self) -> list[Path]:
        site = self._context.site
        return ignored_paths(site.checkout, self._context.folder) if site else []

    def _log_of(self, number: int) -> Path:
        name = f"{safe_name(self._label)}.command{number}.log"
        return self._context.folder.stage_files(self._label) / name

    def _note_file(self) -> Path:
        return self._context.folder.stage_files(self._label) / "ran-in"

    def _note_the_checkout(self) -> None:
        write_private(self._note_file(), folder_id(self._stage.cwd).encode())


def _as_json(text: str) -> object:
    """None if it is not JSON that a later stage could use."""

    def refuse(word: str) -> None:
        raise ValueError(word)

    with suppress(ValueError, RecursionError):
        value = json.loads(text.lstrip("\ufeff"), parse_constant=refuse)
        if not too_deep(value):
            return json.loads(valid_unicode(json.dumps(value, ensure_ascii=False)))
    return None
