"""What would keep `--publish` from working is found before the first turn."""

import asyncio
import shutil

import pytest

from driver import ConfigError, Workspace, open_run, run_batch, run_pipeline
from tests.helpers import git, write_pipeline


@pytest.mark.parametrize("is_batch", [False, True])
async def test_a_missing_branch_remote_gh_or_sign_in(is_batch, forge, agent, work, monkeypatch):
    stage = {"label": "fix", "message": "Go.", "cwd": str(agent.repo)}
    file = write_pipeline(work / "p.toml", stage, script=agent.script(["echo x > a.txt"]))
    (work / "jobs.csv").write_text("id\none\n")

    async def refused(words, branch="fix"):
        given = {"workspace": Workspace(branch=branch), "publish": True}
        with pytest.raises(ConfigError, match=words):
            if is_batch:
                await run_batch(file, work / "jobs.csv", work / "out", **given)
            else:
                await run_pipeline(file, run_dir=work / "out", **given)
        assert not agent.messages and not (work / "out").exists()

    await refused("needs a branch", None)
    await refused("has no remote 'origin'")
    forge.host(agent.repo)
    if not is_batch:
        git(agent.repo, "commit", "-q", "--allow-empty", "-m", "Not pushed")
        await refused("--base origin/main")
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", "expired")
    await refused("answered 401")
    monkeypatch.delenv("GH_ENTERPRISE_TOKEN")
    await refused("gh is not signed in to forge.test")
    # The only gh is now one that an agent could have written.
    for folder, program in ((work / "bin", "git"), (agent.repo / "bin", "gh")):
        folder.mkdir()
        shutil.copy(shutil.which(program), folder)
    monkeypatch.setenv("PATH", f"{agent.repo}/bin:{work}/bin")
    await refused("gh was not found on PATH .*an agent could have written it")


async def test_work_that_failed_is_not_published(forge, agent):
    forge.host(agent.repo)
    stage = agent.stage("echo x > a.txt", check=[{"command": ["false"]}], attempts=1)
    given = {"run_dir": agent.run_dir, "workspace": Workspace(branch="fix"), "publish": True}
    result = await run_pipeline([stage], **given)
    assert (result.outcome, result.pull_request, forge.tip("repo", "fix")) == ("failed", None, "")
    with pytest.raises(ConfigError, match="nothing to publish"):
        await asyncio.to_thread(open_run(agent.run_dir).publish)
