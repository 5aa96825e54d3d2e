"""A throwaway folder at some other tree, in which the checks can be run for comparison.

Beside a checkout it is another clean checkout. Beside the user's own folder it is a copy, since
checks there see all of the user's ignored files. Either is mounted at the user's own path.
Everything here blocks, and raises OSError.
"""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from driver.paths import files_below, is_direct, is_plain_folder
from driver.process.leftovers import remove
from driver.process.view import Mount, View, why_no_mounts
from driver.store.folder import RunFolder
from driver.store.rows import Checkpoint
from driver.workspace.checkout import Checkout
from driver.workspace.copy import copy_for_a_check
from driver.workspace.git import users_git
from driver.workspace.ignored import is_cache, is_dependencies, is_held_back
from driver.workspace.repository import Repository
from driver.workspace.restore import set_exactly
from driver.workspace.site import Site
from driver.workspace.snapshot import take_snapshot
from driver.workspace.supplies import SMALL_FILES, Supplies, ignored_paths, is_large
from driver.workspace.trees import open_trees


def checkout_in(
    scratch: Path, site: Site, folder: RunFolder, supplies: Supplies, state: Checkpoint
) -> View:
    """A clean checkout, with the ignored files that the site's own is given."""
    checkout = Checkout(site._replace(checkout=scratch / site.checkout.name), folder, supplies)
    checkout.put_at(state, clean_git=True)
    view = checkout.view()
    # With no mounts, paths have been turned towards the site's checkout, and are now turned again.
    return view if view.is_mounted else replace(view, at=str(site.checkout))


def copy_in(
    scratch: Path,
    repository: Repository,
    folder: RunFolder,
    tree: str,
    *,
    left_out: Sequence[str],
    is_mounted: bool,
) -> View:
    """A copy of the user's folder, with its files as the tree has them, less those `left_out`."""
    root = repository.root
    layers = _layers_for_large_folders(scratch, repository, folder) if is_mounted else []
    with open_trees(repository, folder) as trees:
        now = take_snapshot(trees)
        changed = [Path(os.fsdecode(edit.path)) for edit in trees.edits(now.tree, tree)]
    view = copy_for_a_check(View(str(root), str(root), "", layers, is_mounted), scratch)
    copy = Path(view.folder)
    for path in (*map(Path, left_out), *(each.parent / "__pycache__" for each in changed)):
        # Python would take a cached file for the new one if their sizes and seconds were the same.
        if is_direct((copy / path).parent):
            remove(copy / path)
    with open_trees(replace(repository.with_lfs(), root=copy), folder) as trees:
        set_exactly(trees, now, tree)
    for path in changed:  # so that a build tool takes each for newer than its output
        with suppress(OSError):
            os.utime(copy / path, ns=(time.time_ns(), time.time_ns()), follow_symlinks=False)
    return view


def ignored_files_since(repository: Repository, folder: RunFolder, moment: float) -> list[str]:
    """The ignored files that were written after it, but for packages, build output and caches."""
    root, found = repository.root, []
    for entry in (root / path for path in _ignored_in(repository, folder)):
        files = [] if is_dependencies(entry) or is_held_back(entry) else _first_files_at(entry)
        for file in files:
            with suppress(OSError):
                if file.lstat().st_ctime > moment and not is_cache(file):
                    found.append(str(file.relative_to(root)))
    return found


def _layers_for_large_folders(
    scratch: Path, repository: Repository, folder: RunFolder
) -> list[Mount]:
    """An ignored folder of data or build output may be far too large to copy."""
    layers = []
    for path in _ignored_in(repository, folder):
        entry = repository.root / path
        if is_plain_folder(entry) and is_large(entry):
            layers.append(Mount("layer", str(path), []))
    trial = [Mount("layer", "trial", [str(repository.root / each.path)]) for each in layers[:1]]
    return layers if trial and why_no_mounts(scratch, trial) is None else []


def _ignored_in(repository: Repository, folder: RunFolder) -> list[Path]:
    if repository.git_dir:
        return ignored_paths(repository.root, users_git(repository.root), folder)
    with open_trees(repository, folder) as trees:
        return ignored_paths(repository.root, trees.git, folder)


def _first_files_at(entry: Path) -> list[Path]:
    if not is_plain_folder(entry):
        return [entry]
    return list(islice(files_below(entry), SMALL_FILES + 1))
