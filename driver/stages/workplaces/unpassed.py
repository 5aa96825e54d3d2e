"""Work in the user's folder that an agent left, and that no check has passed.

It is still there when the task is run again with another engine, or in other words. If it then
counted as the old code, a test that the first try had bent would pass for the user's own. So each
stage leaves a note when it begins, which stays until the tests have been compared in a pass.
Everything here blocks.
"""

import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from driver.private_files import write_private
from driver.record.changes import Span
from driver.store import journal
from driver.store.folder import RunFolder, safe_name
from driver.store.rows import MendRow, TurnRow
from driver.workspace.git import GitError, users_git
from driver.workspace.trees import Entry, Trees


class _Note(Struct):
    label: str
    since: float


def note_its_start(folder: RunFolder, label: str) -> None:
    """The note of an earlier round that did not pass stays as it is."""
    file = _notes_in(folder) / safe_name(label)
    if not file.exists():
        write_private(file, msgspec.json.encode(_Note(label, round(time.time() - 0.001, 3))))


def note_its_pass(folder: RunFolder, label: str, *, has_compared_tests: bool) -> None:
    """A stage that compared the tests has also judged what the others left of them."""
    notes = _notes_in(folder)
    for file in notes.glob("*") if has_compared_tests else [notes / safe_name(label)]:
        file.unlink(missing_ok=True)


def without_unpassed_work(trees: Trees, tree: str, own: Collection[Span]) -> str:
    """The tree with that work undone, less the `own` spans, which are undone already.

    A file that a person has since edited or committed is theirs, and stays.
    """
    spans = [span for span in _spans_in(trees.folder) if span not in own]
    if not spans:
        return tree
    present, committed = trees.entries(tree), _committed(trees)
    undone: dict[bytes, Entry | None] = {}
    for span in reversed(spans):
        with suppress(GitError):  # that stage worked in another repository
            for edit in trees.edits(span.before, span.after):
                is_as_left = undone.get(edit.path, present.get(edit.path)) == edit.after
                is_committed = committed is not None and committed.get(edit.path) == edit.after
                if is_as_left and not is_committed:
                    undone[edit.path] = edit.before
    return trees.with_entries(tree, undone)


def _notes_in(folder: RunFolder) -> Path:
    return folder.work / "unpassed"


def _spans_in(folder: RunFolder) -> list[Span]:
    """The oldest first."""
    found: list[tuple[float, Span]] = []
    for file in _notes_in(folder).glob("*"):
        with suppress(FileNotFoundError, ValueError):
            note = msgspec.json.decode(file.read_bytes(), type=_Note)
            for row in journal.read(folder.journal(note.label)).rows:
                if isinstance(row, TurnRow | MendRow) and row.span:
                    at = row.at if isinstance(row, MendRow) else row.started_at or 0
                    found += [(at, row.span)] if at >= note.since else []
    return [span for _, span in sorted(found, key=lambda each: each[0])]


def _committed(trees: Trees) -> dict[bytes, Entry] | None:
    """None outside git, and before the first commit."""
    head = trees.repository.git_dir and users_git(trees.repository.root).object_of("HEAD")
    return trees.entries(head) if head else None
