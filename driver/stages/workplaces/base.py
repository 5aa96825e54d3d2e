"""The moments at which a stage has to do with its files. All the methods block."""

# ruff: noqa: B027

from abc import ABC, abstractmethod
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from driver.checks import files
from driver.events import Outcome
from driver.process.view import View
from driver.record.changes import ChangesFields, Span
from driver.runs.history import StageJournal
from driver.runs.state import StageState
from driver.runs.tries import Step
from driver.stages.prepared import PreparedStage
from driver.stages.procedure import Procedure
from driver.store.rows import Checkpoint, ResetRow, StartRow
from driver.store.run_rows import RunEnded
from driver.workspace.ignored import is_lock_file
from driver.workspace.model import Workspace
from driver.workspace.repository import Repository
from driver.workspace.trees import Edit, Trees, shown


class Remains(Enum):
    """How much of a passed stage's work is still there."""

    THERE = auto()  # or built upon, or not known to be gone
    PARTLY_GONE = auto()
    GONE = auto()


class Present(NamedTuple):
    """The files as they are, for parts to start from."""

    repository: Repository  # the user's
    tree: str
    head: str | None


class Compared(NamedTuple):
    """The work, and the same files without it."""

    repository: Repository
    root: Path  # of the folder that the stage works in
    span: Span


class Tree(NamedTuple):
    """A state of the files in which checks can be run."""

    id: str
    without: tuple[str, ...] = ()  # files that no tree holds, and that are not to be there


class SideFolder(NamedTuple):
    """A throwaway folder, which stands for the one that the stage works in."""

    original: Path
    view: View


class Arrival(NamedTuple):
    """What parts have made, on its way into the files of the stage that they belong to."""

    change: Span
    ignored: list[Path]  # folders of expected files that no tree holds
    was_checked: bool  # so it may not be merged with anything more


class Workplace(ABC):
    """A method that is not abstract does nothing, unless a workplace needs it to.

    Each raises OSError if git fails where the run cannot go on without it.
    """

    def follow_a_move(self) -> None:
        """Call it before anything else, as the repository or the run folder may have moved."""

    def save_cut_off_work(self, journals: list[StageJournal]) -> None:
        """Call it before any stage moves the folder on from what a dead driver or a person left."""

    @abstractmethod
    def remains(self, stage: PreparedStage, state: StageState) -> Remains:
        """Looks for the work of a stage that has passed, or of any round in a checkout."""

    def has_changed_since_its_pass(self, stage: PreparedStage) -> bool:
        """Whether the files that its commands passed on have been changed, by no later stage."""
        return False

    @abstractmethod
    def begin_round(self, stage: PreparedStage, journal: StageJournal, row: StartRow) -> None:
        """Gets the folder ready for a new round, and fills in its row."""

    @abstractmethod
    def before_turn(self, stage: PreparedStage, journal: StageJournal, step: Step) -> None:
        """Gets the folder ready for this step, which may mean a reset."""

    def procedure(self, stage: PreparedStage) -> Procedure | None:
        """What stands for the stage's first turn, where its first tree is its work already."""
        return None

    def after_turn(self, journal: StageJournal) -> None:
        """Takes note of what a turn has left."""

    @abstractmethod
    def before_checks(self, stage: PreparedStage, journal: StageJournal) -> None:
        """Gets the folder ready for the checks of the last turn."""

    @abstractmethod
    def tree_to_check(self, stage: PreparedStage, state: StageState) -> str | None:
        """The tree that the next check starts from. None where the stage changed no file."""

    def begin_commands(self, stage: PreparedStage, state: StageState) -> None:
        """Call it before the first check that runs code, which must see only the work."""

    @abstractmethod
    def after_command(
        self, stage: PreparedStage, state: StageState, tree: str, *, keep_mend: bool
    ) -> Span | None:
        """Puts back what a check did to `tree`. Returns the part of that which could be a mend."""

    def end_commands(self) -> None:
        """Call it when those checks are over, however they ended."""

    @abstractmethod
    def differences(self, stage: PreparedStage, state: StageState, trees: set[str]) -> list[str]:
        """The paths in which the work, as it would arrive now, differs from any of these trees."""

    @abstractmethod
    def changes(self, stage: PreparedStage, state: StageState) -> ChangesFields | None:
        """What the round has changed so far. None if that was not observed."""

    @abstractmethod
    def compared(self, stage: PreparedStage, state: StageState) -> Compared | None:
        """For comparing the tests. None if the stage's files are not tracked."""

    def written_outside_the_tree(self, stage: PreparedStage, journal: StageJournal) -> list[str]:
        """The ignored files that the work may have written, and that its checks see."""
        return []

    def place_for_side_folders(self) -> Path | None:
        """None for the temporary folder."""
        return None

    @abstractmethod
    def side_folder(
        self,
        stage: PreparedStage,
        state: StageState,
        tree: Tree,
        scratch: Path,
        workspace: Workspace,
    ) -> SideFolder:
        """Makes one in `scratch`, for a stage that can be `compared`."""

    def cannot_keep(self, state: StageState, answer: str) -> str | None:
        """What the agent must put right before its work can be kept."""

    def keep(self, stage: PreparedStage, state: StageState, message: str) -> str | None:
        """Call it when the stage has passed. Returns the commit that holds its work."""

    @abstractmethod
    def fingerprint(self, stage: PreparedStage, state: StageState) -> object:
        """A JSON value that changes when the stage's files do."""

    @abstractmethod
    def present_state(self, stage: PreparedStage, state: StageState) -> Present:
        """For a stage that works in a repository."""

    @abstractmethod
    def apply(self, stage: PreparedStage, state: StageState, arrival: Arrival) -> str | None:
        """Makes a change from that state in the stage's files. Returns why it did not arrive."""

    def stage_ended(self, stage: PreparedStage, state: StageState) -> None:
        """Call it for every stage that the run reached, also one that it kept."""

    def is_delivered(self, state: StageState) -> bool:
        """Whether the user has the work of this stage, which is the last and has passed."""
        return True

    def was_merged(self, states: list[StageState]) -> bool:
        """Whether the base now holds what these stages delivered, so that it is not new work."""
        return False

    def finish(self, outcome: Outcome) -> RunEnded:
        """Call it when the run ends. Delivers the work if it passed, and says what the run left."""
        return RunEnded(outcome=outcome)


def mend_in(trees: Trees, tree: str, edits: list[Edit], own: set[bytes]) -> Span | None:
    """Those of a check's edits that rewrite a lock file, or a file of the stage's `own`."""
    rewritten = {
        edit.path: edit.after
        for edit in edits
        if edit.before and edit.after and (edit.path in own or is_lock_file(shown(edit.path)))
    }
    return Span(tree, trees.with_entries(tree, rewritten)) if rewritten else None


def starts_afresh(state: StageState, step: Step) -> bool:
    """A repair and a resume go on with the work that is there, and other steps do not."""
    taken = [tried.step for tried in state.tries if tried.turn]
    if not taken:
        return False
    return step.rung != taken[-1].rung or (step.action == "attempt" and step.session is None)


def note_reset(
    stage: PreparedStage,
    journal: StageJournal,
    saved: str | None,
    checkpoint: Checkpoint | None = None,
) -> None:
    """The row has the expected files as they are now, since a reset does not write them."""
    times, contents = files.baseline(stage.files, stage.cwd)
    row = ResetRow(
        label=journal.label, saved=saved, checkpoint=checkpoint, files=times, contents=contents
    )
    journal.write_now(row)
