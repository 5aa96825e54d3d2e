"""Whether a checkout or a snapshot holds work that exists nowhere else. It changes no file."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from driver.record.changes import Span
from driver.store.folder import RunFolder
from driver.workspace.git import git_of_checkout, revisions, users_git
from driver.workspace.repository import Repository
from driver.workspace.side_work import tips_in
from driver.workspace.snapshot import Snapshot, take_snapshot
from driver.workspace.tracker import tracked_folder
from driver.workspace.trees import SUBMODULE, Trees, open_trees, shown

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


def overwritten_and_unsaved(
    cwd: Path, folder: RunFolder, spans: list[Span], failed: list[Span]
) -> list[str]:
    """The files whose former contents the `failed` spans replaced, and the user has nowhere.

    `spans` are all that the run changed there, in order. What one of them wrote is not the user's.
    Raises OSError if git cannot tell.
    """
    found = tracked_folder(cwd, folder, also_outside_git=False) or Repository(root=cwd)
    with _apart_from_the_run(replace(found, more_objects=(folder.objects,))) as trees:
        replaced = _users_files_replaced(trees, spans, failed)
        if replaced:
            present = trees.entries(take_snapshot(trees).tree).values()
            replaced = _less(replaced, {entry.blob for entry in present})
    # The last commit nearly always has them, and reading the whole history is slow.
    for commits in (1, _COMMITS_SEARCHED):
        if replaced and found.git_dir:
            replaced = _less(replaced, _objects_of(found, commits))
    return sorted(map(shown, replaced.values()))


def _users_files_replaced(
    trees: Trees, spans: list[Span], failed: list[Span]
) -> dict[bytes, bytes]:
    """The path that each of those blobs had."""
    replaced, written = {}, set()
    for span in spans:
        edits = trees.edits(span.before, span.after)
        for edit in edits if span in failed else ():
            if edit.before and edit.before.mode != SUBMODULE and edit.before.blob not in written:
                replaced[edit.before.blob] = edit.path
        written |= {edit.after.blob for edit in edits if edit.after}
    return replaced


def _less(paths: dict[bytes, bytes], saved: set[bytes]) -> dict[bytes, bytes]:
    return {blob: path for blob, path in paths.items() if blob not in saved}


def _objects_of(repository: Repository, commits: int) -> set[bytes]:
    """Those in its index and in that many of its latest commits."""
    options = ("--objects", "--no-object-names", "--missing=allow-any", f"--max-count={commits}")
    listed = users_git(repository.root).run("rev-list", *options, "--all", "--indexed-objects")
    return set(listed.split())


@contextmanager
def _apart_from_the_run(repository: Repository) -> Iterator[Trees]:
    """Trees whose new objects go to a folder that is thrown away."""
    with (
        tempfile.TemporaryDirectory(prefix="turn-driver-look-") as name,
        open_trees(repository, RunFolder(Path(name))) as trees,
    ):
        yield trees


def _snapshot(checkout: Path, borrowed: tuple[Path, ...]) -> Snapshot:
    git_dir = checkout / ".git"
    repository = Repository(
        root=checkout,
        git_dir=git_dir,
        excludes=(git_dir / "info/exclude").read_bytes(),
        more_objects=(*borrowed, git_dir / "objects"),
    )
    with _apart_from_the_run(repository) as trees:
        return take_snapshot(trees)


def _has_work_put_aside(checkout: Path, users_git_dir: Path) -> bool:
    """Whether it has a stash or a ref with commits that neither its files nor the user has."""
    users = users_git(users_git_dir).using(GIT_DIR=users_git_dir)
    tips = [tip for ref, tip in tips_in(checkout).items() if not ref.startswith("refs/remotes/")]
    own = revisions(tips, [*users.refs().values(), "HEAD"])
    return bool(git_of_checkout(checkout).run("rev-list", "-n1", "--stdin", stdin=own))


def _is_committed(tree: str, git_dir: Path) -> bool:
    """A tree that no ref leads to does not count, since git's own clean-up removes it."""
    git = users_git(git_dir).using(GIT_DIR=git_dir)
    listed = git.text("rev-list", "--all", "--format=%T", f"--max-count={_COMMITS_SEARCHED}")
    return tree in listed.split("\n")
