import asyncio

import pytest

from driver import open_run
from driver.forge import api
from tests.workspace.conftest import agent, repo  # noqa: F401


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    """Only in this process, so a test of the command meets the real ones."""
    monkeypatch.setattr(api, "BETWEEN_WRITES_S", 0)
    monkeypatch.setattr(api, "_AFTER_A_FAULT_S", 0)


class Work:
    """The branch `fix` of a repository on the forge, in a run of its own."""

    def __init__(self, forge, agent):  # noqa: F811
        self.forge, self.agent, self.repo, self.run_dir = forge, agent, agent.repo, agent.run_dir

    def run(self, command="echo fixed > a.txt", fresh=False, base=None, **fields):
        stage = self.agent.stage(command, **fields)
        result = asyncio.run(self.agent.run(stage, branch="fix", base=base, fresh=fresh))
        assert result.outcome == "passed", result
        return result

    def publish(self, **options):
        (result,) = open_run(self.run_dir).publish(**options)
        return result

    @property
    def pushed(self):
        return self.forge.tip("repo", "fix")


@pytest.fixture
def fix(forge, agent):  # noqa: F811
    forge.host(agent.repo)
    return Work(forge, agent)
