"""Work on a branch that an earlier run delivered, above all that it holds now.

A stage that merges starts from a *draft*: a commit of git's own merge, with any conflict markers.
The checks and turns see it as they see any first commit. The stage's own commit then takes the
draft's place and its two parents, so no marker gets into the branch's history.
"""

from driver.runs.answers import Answer
from driver.runs.state import StageState
from driver.stages.prepared import PreparedStage
from driver.stages.procedure import GivenAnswer, Procedure
from driver.stages.workplaces.conflicts import MergeOf
from driver.stages.workplaces.in_checkout import FirstSetup
from driver.stages.workplaces.on_branch import OnBranch
from driver.store.delivery import Delivery
from driver.store.folder import RunFolder
from driver.store.run_rows import Follows
from driver.workspace.merge import merge_commits
from driver.workspace.site import Site
from driver.workspace.trees import Trees, shown


class OnFollowedBranch(OnBranch):
    """A `Workplace`. Its run ends with the whole branch's change, and not just its own."""

    def __init__(self, folder: RunFolder, name: str, site: Site, follows: Follows) -> None:
        super().__init__(folder, name, site)
        self._follows = follows
        self._base = follows.base_commit

    def procedure(self, stage: PreparedStage) -> Procedure | None:
        if stage.stage.label not in self._follows.merges:
            return None
        return GivenAnswer(self._folder, Answer(), None, turns_may_follow=True)

    def first_setup(self, base: str) -> FirstSetup | None:
        # It has the user's tokens, so it must not run what an agent has since written.
        return self._setup_on(self._follows.base_commit, is_the_users_own=True)

    def keep(self, stage: PreparedStage, state: StageState, message: str) -> str | None:
        if state.accepted or not self._is_a_merge(state):
            return super().keep(stage, state, message)
        assert state.checkpoint
        with self._trees() as trees:
            return trees.commit(state.checkpoint.tree, _parents(trees, state), message.encode())

    def was_merged(self, states: list[StageState]) -> bool:
        return False  # a follow-up with another start is another run

    def _delivery(self) -> Delivery:
        delivery, follows = super()._delivery(), self._follows
        delivery.base, delivery.base_commit = follows.base, follows.base_commit
        own = delivery.commits.setdefault(self._branch.name, [])
        if follows.replaces and follows.replaces not in own:
            own.insert(0, follows.replaces)
        return delivery

    def _newest_base(self) -> str:
        return self._follows.newest_base

    def _commits_of_the_user(self) -> list[str]:
        return [self._follows.start, *self._follows.merges.values()]

    def _built_on(self, state: StageState) -> str:
        if not self._is_a_merge(state):
            return super()._built_on(state)
        with self._trees() as trees:
            return _parents(trees, state)[0]

    def _next_base(self, stage: PreparedStage) -> str:
        ours = super()._next_base(stage)
        theirs = self._follows.merges.get(stage.stage.label)
        if theirs is None:
            return ours
        with self._trees() as trees:
            _, merged = merge_commits(trees, ours, theirs, theirs[:12])
            return trees.commit(merged.tree, [ours, theirs], b"The merge so far\n")

    def _shown_from(self, trees: Trees, state: StageState) -> str:
        """No test can run on markers, so the files that conflict are as the branch had them."""
        merge = self._merge_of(trees, state)
        if merge is None:
            return super()._shown_from(trees, state)
        edits, conflicts = trees.edits(merge.onto, merge.merged.tree), merge.merged.conflicts
        ours = {edit.path: edit.before for edit in edits if shown(edit.path) in conflicts}
        return trees.with_entries(merge.merged.tree, ours)

    def _is_a_merge(self, state: StageState) -> bool:
        return state.start is not None and state.start.label in self._follows.merges

    def _merge_of(self, trees: Trees, state: StageState) -> MergeOf | None:
        if not self._is_a_merge(state):
            return None
        ours, theirs = _parents(trees, state)
        return MergeOf(trees.tree_of(ours), *merge_commits(trees, ours, theirs, theirs[:12]))


def _parents(trees: Trees, state: StageState) -> list[str]:
    """Those of the draft that the round starts from."""
    return trees.git.text("rev-parse", f"{state.base}^@").split()
