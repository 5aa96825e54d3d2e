"""A pipeline's `[workspace]`: refusing one that cannot work, and setting it up for a run."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from driver.errors import ConfigError
from driver.pipeline.written import Pipeline
from driver.stages.journal import RunHistory
from driver.stages.model import Stage, rungs_of
from driver.stages.parts import writes
from driver.stages.work.base import Work
from driver.stages.work.in_place import InPlace
from driver.stages.work.on_branch import OnBranch
from driver.store.delivery import read_delivery
from driver.store.folder import RunFolder
from driver.workspace.branch import Branch, require_a_whole_checkout, source_of
from driver.workspace.checkout import Checkout
from driver.workspace.git import GitError
from driver.workspace.model import Workspace
from driver.workspace.repository import Repository
from driver.workspace.site import Site
from driver.workspace.tracker import tracked_folder


def validate_workspace(
    pipeline: Pipeline, stages: list[Stage], folder: RunFolder
) -> Repository | None:
    """Returns the repository that gets the branch, if one does. Raises ConfigError. It blocks."""
    workspace = pipeline.workspace()
    if not workspace.branch:
        if workspace.resets:
            _require_tracking(stages)
        for stage in stages:
            if stage.has_parts and writes(stage):
                _require_a_repository(stage, folder)
        return None
    cwds = [stage.cwd or Path() for stage in stages]
    source = source_of(cwds[0], folder)
    delivered = read_delivery(folder.delivery(_name_of(pipeline, stages))).commits
    try:
        if pipeline.harness:
            pipeline.harness.make_room(source.root, workspace.branch)
        Branch(source, workspace.branch).require_free(delivered.get(workspace.branch, []))
        require_a_whole_checkout(source, workspace, cwds)
    except GitError as error:
        raise ConfigError(f"branch: {error}") from None
    return source


def open_workspace(
    pipeline: Pipeline, stages: list[Stage], history: RunHistory
) -> tuple[Pipeline, Work]:
    """With a branch, the pipeline that it returns has its paths in the checkout. It blocks."""
    workspace, folder, name = pipeline.workspace(), history.folder, _name_of(pipeline, stages)
    if not workspace.branch:
        journals = [history.journal(stage.label) for stage in stages]
        return pipeline, InPlace(folder, name, journals, reset=workspace.resets)
    site = Site(workspace, source_of(stages[0].cwd or Path(), folder), folder.checkout(name))
    return replace(pipeline, site=site), OnBranch(folder, name, site)


def follow_a_move_with_parts(name: str | None, stages: list[Stage], history: RunHistory) -> None:
    """Tells the parts' checkouts where their objects are now, so that recovery can read them."""
    folder = history.folder
    for stage in (each for each in stages if each.has_parts):
        paths = [folder.part_checkout(name, part.label) for part in history.parts_of(stage.label)]
        for path in filter(os.path.isdir, paths):
            with suppress(OSError):  # the stage says so itself when it runs
                source = tracked_folder(stage.cwd or Path(), folder, also_outside_git=False)
                if source:
                    site = Site(Workspace(branch="part"), source, path)
                    Checkout(site, folder).find_objects_again()


def _name_of(pipeline: Pipeline, stages: list[Stage]) -> str:
    return pipeline.name_in(stages[0]) or stages[0].label


def _require_a_repository(stage: Stage, folder: RunFolder) -> None:
    cwd, key = stage.cwd or Path(), "best_of" if stage.best_of else "for_each"
    where = f"stage {stage.label!r}: each part of a `{key}` that writes needs a checkout"
    try:
        found = os.path.isdir(cwd) and tracked_folder(cwd, folder, also_outside_git=False)
    except GitError as error:
        raise ConfigError(f"{where}: {error}") from None
    if not found:
        raise ConfigError(
            f'{where}, and {cwd} is in no git repository. Make one, or write access = "read"'
        )
    modules = found.root / ".gitmodules"
    if modules.is_file() and modules.read_bytes().strip():
        raise ConfigError(f"{where}, which would lack the submodules of {found.root}")


def _require_tracking(stages: list[Stage]) -> None:
    for stage in stages:
        if any(rung.track_changes is False for rung in rungs_of(stage)):
            raise ConfigError(f"stage {stage.label!r}: `reset` needs `track_changes`")
