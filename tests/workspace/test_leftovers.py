"""What a crash leaves in a run folder goes, once it is not the only copy of anything."""

import subprocess
import sys

import pytest

from driver.paths import state_folder
from driver.store.folder import RunFolder
from driver.workspace.repository import find_repository
from driver.workspace.trees import open_trees
from tests.helpers import git, sh, write_files
from tests.workspace.test_gate import ONCE
from tests.workspace.test_nothing_lost import COMMIT, GOOD, prune

KILLED_WHILE_GIT_WORKS = """
import os, pathlib, sys
from driver.store.folder import RunFolder
from driver.workspace.repository import find_repository
from driver.workspace.trees import open_trees
repo, run_dir = map(pathlib.Path, sys.argv[1:])
with open_trees(find_repository(repo), RunFolder(run_dir)) as trees:
    trees.git.run("version")
    os.kill(os.getpid(), 9)
"""


def left_by_a_kill(repo, run_dir):
    subprocess.run([sys.executable, "-c", KILLED_WHILE_GIT_WORKS, repo, run_dir])
    (scratch,) = run_dir.glob("_driver/work/git-*")
    return scratch


@pytest.mark.parametrize("workspace", [{}, {"branch": "b"}], ids=["in place", "on a branch"])
async def test_the_next_run_removes_a_dead_drivers_scratch_and_no_other(agent, repo, workspace):
    dead = left_by_a_kill(repo, agent.run_dir)
    with open_trees(find_repository(repo), RunFolder(agent.run_dir)) as live:
        in_use = live.scratch
        assert (await agent.run(agent.stage("touch one"), **workspace)).outcome == "passed"
        assert (dead.exists(), in_use.exists()) == (False, True)


async def test_prune_removes_scratch_from_a_spared_run_and_forgets_a_removed_one(agent, repo):
    await agent.run(agent.stage("touch one"))
    write_files(agent.run_dir, {"_driver/kept/turn/.env": "KEY=1"})
    dead, index = left_by_a_kill(repo, agent.run_dir), state_folder() / "index"
    assert "spared" in prune(agent.run_dir)
    assert not dead.exists() and list(index.glob("worked-in/*"))
    (agent.run_dir / "_driver/kept/turn/.env").unlink()
    assert "spared" not in prune(agent.run_dir)
    assert list(index.glob("*/*")) == []


async def with_a_damaged_checkout(agent, caplog, edit):
    """Fails once, has the checkout edited and its index wrecked, and then passes."""
    stage = agent.stage("touch one", "touch one good", check=[GOOD], **ONCE)
    checkout = (await agent.run(stage, branch="b")).checkout
    sh(checkout, f"{edit}; echo wrecked > .git/index")
    assert (await agent.run(stage, branch="b", fresh=True)).outcome == "passed"
    assert "the checkout is made again" in caplog.text
    return list(agent.run_dir.glob("_checkouts/*.damaged-*"))


async def test_a_damaged_checkout_goes_when_its_files_are_delivered(agent, caplog):
    assert await with_a_damaged_checkout(agent, caplog, "true") == []


@pytest.mark.parametrize("file", ["mine", "build/tracked"])
async def test_a_damaged_checkout_stays_until_the_user_has_its_files(agent, repo, caplog, file):
    write_files(repo, {"build/tracked": "Tracked, though a rule ignores it.\n"})
    sh(repo, f"git add -f build; {COMMIT}")
    (damaged,) = await with_a_damaged_checkout(agent, caplog, f"echo precious > {file}")
    assert f"{damaged} holds work" in prune(agent.run_dir)
    sh(repo, f"echo precious > elsewhere; {COMMIT}")
    assert "spared" not in prune(agent.run_dir) and not damaged.exists()


async def test_a_damaged_checkout_with_a_stash_stays(agent, repo, caplog):
    stash = "echo precious > a.txt; git stash -q"
    (damaged,) = await with_a_damaged_checkout(agent, caplog, stash)
    assert f"{damaged} holds work" in prune(agent.run_dir)
    assert git(damaged, "show", "stash:a.txt") == "precious"
