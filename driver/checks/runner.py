"""Running a stage's checks on its last turn: in order, up to the first that does not pass.

The guards come before them all, and get a row only if one objects.

A check may *mend* the work, as a formatter does. The mended files are a new tree, so all the checks
start again on it. Each check may mend once. In a checkout, a mended tree that fails or does not
stay as it is gets given up, and the checks give their verdict on the turn's own tree.
"""

import logging
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from driver.checks.approval import Approval
from driver.checks.base import BaseCheck, Submission
from driver.checks.command import SetupCheck
from driver.checks.expectations import Expectations
from driver.checks.finding import Finding
from driver.checks.guards import Guards
from driver.checks.registry import kind_of_check
from driver.events import Checked
from driver.private_files import write_private
from driver.process.blocking import finish_despite_cancellation
from driver.record.changes import Span
from driver.runs.ledger import AskAllowance
from driver.stages.gate import doubts
from driver.stages.identity import digest
from driver.stages.policy import End
from driver.stages.prepared import PreparedStage
from driver.store.rows import APPROVAL, NOTE, CheckRow, MendRow
from driver.words import some_of
from engines.events import FailKind

# A command's error is as often at the start of its output as at the end.
TOLD_START_CHARS = 2000
TOLD_END_CHARS = 4000
_GAP = "[…]"
_CHANGES_EVERY_RUN = (
    r"\d+(\.\d+)? ?(ms|s|seconds?)\b|0x[0-9a-f]+|\d\d?:\d\d:\d\d[.\d]*|pytest-\d+|/tmp\w{6,}"
)

log = logging.getLogger("driver")


class _Ran(NamedTuple):
    """A check that has run, and has no row yet."""

    check: BaseCheck
    tree: str | None
    found: Finding
    wall_s: float | None


class CheckRunner:
    """Journals a row for each check, and so gives the last try its verdict."""

    def __init__(self, work: Submission) -> None:
        self._submission = work
        self._stage, self._journal, self._context = work.stage, work.journal, work.context
        self._has_begun_commands = False

    async def run(self, allowance: AskAllowance) -> End | None:
        """Runs those that have not passed on this tree. Returns an End if one came first."""
        waiting = [Guards(), *self._waiting()]
        try:
            while waiting:
                check = waiting.pop(0)
                ran = await self._run_one(check, allowance)
                if not waiting and self._calls_for_a_person(ran):
                    waiting.append(Approval())
                if ran is None:
                    continue
                if isinstance(ran, End):
                    return ran
                row = await finish_despite_cancellation(self._conclude, ran, not waiting)
                if row.superseded:
                    break
                self._context.listener.tell(Checked(row.label, row.name, row.verdict, row.detail))
                if row.verdict != "pass":
                    break
        finally:
            try:
                await self._submission.guard.aclose()
            finally:
                await finish_despite_cancellation(self._context.workplace.end_commands)
        return None

    def _calls_for_a_person(self, ran: _Ran | End | None) -> bool:
        """Whether the checks so far have left a doubt about the tests that no one has settled."""
        state = self._journal.state
        if APPROVAL in state.passes or (isinstance(ran, _Ran) and ran.check.digest == APPROVAL):
            return False
        proof = ran.found.proof if isinstance(ran, _Ran) else None
        return bool(doubts(self._stage, state) or (proof and proof.doubt))

    def _waiting(self) -> list[BaseCheck]:
        checks = list(_checks_of(self._stage))
        waiting = {check for check in checks if check.digest not in self._journal.state.passes}
        if self._stage.in_checkout:  # where a check may need the ignored files of those before it
            running_code = [check for check in checks if check.runs_code]
            last = max(map(running_code.index, waiting.intersection(running_code)), default=0)
            waiting.update(running_code[:last])
        return [check for check in checks if check in waiting]

    async def _run_one(self, check: BaseCheck, allowance: AskAllowance) -> _Ran | End | None:
        stage, state, workplace = self._stage, self._journal.state, self._context.workplace
        seconds_left = (await allowance()).seconds
        if check.runs_code and seconds_left <= 0:
            return End("failed", FailKind.LIMIT_REACHED.value)
        if check.runs_code and not self._has_begun_commands:
            self._has_begun_commands = True
            await finish_despite_cancellation(workplace.begin_commands, stage, state)
        tree = await finish_despite_cancellation(workplace.tree_to_check, stage, state)
        began = time.monotonic()
        found = await check.run(self._submission, seconds_left)
        if not isinstance(found, Finding):
            return found
        wall_s = time.monotonic() - began
        if found.timed_out and wall_s >= seconds_left:  # which says nothing of the work
            why = f"`{found.name}` was cut short by max_time_s:"
            found = found._replace(verdict="error", detail=why)
        # A judge's time is counted with its turn.
        return _Ran(check, tree, found, round(wall_s, 3) if check.runs_code else None)

    def _conclude(self, ran: _Ran, is_last: bool) -> CheckRow:
        """Journals the check, and what it has done to the work."""
        row = self._row_of(ran, is_last)
        mend = None
        if ran.check.runs_code:
            mend = self._mend_after(ran, row)
        elif isinstance(ran.check, Guards) and row.verdict == "fail":
            mend = self._give_up_mends(ran, row.detail)  # a mend may be what they object to
        row.superseded = mend is not None
        if row.verdict != "pass" and ran.check.runs_code and not mend:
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
        has_mended = any(mend.check == ran.check.digest for mend in state.mends)
        may_mend = not (is_settled or has_mended or row.verdict == "error" or ran.found.timed_out)
        span = self._context.workplace.after_command(stage, state, ran.tree, keep_mend=may_mend)
        if span and may_mend:
            return MendRow(label=row.label, span=span, check=ran.check.digest)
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

    def _row_of(self, ran: _Ran, last: bool) -> CheckRow:
        mask, found = self._stage.secrets.mask, ran.found
        attempt, repair = self._journal.state.tries[-1].number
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
            digest=ran.check.digest,
            tree=ran.tree,
            proof=found.proof,
        )
        if found.verdict == "fail":
            words = re.sub(_CHANGES_EVERY_RUN, "", f"{row.name}\n{said}")
            row.signature = digest([words, self._state_of_the_work(ran)])
        if output:
            file = self._keep_output(found.output)
            row.output = self._context.folder.relative(file)
            row.detail = said.replace(_GAP, _gap(file), 1)
        return row

    def _state_of_the_work(self, ran: _Ran) -> object:
        """A failure is the same only if the work stood still, whatever the check said."""
        state = self._journal.state
        if state.spans and state.spans[-1]:
            return ran.tree
        # Where the files are not tracked, any tool call may have changed them.
        may_write = self._submission.rung.access != "read"
        return [turn.stream.file for turn in state.turns if turn.tool_calls and may_write]

    def _keep_output(self, output: str) -> Path:
        """The row's place in the journal keeps a rerun's file from replacing this one."""
        name = f"{self._submission.result.stream.file.stem}.check{len(self._journal.rows)}.log"
        file = self._context.folder.stage_files(self._journal.label) / name
        write_private(file, output.encode())
        return file


def _checks_of(stage: PreparedStage) -> Iterator[BaseCheck]:
    """In the order of `stage.all_checks`."""
    if stage.expectations:
        yield Expectations(stage.expectations)
    for planned in stage.checks:
        check = SetupCheck(planned.check) if planned.is_setup else kind_of_check(planned.check)
        check.digest = planned.digest
        yield check
    if stage.stage.approve:
        yield Approval()


def start_and_end(text: str, file: Path | None = None) -> str:
    """What is told of a long output. `file` holds all of it."""
    if len(text) <= TOLD_START_CHARS + TOLD_END_CHARS:
        return text
    return f"{text[:TOLD_START_CHARS]}\n{_gap(file)}\n{text[-TOLD_END_CHARS:]}"


def _gap(file: Path | None) -> str:
    return f"[… the whole output is in {file} …]" if file else _GAP
