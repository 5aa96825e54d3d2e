"""A pipeline's `[workspace]`: refusing one that cannot work, and setting it up for a run."""

import os
import shutil
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from driver.pipeline.model import Pipeline
from driver.programs.environment import user_home
from driver.runs.history import RunHistory
from driver.stages.kinds.registry import kind_of
from driver.stages.model import Stage
from driver.stages.workplaces.base import Workplace
from driver.stages.workplaces.in_place import InPlace
from driver.stages.workplaces.on_branch import OnBranch
from driver.stages.workplaces.on_followed_branch import OnFollowedBranch
from driver.store.delivery import read_delivery
from driver.store.folder import RunFolder
from driver.workspace import ways_back
from driver.workspace.branch import (
    Branch,
    base_commit,
    name_of_base,
    require_a_whole_checkout,
    source_of,
)
from driver.workspace.checkout import Checkout
from driver.workspace.copy import root_to_copy
from driver.workspace.git import OLDEST, OLDEST_FOR_MERGES, GitError, require_version
from driver.workspace.model import Workspace
from driver.workspace.refs import BRANCHES, Refs, read_refs
from driver.workspace.repository import Repository
from driver.workspace.site import Site, site_of, why_not_mounted
from driver.workspace.tracker import tracked_folder
from engines.request import ConfigError


class Base(NamedTuple):
    """What a branch starts from."""

    name: str
    commit: str


class Seen(NamedTuple):
    """A repository, and its branches at the time."""

    source: Repository
    refs: Refs


def validate_workspace(
    pipeline: Pipeline, stages: list[Stage], folder: RunFolder, seen: dict[Path, Seen] | None = None
) -> Repository | None:
    """Returns the repository that gets the branch, if one does. Raises ConfigError. It blocks.

    Pipelines that are validated together share `seen`, so that git is asked once for each `cwd`.
    """
    workspace = pipeline.workspace()
    if not workspace.branch:
        _validate_in_place(workspace, stages, folder)
        return None
    cwds = [stage.cwd or Path() for stage in stages]
    seen = {} if seen is None else seen
    earlier = seen.get(cwds[0])
    source = earlier.source if earlier else source_of(cwds[0], folder)
    delivered = read_delivery(folder.delivery(pipeline.id_in(stages[0]))).commits
    try:
        if pipeline.harness:
            pipeline.harness.make_room(source.root, workspace.branch)
            earlier = None  # that may have removed a branch
        refs = earlier.refs if earlier else read_refs(source, BRANCHES)
        seen[cwds[0]] = Seen(source, refs)
        own = delivered.get(workspace.branch, [])
        if pipeline.follows and pipeline.follows.replaces:
            own = [*own, pipeline.follows.replaces]
        Branch(source, workspace.branch).require_free(refs, own)
        require_a_whole_checkout(source, base_commit(source, workspace, refs), cwds)
        site = site_of(workspace, source, folder.checkout("any"))
        for stage in stages:
            if _merges_checkouts(stage):
                require_version(
                    OLDEST_FOR_MERGES, f"stage {stage.label!r}, which merges its parts,"
                )
            _refuse_ways_back_from_a_checkout(stage, site, stages)
    except GitError as error:
        raise ConfigError(f"branch: {error}") from None
    return source


def planned_base(pipeline: Pipeline, folder: RunFolder, *, fresh: bool) -> Base | None:
    """What the branch would start from. A run that has begun keeps its own. It blocks."""
    workspace, stages = pipeline.workspace(), pipeline.stages()
    if not workspace.branch:
        return None
    earlier = read_delivery(folder.delivery(pipeline.id_in(stages[0])))
    if earlier.base and earlier.base_commit and not fresh:
        return Base(earlier.base, earlier.base_commit)
    source = source_of(stages[0].cwd or Path(), folder)
    commit = base_commit(source, workspace)
    return Base(name_of_base(source, workspace, commit), commit)


def open_workspace(
    pipeline: Pipeline, stages: list[Stage], history: RunHistory, source: Repository | None
) -> tuple[Pipeline, Workplace]:
    """With a branch, the pipeline that it returns has its paths in the checkout. It blocks.

    `source` is what `validate_workspace` gave, if that has just been called.
    """
    workspace, folder, name = pipeline.workspace(), history.folder, pipeline.id_in(stages[0])
    if not workspace.branch:
        journals = [history.journal(stage.label) for stage in stages]
        return pipeline, InPlace(folder, journals, reset=workspace.resets)
    source = source or source_of(stages[0].cwd or Path(), folder)
    site = site_of(workspace, source, folder.checkout(name))
    if pipeline.follows:
        return replace(pipeline, site=site), OnFollowedBranch(folder, name, site, pipeline.follows)
    return replace(pipeline, site=site), OnBranch(folder, name, site)


def follow_a_move_with_parts(name: str | None, stages: list[Stage], history: RunHistory) -> None:
    """Tells the parts' checkouts where their objects are now, so that recovery can read them."""
    folder = history.folder
    for stage in (each for each in stages if kind_of(each).has_parts):
        paths = [folder.part_checkout(name, part.label) for part in history.parts_of(stage.label)]
        for path in filter(os.path.isdir, paths):
            with suppress(OSError):  # the stage says so itself when it runs
                source = tracked_folder(stage.cwd or Path(), folder, also_outside_git=False)
                if source:
                    site = Site(Workspace(branch="part"), source, path)
                    Checkout(site, folder).recover()


def _merges_checkouts(stage: Stage) -> bool:
    kind = kind_of(stage)
    return kind.has_parts and kind.writes()


def _validate_in_place(workspace: Workspace, stages: list[Stage], folder: RunFolder) -> None:
    if workspace.resets:
        _require_tracking(stages)
    with_checkouts = [stage for stage in stages if _merges_checkouts(stage)]
    for key in ("setup", "copy"):
        if getattr(workspace, key) and not with_checkouts:
            raise ConfigError(f"`{key}` goes with `branch`, or with a stage whose parts write")
    for stage in stages:
        if stage in with_checkouts:
            site = site_of(workspace, _repository_for_parts(stage, folder), folder.checkout("any"))
            _refuse_ways_back_from_a_checkout(stage, site, stages)
            continue
        if stage.needs_tracking:
            _require_git_to_track(stage, folder)
        needs_the_old_code = stage.must_fix or stage.allow_failing
        if needs_the_old_code or any(check.on_copy or check.overlay for check in stage.check):
            _refuse_ways_back_from_a_copy(stage, workspace, folder)


def _repository_for_parts(stage: Stage, folder: RunFolder) -> Repository:
    cwd, key = stage.cwd or Path(), kind_of(stage).key
    where = f"stage {stage.label!r}: each part of a `{key}` that writes needs a checkout"
    try:
        require_version(OLDEST_FOR_MERGES, "merging them")
        found = os.path.isdir(cwd) and tracked_folder(cwd, folder, also_outside_git=False)
    except GitError as error:
        raise ConfigError(f"{where}: {error}") from None
    if not found:
        raise ConfigError(
            f'{where}, and {cwd} is in no git repository. Make one, or write access = "read"'
        )
    return found


def _require_git_to_track(stage: Stage, folder: RunFolder) -> None:
    try:
        require_version(OLDEST, "tracking them")
        if os.path.isdir(stage.cwd or Path()):
            tracked_folder(stage.cwd or Path(), folder, also_outside_git=False)
    except GitError as error:
        raise ConfigError(
            f"stage {stage.label!r} expects changes, which only git can see: {error}. Put that "
            "right, or turn `expect_changes` off (--no-expect-changes)"
        ) from None


def _refuse_ways_back_from_a_checkout(stage: Stage, site: Site, stages: list[Stage]) -> None:
    why = _programs_of(stage) and why_not_mounted(site.workspace)
    if not why:
        return
    root = site.source.root
    found = list(ways_back.among_files(root, [root / path for path in site.copied]))
    installs = bool(site.workspace.setup) or not all(kind_of(each).asks_a_model for each in stages)
    # Those in the project are not given to the checkout, and so lead nowhere.
    outside = [path for path in _environments_of(stage, installs) if not path.is_relative_to(root)]
    found += ways_back.in_environments(root, outside)
    found += [] if installs else ways_back.above_a_checkout(root, site.checkout)
    if found:
        raise ConfigError(
            f"the checkout cannot stand at the project's own path ({why}), and its checks would "
            f"test your own folder: {found[0]}. Leave that out, and have `setup` (--setup) install "
            "the project in the checkout"
        )


def _refuse_ways_back_from_a_copy(stage: Stage, workspace: Workspace, folder: RunFolder) -> None:
    why = why_not_mounted(workspace)
    if not why or not os.path.isdir(stage.cwd or Path()):
        return
    root = root_to_copy(stage.cwd or Path(), folder)
    environments = _environments_of(stage, installs=False)
    found = chain(
        ways_back.in_environments(root, environments), ways_back.among_files(root, [root])
    )
    first = next(found, None)
    if first:
        raise ConfigError(
            f"stage {stage.label!r}: a check's copy cannot stand at the project's own path "
            f"({why}), and the check would test your own folder: {first}. Work on a `branch`, "
            "and have `setup` install the project there"
        )


def _programs_of(stage: Stage) -> list[str]:
    return [check.command[0] for check in kind_of(stage).commands() if check.command]


def _environments_of(stage: Stage, installs: bool) -> list[Path]:
    """The Python environments that its commands may use. What `installs` picks its own Python."""
    names = _programs_of(stage) if installs else [*_programs_of(stage), "python3"]
    found = [shutil.which(name, path=stage.env.get("PATH")) for name in names]
    prefixes = [Path(os.path.abspath(file)).parent.parent for file in found if file]
    return prefixes if installs else [*prefixes, user_home(os.environ | stage.env) / ".local"]


def _require_tracking(stages: list[Stage]) -> None:
    for stage in stages:
        if any(rung.track_changes is False for rung in kind_of(stage).rungs()):
            raise ConfigError(f"stage {stage.label!r}: `reset` needs `track_changes`")
