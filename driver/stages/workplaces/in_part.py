"""Work in the checkout of one part. It starts from a given tree, and delivers nothing."""

import re
from contextlib import suppress
from typing import NamedTuple

from driver.record.changes import Span
from driver.runs.state import StageState
from driver.stages.workplaces.base import some_of
from driver.stages.workplaces.in_checkout import FirstSetup, InCheckout
from driver.store.folder import RunFolder
from driver.store.rows import Checkpoint
from driver.workspace.branch import commit_work
from driver.workspace.merge import Merged, with_markers
from driver.workspace.site import Site
from driver.workspace.supplies import Supplies
from driver.workspace.trees import Trees, shown


class Origin(NamedTuple):
    """What one part starts from."""

    tree: str
    head: str | None  # the commit that it builds on, if there is one
    supplies: Supplies | None  # of the whole's checkout, if it has one
    is_the_users_own: bool  # no agent has written any of the tree


class MergeOf(NamedTuple):
    """What was merged to give a part its first tree."""

    onto: str
    change: Span
    merged: Merged


class InPart(InCheckout):
    """A `Workplace`. In one that starts from a merge, no conflict passes until it is resolved."""

    def __init__(
        self, folder: RunFolder, site: Site, origin: Origin, merge: MergeOf | None
    ) -> None:
        super().__init__(folder, site, origin.supplies and origin.supplies.for_a_part())
        self._origin, self._merge = origin, merge

    def cannot_keep(self, state: StageState, answer: str) -> str | None:
        if self._merge and state.checkpoint:
            problem = self._unresolved(self._merge, state.checkpoint.tree, answer)
            if problem:
                return problem
        return super().cannot_keep(state, answer)

    def change_of(self, state: StageState) -> Span:
        """From the tree that it started from, which an earlier run may have given it."""
        assert state.start and state.start.base and state.checkpoint
        with self._trees() as trees:
            return Span(trees.tree_of(state.start.base), state.checkpoint.tree)

    def free(self) -> None:
        """Removes the checkout. Its patch and its trees stay."""
        with suppress(OSError):  # it only takes room
            self.checkout.free()

    def _unresolved(self, merge: MergeOf, tree: str, answer: str) -> str | None:
        """Where no marker shows a conflict, doing nothing must not count as a decision."""
        with self._trees() as trees:
            marked = with_markers(trees, tree, merge.onto, merge.change)
            changed = {shown(edit.path) for edit in trees.edits(merge.merged.tree, tree)}
        if marked:
            return f"These files still have conflict markers: {some_of(marked)}"
        kept = re.findall(r"(?m)^\W*KEEP:? +`?(.+?)[`*]*\s*$", answer)
        undecided = [path for path in merge.merged.unmarked if path not in (*changed, *kept)]
        if undecided:
            return (
                f"These conflicts are not resolved: {some_of(undecided)}. Change or delete each "
                "file. If one is right as it is, write a line `KEEP <its path>` in your answer."
            )
        return None

    def _shown_from(self, trees: Trees, state: StageState) -> str:
        """The patch of a merge has what was merged too, which is what a judge or a person needs."""
        return self._merge.onto if self._merge else super()._shown_from(trees, state)

    def _next_base(self) -> str:
        tree, head = self._origin.tree, self._origin.head
        with self._trees() as trees:
            return commit_work(trees, Checkpoint(tree, head or ""), "The work so far\n")

    def _first_setup(self, base: str) -> FirstSetup | None:
        # The whole has run it already. And it would fail on files with conflict markers.
        if self._origin.supplies or (self._merge and self._merge.merged.conflicts):
            return None
        return self._setup_on(base, is_the_users_own=self._origin.is_the_users_own)
