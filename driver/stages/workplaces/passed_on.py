"""The tree of the user's folder on which a stage's commands last passed.

A rerun that finds another tree there runs those commands again, as the code may have been broken
since. That would be wrong for a stage that a later one has built upon: a check that a new test
fails is not meant to outlast the fix. So the notes of the earlier stages are taken away before a
stage works, and are only put back if the run ends on their tree. A stage with no note is kept.

The earlier stages are all that this program has reached in the same repository. So a ladder of
`run_stage` calls, and the jobs of a batch that share a folder, count as a pipeline's stages do.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from driver.git_layout import root_of
from driver.paths import read_if_regular
from driver.private_files import write_private
from driver.stages.prepared import PreparedStage
from driver.store.folder import RunFolder, safe_name

# For each repository or plain folder, the note files of the stages that have been reached there.
_earlier_notes: dict[Path, set[Path]] = {}


class _TakenAway(NamedTuple):
    file: Path
    tree: str
    by: PreparedStage


class PassedOn:
    """The notes of one run. `tree_now` looks at a stage's folder. Its methods block."""

    def __init__(self, folder: RunFolder, tree_now: Callable[[PreparedStage], str]) -> None:
        self._folder, self._tree_now = folder, tree_now
        self._taken_away: list[_TakenAway] = []

    def has_note(self, stage: PreparedStage) -> bool:
        """Whether its commands are still meant to pass."""
        return bool(_tree_in(self._file_of(stage)))

    def has_changed(self, stage: PreparedStage) -> bool:
        """Whether its folder is no longer as its note has it."""
        noted = _tree_in(self._file_of(stage))
        return bool(noted) and noted != self._tree_now(stage)

    def note(self, stage: PreparedStage) -> None:
        """Call it when its commands have passed."""
        write_private(self._file_of(stage), self._tree_now(stage).encode())

    def stage_reached(self, stage: PreparedStage) -> None:
        """From now on, whatever stage works in that repository is a later one than this."""
        _earlier_notes_of(stage).add(self._file_of(stage))

    def take_away_earlier(self, stage: PreparedStage) -> None:
        """Call it before the stage works, so that a crash in its turn leaves no untrue note."""
        files = _earlier_notes_of(stage)
        while files:
            file = files.pop()
            tree = _tree_in(file)
            if tree:
                file.unlink(missing_ok=True)
                self._taken_away.append(_TakenAway(file, tree, stage))

    def put_back(self) -> None:
        """Call it when the run ends."""
        stages = {note.by.cwd: note.by for note in self._taken_away}
        trees = {cwd: self._tree_now(stage) for cwd, stage in stages.items()}
        for note in self._taken_away:
            if note.tree == trees[note.by.cwd]:
                write_private(note.file, note.tree.encode())
                _earlier_notes_of(note.by).add(note.file)

    def _file_of(self, stage: PreparedStage) -> Path:
        return self._folder.work / "passed-on" / safe_name(stage.stage.label)


def _earlier_notes_of(stage: PreparedStage) -> set[Path]:
    return _earlier_notes.setdefault(root_of(stage.cwd) or stage.cwd, set())


def _tree_in(file: Path) -> str:
    return read_if_regular(file).decode(errors="replace")
