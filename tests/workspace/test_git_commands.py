"""How often git is asked, and that an answer is only used again where it is still true."""

import os
from pathlib import Path

import pytest

from engines.request import ConfigError
from tests.helpers import cli, counting_git, git

MOST_FOR_A_JOB = 30


def test_a_job_on_a_branch_starts_few_git_commands(agent, repo, tmp_path):
    log = counting_git(tmp_path / "programs")
    env = os.environ | {"PATH": f"{tmp_path}/programs:{os.environ['PATH']}"}
    flags = ["--engine=claude", f"--env=FAKE_SCRIPT={agent.script(['echo more >> a.txt'])}"]
    cli("task", "Go.", "--check", "grep more a.txt", "--branch=b", *flags, cwd=repo, env=env)
    assert git(repo, "show", "b:a.txt") == "one\nmore"
    assert len(log.read_text().splitlines()) <= MOST_FOR_A_JOB, log.read_text()


async def test_an_agents_attributes_hide_no_line_from_its_stage(agent):
    command = "echo '* -diff' > src/.gitattributes; seq 50 > src/b.txt"
    result = await agent.run(agent.stage(command), branch="b")
    assert (result.changes.added, result.changes.removed) == (51, 1)
    assert "\n+50\n" in Path(result.changes.patch).read_text()


async def test_a_branch_that_is_checked_out_with_no_commit_is_not_moved(agent, repo, work):
    git(repo, "worktree", "add", "-q", "--detach", work / "other")
    git(work / "other", "switch", "-q", "--orphan", "b")
    with pytest.raises(ConfigError, match="is checked out"):
        await agent.run(agent.stage("touch new"), branch="b")
    assert not agent.messages
