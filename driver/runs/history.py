"""The stage journals of one run folder, each with the state that its rows add up to.

A journal is read once, when it is first asked for, so a run pays nothing for the other runs in its
folder. From then on a row is appended and applied in one step. Reading blocks.
"""

import logging
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from driver.process.blocking import finish_despite_cancellation
from driver.runs.labels import JUDGE_SUFFIX, PART_WORDS
from driver.runs.ledger import NOTHING, UNKNOWN_TURN, Ledger, Spent
from driver.runs.state import StageState, apply, cost_of
from driver.store import journal, rows
from driver.store.folder import RunFolder, Stem, safe_name, starts_of_names
from driver.store.journal import Journal

_MOST_RENAMES = 100

log = logging.getLogger("driver")


class StageJournal:
    """One label's rows, and its state."""

    def __init__(self, label: str, history: "RunHistory") -> None:
        self.label = label
        self.state = StageState()
        self.rows: list[rows.JournalRow] = []
        self.charged = NOTHING  # by its own rows; `state.spent` also has its former labels'
        self.whole: str | None = None  # the label of the stage that it is a part of
        self.has_newer_rows = False  # of a format that this release does not know
        self._history = history

    @property
    def turns(self) -> list[rows.TurnRow]:
        """The row of every turn with this label, a stage's or not."""
        return [row for row in self.rows if isinstance(row, rows.TurnRow)]

    async def write(self, row: rows.JournalRow) -> None:
        """Appends the row and applies it. Raises OSError."""
        await finish_despite_cancellation(self.write_now, row)

    def write_now(self, row: rows.JournalRow) -> None:
        """As `write`, for code that is already in a thread."""
        if isinstance(row, rows.StageRow):
            # Rows are told apart by their order in time, so a clock that is set back is ignored.
            row.at = max(round(time.time(), 3), round(self.state.changed_at + 0.001, 3))
        if not self._history.folder.is_read_only:
            journal.append(self._history.folder.journal(self.label), row)
        self.take(row)

    def take(self, row: rows.JournalRow) -> None:
        """Applies a new row that is already in the file, and charges the run."""
        self.rows.append(row)
        cost = self.fold(row)
        if self._history.ledger:
            self._history.ledger.charge(cost)

    def fold(self, row: rows.JournalRow) -> Spent:
        """Applies one of its `rows` to its state. Returns what the row cost."""
        cost = cost_of(self.state, row)
        self.charged = NOTHING if isinstance(row, rows.FreshRow) else self.charged + cost
        self.state = self._history.advance(self.state, row)
        if self.state.identity and self.state.identity.is_part and self.whole is None:
            self.whole = self.label.rpartition(".")[0]
            self._history.parts.setdefault(self.whole, []).append(self)
        return cost


class RunHistory:
    """The journals of a run folder. With `report`, it logs the rows that it has to skip."""

    def __init__(self, folder: RunFolder, *, report: bool = False) -> None:
        self.folder = folder
        self.ledger: Ledger | None = None  # charged for each new row, once a run has set it
        self.problems: list[str] = []  # what could not be read
        self.parts: dict[str, list[StageJournal]] = {}  # read so far, by their stage's label
        self._report = report
        self._journals: dict[Path, StageJournal] = {}
        self._names = folder.journal_names()
        self._searched: set[str] = set()  # the labels whose parts have been looked for
        self._lock = threading.RLock()  # parts that run at once ask from several threads

    def journal(self, label: str) -> StageJournal:
        """The journal of this label, which may yet be empty."""
        found = self._read(self.folder.journal(label))
        found.label = label
        return found

    def journals(self) -> list[StageJournal]:
        """All that have rows. It reads the whole folder."""
        return [each for each in self.files() if each.rows]

    def files(self) -> list[StageJournal]:
        """The same, with those of which no row could be read."""
        for name in self._names:
            self._read(self.folder.root / name)
        return list(self._journals.values())

    def turns(self) -> list[rows.TurnRow]:
        """Every turn's row in the folder."""
        return [turn for each in self.journals() for turn in each.turns]

    def parts_of(self, label: str) -> list[StageJournal]:
        """The journals of every part that the stage has ever had."""
        with self._lock:
            if label not in self._searched:
                self._searched.add(label)
                starts = starts_of_names(f"{label}.{word}" for word in PART_WORDS)
                for name in (name for name in self._names if name.startswith(starts)):
                    self._read(self.folder.root / name)
            return self.parts.get(label, [])

    def family(self, labels: Iterable[str]) -> list[StageJournal]:
        """The journals of these stages and of their parts, each followed by its judge's."""
        stages = dict.fromkeys(labels)
        stages |= dict.fromkeys(part.label for label in stages for part in self.parts_of(label))
        return [self.journal(label + end) for label in stages for end in ("", JUDGE_SUFFIX)]

    def stage_of(self, label: str) -> str:
        """The label that the user wrote, where this is that of a part or a judge."""
        judged = label.removesuffix(JUDGE_SUFFIX)
        return self.journal(judged).whole or judged

    def spent_by_stage(self, label: str) -> Spent:
        """What the stage's own budget counts."""
        return sum((each.state.spent for each in self.family([label])), NOTHING)

    def spent_by_run(self, labels: Iterable[str]) -> Spent:
        """What the budget of a pipeline counts that has had these stages."""
        return sum((each.charged for each in self.family(labels)), NOTHING)

    def not_yet_counted(self, labels: Iterable[str]) -> Spent:
        """For these stages' turns that have begun and have no row, whose cost is not known."""
        spent = NOTHING
        for each in self.family(labels):
            for order in each.state.undecided[-1:] if each.state.end is None else ():
                stem = Stem(safe_name(each.label), order.attempt, order.repair)
                spent += UNKNOWN_TURN if self.folder.stream(stem).exists() else NOTHING
        return spent

    def spent(self) -> Spent:
        """What all the stages here have cost."""
        return sum((each.charged for each in self.journals()), NOTHING)

    def catch_up(self, label: str) -> list[rows.TurnRow]:
        """Takes the rows of turns that were cancelled, which reached the file alone."""
        own = self.journal(label)
        known = {turn.stream.file for turn in own.turns}
        stored = journal.read(self.folder.journal(label)).rows
        turns = [row for row in stored if isinstance(row, rows.TurnRow)]
        missed = [turn for turn in turns if turn.stream.file not in known]
        for turn in missed:
            own.take(turn)
        return missed

    def advance(self, state: StageState, row: rows.JournalRow, depth: int = 0) -> StageState:
        """`apply`, and for a rename the state that the former label had at that moment."""
        if isinstance(row, rows.RenameRow) and depth < _MOST_RENAMES:
            state = StageState()
            for earlier in self.journal(row.former_label).rows[: row.rows]:
                state = self.advance(state, earlier, depth + 1)
        return apply(state, row)

    def _read(self, file: Path) -> StageJournal:
        with self._lock:
            if file not in self._journals:
                stored = self._rows_in(file)
                found = StageJournal(stored.rows[0].label if stored.rows else file.stem, self)
                found.rows, found.has_newer_rows = stored.rows, bool(stored.newer)
                # It is listed before it is folded, since a rename may lead back to it.
                self._journals[file] = found
                for row in stored.rows:
                    found.fold(row)
            return self._journals[file]

    def _rows_in(self, file: Path) -> Journal[rows.JournalRow]:
        """A run must not go on without a journal, while a view shows what it can."""
        try:
            stored = journal.read(file)
        except OSError as error:
            if not self.folder.is_read_only:
                raise
            self.problems.append(f"{file}: {error.strerror}")
            return Journal()
        for problem in stored.problems(file):
            self.problems.append(problem)
            if self._report:
                log.warning("%s; the run goes on without them", problem)
        return stored


def start_fresh(journals: list[StageJournal]) -> None:
    """Marks that nothing so far is reused or counted. It blocks.

    The first stage is marked last: if the driver dies in between, no later stage's old work can
    follow a new first one.
    """
    for each in reversed(journals):
        if each.rows:
            each.write_now(rows.FreshRow(label=each.label))
