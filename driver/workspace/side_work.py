"""Commits that were made in a checkout and are not on their way to the user's branch.

A stash, a side branch or a tag lives in the checkout's own `.git`, which is written anew for each
stage and removed at the end. So just before that, such commits go into a git bundle in the run
folder. A bundle needs only commits that the user has, and their repository gains no stray ref.
"""

import hashlib
import logging
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from driver.private_files import make_private_folder
from driver.store.folder import RunFolder
from driver.workspace.git import GitError, git_of_checkout, revisions, users_git
from driver.workspace.refs import refs_of
from driver.workspace.repository import Repository
from driver.workspace.trees import Trees, open_trees

_STASH = "refs/stash"
_FETCHED = "refs/remotes/"

log = logging.getLogger("driver")


def tips_in(root: Path) -> dict[str, str]:
    """The object of each ref of this checkout. Each stash and a detached HEAD get a ref's name."""
    git = git_of_checkout(root)
    tips = git.refs()
    if tips.pop(_STASH, None):
        stashes = git.text("rev-list", "--walk-reflogs", _STASH).split()
        tips |= {f"refs/stashes/{number}": commit for number, commit in enumerate(stashes)}
    head = git.object_of("HEAD")
    if head and head not in tips.values():
        tips["refs/detached/HEAD"] = head
    return tips


def has_own_objects(root: Path) -> bool:
    """Whether git has written any object in this checkout."""
    objects = root / ".git/objects"
    return any(objects.glob("[0-9a-f][0-9a-f]/*")) or any(objects.glob("pack/*.pack"))


def keep_side_work(root: Path, source: Repository, folder: RunFolder, held: Sequence[str]) -> None:
    """Bundles the commits of the checkout at `root` that would go with its `.git`, and says so.

    Args:
        root: A checkout, or a submodule of one.
        source: The user's repository that it was made from.
        folder: The run's.
        held: Commits whose history is kept in some other way.

    Raises:
        OSError: The bundle could not be written, so the `.git` must stay.
    """
    if not has_own_objects(root):
        return  # nothing was ever committed here, which is the usual case
    try:
        tips = tips_in(root)
    except GitError:  # the agent has wrecked the `.git`, and no ref can be read
        return
    fetched = [tip for ref, tip in tips.items() if ref.startswith(_FETCHED)]
    # A checkout starts with copies of the user's refs, and those are no work of its own.
    new = set(users_git(source.root).lacking(tips.values()))
    tips = {ref: tip for ref, tip in tips.items() if tip in new}
    repository = replace(source, more_objects=(*source.more_objects, root / ".git/objects"))
    with open_trees(repository, folder) as trees:
        tips = {ref: tip for ref, tip in tips.items() if trees.commits_in(tip, [*held, *fetched])}
        if not tips:
            return
        name = hashlib.sha256(os.fsencode(str(tips))).hexdigest()[:12]
        bundle = folder.kept / f"commits-{name}.bundle"
        _write_bundle(trees, tips, bundle)
    names = ", ".join(ref.removeprefix("refs/").removeprefix("heads/") for ref in tips)
    fetch = ["git", "-C", str(source.root), "fetch", str(bundle), f"refs/*:refs/kept/{name}/*"]
    words = "commits that are not delivered (%s) are kept in a bundle. To get them: %s"
    log.warning(words, names, shlex.join(fetch))


def _write_bundle(trees: Trees, tips: dict[str, str], bundle: Path) -> None:
    """It holds what the user's refs do not lead to. It is whole or not there."""
    for ref, tip in tips.items():
        trees.git.run("update-ref", ref, tip)
    # Git 2.30 takes a bundle's limits only as arguments, so the user's many refs are cut down.
    asked = revisions(tips.values(), refs_of(trees.repository).values())
    listed = trees.git.text("rev-list", "--boundary", "--stdin", stdin=asked).split()
    limits = [f"^{line[1:]}" for line in listed if line.startswith("-")]
    partial = trees.scratch / "bundle"
    trees.git.run("bundle", "create", "-q", partial, *tips, *limits)
    partial.chmod(0o600)
    make_private_folder(bundle.parent)
    partial.replace(bundle)
