"""Work in a private checkout, where each stage that passes becomes a commit.

The checkout is the driver's alone. When a turn has ended, its state is journalled as a checkpoint.
Before the next turn, and before checks, it is put back at the last one. That removes what checks
have left behind, and repairs whatever a crash has left half done.
"""

import os
import shutil
from contextlib import AbstractContextManager, suppress

from driver.errors import ConfigError
from driver.record.changes import ChangesFields, Span
from driver.stages.checks import files
from driver.stages.journal import StageJournal
from driver.stages.prepared import PreparedStage
from driver.stages.state import StageState, Step
from driver.stages.work.base import RunWork, Standing, note_reset, starts_afresh
from driver.store.delivery import read_delivery, write_delivery
from driver.store.folder import RunFolder, make_private_folder
from driver.store.rows import Checkpoint, CheckpointRow, StartRow
from driver.workspace.branch import Branch, base_commit, commit_work, committed_anyway
from driver.workspace.changes import MAX_UNSAVED_NAMED, describe
from driver.workspace.checkout import Checkout
from driver.workspace.git import GitError
from driver.workspace.site import Site
from driver.workspace.trees import Trees, open_trees, shown

_MOST_NAMED = 20


class OnBranch:
    """A `Work`. Making one touches no file."""

    def __init__(self, folder: RunFolder, name: str, site: Site) -> None:
        self._folder, self._source, self._workspace = folder, site.source, site.workspace
        self._file = folder.delivery(name)
        self._branch = Branch(site.source, str(site.workspace.branch))
        self._checkout = Checkout(site, folder)
        self._base: str | None = None  # of the first stage
        self._tip: str | None = None  # the commit of the last stage that passed
        self._latest_tree: str | None = None  # with the work of one that did not
        self._may_deliver = False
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
        self._require_a_way_to_deliver()
        row.base = self._tip or base_commit(self._source, self._workspace)
        earlier = journal.state
        same_base = earlier.start is not None and earlier.start.base == row.base
        if same_base and earlier.checkpoint and not self._workspace.resets:
            row.checkpoint = earlier.checkpoint
        else:
            row.checkpoint, row.same_work = self._checkpoint_of(row.base), False
        row.saved = self._checkout.put_at(row.checkpoint, clean_git=True)

    def before_turn(self, stage: PreparedStage, journal: StageJournal, step: Step) -> None:
        self._require_a_way_to_deliver()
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
                trees, Span(trees.tree_of(_base_of(state)), state.checkpoint.tree, unsaved)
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

    def stage_ended(self, stage: PreparedStage, state: StageState) -> None:
        if state.start is None or state.checkpoint is None:
            return
        self._base = self._base or state.start.base
        self._latest_tree = state.checkpoint.tree
        if state.accepted:
            self._tip = state.accepted.commit

    def finish(self, passed: bool) -> RunWork:
        if self._base is None or self._latest_tree is None:
            return RunWork(None)
        delivery = read_delivery(self._file)
        delivery.changes, delivery.branch, problem = None, None, None
        try:
            with self._trees() as trees:
                whole = Span(trees.tree_of(self._base), self._latest_tree)
                delivery.changes = describe(trees, whole)
                if passed and self._tip:
                    own = delivery.commits.setdefault(self._branch.name, [])
                    if self._tip not in own:
                        own.append(self._tip)
                        write_delivery(self._file, delivery)
                    self._branch.deliver(trees, self._base, self._tip, own)
                    delivery.branch = self._branch.name
            write_delivery(self._file, delivery)
        except (ConfigError, OSError) as error:
            problem = str(error)
        if delivery.branch:
            with suppress(OSError):  # it only takes room, and the next run tries again
                self._free()
        kept = self._checkout.path if self._checkout.exists() else None
        return RunWork(delivery.changes, delivery.branch, problem, kept)

    def is_delivered(self, state: StageState) -> bool:
        commit = state.accepted.commit if state.accepted else None
        return commit is not None and self._branch.has(commit)

    def _free(self) -> None:
        if self._tip and self._checkout.exists() and not self._used_in_this_run:
            # It is from an earlier run, and a person may have edited it since.
            self._checkout.put_at(self._checkpoint_of(self._tip), clean_git=False)
            if self._checkout.look(self._tip)[1]:
                return  # no patch can hold what is left, so the checkout stays
        self._checkout.free()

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

    def _require_a_way_to_deliver(self) -> None:
        """Once, before the run's first turn. Raises ConfigError."""
        if not self._may_deliver:
            delivered = read_delivery(self._file).commits
            self._branch.require_movable(delivered.get(self._branch.name, []))
            self._may_deliver = True

    def _trees(self) -> AbstractContextManager[Trees]:
        return open_trees(self._source, self._folder)


def _base_of(state: StageState) -> str:
    assert state.start and state.start.base
    return state.start.base


def _needs_checkpoint(state: StageState) -> bool:
    return state.checkpoint is not None and state.turn_since_checkpoint
