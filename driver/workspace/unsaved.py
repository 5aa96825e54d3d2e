"""Whether a checkout or a snapshot holds work that exists nowhere else. It changes no file."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from driver.paths import is_plain_folder
from driver.record.changes import Span
from driver.store.folder import RunFolder
from driver.workspace.git import Git, git_of_checkout, revisions, users_git
from driver.workspace.repository import Repository
from driver.workspace.side_work import tips_in
from driver.workspace.snapshot import snapshot_holding, take_snapshot
from driver.workspace.tracker import tracked_folder
from driver.workspace.trees import SUBMODULE, Trees, open_trees, shown
from engines.grant import lies_in

_COMMITS_SEARCHED = 100_000
_DAMAGED = re.compile(r"\.damaged-[0-9a-f]+$")


def has_unsaved_work(checkout: Path, folder: RunFolder) -> bool:
    """False only if the user has committed just these files, and nothing was put aside there.

    Ignored files do not count. Where git cannot tell, the work is taken to be unsaved.
    """
    try:
        repository, users = _repositories_of(checkout, folder)
        with _apart_from_the_run(repository) as trees:
            now = take_snapshot(trees)
        if now.left_out or _has_work_put_aside(checkout, users):
            return True
        return not _is_committed(now.tree, users)
    except (OSError, ValueError):
        return True


def is_a_needless_copy(checkout: Path, folder: RunFolder) -> bool:
    """Whether it is a damaged checkout that was replaced, and the user has each of its files.

    Its files may be half way between two states, which no commit has, so each counts by itself. Its
    index may be what is damaged, and is not read.
    """
    if not _DAMAGED.search(checkout.name) or not is_plain_folder(checkout):
        return False
    try:
        repository, users = _repositories_of(checkout, folder)
        with _apart_from_the_run(replace(repository, git_dir=None)) as trees:
            now = snapshot_holding(trees, git_of_checkout(checkout).object_of("HEAD"))
            files = {entry.blob: path for path, entry in trees.entries(now.tree).items()}
        if now.left_out or _has_work_put_aside(checkout, users):
            return False
        return not _never_committed(files, users)
    except (OSError, ValueError):
        return False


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
    if found.git_dir:
        replaced = _never_committed(replaced, users_git(found.root))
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


def _never_committed(paths: dict[bytes, bytes], git: Git) -> dict[bytes, bytes]:
    """Those of these blobs that are neither in a repository's index nor in its history."""
    options = ("--objects", "--no-object-names", "--missing=allow-any", "--indexed-objects")
    # The last commit nearly always has them, and reading the whole history is slow.
    for commits in (1, _COMMITS_SEARCHED):
        if paths:
            listed = git.run("rev-list", *options, "--all", f"--max-count={commits}")
            paths = _less(paths, set(listed.split()))
    return paths


@contextmanager
def _apart_from_the_run(repository: Repository) -> Iterator[Trees]:
    """Trees whose new objects go to a folder that is thrown away."""
    with (
        tempfile.TemporaryDirectory(prefix="turn-driver-look-") as name,
        open_trees(repository, RunFolder(Path(name))) as trees,
    ):
        yield trees


def _repositories_of(checkout: Path, folder: RunFolder) -> tuple[Repository, Git]:
    """The checkout's own, and git in the user's repository, from which it borrows objects."""
    git_dir = checkout / ".git"
    borrowed = map(Path, (git_dir / "objects/info/alternates").read_text().splitlines())
    own = [folder.root, folder.checkouts]
    # Unpacking raises ValueError if there is none.
    users_objects, *_ = [path for path in borrowed if path.is_absolute() and not lies_in(path, own)]
    repository = Repository(
        root=checkout,
        git_dir=git_dir,
        excludes=(git_dir / "info/exclude").read_bytes(),
        more_objects=(users_objects, folder.objects, git_dir / "objects"),
    )
    return repository, users_git(users_objects.parent).using(GIT_DIR=users_objects.parent)


def _has_work_put_aside(checkout: Path, users: Git) -> bool:
    """Whether it has a stash or a ref with commits that neither its files nor the user has."""
    tips = [tip for ref, tip in tips_in(checkout).items() if not ref.startswith("refs/remotes/")]
    own = revisions(tips, [*users.refs().values(), "HEAD"])
    return bool(git_of_checkout(checkout).run("rev-list", "-n1", "--stdin", stdin=own))


def _is_committed(tree: str, git: Git) -> bool:
    """A tree that no ref leads to does not count, since git's own clean-up removes it."""
    listed = git.text("rev-list", "--all", "--format=%T", f"--max-count={_COMMITS_SEARCHED}")
    return tree in listed.split("\n")
