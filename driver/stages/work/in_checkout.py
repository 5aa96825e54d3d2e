"""Work in a private checkout, where each stage that passes becomes a commit.

The checkout is the driver's alone. When a turn has ended, its state is journalled as a checkpoint.
Before the next turn, and before checks, it is put back at the last one. That removes what checks
have left behind, and repairs whatever a crash has left half done.
"""

import os
import shutil
from contextlib import AbstractContextManager, suppress

from driver.private_files import make_private_folder
from driver.record.changes import ChangesFields, Span
from driver.stages.checks import files
from driver.stages.journal import StageJournal
from driver.stages.prepared import PreparedStage
from driver.stages.state import StageState, Step
from driver.stages.work.base import Present, RunWork, Standing, note_reset, starts_afresh
from driver.store.folder import RunFolder
from driver.store.rows import Checkpoint, CheckpointRow, StartRow
from driver.workspace.branch import commit_work, committed_anyway
from driver.workspace.changes import MAX_UNSAVED_NAMED, describe
from driver.workspace.checkout import Checkout
from driver.workspace.git import GitError
from driver.workspace.site import Site
from driver.workspace.trees import Trees, open_trees, shown

_MOST_NAMED = 20


class InCheckout:
    """What a branch and a part have in common. Making one touches no file."""

    def __init__(self, folder: RunFolder, site: Site) -> None:
        self._folder, self._source, self._workspace = folder, site.source, site.workspace
        self._checkout = Checkout(site, folder)
        self._used_in_this_run = False

    def follow_a_move(self) -> None:
        self._checkout.find_objects_again()

    def save_cut_off_work(self, journals: list[StageJournal]) -> None:
        waiting = [each for each in journals if _needs_checkpoint(each.state)]
        if waiting and self._checkout.exists():
            self._save_checkpoint(max(waiting, key=lambda journal: journal.state.changed_at))

    def standing(self, stage: PreparedStage, state: StageState) -> Standing:
        commit = state.accepted.commit if state.accepted else None
        with suppress(GitError), self._trees() as trees:
            if commit and state.start:
                trees.git.run("rev-list", "--objects", "--quiet", commit, f"^{state.start.base}")
                return Standing.THERE
        return Standing.GONE

    def begin_round(self, stage: PreparedStage, journal: StageJournal, row: StartRow) -> None:
        row.base = self._next_base()
        earlier = journal.state
        same_base = earlier.start is not None and earlier.start.base == row.base
        if same_base and earlier.checkpoint and not self._workspace.resets:
            row.checkpoint = earlier.checkpoint
        else:
            row.checkpoint, row.same_work = self._checkpoint_of(row.base), False
        row.saved = self._checkout.put_at(row.checkpoint, clean_git=True)

    def before_turn(self, stage: PreparedStage, journal: StageJournal, step: Step) -> None:
        if not self._workspace.resets or not starts_afresh(journal.state, step):
            self.before_checks(stage, journal)
            return
        first = self._checkpoint_of(_base_of(journal.state))
        note_reset(stage, journal, self._checkout.put_at(first, clean_git=True), first)

    def after_turn(self, journal: StageJournal) -> None:
        if _needs_checkpoint(journal.state) and self._checkout.exists():
            self._save_checkpoint(journal)

    def before_checks(self, stage: PreparedStage, journal: StageJournal) -> None:
        state = journal.state
        assert state.checkpoint
        self._used_in_this_run = True
        if _needs_checkpoint(state):  # the checkout was removed, but the turn's files were tracked
            span = state.spans[-1] if state.spans else None
            tree = span.after if span else state.checkpoint.tree
            self._checkout.put_at(Checkpoint(tree, state.checkpoint.head), clean_git=False)
            self._save_checkpoint(journal)
        else:
            self._checkout.put_at(state.checkpoint, clean_git=False)

    def changes(self, stage: PreparedStage, state: StageState) -> ChangesFields | None:
        if state.checkpoint is None or _needs_checkpoint(state):
            return None
        unsaved = {path: how for span in state.spans if span for path, how in span.unsaved.items()}
        unsaved = {path: how for path, how in unsaved.items() if path in state.checkpoint.left_out}
        with self._trees() as trees:
            return describe(
                trees, Span(self._shown_from(trees, state), state.checkpoint.tree, unsaved)
            )

    def cannot_keep(self, state: StageState) -> str | None:
        assert state.checkpoint
        if state.checkpoint.left_out:
            names = ", ".join(state.checkpoint.left_out[:_MOST_NAMED])
            return (
                "These cannot be committed, as they are too large or too many, are a repository "
                f"of their own, or need a git filter. Undo them, or have git ignore them: {names}"
            )
        with self._trees() as trees:
            added = committed_anyway(trees, _base_of(state), state.checkpoint, self._workspace.copy)
        if added:
            return f"Take these out of git's index and of your commits: {', '.join(added)}"
        return None

    def keep(self, stage: PreparedStage, state: StageState, message: str) -> str | None:
        if state.accepted and state.accepted.commit:  # later stages may have built on it
            return state.accepted.commit
        assert state.checkpoint
        with self._trees() as trees:
            self._keep_ignored_files(trees, stage, state.checkpoint)
            return commit_work(trees, state.checkpoint, message)

    def fingerprint(self, stage: PreparedStage, state: StageState) -> object:
        return state.checkpoint.tree if state.checkpoint else None

    def present_state(self, stage: PreparedStage, state: StageState) -> Present:
        assert state.checkpoint
        return Present(
            self._source, self._checkout.path, state.checkpoint.tree, state.checkpoint.head
        )

    def apply(self, stage: PreparedStage, state: StageState, change: Span) -> str | None:
        assert state.checkpoint
        self._checkout.put_at(Checkpoint(change.after, state.checkpoint.head), clean_git=False)
        return None

    def stage_ended(self, stage: PreparedStage, state: StageState) -> None:
        pass

    def is_delivered(self, state: StageState) -> bool:
        return False

    def finish(self, passed: bool) -> RunWork:
        return RunWork(None)

    def _shown_from(self, trees: Trees, state: StageState) -> str:
        """The tree that the stage's patch starts from."""
        return trees.tree_of(_base_of(state))

    def _next_base(self) -> str:
        """The commit that a new round starts from."""
        raise NotImplementedError

    def _save_checkpoint(self, journal: StageJournal) -> None:
        state = journal.state
        checkpoint, paths = self._checkout.look(_base_of(state))
        left_out = list(map(shown, paths))
        if all(state.spans):  # what a check left there is not the agent's
            own = {path for span in state.spans if span for path in span.unsaved}
            left_out = [path for path in left_out if path in own]
        checkpoint = Checkpoint(checkpoint.tree, checkpoint.head, left_out[:MAX_UNSAVED_NAMED])
        journal.write_now(CheckpointRow(label=journal.label, checkpoint=checkpoint))

    def _checkpoint_of(self, commit: str) -> Checkpoint:
        with self._trees() as trees:
            return Checkpoint(trees.tree_of(commit), commit)

    def _keep_ignored_files(
        self, trees: Trees, stage: PreparedStage, checkpoint: Checkpoint
    ) -> None:
        """An expected file that git ignores is in no commit, and would go with the checkout."""
        git = trees.git.using(GIT_LITERAL_PATHSPECS="1")
        for name in files.present(stage.files, stage.cwd):
            file = os.path.normpath(stage.cwd / name)
            path = os.path.relpath(file, self._checkout.path)
            if not path.startswith("../") and not git.run("ls-tree", checkpoint.tree, "--", path):
                kept = self._folder.stage_files(stage.stage.label) / "ignored" / path
                make_private_folder(kept.parent)
                shutil.copyfile(file, kept)

    def _trees(self) -> AbstractContextManager[Trees]:
        return open_trees(self._source, self._folder)


def _base_of(state: StageState) -> str:
    assert state.start and state.start.base
    return state.start.base


def _needs_checkpoint(state: StageState) -> bool:
    return state.checkpoint is not None and state.turn_since_checkpoint
