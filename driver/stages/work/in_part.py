"""Work in the checkout of one part. It starts from a given tree, and delivers nothing."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from driver.private_files import write_private
from driver.record.changes import Span
from driver.stages.journal import StageJournal
from driver.stages.prepared import PreparedStage
from driver.stages.state import StageState, Step
from driver.stages.work.in_checkout import InCheckout
from driver.store.folder import RunFolder
from driver.store.places import folder_id
from driver.store.rows import Checkpoint
from driver.workspace.branch import commit_work
from driver.workspace.copy import FolderCopy, ignored_paths
from driver.workspace.merge import with_markers
from driver.workspace.site import Site
from driver.workspace.trees import Trees


class Origin(NamedTuple):
    """What a stage's parts start from."""

    tree: str
    head: str | None  # the commit that it builds on, if there is one
    folder: Path  # whose ignored files they get a copy of, such as installed packages
    hidden: Sequence[Path]  # but for these


class MergeOf(NamedTuple):
    """What was merged to give a part its first tree."""

    onto: str
    change: Span


class InPart(InCheckout):
    """A `Work`. In one that starts from a merge, no conflict marker passes."""

    def __init__(
        self, folder: RunFolder, site: Site, origin: Origin, merge: MergeOf | None
    ) -> None:
        super().__init__(folder, site)
        self._origin, self._merge = origin, merge

    def before_turn(self, stage: PreparedStage, journal: StageJournal, step: Step) -> None:
        super().before_turn(stage, journal, step)
        self._copy_ignored_files(journal.label)

    def before_checks(self, stage: PreparedStage, journal: StageJournal) -> None:
        super().before_checks(stage, journal)
        self._copy_ignored_files(journal.label)

    def cannot_keep(self, state: StageState) -> str | None:
        if self._merge and state.checkpoint:
            with self._trees() as trees:
                marked = with_markers(trees, state.checkpoint.tree, *self._merge)
            if marked:
                return f"These files still have conflict markers: {', '.join(marked)}"
        return super().cannot_keep(state)

    def change_of(self, state: StageState) -> Span:
        """From the tree that it started from, which an earlier run may have given it."""
        assert state.start and state.start.base and state.checkpoint
        with self._trees() as trees:
            return Span(trees.tree_of(state.start.base), state.checkpoint.tree)

    def free(self) -> None:
        """Removes the checkout. Its patch and its trees stay."""
        with suppress(OSError):  # it only takes room
            self._checkout.free()

    def _shown_from(self, trees: Trees, state: StageState) -> str:
        """The patch of a merge has what was merged too, which is what a judge or a person needs."""
        return self._merge.onto if self._merge else super()._shown_from(trees, state)

    def _next_base(self) -> str:
        tree, head = self._origin.tree, self._origin.head
        with self._trees() as trees:
            return commit_work(trees, Checkpoint(tree, head or ""), "The work so far\n")

    def _copy_ignored_files(self, label: str) -> None:
        """Once for each time that the checkout is made."""
        note, checkout = self._folder.stage_files(label) / "copied-to", self._checkout.path
        with suppress(FileNotFoundError):
            if note.read_text() == folder_id(checkout):
                return
        source = self._origin.folder
        FolderCopy(source, checkout).add(ignored_paths(source, self._folder), self._origin.hidden)
        write_private(note, folder_id(checkout).encode())
