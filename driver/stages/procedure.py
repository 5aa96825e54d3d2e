"""Work that a stage does without a turn of its own: a command, or running and merging parts.

A procedure stands where the stage's first turn would. When it has succeeded it journals a `work`
row with its answer, and from there the runner checks, approves and commits as for any stage.
"""

from typing import Protocol

from driver.process.blocking import finish_despite_cancellation
from driver.record.changes import Span
from driver.runs.answers import Answer, store_answer
from driver.runs.history import StageJournal
from driver.runs.ledger import AskAllowance
from driver.stages.policy import End
from driver.store.folder import RunFolder
from driver.store.rows import WorkRow


class Procedure(Protocol):
    """It must be safe to run again after a crash at any point."""

    turns_may_follow: bool  # to repair what it produced

    async def run(self, journal: StageJournal, allowance: AskAllowance) -> End | None:
        """None once its `work` row is written, and otherwise how the stage ends."""


def record_work(journal: StageJournal, folder: RunFolder, row: WorkRow, answer: Answer) -> None:
    """Stores the answer, and then writes the row that names it. It blocks."""
    row.number = len(journal.rows)
    row.name = row.name or f"{journal.label} {row.number}"
    store_answer(folder, row, answer, f"work{row.number}")
    journal.write_now(row)


class GivenAnswer:
    """A `Procedure` whose work is already done, and only has to be checked."""

    def __init__(
        self, folder: RunFolder, answer: Answer, change: Span | None, *, turns_may_follow: bool
    ) -> None:
        self._folder, self._answer, self._change = folder, answer, change
        self.turns_may_follow = turns_may_follow

    async def run(self, journal: StageJournal, allowance: AskAllowance) -> End | None:
        row = WorkRow(label=journal.label, ok=True, span=self._change)
        await finish_despite_cancellation(record_work, journal, self._folder, row, self._answer)
        return None
