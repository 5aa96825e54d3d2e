"""Entries of a tree that only point elsewhere, and would do harm on a branch.

A *gitlink* names a commit of another repository and holds none of its files. If that repository
exists only in the checkout, the work in it would be gone once the branch is delivered.

A rule such as `node_modules/` ignores only a folder, so git commits a symbolic link of that name.
When the user merges such a link, git removes their own ignored folder to make room for it.
"""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from driver.workspace.git import GitError, join, split, users_git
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
    gitlinks = submodules_in(trees.git.run("ls-tree", "-r", "-z", tree), trees.repository.root)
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
    stand_in = Path(tempfile.mkdtemp(dir=trees.scratch))
    for link in links:
        (stand_in / os.fsdecode(link)).mkdir(parents=True, exist_ok=True)
    for path, entry in trees.entries(tree).items():
        file = stand_in / os.fsdecode(path)
        if file.name == ".gitignore" and ".." not in file.parts and file.parent.is_dir():
            file.write_bytes(trees.read(entry))
    asked = join([b"./" + link for link in links])  # so that no name reads as a pattern
    git = trees.git.within(stand_in)
    found = git.run("check-ignore", "-z", "--no-index", "--stdin", stdin=asked, may_say_no=True)
    return [path.removeprefix(b"./") for path in split(found)]


def _is_a_link(entry: Entry | None) -> bool:
    return entry is not None and entry.mode == _SYMBOLIC_LINK


def _declared_submodules(trees: Trees, tree: str) -> list[Path]:
    """The paths for which the tree's `.gitmodules` says where they come from."""
    asked = ("-z", "--blob", f"{tree}:.gitmodules", "--no-includes", "--get-regexp", r"\.path$")
    with suppress(GitError):
        items = split(trees.git.run("config", *asked, may_say_no=True))
        return [Path(os.fsdecode(item.partition(b"\n")[2])) for item in items]
    return []


def _can_be_fetched(submodule: Submodule, checkout: Path) -> bool:
    """Whether its commit was made somewhere other than in this checkout."""
    place = checkout / submodule.path
    if submodule.is_available() or (place.is_dir() and not os.listdir(place)):
        return True
    with suppress(GitError):
        git = users_git(place).using(GIT_DIR=place / ".git")
        return bool(git.run("for-each-ref", "--contains", submodule.commit, "refs/remotes"))
    return False
