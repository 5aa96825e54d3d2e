"""Running a stage's checks on its last turn: in order, up to the first that does not pass."""

import logging
import re
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from driver.errors import ConfigError
from driver.events import Checked
from driver.private_files import write_private
from driver.process.blocking import finish_despite_cancellation
from driver.record.changes import Changes
from driver.record.result import TurnResult
from driver.stages.approval import ask_or_answer
from driver.stages.checks import files
from driver.stages.checks.command import command_for
from driver.stages.checks.finding import Finding
from driver.stages.checks.functions import run_function
from driver.stages.checks.judge import finding_of, judge_stage
from driver.stages.context import RunContext
from driver.stages.identity import digest
from driver.stages.journal import StageJournal
from driver.stages.ledger import Allowance
from driver.stages.model import Check, Stage, StageResult
from driver.stages.policy import End
from driver.stages.prepared import Earlier, PreparedStage
from driver.store.rows import APPROVAL, CheckRow
from engines.events import FailKind

# A command's error is as often at the start of its output as at the end.
TOLD_START_CHARS = 2000
TOLD_END_CHARS = 4000
_GAP = "[…]"
_CHANGES_EVERY_RUN = (
    r"\d+(\.\d+)? ?(ms|s|seconds?)\b|0x[0-9a-f]+|\d\d?:\d\d:\d\d[.\d]*|pytest-\d+|/tmp\w{6,}"
)

RunJudge = Callable[[Stage, Earlier], Awaitable[StageResult]]

log = logging.getLogger("driver")


class CheckRunner:
    """Journals a row for each check, and so gives the last try its verdict."""

    def __init__(
        self,
        stage: PreparedStage,
        journal: StageJournal,
        context: RunContext,
        result: TurnResult,
        run_judge: RunJudge,
    ) -> None:
        self._stage, self._journal, self._context = stage, journal, context
        self._result, self._run_judge = result, run_judge
        self._last_try = journal.state.tries[-1]
        self._rung = stage.rungs[self._last_try.step.rung]

    async def run(self, allowance: Callable[[], Awaitable[Allowance]]) -> End | None:
        """Runs those that have not passed on this turn. Returns an End if one came first."""
        checks: dict[str, int | None] = {}  # each one's place in `stage.check`, by its digest
        if self._stage.built_in_check:
            checks[self._stage.built_in_check] = None
        checks |= {digest: number for number, digest in enumerate(self._stage.checks)}
        if self._stage.stage.approve:
            checks[APPROVAL] = None
        waiting = [digest for digest in checks if digest not in self._journal.state.checks_passed]
        for check_digest in waiting:
            began = time.monotonic()
            number = checks[check_digest]
            found: Finding | End
            if check_digest == APPROVAL:
                found = await self._approval()
            elif number is None:
                found = await finish_despite_cancellation(self._built_in)
            else:
                found = await self._bounded(number, (await allowance()).seconds)
            if isinstance(found, End):
                return found
            is_free = number is None or self._stage.stage.check[number].judge  # its turn is timed
            wall_s = None if is_free else round(time.monotonic() - began, 3)
            row = await finish_despite_cancellation(
                self._record, found, check_digest, wall_s, check_digest == waiting[-1]
            )
            self._context.listener.tell(Checked(row.label, row.name, row.verdict, row.detail))
            if found.verdict != "pass":
                break
        return None

    async def _approval(self) -> Finding | End:
        context = self._context
        if context.is_rehearsal:
            log.warning("%s: a rehearsal gives its own approval", self._journal.label)
            return Finding(APPROVAL, "pass")
        args = (self._stage, self._journal, context.work, context.folder)
        return await finish_despite_cancellation(ask_or_answer, *args)

    def _built_in(self) -> Finding:
        """The first of those that apply that does not pass, or else the first."""
        stage, state = self._stage, self._journal.state
        found = []
        if stage.files:
            found.append(files.check_written(stage.files, stage.cwd, state))
        if stage.stage.expect_changes:
            found.append(self._changed_something())
        if not found and not stage.stage.check:
            found.append(self._has_an_answer())
        if stage.in_checkout:
            writes = self._rung.access != "read"
            problem = self._context.work.cannot_keep(state) if writes else None
            found.append(Finding("commit", "fail" if problem else "pass", problem or ""))
        return next((each for each in found if each.verdict != "pass"), found[0])

    def _changes(self) -> Changes | None:
        changes = self._context.work.changes(self._stage, self._journal.state)
        return changes.record(self._context.folder.run_dir) if changes else None

    def _changed_something(self) -> Finding:
        changes = self._changes()
        if changes is None:
            why = "the stage's changes were not tracked; run it again with --fresh"
            return Finding("expect_changes", "error", why)
        if changes.files:
            return Finding("expect_changes", "pass")
        return Finding("expect_changes", "fail", "no file was changed")

    def _has_an_answer(self) -> Finding:
        result = self._result
        if (
            self._rung.output_schema and not self._last_try.work
        ):  # the turn itself has held the answer to it
            return Finding("output_schema", "pass")
        if result.text.strip() or result.output is not None or self._last_try.work:
            return Finding("answer", "pass")
        return Finding("answer", "fail", "the answer was empty")

    async def _bounded(self, number: int, seconds_left: float) -> Finding | End:
        check = self._stage.stage.check[number]
        if check.judge:
            return await self._ask_judge(check, number)
        if seconds_left <= 0:
            return End("failed", FailKind.LIMIT_REACHED.value)
        found = await self._command_or_function(check, min(check.timeout_s, seconds_left))
        if found.timed_out and seconds_left < check.timeout_s:  # which says nothing of the work
            why = f"`{found.name}` was cut short by max_time_s:"
            return found._replace(verdict="error", detail=why)
        return found

    async def _command_or_function(self, check: Check, timeout_s: float) -> Finding:
        if check.call:
            return await run_function(check.call, self._result, timeout_s)
        try:
            command = command_for(check, self._rung, self._stage, self._context)
        except ConfigError as error:  # the turn removed a folder that the request names
            return Finding("confine", "error", str(error))
        overlays = self._stage.overlays.copies(check.overlay)
        return await command.run(self._stage.cwd, overlays, timeout_s)

    async def _ask_judge(self, check: Check, number: int) -> Finding | End:
        def make() -> Stage:
            answer = self._result.text
            return judge_stage(self._stage.stage, self._rung, check, answer, self._changes())

        judge = await finish_despite_cancellation(make)
        stream = self._result.stream.file.name
        earlier = Earlier(f"{stream} {self._stage.checks[number]}", legacy=f"{stream} {number}")
        return finding_of(await self._run_judge(judge, earlier))

    def _record(self, found: Finding, check: str, wall_s: float | None, last: bool) -> CheckRow:
        mask = self._stage.secrets.mask
        attempt, repair = self._last_try.number
        said = start_and_end(mask(found.detail))
        output = found.output.strip()
        if output and found.verdict != "pass":
            said += f"\n{start_and_end(output)}"
        row = CheckRow(
            label=self._journal.label,
            attempt=attempt,
            repair=repair,
            name=mask(found.name),
            verdict=found.verdict,
            detail=said,
            last=last,
            wall_s=wall_s,
            digest=check,
        )
        if found.verdict == "fail":
            row.signature = digest(re.sub(_CHANGES_EVERY_RUN, "", f"{row.name}\n{said}"))
        if output:
            file = self._keep_output(found.output)
            row.output = self._context.folder.relative(file)
            row.detail = said.replace(_GAP, _gap(file), 1)
        self._journal.write_now(row)
        log.debug("%s: check %s: %s", row.label, row.name, row.verdict)
        return row

    def _keep_output(self, output: str) -> Path:
        """The row's place in the journal keeps a rerun's file from replacing this one."""
        name = f"{self._result.stream.file.stem}.check{len(self._journal.rows)}.log"
        file = self._context.folder.stage_files(self._journal.label) / name
        write_private(file, output.encode())
        return file


def start_and_end(text: str, file: Path | None = None) -> str:
    """What is told of a long output. `file` holds all of it."""
    if len(text) <= TOLD_START_CHARS + TOLD_END_CHARS:
        return text
    return f"{text[:TOLD_START_CHARS]}\n{_gap(file)}\n{text[-TOLD_END_CHARS:]}"


def _gap(file: Path | None) -> str:
    return f"[… the whole output is in {file} …]" if file else _GAP
