"""Refusing to resume a session in a place that lacks the files which it wrote.

The agent remembers its edits and does not make them again. If they are in one checkout and it is
resumed in another, it does only the rest of the work, and that half could pass.
"""

from contextlib import suppress
from pathlib import Path

from driver.record.changes import Span
from driver.runs.history import RunHistory, StageJournal
from driver.stages.identity import Digester, changed_fields
from driver.stages.kinds.registry import kind_of
from driver.stages.model import Stage
from driver.store.folder import RunFolder
from driver.store.rows import TurnRow
from driver.words import some_of
from driver.workspace.branch import base_commit
from driver.workspace.changes import describe, joined
from driver.workspace.git import GitError
from driver.workspace.model import Workspace
from driver.workspace.snapshot import take_snapshot
from driver.workspace.tracker import tracked_folder
from driver.workspace.trees import Trees, open_trees, shown
from engines.request import ConfigError


def require_files_of_sessions(
    stages: list[Stage], workspace: Workspace, history: RunHistory
) -> None:
    """Raises ConfigError. Call it once the turns that were cut off have their rows. It blocks."""
    labels = [stage.label for stage in stages]
    for stage in stages:
        turns = _turns_to_follow(stage, history)
        if not turns:
            continue
        owner = history.journal(max(turns, key=lambda turn: turn.started_at or 0).label)
        if owner.label in labels and not (owner.label == stage.label and workspace.resets):
            continue  # the pipeline hands its own files on
        if workspace.branch or owner.state.checkpoint:
            spans = [turn.span for turn in turns if turn.label == owner.label and turn.span]
            with suppress(GitError):  # the session worked in another repository
                _require_files(stage, owner, spans, workspace, history.folder)


def _turns_to_follow(stage: Stage, history: RunHistory) -> list[TurnRow]:
    """Those that changed files in the stage's session, if it may write and is new to that."""
    kind = kind_of(stage)
    if not stage.resume or not kind.writes():
        return []
    begun = history.journal(stage.label).state.identity
    if begun and "resume" not in changed_fields(begun.task, kind.task("", Digester())):
        return []
    turns = [turn for turn in history.turns() if turn.session_ref == stage.resume]
    return [turn for turn in turns if turn.span and turn.span.before != turn.span.after]


def _require_files(
    stage: Stage, owner: StageJournal, spans: list[Span], workspace: Workspace, folder: RunFolder
) -> None:
    """`owner` is the last stage or lone turn to have worked in the session, and made the spans."""
    repository = tracked_folder(stage.cwd or Path(), folder, also_outside_git=False)
    if repository is None:
        return
    with open_trees(repository, folder) as trees:
        work = joined(trees, spans)
        changed = {edit.path for edit in trees.edits(work.before, work.after)}
        differing = {edit.path for edit in trees.edits(work.before, _first_tree(trees, workspace))}
        missing = changed - differing
        # Of work that passed, a person may have taken only what they wanted.
        if not missing or (owner.state.accepted and missing != changed):
            return
        patch = folder.run_dir / describe(trees, work).patch
    raise ConfigError(
        f"resume: session {stage.resume} would go on without what it did to "
        f"{some_of(sorted(map(shown, missing)))}. To continue {owner.label}, run its own "
        f"command again. Or bring its work in first, with `git apply {patch}`"
        + (" and a commit, or with a `base` that has it" if workspace.branch else "")
    )


def _first_tree(trees: Trees, workspace: Workspace) -> str:
    if workspace.branch:
        return trees.tree_of(base_commit(trees.repository, workspace))
    return take_snapshot(trees).tree
