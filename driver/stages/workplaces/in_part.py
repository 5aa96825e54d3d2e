"""Work in the checkout of one part. It starts from a given tree, and delivers nothing."""

from contextlib import suppress
from typing import NamedTuple

from driver.record.changes import Span
from driver.runs.state import StageState
from driver.stages.prepared import PreparedStage
from driver.stages.workplaces.conflicts import MergeOf
from driver.stages.workplaces.in_checkout import FirstSetup, InCheckout
from driver.store.folder import RunFolder
from driver.store.rows import Checkpoint
from driver.workspace.branch import commit_work
from driver.workspace.site import Site
from driver.workspace.supplies import Supplies
from driver.workspace.trees import Trees


class Origin(NamedTuple):
    """What one part starts from."""

    tree: str
    head: str | None  # the commit that it builds on, if there is one
    supplies: Supplies | None  # of the whole's checkout, if it has one
    is_the_users_own: bool  # no agent has written any of the tree


class InPart(InCheckout):
    """A `Workplace`. In one that starts from a merge, no conflict passes until it is resolved."""

    def __init__(
        self, folder: RunFolder, site: Site, origin: Origin, merge: MergeOf | None
    ) -> None:
        super().__init__(folder, site, origin.supplies and origin.supplies.for_a_part())
        self._origin, self._merge = origin, merge

    def first_setup(self, base: str) -> FirstSetup | None:
        # The whole has run it already. And it would fail on files with conflict markers.
        if self._origin.supplies or (self._merge and self._merge.merged.conflicts):
            return None
        return self._setup_on(base, is_the_users_own=self._origin.is_the_users_own)

    def change_of(self, state: StageState) -> Span:
        """From the tree that it started from, which an earlier run may have given it."""
        assert state.checkpoint
        with self._trees() as trees:
            return Span(trees.tree_of(state.base), state.checkpoint.tree)

    def free(self) -> None:
        """Removes the checkout. Its patch and its trees stay."""
        with suppress(OSError):  # it only takes room
            self.checkout.free()

    def _merge_of(self, trees: Trees, state: StageState) -> MergeOf | None:
        return self._merge

    def _shown_from(self, trees: Trees, state: StageState) -> str:
        """The patch of a merge has what was merged too, which is what a judge or a person needs."""
        return self._merge.onto if self._merge else super()._shown_from(trees, state)

    def _next_base(self, stage: PreparedStage) -> str:
        tree, head = self._origin.tree, self._origin.head
        with self._trees() as trees:
            return commit_work(trees, Checkpoint(tree, head or ""), "The work so far\n")
