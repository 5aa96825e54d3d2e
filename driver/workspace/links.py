"""Entries of a tree that only point elsewhere, and would do harm on a branch.

A *gitlink* names a commit of another repository and holds none of its files. If that repository
exists only in the checkout, the work in it would be gone once the branch is delivered.

A rule such as `node_modules/` ignores only a folder, so git commits a symbolic link of that name.
When the user merges such a link, git removes their own ignored folder to make room for it.
"""

import os
from contextlib import suppress
from pathlib import Path

from driver.workspace.git import GitError, git_of_checkout
from driver.workspace.submodules import Submodule, submodules_in
from driver.workspace.trees import SUBMODULE, Entry, Trees

_SYMBOLIC_LINK = b"120000"


def stranded_gitlinks(trees: Trees, start: str, tree: str, checkout: Path) -> list[Path]:
    """The gitlinks that were set since `start`, and whose commits the user could not get."""
    edits = trees.edits(start, tree)
    changed = [edit.path for edit in edits if edit.after and edit.after.mode == SUBMODULE]
    if not changed:
        return []
    declared = _declared_submodules(trees, tree)
    gitlinks = submodules_in(trees.git, tree, trees.repository.root)
    return [
        gitlink.path
        for gitlink in gitlinks
        if os.fsencode(gitlink.path) in changed
        and not (gitlink.path in declared and _can_be_fetched(gitlink, checkout))
    ]


def links_for_ignored_folders(trees: Trees, start: str, tree: str) -> list[bytes]:
    """The symbolic links that are new since `start`, and stand where a folder would be ignored."""
    edits = trees.edits(start, tree)
    links = [edit.path for edit in edits if _is_a_link(edit.after) and not edit.before]
    if not links:
        return []
    # Git goes by what is on disk, so it is asked in a copy of the rules that has folders there.
    stand_in = trees.folder_of_rules(tree, ".gitignore")
    for link in links:
        (stand_in / os.fsdecode(link)).mkdir(parents=True, exist_ok=True)
    return trees.git.within(stand_in).ignored(links, "--no-index")


def _is_a_link(entry: Entry | None) -> bool:
    return entry is not None and entry.mode == _SYMBOLIC_LINK


def _declared_submodules(trees: Trees, tree: str) -> list[Path]:
    """The paths for which the tree's `.gitmodules` says where they come from."""
    with suppress(GitError):
        paths = trees.git.submodule_paths("--blob", f"{tree}:.gitmodules")
        return [Path(os.fsdecode(path)) for path in paths]
    return []


def _can_be_fetched(submodule: Submodule, checkout: Path) -> bool:
    """Whether its commit was made somewhere other than in this checkout."""
    place = checkout / submodule.path
    if submodule.is_available() or (place.is_dir() and not os.listdir(place)):
        return True
    with suppress(GitError):
        git = git_of_checkout(place)
        return bool(git.run("for-each-ref", "--contains", submodule.commit, "refs/remotes"))
    return False
