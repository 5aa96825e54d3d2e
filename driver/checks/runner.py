"""Running a stage's checks on its last turn: in order, up to the first that does not pass.

The guards come before them all, and get a row only if one objects.

A check may *mend* the work, as a formatter does. The mended files are a new tree, so all the checks
start again on it. Each check may mend once. In a checkout, a mended tree that fails or does not
stay as it is gets given up, and the checks give their verdict on the turn's own tree.
"""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

from driver.checks import files
from driver.checks.approval import ask_or_answer
from driver.checks.command import Purpose, command_for
from driver.checks.finding import Finding
from driver.checks.function import run_function
from driver.checks.guards import GUARDS, first_objection
from driver.checks.judge import finding_of, judge_stage
from driver.events import Checked
from driver.private_files import write_private
from driver.process.blocking import finish_despite_cancellation
from driver.record.changes import Changes, Span
from driver.record.result import TurnResult
from driver.runs.history import StageJournal
from driver.runs.ledger import Allowance
from driver.stages.context import RunContext
from driver.stages.identity import digest
from driver.stages.model import Check, Stage, StageResult
from driver.stages.policy import End
from driver.stages.prepared import Earlier, PreparedStage
from driver.stages.workplaces.base import some_of
from driver.store.rows import APPROVAL, NOTE, CheckRow, MendRow
from engines.events import FailKind
from engines.request import ConfigError

# A command's error is as often at the start of its output as at the end.
TOLD_START_CHARS = 2000
TOLD_END_CHARS = 4000
SLOW_CHECK_S = 60.0
_GAP = "[…]"
_CHANGES_EVERY_RUN = (
    r"\d+(\.\d+)? ?(ms|s|seconds?)\b|0x[0-9a-f]+|\d\d?:\d\d:\d\d[.\d]*|pytest-\d+|/tmp\w{6,}"
)

RunJudge = Callable[[Stage, Earlier], Awaitable[StageResult]]

log = logging.getLogger("driver")


class _Ran(NamedTuple):
    """A check that has run, and has no row yet."""

    digest: str
    tree: str | None
    found: Finding
    wall_s: float | None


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
        self._has_begun_commands = False

    async def run(self, allowance: Callable[[], Awaitable[Allowance]]) -> End | None:
        """Runs those that have not passed on this tree. Returns an End if one came first."""
        waiting = [GUARDS, *self._waiting()]
        try:
            for check_digest in waiting:
                ran = await self._run_one(check_digest, allowance)
                if ran is None:
                    continue
                if isinstance(ran, End):
                    return ran
                is_last = check_digest == waiting[-1]
                row = await finish_despite_cancellation(self._conclude, ran, is_last)
                if row.superseded:
                    break
                self._context.listener.tell(Checked(row.label, row.name, row.verdict, row.detail))
                if row.verdict != "pass":
                    break
        finally:
            await finish_despite_cancellation(self._context.work.end_commands)
        return None

    def _waiting(self) -> list[str]:
        stage, passes = self._stage, self._journal.state.passes
        waiting = {digest for digest in stage.all_checks if digest not in passes}
        if stage.in_checkout:  # where a check may need the ignored files of those before it
            running_code = [digest for digest in stage.checks if self._runs_code(digest)]
            last = max(map(running_code.index, waiting.intersection(running_code)), default=0)
            waiting.update(running_code[:last])
        return [digest for digest in stage.all_checks if digest in waiting]

    def _runs_code(self, check_digest: str) -> bool:
        checks = dict(zip(self._stage.checks, self._stage.stage.check, strict=True))
        return check_digest in checks and not checks[check_digest].judge

    async def _run_one(
        self, check_digest: str, allowance: Callable[[], Awaitable[Allowance]]
    ) -> _Ran | End | None:
        """None where the guards have no objection."""
        stage, state, work = self._stage, self._journal.state, self._context.work
        runs_code = self._runs_code(check_digest)
        if runs_code and not self._has_begun_commands:
            self._has_begun_commands = True
            await finish_despite_cancellation(work.begin_commands, stage, state)
        tree = await finish_despite_cancellation(work.tree_to_check, stage, state)
        began = time.monotonic()
        found: Finding | End | None
        if check_digest == GUARDS:
            args = (stage, state, self._context, self._result)
            found = await finish_despite_cancellation(first_objection, *args)
        elif check_digest == APPROVAL:
            found = await self._approval()
        elif check_digest == stage.built_in_check:
            found = await finish_despite_cancellation(self._built_in)
        else:
            number = stage.checks.index(check_digest)
            found = await self._bounded(number, (await allowance()).seconds)
        # A judge's time is counted with its turn.
        wall_s = round(time.monotonic() - began, 3) if runs_code else None
        return _Ran(check_digest, tree, found, wall_s) if isinstance(found, Finding) else found

    def _conclude(self, ran: _Ran, is_last: bool) -> CheckRow:
        """Journals the check, and what it has done to the work."""
        row = self._row_of(ran, is_last)
        mend = None
        if self._runs_code(ran.digest):
            mend = self._mend_after(ran, row)
        elif ran.digest == GUARDS and row.verdict == "fail":  # a mend may be what they object to
            mend = self._give_up_mends(ran, row.detail)
        row.superseded = mend is not None
        if row.verdict != "pass" and self._runs_code(ran.digest) and not mend:
            row.detail = "\n\n".join([row.detail, *self._notes_for_the_agent()])
        self._journal.write_now(row)
        log.debug("%s: check %s: %s", row.label, row.name, "mend" if mend else row.verdict)
        if mend:
            self._journal.write_now(mend)
        return row

    def _mend_after(self, ran: _Ran, row: CheckRow) -> MendRow | None:
        """The row that takes a mend in, or gives all the mends up."""
        stage, state = self._stage, self._journal.state
        if ran.tree is None:
            return None
        is_settled = state.accepted is not None or state.mends_given_up is not None
        has_mended = any(mend.check == ran.digest for mend in state.mends)
        may_mend = not (is_settled or has_mended or row.verdict == "error" or ran.found.timed_out)
        span = self._context.work.after_command(stage, state, ran.tree, keep_mend=may_mend)
        if span and may_mend:
            return MendRow(label=row.label, span=span, check=ran.digest)
        if row.verdict == "fail":
            return self._give_up_mends(ran, row.detail)
        return self._give_up_mends(ran, f"`{row.name}` rewrote them once more.") if span else None

    def _give_up_mends(self, ran: _Ran, why: str) -> MendRow | None:
        """The row that goes back to the turn's own tree. None if there is no way back to take."""
        state = self._journal.state
        is_settled = state.accepted is not None or state.mends_given_up is not None
        if ran.tree is None or is_settled or not (self._stage.in_checkout and state.mends):
            return None
        span = Span(ran.tree, state.mends[0].span.before)
        return MendRow(label=self._journal.label, span=span, given_up=why)

    def _notes_for_the_agent(self) -> list[str]:
        """Why a check may fail here, and not in the agent's own shell."""
        state, checkout = self._journal.state, self._context.checkout
        notes = []
        lacking = checkout.not_given() if checkout and self._stage.in_checkout else []
        if lacking:
            notes.append(
                f"{NOTE} The checks ran on a clean checkout of your change. Git ignores these, so "
                f"what you did to them was not there: {some_of(list(map(str, lacking)))}"
            )
        if state.mends_given_up:
            notes.append(
                f"{NOTE} A check rewrote some of your files, and that was not kept. With them "
                f"rewritten: {state.mends_given_up}"
            )
        return notes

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
            problem = self._context.work.cannot_keep(state, self._result.text) if writes else None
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
        found = await self._command_or_function(number, min(check.timeout_s, seconds_left))
        if found.timed_out and seconds_left < check.timeout_s:  # which says nothing of the work
            why = f"`{found.name}` was cut short by max_time_s:"
            return found._replace(verdict="error", detail=why)
        return found

    async def _command_or_function(self, number: int, timeout_s: float) -> Finding:
        stage = self._stage
        check = stage.stage.check[number]
        if check.call:
            return await run_function(check.call, self._result, timeout_s)
        purpose = Purpose.SETUP if number < stage.setup_checks else Purpose.CHECK
        try:
            args = (check, purpose, self._rung, stage, self._context)
            command = await finish_despite_cancellation(command_for, *args)
        except ConfigError as error:  # the turn removed a folder that the request names
            return Finding("confine", "error", str(error))
        words = "%s: `%s` is still running, and may take %.0f s"
        told = (words, self._journal.label, command.name, timeout_s)
        notice = asyncio.get_running_loop().call_later(SLOW_CHECK_S, log.warning, *told)
        try:
            return await command.run(stage.overlays.copies(check.overlay), timeout_s)
        finally:
            notice.cancel()

    async def _ask_judge(self, check: Check, number: int) -> Finding | End:
        def make() -> Stage:
            answer = self._result.text
            return judge_stage(self._stage.stage, self._rung, check, answer, self._changes())

        judge = await finish_despite_cancellation(make)
        stream = self._result.stream.file.name
        earlier = Earlier(f"{stream} {self._stage.checks[number]}", legacy=f"{stream} {number}")
        return finding_of(await self._run_judge(judge, earlier))

    def _row_of(self, ran: _Ran, last: bool) -> CheckRow:
        mask, found = self._stage.secrets.mask, ran.found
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
            wall_s=ran.wall_s,
            digest=ran.digest,
            tree=ran.tree,
        )
        if found.verdict == "fail":
            row.signature = digest(re.sub(_CHANGES_EVERY_RUN, "", f"{row.name}\n{said}"))
        if output:
            file = self._keep_output(found.output)
            row.output = self._context.folder.relative(file)
            row.detail = said.replace(_GAP, _gap(file), 1)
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
