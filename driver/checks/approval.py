"""A person's approval, which is a stage's last check.

The stage journals what it *showed*: a digest of its answer, its tree and its expected files. A
reply names that digest, and counts only while the stage would still show the same.
"""

import logging
import shlex

from driver.checks import files
from driver.checks.base import BaseCheck, Submission
from driver.checks.finding import Finding
from driver.runs.outcomes import AWAITING_APPROVAL
from driver.runs.state import StageState
from driver.stages.gate import doubts
from driver.stages.identity import digest
from driver.stages.policy import End
from driver.stages.prepared import PreparedStage
from driver.stages.workplaces.base import Workplace
from driver.store.folder import RunFolder
from driver.store.rows import APPROVAL, AskRow

log = logging.getLogger("driver")


def shown_now(stage: PreparedStage, state: StageState, workplace: Workplace) -> str:
    """The digest of what a person would be approving. It blocks."""
    last = state.tries[-1]
    answer = last.turn.stream_sha256 or last.turn.stream.file if last.turn else None
    expected = files.states_of(files.present(stage.files, stage.cwd), stage.cwd)
    # A checkout's fingerprint has its expected files in it.
    contents = {} if stage.in_checkout else {name: seen.sha256 for name, seen in expected.items()}
    produced = last.work.answer_sha256 if last.work else None
    return digest([answer, produced, workplace.fingerprint(stage, state), contents])


class Approval(BaseCheck):
    """The person's verdict on the work as it is, or else the End that waits for one."""

    digest = APPROVAL

    def look(self, work: Submission) -> Finding | End:
        if work.context.is_rehearsal:
            log.warning("%s: a rehearsal gives its own approval", work.journal.label)
            return Finding(APPROVAL, "pass")
        stage, journal, workplace = work.stage, work.journal, work.context.workplace
        state, folder = journal.state, work.context.folder
        workplace.end_commands()  # the person is shown the work, and not the checks' checkout
        shown = shown_now(stage, state, workplace)
        reply = state.reply
        if reply and reply.shown == shown:
            return Finding(APPROVAL, "pass" if reply.approved else "fail", reply.note)
        again = state.asked is not None and state.asked.shown != shown
        if state.asked is None or again:
            journal.write_now(AskRow(label=journal.label, shown=shown))
        why = "The files changed since you were asked. " if again else ""
        return End("parked", AWAITING_APPROVAL, why + _what_to_do(stage, state, folder))


def _what_to_do(stage: PreparedStage, state: StageState, folder: RunFolder) -> str:
    target = shlex.join([stage.stage.label, "--run-dir", str(folder.run_dir)])
    reasons = doubts(stage, state)
    head = "It waits for approval" + (", as old tests no longer hold." if reasons else ".")
    lines = [head, *reasons, f"Its answer: turn-driver show {target}"]
    if stage.in_checkout or any(state.spans):
        lines.append(f"Its change: turn-driver diff {target}")
    lines += [f"Its file:   {stage.cwd / name}" for name in files.present(stage.files, stage.cwd)]
    lines.append(f"To refuse:  turn-driver reject {target} --note 'what to change'")
    lines.append(f"To go on:   turn-driver approve {target}")
    return "\n".join(lines)
