"""Every attempt has a true diff, and taking it leaves the user's repository alone."""

import asyncio
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from driver import Stage, replay, run_stage, run_turn
from driver.store.folder import RunFolder
from driver.workspace import limits, tracker
from driver.workspace.changes import describe, span_between
from driver.workspace.repository import find_repository
from driver.workspace.restore import restore
from driver.workspace.snapshot import take_snapshot
from driver.workspace.trees import open_trees
from tests.helpers import (
    cli,
    contents_of,
    git,
    listed,
    make_repository,
    rows,
    start,
    until,
    write_files,
)


def test_edits_by_a_shell_count_and_the_users_own_do_not(repo, shell_turn, work):
    write_files(repo, {"a.txt": "stashed\n"})
    git(repo, "stash", "-q")
    write_files(repo, {"a.txt": "one\nstaged\n", "notes.txt": "mine\n"})
    git(repo, "add", "a.txt")
    write_files(repo, {"a.txt": "one\nstaged\nunstaged\n"})
    before, copy = contents_of(repo / ".git"), shutil.copytree(repo, work / "copy")
    changes = shell_turn("echo new >> a.txt; rm src/b.txt; echo c > c.txt; echo x > .env").changes
    assert listed(changes) == {"a.txt": "modified", "c.txt": "added", "src/b.txt": "deleted"}
    assert (changes.added, changes.removed, changes.truncated) == (2, 1, False)
    assert contents_of(repo / ".git") == before
    git(copy, "apply", changes.patch)
    assert contents_of(copy) | {".env": (b"x\n", False)} == contents_of(repo)


def test_when_it_is_tracked(repo, shell_turn, work, monkeypatch):
    assert shell_turn("true").changes.files == []
    assert shell_turn("touch x", access="read").changes is None
    assert shell_turn("touch y", track_changes=False).changes is None
    for folder in (work / "plain", repo / "build"):
        write_files(folder, {"old.txt": "old\n"})
        assert shell_turn("touch x", cwd=folder).changes is None
        asked = shell_turn("echo z >> old.txt", cwd=folder, track_changes=True)
        assert listed(asked.changes) == {"old.txt": "modified"}
    monkeypatch.setenv("PATH", str(work))
    without_git = shell_turn("true")
    assert (without_git.fail, without_git.changes) == (None, None)


def test_a_snapshot_that_fails_does_not_fail_the_turn(shell_turn):
    result = shell_turn("rm -rf .git; echo more >> a.txt")
    assert (result.fail, result.changes) == (None, None)


def test_a_turn_that_fails_or_is_killed_has_its_diff(shell_turn):
    assert listed(shell_turn("touch x", "exit(3)").changes) == {"x": "added"}
    timed_out = shell_turn("touch y", "sleep(300)", timeout_s=3)
    assert (timed_out.fail.kind, listed(timed_out.changes)) == ("timed_out", {"y": "added"})


async def test_a_turn_that_is_cancelled_during_its_first_snapshot_gets_a_row(
    request_for, repo, work, monkeypatch
):
    turn = asyncio.ensure_future(run_turn(request_for("write('ran', '')", cwd=repo)))

    def cancelling(*args):
        turn.get_loop().call_soon_threadsafe(turn.cancel)
        return take_snapshot(*args)

    monkeypatch.setattr(tracker, "take_snapshot", cancelling)
    await asyncio.wait([turn])
    assert turn.cancelled() and not (repo / "ran").exists()
    assert [row["fail"]["kind"] for row in rows(work)] == ["cancelled"]


async def test_a_turn_whose_driver_was_killed_gets_its_diff_later(repo, work):
    script = "FAKE_SCRIPT=out(INIT); write('half.txt', 'x'); sleep(300)"
    with start("run", "Go.", "--cwd", repo, "--run-dir", work / "run", "--env", script) as driver:
        until((repo / "half.txt").exists)
        driver.kill()
    await run_stage(
        Stage(engine="claude", message="Go.", label="x", cwd=repo, run_dir=work / "run")
    )
    stream = work / "run" / rows(work / "run")[0]["stream"]["file"]
    assert listed(replay(stream).changes) == {"half.txt": "added"}
    assert "+++ b/half.txt" in cli("diff", stream).stdout


def test_the_agents_git_hides_nothing_and_none_of_its_programs_run(repo, shell_turn, work):
    trap = f"touch {work}/ran"
    changes = shell_turn(
        "git checkout -qb other; echo 2 >> a.txt; git commit -qam Mine; "
        "git update-index --assume-unchanged src/b.txt; echo 3 >> src/b.txt; "
        "echo hidden >> .git/info/exclude; touch hidden; "
        f"git config core.fsmonitor '{trap}'; git config filter.f.clean '{trap}; cat'; "
        f"git config diff.external '{trap}'; echo 'a.txt filter=f' > .gitattributes; "
        f"printf '#!/bin/sh\\n{trap}' > .git/hooks/post-index-change; chmod +x .git/hooks/*"
    ).changes
    assert set(listed(changes)) == {"a.txt", "src/b.txt", "hidden", ".gitattributes"}
    assert listed(shell_turn("echo 4 >> src/b.txt").changes) == {"src/b.txt": "modified"}
    filtered = shell_turn("echo 5 >> a.txt").changes
    assert (listed(filtered), filtered.truncated) == ({"a.txt": "modified"}, True)
    assert not (work / "ran").exists()


ODD_REPOSITORIES = {
    "no commit": "rm -rf .git; git init -q",
    "a conflict": "git checkout -qb x; echo x > a.txt; git commit -qam x; git checkout -q -; "
    "echo y > a.txt; git commit -qam y; ! git rebase -q x",
    "sparse": "mkdir far; touch far/x; git add .; git commit -qm far; "
    "git sparse-checkout set --sparse-index src",
    "split index": "git update-index --split-index",
    "shallow": "git commit -q --allow-empty -m 2; git clone -q --depth 1 file://$PWD ../s; "
    "rm -rf .git; mv ../s/.git .",
    "worktree": "mv ../repo ../main; git -C ../main worktree add -q ../repo",
    "crlf": "git config core.autocrlf true; rm a.txt src/b.txt; git checkout -q .",
    "sha256": "rm -rf .git; git init -q --object-format=sha256; git add .",
}


@pytest.mark.parametrize("kind", ODD_REPOSITORIES)
def test_odd_repositories(repo, shell_turn, kind):
    subprocess.run(["sh", "-ec", ODD_REPOSITORIES[kind]], cwd=repo, check=True)
    changes = shell_turn("echo 3 >> b.txt; touch ../top", cwd=repo / "src").changes
    assert listed(changes) == {"src/b.txt": "modified", "top": "added"}
    assert (changes.added, changes.removed) == (1, 0)


def test_a_change_inside_a_submodule_is_named(repo, shell_turn, work):
    make_repository(work / "lib", {"lib.txt": "1\n"})
    git(repo, "-c", "protocol.file.allow=always", "submodule", "-q", "add", work / "lib", "lib")
    assert shell_turn("true").changes.files == []
    changes = shell_turn("echo 2 >> lib/lib.txt; git init -q inner; touch inner/x").changes
    assert (listed(changes), changes.truncated) == ({"inner/": "added", "lib/": "modified"}, True)


def test_past_the_limits_files_are_named_and_not_read(repo, shell_turn, work, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NEW_FILES", 20)
    write_files(repo, {f"src/modules/{number}/x": "x" for number in range(30)})
    with (repo / "huge.bin").open("wb") as file:
        file.truncate(5 * 1024**3)
    quiet = shell_turn("echo n > src/new.txt").changes
    assert (listed(quiet), quiet.truncated) == ({"src/new.txt": "added"}, False)
    changes = shell_turn("echo x >> huge.bin; rm src/modules/7/x; echo 2 >> a.txt").changes
    assert listed(changes) == {
        "a.txt": "modified",
        "huge.bin": "modified",
        "src/modules/7/x": "deleted",
    }
    assert changes.truncated and "huge" not in changes.patch.read_text()
    assert sum(file.stat().st_size for file in (work / "run").rglob("*")) < 1_000_000


def test_an_unchanged_file_is_not_read_again(repo, shell_turn, work):
    write_files(repo, {"untracked.txt": "read once\n"})
    for file in repo.rglob("*.txt"):
        os.utime(file, (1, 1))  # git reads a file that is as young as its index
    shell_turn("true")
    blob = git(repo, "hash-object", "untracked.txt")
    stored = work / "run/_driver/work/objects" / blob[:2] / blob[2:]
    os.utime(stored, (1, 1))  # git touches an object that it would have written
    shell_turn("true")
    assert stored.stat().st_mtime == 1


def test_the_views_show_the_change(repo, work):
    script = "FAKE_SCRIPT=write('a.txt', '<b>\\x1b[31m\\n'); answer()"
    assert "1 file changed, +1 -0" in cli("run", "Go.", "--env", script, cwd=repo).stderr
    assert "1 file +1 -0" in cli("status", cwd=repo).stdout
    assert cli("diff", cwd=repo).stdout == git(repo, "diff") + "\n"
    assert "modified  a.txt  +1 -0" in cli("diff", "turn#1", "--stat", cwd=repo).stdout
    cli("report", "-o", work / "report.html", cwd=repo)
    assert "+&lt;b&gt;\\x1b[31m" in (work / "report.html").read_text()
    assert "no file changed" in cli("run", "Go.", cwd=repo).stderr
    assert "did you mean" in cli("diff", "turm", cwd=repo, code=2).stderr


NAMES = st.sampled_from(
    [
        *("a", "d", "d/a", "d/e", "d/e/f", "-dash", "sp ace", 'qu"ote', "new\nline", "tab\t"),
        *("ü", "*", ":(top)x", "back\\slash", os.fsdecode(b"\xff")),
    ]
)
CONTENTS = st.sampled_from([b"", b"one\n", b"one\ntwo", b"cr\r\nlf\r\n", b"\0\1\2", b"\xff\n"])
EDITS = st.lists(
    st.tuples(
        st.sampled_from(["write", "delete", "rename", "mode", "link"]), NAMES, NAMES, CONTENTS
    ),
    max_size=8,
)


def make_way(root, name):
    path = root / name
    for parent in reversed(Path(name).parents[:-1]):
        if (root / parent).is_symlink() or (root / parent).is_file():
            (root / parent).unlink()
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    return path


def carry_out(root, edits):
    for kind, name, other, content in edits:
        known = contents_of(root)
        if kind == "write":
            make_way(root, name).write_bytes(content)
        elif kind == "link":
            make_way(root, name).symlink_to(other)
        elif kind == "delete":
            make_way(root, name)
        elif kind == "mode" and isinstance(known.get(name), tuple):
            (root / name).chmod((root / name).stat().st_mode ^ 0o111)
        elif kind == "rename" and name in known:
            (root / name).rename(root.parent / "moving")
            (root.parent / "moving").rename(make_way(root, other))


@settings(max_examples=60)
@given(committed=EDITS, dirty=EDITS, by_the_agent=EDITS)
def test_the_patch_leads_forward_and_a_reset_leads_back(committed, dirty, by_the_agent):
    with tempfile.TemporaryDirectory() as scratch:
        root, copy = Path(scratch, "repo"), Path(scratch, "copy")
        root.mkdir()
        carry_out(root, committed)
        make_repository(root, {})
        carry_out(root, dirty)
        shutil.copytree(root, copy, symlinks=True)
        old = contents_of(root)
        with open_trees(find_repository(root), RunFolder(Path(scratch))) as trees:
            before = take_snapshot(trees)
            carry_out(root, by_the_agent)
            new = contents_of(root)
            after = take_snapshot(trees, before)
            changes = describe(trees, span_between(trees, before, after))
            differing = [name for name in old | new if old.get(name) != new.get(name)]
            assert len(changes.files) == len(differing)
            if differing:
                git(copy, "apply", "--whitespace=nowarn", Path(scratch, changes.patch))
            assert contents_of(copy) == new
            restore(trees, after, before.tree)
            assert contents_of(root) == old
