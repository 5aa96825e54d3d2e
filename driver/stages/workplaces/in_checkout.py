"""Work in a private checkout, where each stage that passes becomes a commit.

When a turn has ended, the checkout's state is journalled as a checkpoint. Before the next turn it
is put back at the last one, which repairs whatever a crash has left half done. Checks that run code
get a clean checkout of that tree, so they see just what will arrive.

The checkout is the driver's alone, except while its stage waits for approval. What a person edits
then becomes a checkpoint too.
"""

import logging
import os
import shutil
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from driver.checks import files
from driver.private_files import make_private_folder
from driver.process.leftovers import remove
from driver.record.changes import ChangesFields, Span
from driver.runs.history import StageJournal
from driver.runs.outcomes import AWAITING_A_PERSON
from driver.runs.state import StageState
from driver.runs.tries import Step
from driver.stages.identity import digest
from driver.stages.prepared import PreparedStage
from driver.stages.workplaces.base import (
    Arrival,
    Compared,
    Present,
    Remains,
    SideFolder,
    Tree,
    Workplace,
    mend_in,
    note_reset,
    starts_afresh,
)
from driver.stages.workplaces.conflicts import MergeOf, unresolved
from driver.store.folder import RunFolder, safe_name, sha256_of
from driver.store.rows import Checkpoint, CheckpointRow, StartRow
from driver.words import some_of
from driver.workspace.branch import commit_work, committed_anyway
from driver.workspace.changes import MAX_UNSAVED_NAMED, describe
from driver.workspace.checkout import Checkout
from driver.workspace.git import GitError
from driver.workspace.links import links_for_ignored_folders, stranded_gitlinks
from driver.workspace.model import Workspace
from driver.workspace.partial import fetch_files_of
from driver.workspace.side_folders import checkout_in
from driver.workspace.site import Site
from driver.workspace.supplies import SETUP_PREFIX, Supplies, lay_files
from driver.workspace.trees import Trees, open_trees, shown

log = logging.getLogger("driver")


class FirstSetup(NamedTuple):
    """The run of `setup` that comes before any turn."""

    commit: str
    kept: Path  # the folder for what it makes
    is_the_users_own: bool  # no agent has written any of that commit


class InCheckout(Workplace):
    """What a branch and a part have in common. Making one touches no file."""

    def __init__(self, folder: RunFolder, site: Site, supplies: Supplies | None = None) -> None:
        self._folder, self._source, self._workspace = folder, site.source, site.workspace
        self._site, self._copied = site, site.copied
        self.checkout = Checkout(site, folder, supplies)
        self._used_in_this_run = False
        self._is_untouched = False  # nothing has run in it since it was last seen
        self._was_left_to_a_person = False  # by the last run, for an approval

    def follow_a_move(self) -> None:
        self.checkout.recover()

    def save_cut_off_work(self, journals: list[StageJournal]) -> None:
        if not journals or not self.checkout.exists():
            return
        waiting = [each for each in journals if _needs_checkpoint(each.state)]
        last = max(journals, key=_last_worked_at)
        with suppress(GitError):  # the commit that it builds on is gone, as `remains` will say
            if _waits_for_a_person(last.state):
                self._was_left_to_a_person = True
                self._take_in_edits(last)
            elif waiting:
                self._save_checkpoint(max(waiting, key=_last_worked_at))

    def remains(self, stage: PreparedStage, state: StageState) -> Remains:
        work = (
            state.accepted.commit if state.accepted else state.checkpoint and state.checkpoint.head
        )
        with suppress(GitError), self._trees() as trees:
            if work and state.start:
                trees.git.run("rev-list", "--objects", "--quiet", work, f"^{state.start.base}")
                return Remains.THERE
        return Remains.GONE

    def begin_round(self, stage: PreparedStage, journal: StageJournal, row: StartRow) -> None:
        self.checkout.use_refs(None)
        row.base = self._next_base(stage)
        fetch_files_of(self._source, row.base)
        self.first_setup(row.base)
        earlier = journal.state
        same_base = earlier.start is not None and earlier.start.base == row.base
        if same_base and earlier.checkpoint and not self._workspace.resets:
            row.checkpoint = earlier.checkpoint
        else:
            row.checkpoint, row.same_work = self._checkpoint_of(row.base), False
        remove(self._folder.ignored_files(journal.label))
        row.saved = self.checkout.put_at(row.checkpoint, clean_git=True)
        self._is_untouched = True
        if self._was_left_to_a_person:
            self._tell_of(row.saved)

    def before_turn(self, stage: PreparedStage, journal: StageJournal, step: Step) -> None:
        if journal.state.tries:  # hours may have gone by since the last one
            self._is_untouched = False
        if not self._workspace.resets or not starts_afresh(journal.state, step):
            self.before_checks(stage, journal)
            return
        first = self._checkpoint_of(journal.state.base)
        remove(self._folder.ignored_files(journal.label))
        note_reset(stage, journal, self.checkout.put_at(first, clean_git=True), first)

    def after_turn(self, journal: StageJournal) -> None:
        if _needs_checkpoint(journal.state) and self.checkout.exists():
            self._save_checkpoint(journal)
            self._is_untouched = True

    def before_checks(self, stage: PreparedStage, journal: StageJournal) -> None:
        state = journal.state
        assert state.checkpoint
        if state.accepted:  # whose checkout may have been freed, with its expected files
            self.use_expected_files(journal.label)
        if _needs_checkpoint(state):  # the checkout was removed, but the turn's files were tracked
            span = state.spans[-1] if state.spans else None
            tree = span.after if span else state.checkpoint.tree
            self.checkout.put_at(Checkpoint(tree, state.checkpoint.head), clean_git=False)
            self._save_checkpoint(journal)
        elif self._is_untouched:
            self._tell_of(self.checkout.stay_at(state.checkpoint))
        else:
            self._put_back_at(state.checkpoint)
        self._is_untouched = False
        self._used_in_this_run = True

    def first_setup(self, base: str) -> FirstSetup | None:
        """For a round that starts there. None with no `setup`, or if what it made is still kept."""
        raise NotImplementedError

    def made_by(self, label: str) -> Path:
        """The folder for the ignored files that a command stage makes."""
        return self.checkout.made / f"stage-{safe_name(label)}"

    def set_aside_for(self, commit: str) -> None:
        """Puts a clean checkout of the commit in place, until `checkout.bring_back`."""
        self.checkout.set_aside(self._checkpoint_of(commit))

    def keep_expected_files(self, stage: PreparedStage, state: StageState) -> None:
        """An expected file that git ignores is in no commit, and would go with the checkout."""
        assert state.checkpoint
        kept = self._folder.ignored_files(stage.stage.label)
        if not stage.files:
            return
        remove(kept)
        for path in self._ignored_expected_files(stage, state.checkpoint):
            make_private_folder((kept / path).parent)
            shutil.copy2(self.checkout.path / path, kept / path)

    def use_expected_files(self, label: str) -> None:
        """Gives every later checkout that stage's ignored files, over those of earlier ones."""
        kept, expected = self._folder.ignored_files(label), self.checkout.supplies.expected
        if kept not in expected:
            expected.insert(0, kept)

    def tree_to_check(self, stage: PreparedStage, state: StageState) -> str | None:
        return state.checkpoint.tree if state.checkpoint else None

    def begin_commands(self, stage: PreparedStage, state: StageState) -> None:
        assert state.checkpoint
        self.keep_expected_files(stage, state)
        self.use_expected_files(stage.stage.label)
        self.checkout.set_aside(state.checkpoint)

    def after_command(
        self, stage: PreparedStage, state: StageState, tree: str, *, keep_mend: bool
    ) -> Span | None:
        edits = self.checkout.put_back(tree)  # a mend is checked in another clean checkout
        if not edits:
            return None
        with self._trees() as trees:
            own = trees.edits(self._shown_from(trees, state), tree)
            return mend_in(trees, tree, edits, {edit.path for edit in own})

    def end_commands(self) -> None:
        self.checkout.bring_back()

    def differences(self, stage: PreparedStage, state: StageState, trees: set[str]) -> list[str]:
        assert state.checkpoint
        with self._trees() as opened:
            edits = [edit for tree in trees for edit in opened.edits(tree, state.checkpoint.tree)]
        return sorted({shown(edit.path) for edit in edits})

    def changes(self, stage: PreparedStage, state: StageState) -> ChangesFields | None:
        if state.checkpoint is None or _needs_checkpoint(state):
            return None
        unsaved = {path: how for span in state.spans if span for path, how in span.unsaved.items()}
        unsaved = {path: how for path, how in unsaved.items() if path in state.checkpoint.left_out}
        with self._trees() as trees:
            return describe(
                trees, Span(self._shown_from(trees, state), state.checkpoint.tree, unsaved)
            )

    def compared(self, stage: PreparedStage, state: StageState) -> Compared | None:
        assert state.checkpoint
        with self._trees() as trees:
            span = Span(self._shown_from(trees, state), state.checkpoint.tree)
        return Compared(self._source, self.checkout.path, span)

    def place_for_side_folders(self) -> Path | None:
        return self._folder.checkouts  # where layers are known to work

    def side_folder(
        self,
        stage: PreparedStage,
        state: StageState,
        tree: Tree,
        scratch: Path,
        workspace: Workspace,
    ) -> SideFolder:
        at = Checkpoint(tree.id, state.base)
        view = checkout_in(scratch, self._site, self._folder, self.checkout.supplies, at)
        return SideFolder(self.checkout.path, view)

    def cannot_keep(self, state: StageState, answer: str) -> str | None:
        assert state.checkpoint
        with self._trees() as trees:
            merge = self._merge_of(trees, state)
            conflicts = merge and unresolved(trees, merge, state.checkpoint.tree, answer)
            return conflicts or self._cannot_commit(trees, state.base, state.checkpoint)

    def keep(self, stage: PreparedStage, state: StageState, message: str) -> str | None:
        if state.accepted and state.accepted.commit:  # later stages may have built on it
            return state.accepted.commit
        assert state.checkpoint
        self.keep_expected_files(stage, state)
        with self._trees() as trees:
            return commit_work(trees, state.checkpoint, message)

    def fingerprint(self, stage: PreparedStage, state: StageState) -> object:
        if state.checkpoint is None:
            return None
        paths = self._ignored_expected_files(stage, state.checkpoint)
        contents = {path: sha256_of(self.checkout.path / path) for path in paths}
        return [state.checkpoint.tree, contents] if contents else state.checkpoint.tree

    def present_state(self, stage: PreparedStage, state: StageState) -> Present:
        assert state.checkpoint
        return Present(self._source, state.checkpoint.tree, state.checkpoint.head)

    def apply(self, stage: PreparedStage, state: StageState, arrival: Arrival) -> str | None:
        assert state.checkpoint
        wanted = arrival.change.after
        self.checkout.put_at(Checkpoint(wanted, state.checkpoint.head), clean_git=False)
        arrived = self.checkout.look(state.base)[0].tree
        with self._trees() as trees:
            missing = [shown(edit.path) for edit in trees.edits(wanted, arrived)]
        for folder in arrival.ignored:
            for root in (self.checkout.path, self._folder.ignored_files(stage.stage.label)):
                missing += map(str, lay_files(folder, root))
        return (
            f"these files did not arrive in the checkout: {some_of(missing)}" if missing else None
        )

    def _cannot_commit(self, trees: Trees, base: str, checkpoint: Checkpoint) -> str | None:
        if checkpoint.left_out:
            return (
                "These cannot be committed, as they are too large or too many, are a submodule or "
                "a repository of their own, or need a git filter. Undo what you did to them, or "
                f"have git ignore them: {some_of(checkpoint.left_out)}"
            )
        operation = self.checkout.unfinished_operation()
        if operation:
            return f"A `git {operation}` is still in progress. Finish it, or abort it."
        stranded = stranded_gitlinks(trees, base, checkpoint.tree, self.checkout.path)
        links = links_for_ignored_folders(trees, base, checkpoint.head)
        barred = [*self._copied, *(Path(os.fsdecode(link)) for link in links)]
        added = committed_anyway(trees, base, checkpoint, barred)
        if stranded:
            return (
                "Git holds each of these only as a pointer to another repository, so its files "
                "would not be delivered. Run `git rm --cached` on it, remove its own `.git`, and "
                f"add its files: {some_of(list(map(str, stranded)))}"
            )
        if added:
            return f"Take these out of git's index and of your commits: {some_of(added)}"
        return None

    def _merge_of(self, trees: Trees, state: StageState) -> MergeOf | None:
        """What gave the round its first tree, if a merge did. No conflict may then be left."""
        return None

    def _shown_from(self, trees: Trees, state: StageState) -> str:
        """The tree that the stage's patch starts from."""
        return trees.tree_of(state.base)

    def _next_base(self, stage: PreparedStage) -> str:
        """The commit that a new round starts from."""
        raise NotImplementedError

    def _setup_on(self, commit: str, *, is_the_users_own: bool) -> FirstSetup | None:
        kept = self.checkout.made / (SETUP_PREFIX + digest([self._workspace.setup, commit]))
        if not self._workspace.setup or self.checkout.supplies.use_made(kept):
            return None
        return FirstSetup(commit, kept, is_the_users_own)

    def _ignored_expected_files(self, stage: PreparedStage, checkpoint: Checkpoint) -> list[str]:
        """Those that are in the checkout and not in its tree, as paths from its root."""
        if not stage.files:
            return []
        with self._trees() as trees:
            in_the_tree = trees.entries(checkpoint.tree)
        names = files.present(stage.files, stage.cwd)
        paths = [os.path.relpath(stage.cwd / name, self.checkout.path) for name in names]
        inside = [path for path in paths if not path.startswith("../")]
        return [path for path in inside if os.fsencode(path) not in in_the_tree]

    def _put_back_at(self, checkpoint: Checkpoint) -> None:
        """What an earlier run's checkout has beyond its checkpoint may be a person's work."""
        self._tell_of(self.checkout.put_at(checkpoint, clean_git=False))

    def _tell_of(self, saved: str | None) -> None:
        """Names the patch of what was replaced, unless that was this run's own doing."""
        if saved and not self._used_in_this_run:
            patch = self._folder.run_dir / saved
            log.warning("the checkout was put back, and what that replaced is in %s", patch)

    def _take_in_edits(self, journal: StageJournal) -> None:
        """Makes what a person has done in the checkout part of the work, which is checked anew."""
        now, paths = self.checkout.look(journal.state.base)
        edited = Checkpoint(now.tree, now.head, list(map(shown, paths[:MAX_UNSAVED_NAMED])))
        if edited != journal.state.checkpoint:
            row = CheckpointRow(label=journal.label, checkpoint=edited, by_a_person=True)
            journal.write_now(row)

    def _save_checkpoint(self, journal: StageJournal) -> None:
        state = journal.state
        checkpoint, paths = self.checkout.look(state.base)
        left_out = list(map(shown, paths))
        if all(state.spans):  # what a check left there is not the agent's
            own = {path for span in state.spans if span for path in span.unsaved}
            left_out = [path for path in left_out if path in own]
        checkpoint = Checkpoint(checkpoint.tree, checkpoint.head, left_out[:MAX_UNSAVED_NAMED])
        journal.write_now(CheckpointRow(label=journal.label, checkpoint=checkpoint))

    def _checkpoint_of(self, commit: str) -> Checkpoint:
        with self._trees() as trees:
            return Checkpoint(trees.tree_of(commit), commit)

    def _trees(self) -> AbstractContextManager[Trees]:
        return open_trees(self._source, self._folder)


def _waits_for_a_person(state: StageState) -> bool:
    """Whether its last run ended by asking a person, who may have replied since."""
    return bool(state.checkpoint and state.end and state.end.cause in AWAITING_A_PERSON)


def _last_worked_at(journal: StageJournal) -> float:
    """A person's reply is a row too, but no sign that the stage has had the checkout since."""
    state = journal.state
    return state.end.at if state.end else state.changed_at


def _needs_checkpoint(state: StageState) -> bool:
    return state.checkpoint is not None and state.turn_since_checkpoint
