"""Whether a kept checkout holds work that exists nowhere else. It changes nothing there."""

import tempfile
from pathlib import Path

from driver.store.folder import RunFolder
from driver.workspace.git import users_git
from driver.workspace.repository import Repository
from driver.workspace.snapshot import Snapshot, take_snapshot
from driver.workspace.trees import open_trees

_COMMITS_SEARCHED = 100_000


def has_unsaved_work(checkout: Path, folder: RunFolder) -> bool:
    """False only if the user has committed just these files, and nothing was put aside there.

    Ignored files do not count. Where git cannot tell, the work is taken to be unsaved.
    """
    try:
        alternates = (checkout / ".git/objects/info/alternates").read_text()
        borrowed = filter(Path.is_absolute, map(Path, alternates.splitlines()))
        users_objects = next(path for path in borrowed if not path.is_relative_to(folder.run_dir))
        now = _snapshot(checkout, (users_objects, folder.objects))
        if now.left_out or _has_work_put_aside(checkout, users_objects.parent):
            return True
        return not _is_committed(now.tree, users_objects.parent)
    except (OSError, ValueError, StopIteration):
        return True


def _snapshot(checkout: Path, borrowed: tuple[Path, ...]) -> Snapshot:
    git_dir = checkout / ".git"
    repository = Repository(
        root=checkout,
        git_dir=git_dir,
        excludes=(git_dir / "info/exclude").read_bytes(),
        more_objects=(*borrowed, git_dir / "objects"),
    )
    with (
        tempfile.TemporaryDirectory(prefix="turn-driver-look-") as name,
        open_trees(repository, RunFolder(Path(name))) as trees,
    ):
        return take_snapshot(trees)


def _has_work_put_aside(checkout: Path, users_git_dir: Path) -> bool:
    """Whether it has a stash or a branch with commits that neither its files nor the user has."""
    users = users_git(users_git_dir).using(GIT_DIR=users_git_dir)
    known = users.run("for-each-ref", "--format=^%(objectname)")
    git = users_git(checkout).using(GIT_DIR=checkout / ".git")
    own = git.run("for-each-ref", "--format=%(objectname)", "refs/heads", "refs/stash")
    return bool(git.run("rev-list", "-n1", "--stdin", stdin=own + known + b"^HEAD\n"))


def _is_committed(tree: str, git_dir: Path) -> bool:
    """A tree that no ref leads to does not count, since git's own clean-up removes it."""
    git = users_git(git_dir).using(GIT_DIR=git_dir)
    listed = git.text("rev-list", "--all", "--format=%T", f"--max-count={_COMMITS_SEARCHED}")
    return tree in listed.split("\n")
