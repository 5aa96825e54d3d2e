"""The guard for `protect`. A sandbox stops such a write, but not every turn has one."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from driver.checks.finding import Finding
from driver.paths import absolute
from driver.record.result import TurnResult
from driver.runs.state import StageState
from driver.stages.context import RunContext
from driver.stages.prepared import PreparedStage
from driver.words import some_of
from driver.workspace.git import users_git
from driver.workspace.ignored import is_cache
from driver.workspace.tracker import tracked_folder
from engines.grant import lies_in

_NAME = "protect"


def check(
    stage: PreparedStage, state: StageState, context: RunContext, turn: TurnResult
) -> Finding | None:
    """None if nothing that is protected has changed."""
    written = stage.rungs[state.tries[-1].step.rung].protect
    if not written:
        return None
    # The turn may have put a link in a protected path's place.
    paths = [absolute(path, stage.cwd) for path in written]
    paths += [Path(os.path.normpath(stage.cwd / path)) for path in written]
    changes, root = context.workplace.changes(stage, state), _root_of(stage, context)
    files = changes.files if changes else []
    changed = [file.path for file in files if lies_in(root / file.path, paths)]
    if changed:
        why = "These files are protected. Put them back as they were, and leave them alone"
        return Finding(_NAME, "fail", f"{why}: {some_of(changed)}")
    if turn.write_boundary == "enforced":
        return None
    unseen = [path for path in set(paths) if not (changes and _is_tracked(path, root, stage))]
    began_at = _work_began_at(state)
    touched = sorted(str(file) for path in unseen for file in _touched_since(path, began_at))
    if touched:
        why = (
            "these protected files changed during a turn, and no snapshot holds them. Put them "
            "back, and run it again with --fresh"
        )
        return Finding(_NAME, "error", f"{why}: {some_of(touched)}")
    return None


def _root_of(stage: PreparedStage, context: RunContext) -> Path:
    """The folder from which the stage's changes are named."""
    if stage.site:
        return stage.site.checkout
    repository = tracked_folder(stage.cwd, context.folder, also_outside_git=False)
    return repository.root if repository else stage.cwd


def _is_tracked(path: Path, root: Path, stage: PreparedStage) -> bool:
    """Whether a change at this path would be among the stage's changes, if it arrived at all."""
    if not path.is_relative_to(root):
        return False
    if stage.in_checkout or path == root or not os.path.exists(root / ".git"):
        return True
    return not users_git(root).run("check-ignore", "--", path, may_say_no=True)


def _work_began_at(state: StageState) -> float:
    """When the turns began that no check has followed yet. A check may write where it likes."""
    began_at = state.start.at if state.start else math.inf
    for earlier, tried in pairwise(state.tries):
        if earlier.check and tried.turn and tried.turn.started_at:
            began_at = tried.turn.started_at
    return began_at


def _touched_since(path: Path, moment: float) -> Iterator[Path]:
    """By the time of each file's last change, which no program can set back."""
    for file in _files_at(path):
        with suppress(OSError):
            if os.lstat(file).st_ctime > moment:
                yield file


def _files_at(path: Path) -> Iterator[Path]:
    """A folder stands for the files that were removed from it, unless a cache has changed it."""
    if not os.path.isdir(path):
        yield path
    for parent, folders, files in os.walk(path):
        caches = {name for name in (*folders, *files) if is_cache(Path(parent, name))}
        folders[:] = [name for name in folders if name not in caches]
        yield from (Path(parent, name) for name in files if name not in caches)
        if not caches:
            yield Path(parent)
