"""The guard against leaks: a credential, a `.env` file, or a file that git would have encrypted.

In a checkout all of the work is about to be committed. In place the driver commits nothing, but the
user soon will, and the agent may have done so.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from driver.checks.credentials import credentials_of
from driver.checks.finding import Finding
from driver.runs.state import StageState
from driver.secrets.credentials import telling_parts
from driver.secrets.in_files import is_env_file, secrets_in_file
from driver.stages.prepared import PreparedStage
from driver.store.folder import RunFolder
from driver.words import some_of
from driver.workspace.additions import (
    Additions,
    NewFile,
    Sighting,
    additions_of,
    needing_a_filter,
    sightings,
)
from driver.workspace.changes import joined
from driver.workspace.git import users_git
from driver.workspace.refs import refs_of
from driver.workspace.site import Site
from driver.workspace.tracker import tracked_folder
from driver.workspace.trees import Trees, open_trees, shown

_ALWAYS_PRIVATE = re.compile(r"\.env((\..+)?\.local)?")
_CREDENTIAL = (
    "These hold a key, a token or a password, which must never be committed. Take the value out, "
    "and have the code read it from the environment"
)
_ENV_FILE = "A `.env` file must never be committed. Leave these out of your change"
_FILTER = (
    "These need a git filter of the user's that cannot be run here, so they would be committed in "
    "clear. Undo what you did to them"
)
_REWRITE = "Undo your own commits with `git reset --soft`, since they hold what follows. "


def check(stage: PreparedStage, state: StageState, folder: RunFolder) -> Finding | None:
    """None if the work holds nothing that must not be committed."""
    if stage.site and stage.in_checkout:
        return _check_in_checkout(stage, stage.site, state, folder)
    return _check_in_place(stage, state, folder)


def _check_in_checkout(
    stage: PreparedStage, site: Site, state: StageState, folder: RunFolder
) -> Finding | None:
    assert state.checkpoint
    base, head, tree = state.base, state.checkpoint.head, state.checkpoint.tree
    with open_trees(replace(site.source.with_lfs(), root=site.checkout), folder) as trees:
        commits = []
        if head != base:  # the agent may have merged the user's other branches
            commits = trees.commits_in(head, [base, *refs_of(site.source).values()])
        shared = _without(trees, base, _private_paths(stage, site.source.root))
        additions = additions_of(trees, shared, commits, trees.edits(head, tree))
        if head != base and not commits:
            additions.bases.append(head)
        in_clear = needing_a_filter(trees, additions.files, [base, head, tree])
        return _objection(_FILTER, in_clear) or _secrets_among(trees, additions, stage)


def _check_in_place(stage: PreparedStage, state: StageState, folder: RunFolder) -> Finding | None:
    spans = [span for span in state.spans if span]
    if state.start is None or not spans:
        return None
    repository = tracked_folder(stage.cwd, folder, also_outside_git=False)
    if repository is None:
        return None
    # Nothing has noted where `HEAD` was, so the agent's commits are known by their time.
    since = f"--max-age={int(state.start.at)}"
    # Git's times are whole seconds, so the user's own last commit may seem as new.
    others = ("--remotes", *filter(None, [state.start.head]))
    asked = ("rev-list", since, "--ignore-missing", "HEAD", "--not", *others, "--")
    git = users_git(repository.root).literal()
    commits = git.text(*asked).split()
    with open_trees(repository, folder) as trees:
        span, private = joined(trees, spans), _private_paths(stage, repository.root)
        # A `.env` file is where a secret belongs, as long as git does not track it.
        edits = [
            edit
            for edit in trees.edits(span.before, span.after)
            if not is_env_file(shown(edit.path))
            or git.run("ls-files", "--", os.fsdecode(edit.path))
        ]
        shared = _without(trees, span.before, private)
        return _secrets_among(trees, additions_of(trees, shared, commits, edits), stage)


def _secrets_among(trees: Trees, additions: Additions, stage: PreparedStage) -> Finding | None:
    env_files = [file for file in additions.files if _is_a_new_env_file(trees, file, additions)]
    if env_files:
        return _objection(_ENV_FILE, env_files)
    credentials = credentials_of(stage.rungs, stage.written_checks, stage.project_secrets)
    return _objection(_CREDENTIAL, sightings(trees, additions, credentials))


def _is_a_new_env_file(trees: Trees, file: NewFile, additions: Additions) -> bool:
    """Projects do commit such files as `.env.test`, so those count only with a secret in them."""
    path = Path(os.fsdecode(file.path))
    if not is_env_file(path):
        return False
    git = trees.git.literal()
    if any(git.run("ls-tree", base, "--", path) for base in additions.bases):
        return False
    if _ALWAYS_PRIVATE.fullmatch(path.name):
        return True
    text = trees.read(file.entry).decode(errors="replace")
    return any(map(telling_parts, secrets_in_file(path, text)))


def _private_paths(stage: PreparedStage, root: Path) -> list[bytes]:
    inside = [file for file in stage.project_secrets.files if file.is_relative_to(root)]
    return [os.fsencode(file.relative_to(root)) for file in inside]


def _without(trees: Trees, tree: str, paths: list[bytes]) -> str:
    """A snapshot holds a `.env` that git neither tracks nor ignores, which does not share it."""
    return trees.with_entries(tree, dict.fromkeys(paths))


def _objection(why: str, found: Sequence[NewFile | Sighting]) -> Finding | None:
    if not found:
        return None
    places = {shown(each.path) if each.path else "the message of a commit" for each in found}
    rewrite = _REWRITE if any(each.is_committed for each in found) else ""
    return Finding("secrets", "fail", f"{rewrite}{why}: {some_of(sorted(places))}")
