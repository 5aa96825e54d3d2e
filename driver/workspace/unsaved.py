"""Whether a kept checkout holds work that exists nowhere else. It changes nothing there."""

import os
import tempfile
from pathlib import Path

from msgspec.structs import replace

from driver.store.folder import RunFolder
from driver.workspace.repository import Repository
from driver.workspace.snapshot import take_snapshot
from driver.workspace.trees import open_trees


def has_unsaved_work(checkout: Path, folder: RunFolder) -> bool:
    """False only if the user's repository has a tree of just these files, less the ignored."""
    git_dir = checkout / ".git"
    try:
        borrowed = map(Path, (git_dir / "objects/info/alternates").read_text().splitlines())
        users = tuple(path for path in borrowed if not path.is_relative_to(folder.run_dir))
        everything = (*users, folder.objects, git_dir / "objects")
        excludes = (git_dir / "info/exclude").read_bytes()
        repository = Repository(
            root=checkout, git_dir=git_dir, excludes=excludes, more_objects=everything
        )
        with tempfile.TemporaryDirectory(prefix="turn-driver-look-") as name:
            with open_trees(repository, RunFolder(Path(name, "now"))) as trees:
                now = take_snapshot(trees)
            theirs = replace(repository, more_objects=tuple(filter(os.path.isdir, users)))
            with open_trees(theirs, RunFolder(Path(name, "theirs"))) as trees:
                is_theirs = trees.git.exit_code("cat-file", "-e", now.tree, most=1) == 0
    except (OSError, ValueError):
        return True
    return bool(now.left_out) or not is_theirs
