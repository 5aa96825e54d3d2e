import os
import sys
from pathlib import Path

import pytest

from tests.conftest import OUTER_ENVIRONMENT
from tests.helpers import ROOT, make_repository
from tests.workspace.conftest import Agent

JS_RUNNERS = ROOT / ".engines/runners/node_modules"


@pytest.fixture(autouse=True)
def runners(home, monkeypatch, tmp_path_factory):
    """The scratch home has no toolchain. Go's cache is shared, or each test would fill one."""
    assert JS_RUNNERS.exists(), "Jest and Vitest are not installed; run `make test`"
    folders = [Path(sys.executable).parent, JS_RUNNERS / ".bin", os.environ["PATH"]]
    monkeypatch.setenv("PATH", ":".join(map(str, folders)))
    rustup = OUTER_ENVIRONMENT.get("RUSTUP_HOME", f"{OUTER_ENVIRONMENT['HOME']}/.rustup")
    monkeypatch.setenv("RUSTUP_HOME", rustup)
    monkeypatch.setenv("GOCACHE", str(tmp_path_factory.getbasetemp() / "go-cache"))
    monkeypatch.setenv("NPM_CONFIG_OFFLINE", "true")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:hypothesispytest -p no:asyncio -p no:anyio")
    (home / ".npmrc").write_text("update-notifier=false\n")


@pytest.fixture
def start(work):
    """Commits a project, with any more files, and gives the agent that works on it."""

    def make(project, more=None):
        make_repository(work / "repo", project.files | (more or {}))
        return Agent(work / "repo", work)

    return make
