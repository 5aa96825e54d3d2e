"""Work in the user's own folder.

A person or another turn may work there too. So a stage's change is only what its own turns
changed, and a reset undoes only that. Where a change may be a person's, a reset leaves it.
"""

import logging
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from driver.events import Outcome
from driver.git_layout import root_of
from driver.record.changes import ChangesFields, Span
from driver.runs.history import StageJournal
from driver.runs.state import StageState, Stretch
from driver.runs.tries import Step
from driver.stages.prepared import PreparedStage
from driver.stages.workplaces import unpassed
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
from driver.stages.workplaces.passed_on import PassedOn
from driver.store.folder import RunFolder
from driver.store.places import born_at
from driver.store.rows import ResetRow, StartRow
from driver.store.run_rows import RunEnded
from driver.words import some_of
from driver.workspace.changes import committed_since, describe, joined, was_committed
from driver.workspace.git import users_git
from driver.workspace.merge import merge
from driver.workspace.model import Workspace
from driver.workspace.repository import Repository
from driver.workspace.restore import not_as_in, obstacles, restore, set_with_ignored, without
from driver.workspace.side_folders import copy_in, ignored_files_since
from driver.workspace.site import why_not_mounted
from driver.workspace.snapshot import Snapshot, take_snapshot
from driver.workspace.tracker import alone_in, tracked_folder
from driver.workspace.trees import Edit, Trees, open_trees, shown

log = logging.getLogger("driver")


class InPlace(Workplace):
    """`journals` are those of the pipeline's stages, in order."""

    def __init__(
        self, folder: RunFolder, journals: Sequence[StageJournal] = (), *, reset: bool = False
    ) -> None:
        self._folder, self._journals, self._reset = folder, journals, reset
        self._repositories: dict[Path, Repository] = {}
        self._ended: list[tuple[PreparedStage, StageState]] = []
        self._trees_now: dict[Path, str] = {}  # by root, until something runs
        self._edits: dict[tuple[str, str], list[Edit]] = {}
        self._run_began_at = time.time()
        self._passed_on = PassedOn(folder, self._fresh_tree)

    def remains(self, stage: PreparedStage, state: StageState) -> Remains:
        spans = _observed(state)
        if all(span.before == span.after for span in spans):
            return Remains.THERE
        try:
            with open_trees(self._repository(stage), self._folder) as trees:
                return self._remains(trees, stage, state, joined(trees, spans))
        except OSError as error:  # in a new clone, the expected files and the checks decide
            log.debug("%s: its work cannot be looked for: %s", stage.stage.label, error)
            return Remains.THERE

    def has_changed_since_its_pass(self, stage: PreparedStage) -> bool:
        with suppress(OSError):  # as in `remains`
            return self._passed_on.has_changed(stage)
        return False

    def begin_round(self, stage: PreparedStage, journal: StageJournal, row: StartRow) -> None:
        if journal in self._journals and stage.writes:
            unpassed.note_its_start(self._folder, journal.label)
            if root_of(stage.cwd):
                with suppress(OSError):  # the turn's own tracking says what is wrong with git
                    row.head = users_git(stage.cwd).object_of("HEAD") or None
        if self._reset and journal in self._journals:
            # The stages after it will be redone too, and what they did lies on top.
            redone = self._journals[self._journals.index(journal) :]
            self._undo(stage, redone)

    def before_turn(self, stage: PreparedStage, journal: StageJournal, step: Step) -> None:
        self._trees_now.clear()
        if journal in self._journals:
            self._passed_on.take_away_earlier(stage)
        if self._reset and starts_afresh(journal.state, step):
            self._undo(stage, [journal])

    def before_checks(self, stage: PreparedStage, journal: StageJournal) -> None:
        self._trees_now.clear()

    def tree_to_check(self, stage: PreparedStage, state: StageState) -> str | None:
        # The work of a stage that has passed has arrived, and others may have built on it since.
        if state.accepted or all(span.before == span.after for span in _observed(state)):
            return None
        with open_trees(self._repository(stage), self._folder) as trees:
            return self._tree_now(trees)

    def after_command(
        self, stage: PreparedStage, state: StageState, tree: str, *, keep_mend: bool
    ) -> Span | None:
        """Only the stage's own files are put back. The rest of the folder is the user's."""
        root = self._repository(stage).root
        with open_trees(self._repository(stage), self._folder) as trees:
            now, own = take_snapshot(trees), _paths_changed(trees, state)
            self._trees_now[root] = now.tree
            edits = trees.edits(tree, now.tree)
            mend = mend_in(trees, tree, edits, own)
            if not (mend and keep_mend):
                back = {edit.path: edit.before for edit in edits if edit.path in own}
                self._put_back(trees, now, trees.with_entries(now.tree, back))
        return mend

    def differences(self, stage: PreparedStage, state: StageState, trees: set[str]) -> list[str]:
        with open_trees(self._repository(stage), self._folder) as opened:
            now, own = take_snapshot(opened).tree, _paths_changed(opened, state)
            edits = [edit for tree in trees for edit in opened.edits(tree, now)]
        return sorted({shown(edit.path) for edit in edits if edit.path in own})

    def changes(self, stage: PreparedStage, state: StageState) -> ChangesFields | None:
        return self._describe(stage, _observed(state))

    def compared(self, stage: PreparedStage, state: StageState) -> Compared | None:
        """The old tree is today's less the agents' edits, so a person's count on both sides."""
        spans, repository = _observed(state), self._repository(stage)
        will_be_tracked = stage.asks_a_model and all(
            rung.access != "read" and rung.track_changes is not False for rung in stage.rungs
        )
        if not spans and (state.spans or not will_be_tracked):
            return None
        with open_trees(repository, self._folder) as trees:
            now = self._without_records(trees).tree
            own = joined(trees, spans) if spans else Span(now, now)
            undone = {edit.path: edit.before for edit in trees.edits(own.before, own.after)}
            old = unpassed.without_unpassed_work(trees, trees.with_entries(now, undone), spans)
        return Compared(repository, repository.root, Span(old, now, own.unsaved))

    def written_outside_the_tree(self, stage: PreparedStage, journal: StageJournal) -> list[str]:
        starts = [row for row in journal.rows if isinstance(row, StartRow) and not row.same_work]
        began_at = starts[-1].at if starts else self._run_began_at
        return ignored_files_since(self._repository(stage), self._folder, began_at)

    def side_folder(
        self,
        stage: PreparedStage,
        state: StageState,
        tree: Tree,
        scratch: Path,
        workspace: Workspace,
    ) -> SideFolder:
        repository, is_mounted = self._repository(stage), why_not_mounted(workspace) is None
        view = copy_in(
            scratch, repository, self._folder, tree.id, left_out=tree.without, is_mounted=is_mounted
        )
        return SideFolder(repository.root, view)

    def keep(self, stage: PreparedStage, state: StageState, message: str) -> str | None:
        has_compared = state.has_baseline or any(each.tests for each in state.proofs.values())
        has_compared = has_compared and not state.accepted
        unpassed.note_its_pass(self._folder, stage.stage.label, has_compared_tests=has_compared)
        if self._needs_a_note(stage, state):
            with suppress(OSError):  # the turn's own tracking says what is wrong with git
                self._passed_on.note(stage)
        return None

    def fingerprint(self, stage: PreparedStage, state: StageState) -> object:
        repository = self._repository(stage)
        if repository.git_dir is None and not stage.writes:
            return None  # a folder of any size, of which the stage shows nothing
        with open_trees(repository, self._folder) as trees:
            now = self._without_records(trees)
        return [now.tree, sorted(map(str, now.left_out.items()))]

    def present_state(self, stage: PreparedStage, state: StageState) -> Present:
        repository = self._repository(stage)
        head = users_git(repository.root).object_of("HEAD")
        with open_trees(repository, self._folder) as trees:
            tree = self._without_records(trees).tree
        return Present(repository, tree, head or None)

    def apply(self, stage: PreparedStage, state: StageState, arrival: Arrival) -> str | None:
        self._trees_now.clear()
        change, repository = arrival.change, self._repository(stage).with_lfs()
        with open_trees(repository, self._folder) as trees:
            now = self._without_records(trees)
            merged = merge(trees, now.tree, change, stage.stage.label)
            moved = list(merged.conflicts)
            if arrival.was_checked and not moved:
                moved = [shown(edit.path) for edit in trees.edits(change.after, merged.tree)]
            if moved:
                return f"these files changed in your folder while the parts ran: {some_of(moved)}"
            blocked = list(map(shown, obstacles(trees, now, merged.tree)))
            if blocked:
                return f"files that no snapshot holds are in the way of: {some_of(blocked)}"
            missing = list(map(str, set_with_ignored(trees, now, merged.tree, arrival.ignored)))
            written = {edit.path for edit in trees.edits(now.tree, merged.tree)}
            missing += map(shown, not_as_in(trees, merged.tree, written))
        return f"these files did not arrive in your folder: {some_of(missing)}" if missing else None

    def stage_ended(self, stage: PreparedStage, state: StageState) -> None:
        if _runs_code(stage):
            self._passed_on.stage_reached(stage)
        if state.spans and stage.writes:
            self._ended.append((stage, state))

    def finish(self, outcome: Outcome) -> RunEnded:
        end = RunEnded(outcome=outcome)
        with suppress(OSError):
            self._passed_on.put_back()
        spans = [span for _, state in self._ended for span in _observed(state)]
        with suppress(OSError):
            roots = {self._repository(stage).root for stage, _ in self._ended}
            if len(roots) == 1 and all(_observed(state) for _, state in self._ended):
                end.changes = self._describe(self._ended[0][0], spans)
        return end

    def _needs_a_note(self, stage: PreparedStage, state: StageState) -> bool:
        """A judge and a part get none, and nor does a folder whose files are not tracked."""
        label = stage.stage.label
        if not _runs_code(stage) or all(journal.label != label for journal in self._journals):
            return False
        if state.accepted:  # it has only been checked again, and may have been built upon
            return self._passed_on.has_note(stage)
        return bool(_observed(state))

    def _fresh_tree(self, stage: PreparedStage) -> str:
        with open_trees(self._repository(stage), self._folder) as trees:
            return self._without_records(trees).tree

    def _tree_now(self, trees: Trees) -> str:
        root = trees.repository.root
        if root not in self._trees_now:
            self._trees_now[root] = take_snapshot(trees).tree
        return self._trees_now[root]

    def _put_back(self, trees: Trees, now: Snapshot, wanted: str) -> None:
        """While another turn runs there, the change may be that turn's. The gate then names it."""
        if wanted == now.tree:
            return
        with alone_in(trees.repository.root) as alone:
            saved = restore(trees, now, wanted) if alone else None
        self._trees_now.clear()
        if saved:
            patch = self._folder.run_dir / saved
            log.warning("what changed in the work during a check was undone, and is in %s", patch)

    def _without_records(self, trees: Trees) -> Snapshot:
        """A batch's results may lie in the repository, and change with every run."""
        now, root = take_snapshot(trees), trees.repository.root
        records = [
            path for path in self._folder.records_of_its_batch() if path.is_relative_to(root)
        ]
        names = tuple(os.fsencode(path.relative_to(root)) + b"/" for path in records)
        if not names:
            return now
        inside = [path for path in trees.entries(now.tree) if (path + b"/").startswith(names)]
        tree = trees.with_entries(now.tree, dict.fromkeys(inside))
        left_out = {
            path: stamp for path, stamp in now.left_out.items() if not path.startswith(names)
        }
        return Snapshot(tree, left_out, now.index)

    def _describe(self, stage: PreparedStage, spans: list[Span]) -> ChangesFields | None:
        if not spans:
            return None
        try:
            with open_trees(self._repository(stage), self._folder) as trees:
                return describe(trees, joined(trees, spans))
        except OSError as error:
            log.warning("%s: its changes could not be read: %s", stage.stage.label, error)
            return None

    def _remains(
        self, trees: Trees, stage: PreparedStage, state: StageState, span: Span
    ) -> Remains:
        """Work is gone where a file is as it was before, unless a later stage put it so."""
        root = trees.repository.root
        own = {edit.path: edit.before for edit in trees.edits(span.before, span.after)}
        not_as_before = {edit.path for edit in trees.edits(span.before, self._tree_now(trees))}
        if own.keys() <= not_as_before:
            return Remains.THERE
        for name in state.released:
            own.pop(os.fsencode(os.path.relpath(stage.cwd / name, root)), None)
        later = self._edits_after(trees, stage.stage.label)
        for edit in later:
            if edit.path in own and edit.after == own[edit.path]:
                del own[edit.path]
        if own.keys() <= not_as_before:
            return Remains.THERE
        if state.start and was_committed(trees, span, later, state.start.at):
            return Remains.THERE  # on a branch that is not checked out
        return Remains.GONE if not_as_before.isdisjoint(own) else Remains.PARTLY_GONE

    def _edits_after(self, trees: Trees, label: str) -> list[Edit]:
        labels = [journal.label for journal in self._journals]
        later = self._journals[labels.index(label) + 1 :] if label in labels else []
        edits = []
        for span in (span for journal in later for span in journal.state.spans if span):
            key = span.before, span.after
            if key not in self._edits:
                with suppress(OSError):  # it worked in another repository
                    self._edits[key] = trees.edits(*key)
            edits += self._edits.get(key, [])
        return edits

    def _undo(self, stage: PreparedStage, journals: Sequence[StageJournal]) -> None:
        here = [each for each in journals if any(each.state.spans) and self._worked_in(each, stage)]
        if not here:
            return
        stretches = [stretch for journal in here for stretch in journal.state.stretches]
        repository = self._repository(stage)
        began = min(each.state.start.at if each.state.start else 0.0 for each in here)

        def was_there_before(folder: Path) -> bool:
            born = born_at(folder)
            return born is None or born < began or folder == stage.cwd

        with alone_in(repository.root) as alone, open_trees(repository, self._folder) as trees:
            if not alone:
                log.warning("%s is not reset: another turn is running there", repository.root)
                return
            now = take_snapshot(trees)
            edits = [edit for each in stretches for edit in self._edits_to_undo(trees, each)]
            saved = restore(trees, now, without(trees, now, edits), was_there_before)
        self._trees_now.clear()
        for journal in here:
            if journal is journals[0]:
                note_reset(stage, journal, saved)
            else:
                journal.write_now(ResetRow(label=journal.label, saved=saved))

    def _edits_to_undo(self, trees: Trees, stretch: Stretch) -> list[Edit]:
        """Its edits, less those that a person may have made, or has committed between two runs."""
        if stretch.span is None:
            return []
        edits = trees.edits(stretch.span.before, stretch.span.after)
        if stretch.is_late and edits:
            words = "these are not reset, as you may have changed them after the driver died: %s"
            log.warning(words, some_of([shown(edit.path) for edit in edits]))
            return []
        if stretch.ended_at < self._run_began_at:
            committed = committed_since(trees.repository, stretch.ended_at)
            return [edit for edit in edits if edit.path not in committed]
        return edits

    def _worked_in(self, journal: StageJournal, stage: PreparedStage) -> bool:
        """Whether that stage's folder is, or lies in, the one that this stage tracks."""
        if journal.state.identity is None:
            return False
        place, root = journal.state.identity.place, self._repository(stage).root
        return place.cwd_id == stage.identity.place.cwd_id or Path(place.cwd).is_relative_to(root)

    def _repository(self, stage: PreparedStage) -> Repository:
        if stage.cwd not in self._repositories:
            found = tracked_folder(stage.cwd, self._folder, also_outside_git=False)
            self._repositories[stage.cwd] = found or Repository(root=stage.cwd)
        return self._repositories[stage.cwd]


def _runs_code(stage: PreparedStage) -> bool:
    return any(check.runs_code for check in stage.checks)


def _paths_changed(trees: Trees, state: StageState) -> set[bytes]:
    spans = _observed(state)
    return {edit.path for span in spans for edit in trees.edits(span.before, span.after)}


def _observed(state: StageState) -> list[Span]:
    """The round's spans, or none if one of its turns was not tracked."""
    spans = [span for span in state.spans if span]
    return spans if len(spans) == len(state.spans) else []
