"""What tracking and a private checkout cost on a large repository."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.rig import seconds
from driver import Workspace
from driver.store.folder import RunFolder
from driver.store.rows import Checkpoint
from driver.workspace.checkout import Checkout
from driver.workspace.repository import find_repository
from driver.workspace.site import Site
from driver.workspace.tracker import Tracker
from tests.helpers import git, make_repository

FILES = 50_000


def large_repository(root):
    files = {f"p{n // 2500}/m{n // 50}/f{n}.py": f"value = {n}\n" * 40 for n in range(FILES)}
    root.mkdir()
    git(root, "init", "-q")
    git(root, "config", "gc.auto", "0")
    make_repository(root, files)
    git(root, "gc", "-q")
    time.sleep(1.1)  # git reads every file that is as young as its index
    git(root, "status", "-s")


def tracked_turn(root, folder, name):
    tracker = Tracker(root, folder, folder.streams / f"{name}.jsonl")
    tracker.begin(also_outside_git=False)
    for number in range(3):
        (root / f"p0/m0/f{number}.py").write_text(f"{name}\n")
    assert len(tracker.finish().changes.files) == 3
    tracker.close()


def kilobytes(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1000


def tracking_rows(root, scratch):
    status, first, later = [], [], []
    for number in range(11):
        folder = RunFolder(scratch / f"run{number}")
        folder.create()
        status.append(seconds(git, root, "--no-optional-locks", "status", "-s"))
        first.append(seconds(tracked_turn, root, folder, f"first{number}"))
        before = kilobytes(folder.root)
        later.append(seconds(tracked_turn, root, folder, f"later{number}"))
    one = statistics.median(status)
    for title, times in (("a run folder's first turn", first), ("a later turn", later)):
        took = statistics.median(times)
        yield (
            f"tracking {title}",
            f"{took:.2f} s",
            f"`git status`: {one:.3f} ({took / one:.1f} times)",
        )
    index = sum(file.stat().st_size for file in folder.work.glob("index-*")) / 1000
    beside = f"the repository: {kilobytes(root) / 1000:.0f} MB"
    yield "disk for each turn", f"{kilobytes(folder.root) - before:.0f} KB", beside
    yield "disk for each run folder, in one copy of the index", f"{index / 1000:.1f} MB", ""


def checkout_row(root, scratch):
    head, tree = git(root, "rev-parse", "HEAD", "HEAD^{tree}").split()

    def check_out(folder):
        site = Site(Workspace(branch="b"), find_repository(root), folder.checkout("p"))
        Checkout(site, folder).put_at(Checkpoint(tree, head), clean_git=True)

    ours, theirs = [], []
    for number in range(5):
        folder, worktree = RunFolder(scratch / f"checkout{number}"), scratch / f"worktree{number}"
        os.sync()
        ours.append(seconds(check_out, folder))
        os.sync()
        theirs.append(seconds(git, root, "worktree", "add", "-q", "--detach", worktree))
    took, peer = statistics.median(ours), statistics.median(theirs)
    subprocess.run(
        ["rm", "-rf", *scratch.glob("checkout*"), *scratch.glob("worktree*")], check=True
    )
    return (
        "a private checkout",
        f"{took:.2f} s",
        f"`git worktree add`: {peer:.2f} ({took / peer:.2f} times)",
    )


def table():
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        large_repository(scratch / "repo")
        rows = [*tracking_rows(scratch / "repo", scratch), checkout_row(scratch / "repo", scratch)]
    return [("Work", "turn-driver", "Beside it"), *rows]
