"""What a stage's journal says of its work: which verdicts stand, and what became of each attempt.

An attempt's own state only says how its turn and its checks went. Whether its work still counts is
in the rows that came after it.
"""

from pathlib import Path
from typing import NamedTuple

from driver.runs.history import RunHistory, StageJournal
from driver.store import rows
from driver.views.attempts import Attempt

# Every stage has these. Listed as passes, they would make work that nothing checked look checked.
_ROUTINE = ("answer", "commit")


class Fate(NamedTuple):
    """What became of an attempt's work."""

    word: str
    state: str  # whose colour it has
    why: str = ""


def verdicts_on(journal: StageJournal, number: tuple[int, int]) -> list[rows.CheckRow]:
    """Each check's last word on one attempt and repair. A command stage's work has number 0."""
    latest: dict[tuple[str | None, str], rows.CheckRow] = {}
    for row in journal.rows:
        if isinstance(row, rows.WorkRow) and number == (0, 0):
            latest.clear()
        elif isinstance(row, rows.CheckRow) and (row.attempt, row.repair) == number:
            # A check that did not pass ended its series, so any row after it begins a new one.
            latest = {key: each for key, each in latest.items() if each.verdict == "pass"}
            latest |= {} if row.superseded else {(row.digest, row.name): row}
    return [row for row in latest.values() if row.verdict != "pass" or row.name not in _ROUTINE]


def standing_verdicts(journal: StageJournal, history: RunHistory) -> list[rows.CheckRow]:
    """Those on the stage's present work. A pass that a later run did not keep is left out."""
    state = journal.state
    if not state.tries or state.tries[-1].skipped:
        return []
    last = state.tries[-1]
    # The rows of a stage that was renamed are under its former label.
    author = last.turn or last.work
    verdicts = verdicts_on(history.journal(author.label), last.number) if author else []
    if author and author.label != journal.label:
        verdicts += verdicts_on(journal, last.number)
    latest = {(row.digest, row.name): row for row in verdicts}
    return [row for row in latest.values() if _stands(row, journal)]


def last_work(journal: StageJournal) -> rows.WorkRow | None:
    """What the stage last did without a turn, in its present round."""
    for row in reversed(journal.rows):
        if isinstance(row, rows.WorkRow):
            return row
        if isinstance(row, rows.StartRow):
            break
    return None


def chosen_among(candidate: StageJournal, history: RunHistory) -> str | None:
    """The label of the candidate whose work was kept, if this is one of a `best_of`."""
    end = history.journal(candidate.whole).state.end if candidate.whole else None
    return end.chosen if end else None


def fate_of(attempt: Attempt, history: RunHistory) -> Fate:
    """A plain turn and a judge's turn have no work that a stage could keep, so only a state."""
    own = history.journal(attempt.label)
    number = attempt.attempt, attempt.repair
    decisions = [row for row in own.rows if isinstance(row, rows.DecisionRow)]
    ordered = [row for row in decisions if (row.attempt, row.repair) == number]
    fresh = [row for row in history.journal(attempt.owner).rows if isinstance(row, rows.FreshRow)]
    if ordered and fresh and fresh[-1].at > ordered[-1].at:
        return Fate("discarded", "skipped", "The run has since been started afresh.")
    if any(
        row.digest == rows.APPROVAL and row.verdict == "fail" for row in verdicts_on(own, number)
    ):
        return Fate("rejected", "failed", "A person sent it back.")
    if attempt.state not in ("ok", "recovered") or not ordered or attempt.judged != attempt.owner:
        return Fate((attempt.cause or attempt.state).replace("_", " "), attempt.state)
    return _after_a_good_turn(attempt, history)


def _after_a_good_turn(attempt: Attempt, history: RunHistory) -> Fate:
    journal = history.journal(attempt.owner)
    state, stream = journal.state, history.folder.relative(Path(attempt.stream))
    if not state.turns or state.turns[-1].stream.file != stream:
        return Fate("replaced", "skipped", "Its stage has since been done again.")
    if state.undone:
        return Fate("undone", "skipped", "A reset took its work back.")
    chosen = chosen_among(journal, history)
    if chosen and chosen != journal.label:
        return Fate("not chosen", "skipped", f"The work of {chosen} was kept.")
    if state.end and state.end.outcome == "passed":
        return Fate("passed", "passed")
    if state.asked and state.awaits_checks:
        return Fate("waiting", "waiting", "It counts once it is approved, and the run goes on.")
    if state.awaits_checks:
        return Fate("not checked", "waiting", "Its checks have not ended.")
    return Fate("not accepted", "failed", "Its stage has not passed.")


def _stands(row: rows.CheckRow, journal: StageJournal) -> bool:
    if row.verdict != "pass":
        return journal.state.tries[-1].check == row.verdict
    return row.digest is None or row.digest in journal.state.passes
