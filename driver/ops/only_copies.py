"""What a run folder may hold the only copy of, apart from its checkouts. It changes nothing.

There are three kinds: whatever was put in `kept/`, the expected files that git ignores, and the
user's uncommitted work that a turn overwrote before it failed.
"""

import filecmp
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from driver.git_layout import root_of
from driver.paths import files_below
from driver.record.changes import Span
from driver.record.meta import read_meta
from driver.runs.history import RunHistory, StageJournal
from driver.store.folder import RunFolder
from driver.store.rows import EndRow, StartRow, TurnRow, WorkRow
from driver.workspace.unsaved import overwritten_and_unsaved


class _Change(NamedTuple):
    """What one turn or command changed in the user's own folder."""

    at: float
    cwd: Path
    span: Span
    has_passed: bool  # so the user has got what they asked for in place of the old files


def only_copy_in(folder: RunFolder) -> str | None:
    """Says what would be lost with this run's records. None if nothing would."""
    if next(files_below(folder.kept), None):
        return f"{folder.kept} holds files or commits that are saved nowhere else"
    history = RunHistory(folder)
    for journal in history.journals():
        result = _result_that_never_arrived(journal, history)
        if result:
            return f"{result} is a result that is saved nowhere else"
    return _overwritten_work(history)


def _result_that_never_arrived(journal: StageJournal, history: RunHistory) -> Path | None:
    """An ignored expected file of which the project has no equal copy."""
    if journal.whole and history.journal(journal.whole).state.accepted:
        return None  # its stage has taken the files that it wanted
    kept = history.folder.ignored_files(journal.label)
    cwd = _cwd_of(journal)
    root = cwd and root_of(cwd)
    for file in files_below(kept):
        if root is None or not _are_equal(file, root / file.relative_to(kept)):
            return file
    return None


def _overwritten_work(history: RunHistory) -> str | None:
    journals = history.journals()
    changes = [change for journal in journals for change in _changes_in_place(journal, history)]
    changes.sort(key=lambda change: change.at)
    for cwd in {change.cwd for change in changes if not change.has_passed}:
        here = [change for change in changes if change.cwd == cwd]
        failed = [change.span for change in here if not change.has_passed]
        spans = [change.span for change in here]
        try:
            paths = overwritten_and_unsaved(cwd, history.folder, spans, failed)
        except OSError:
            return f"it did not pass, and git cannot tell whether {cwd} has what it overwrote"
        if paths:
            return f"it did not pass, and its diff has the only copy of your former {paths[0]}"
    return None


def _changes_in_place(journal: StageJournal, history: RunHistory) -> list[_Change]:
    """A turn that belongs to no stage has passed if it was ok."""
    changes: list[_Change] = []
    in_stage = in_checkout = False
    for row in journal.rows:
        if isinstance(row, StartRow):
            in_stage, in_checkout = True, row.base is not None
        elif isinstance(row, EndRow) and row.outcome == "passed":
            changes = [change._replace(has_passed=True) for change in changes]
        elif in_checkout or not isinstance(row, TurnRow | WorkRow):
            continue
        elif row.span and row.span.before != row.span.after:
            cwd = _cwd_of(journal) or _cwd_of_lone_turn(row, history.folder)
            at = row.at if isinstance(row, WorkRow) else row.started_at or 0
            if cwd:
                changes.append(_Change(at, cwd, row.span, has_passed=row.ok and not in_stage))
    return changes


def _cwd_of(journal: StageJournal) -> Path | None:
    identity = journal.state.identity
    return Path(identity.place.cwd) if identity else None


def _cwd_of_lone_turn(row: TurnRow | WorkRow, folder: RunFolder) -> Path | None:
    if isinstance(row, WorkRow):
        return None
    tracking = read_meta(folder.run_dir / row.stream.file).tracking
    return Path(tracking.cwd) if tracking else None


def _are_equal(one: Path, other: Path) -> bool:
    with suppress(OSError):
        return filecmp.cmp(one, other, shallow=False)
    return False
