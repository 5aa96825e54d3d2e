"""Writing the files of a new checkout, and telling whether its submodules are still as written."""

import os
from pathlib import Path

from msgspec.structs import replace

from driver.store.folder import RunFolder
from driver.workspace.git import GitError
from driver.workspace.gitdir import Head, write_git_dir
from driver.workspace.refs import Refs, read_refs
from driver.workspace.repository import Repository, find_repository
from driver.workspace.snapshot import forget_indexes, take_snapshot
from driver.workspace.submodules import Submodule, submodules_in
from driver.workspace.trees import open_trees


def populate(
    root: Path, source: Repository, folder: RunFolder, head: Head, tree: str, refs: Refs
) -> None:
    """Fills an empty folder. Its index holds the tree, so that git lists every file of it."""
    write_git_dir(root / ".git", source, head, refs)
    with open_trees(replace(source, root=root), folder) as trees:
        trees.check_out(tree, root / ".git/index")
    for submodule in _submodules_of(root, source, folder, tree):
        if submodule.source and submodule.is_available():
            inner, commit = submodule.source.with_lfs(), submodule.commit
            with open_trees(inner, folder) as trees:
                its_tree = trees.tree_of(commit)
            place, its_head = root / submodule.path, Head(None, commit)
            populate(place, inner, folder, its_head, its_tree, read_refs(inner))


def all_submodules(root: Path, source: Repository, folder: RunFolder, tree: str) -> list[Submodule]:
    """Those of a checkout at any depth, with their paths from its root."""
    found = []
    for outer in _submodules_of(root, source, folder, tree):
        found.append(outer)
        if outer.source and outer.is_available():
            inner = all_submodules(root / outer.path, outer.source, folder, outer.commit)
            found += [each._replace(path=outer.path / each.path) for each in inner]
    return found


def is_as_committed(root: Path, submodule: Submodule, folder: RunFolder) -> bool:
    """Whether the checkout has that submodule's files just as its commit does, or none of them."""
    place = root / submodule.path
    if not place.is_dir() or not os.listdir(place):
        return True
    try:
        own = find_repository(place)
        if own is None or own.root != place:
            return False
        # A commit that only this checkout has could not be delivered.
        source = submodule.source or own
        repository = replace(source.with_lfs(), root=place, git_dir=own.git_dir)
        with open_trees(repository, folder) as trees:
            now = take_snapshot(trees)
            has_unread_files = any(not path.endswith(b"/") for path in now.left_out)
            return now.tree == trees.tree_of(submodule.commit) and not has_unread_files
    except GitError:
        return False
    finally:
        forget_indexes(folder, place)


def _submodules_of(root: Path, source: Repository, folder: RunFolder, tree: str) -> list[Submodule]:
    if not os.path.exists(root / ".gitmodules"):
        return []
    with open_trees(source, folder) as trees:
        return submodules_in(trees.git, tree, source.root)
