"""The stage journals of one run folder, each with the state that its rows add up to.

They are read once, when a run starts. From then on a row is appended and applied in one step.
"""

import logging
import time
from collections.abc import Iterable
from pathlib import Path

from driver.process.blocking import finish_despite_cancellation
from driver.runs.ledger import NOTHING, Ledger, Spent
from driver.runs.state import StageState, apply, cost_of
from driver.stages.model import JUDGE_SUFFIX
from driver.store import journal, rows
from driver.store.folder import RunFolder

_MOST_RENAMES = 100

log = logging.getLogger("driver")


class StageJournal:
    """One label's rows, and its state."""

    def __init__(self, label: str, history: "RunHistory") -> None:
        self.label = label
        self.state = StageState()
        self.rows: list[rows.JournalRow] = []
        self.charged = NOTHING  # by its own rows; `state.spent` also has its former labels'
        self.pipelines: set[str] = set()  # that have run it
        self.is_part = False  # of another stage
        self._history = history

    async def write(self, row: rows.JournalRow) -> None:
        """Appends the row and applies it. Raises OSError."""
        await finish_despite_cancellation(self.write_now, row)

    def write_now(self, row: rows.JournalRow) -> None:
        """As `write`, for code that is already in a thread."""
        if isinstance(row, rows.StageRow):
            # Rows are told apart by their order in time, so a clock that is set back is ignored.
            row.at = max(round(time.time(), 3), round(self.state.changed_at + 0.001, 3))
        journal.append(self._history.folder.journal(self.label), row)
        self.take(row)

    def take(self, row: rows.JournalRow) -> Spent:
        """Applies a row that is already in the file. Returns what it cost."""
        self.rows.append(row)
        cost = cost_of(self.state, row)
        self.charged = NOTHING if isinstance(row, rows.FreshRow) else self.charged + cost
        if self._history.ledger:
            self._history.ledger.charge(cost)
        self.state = self._history.advance(self.state, row)
        if self.state.identity and self.state.identity.pipeline:
            self.pipelines.add(self.state.identity.pipeline)
        if self.state.identity and self.state.identity.is_part and not self.is_part:
            self.is_part = True
            self._history.note_part(self)
        return cost


class RunHistory:
    """Every stage journal in a run folder. Making one reads them all, so it blocks."""

    def __init__(self, folder: RunFolder, *, report: bool = True) -> None:
        self.folder = folder
        self.ledger: Ledger | None = None  # charged for each new row, once a run has set it
        self._journals: dict[Path, StageJournal] = {}
        self._parts: dict[str, list[StageJournal]] = {}  # by their stage's label
        self._stored = {file: journal.read(file) for file in folder.journals()}
        for file, stored in self._stored.items():
            for problem in stored.problems(file) if report else ():
                log.warning("%s; the run goes on without them", problem)
            for row in stored.rows:
                self.journal(row.label, file).take(row)

    def journal(self, label: str, file: Path | None = None) -> StageJournal:
        """The journal of this label, which may yet be empty."""
        file = file or self.folder.journal(label)
        if file not in self._journals:
            self._journals[file] = StageJournal(label, self)
        return self._journals[file]

    def journals(self) -> list[StageJournal]:
        """Those that have rows."""
        return [each for each in self._journals.values() if each.rows]

    def turns(self) -> list[rows.TurnRow]:
        """Every turn's row, a stage's or not."""
        every_row = (row for each in self.journals() for row in each.rows)
        return [row for row in every_row if isinstance(row, rows.TurnRow)]

    def of_pipeline(self, pipeline: str | None, labels: Iterable[str]) -> list[StageJournal]:
        """The journals of these stages, of those that it once had, of their parts and judges."""
        former = [each.label for each in self.journals() if pipeline in each.pipelines]
        stages = dict.fromkeys(label.removesuffix(JUDGE_SUFFIX) for label in (*labels, *former))
        stages |= dict.fromkeys(part.label for label in stages for part in self.parts_of(label))
        return [self.journal(label + end) for label in stages for end in ("", JUDGE_SUFFIX)]

    def spent_by_stage(self, label: str) -> Spent:
        """What the stage's own budget counts."""
        own = self.journal(label).state.spent + self.journal(label + JUDGE_SUFFIX).state.spent
        return sum((self.spent_by_stage(part.label) for part in self.parts_of(label)), own)

    def parts_of(self, label: str) -> list[StageJournal]:
        """The journals of every part that the stage has ever had."""
        return self._parts.get(label, [])

    def note_part(self, part: StageJournal) -> None:
        """Called once by each journal that turns out to be a part's."""
        self._parts.setdefault(part.label.rpartition(".")[0], []).append(part)

    def catch_up(self, label: str) -> list[rows.TurnRow]:
        """Takes the rows of turns that were cancelled, which reached the file alone. It blocks."""
        own = self.journal(label)
        known = {row.stream.file for row in own.rows if isinstance(row, rows.TurnRow)}
        stored = journal.read(self.folder.journal(label)).rows
        turns = [row for row in stored if isinstance(row, rows.TurnRow)]
        missed = [turn for turn in turns if turn.stream.file not in known]
        for turn in missed:
            own.take(turn)
        return missed

    def spent(self) -> Spent:
        """What all the stages here have cost."""
        return sum((each.charged for each in self.journals()), NOTHING)

    def advance(self, state: StageState, row: rows.JournalRow, depth: int = 0) -> StageState:
        """`apply`, and for a rename the state that the former label had at that moment."""
        if isinstance(row, rows.RenameRow) and depth < _MOST_RENAMES:
            state = StageState()
            for earlier in self._rows_of(row.former_label)[: row.rows]:
                state = self.advance(state, earlier, depth + 1)
        return apply(state, row)

    def _rows_of(self, label: str) -> list[rows.JournalRow]:
        """While the journals are being read, another's rows may not have been taken yet."""
        stored = self._stored.get(self.folder.journal(label))
        return max(stored.rows if stored else [], self.journal(label).rows, key=len)


def start_fresh(journals: list[StageJournal]) -> None:
    """Marks that nothing so far is reused or counted. It blocks.

    The first stage is marked last: if the driver dies in between, no later stage's old work can
    follow a new first one.
    """
    for each in reversed(journals):
        if each.rows:
            each.write_now(rows.FreshRow(label=each.label))
