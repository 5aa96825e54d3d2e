"""What the driver runs outside the sandbox comes from outside the project, and starts no hook."""

import os
import re
import shutil
import subprocess

import pytest

from driver import ConfigError
from driver.programs import trusted
from driver.testing import Say, ScriptedModel
from tests.helpers import cli, git, needs, sh, write_fake

GIT_VERSION = tuple(map(int, re.findall(r"\d+", sh("/", "git version"))[:2]))


def plant(file, mark):
    """A program that leaves the mark and then acts as the real one. It is tried once."""
    real = shutil.which(file.name, path=os.defpath) or "true"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f'#!/bin/sh\necho "$0 $*" >> {mark}\nexec {real} "$@"\n')
    file.chmod(0o755)
    subprocess.run([file, "--version"], capture_output=True)
    mark.unlink()


@pytest.fixture
def mark(work):
    return work / "mark"


@pytest.mark.parametrize("branch", [None, "b"])
async def test_a_git_that_the_agent_writes_on_path_is_never_run(
    agent, repo, work, mark, monkeypatch, branch
):
    plant(work / "planted/git", mark)
    (repo / ".venv/bin").mkdir(parents=True)
    monkeypatch.setenv("PATH", f"{repo}/.venv/bin", prepend=":")
    stage = agent.stage(f"cp {work}/planted/git {repo}/.venv/bin; touch new", cwd=repo / "src")
    result = await agent.run(stage, branch=branch, mount=False)
    assert (result.outcome, len(result.changes.files), mark.exists()) == ("passed", 1, False)
    assert shutil.which("git") == f"{repo}/.venv/bin/git"


WAYS = {
    "an added folder": ("{work}/added/bin", "true"),
    "a checkout": ("{work}/run/_checkouts/old/bin", "true"),
    "a link to the project": ("{work}/link", "ln -s repo/bin link"),
    "a link out of the project": ("{work}/repo/out", "ln -s ../elsewhere repo/out"),
    "a linked program": ("{work}/bin", "mkdir bin; ln -s ../repo/bin/git bin/git"),
    "a relative entry": ("bin", "true"),
}


@pytest.mark.parametrize("way", WAYS)
async def test_nor_one_that_an_earlier_run_left(agent, repo, work, mark, monkeypatch, way):
    for folder in ("added/bin", "run/_checkouts/old/bin", "repo/bin", "elsewhere"):
        plant(work / folder / "git", mark)
    entry, links = WAYS[way]
    sh(work, links)
    monkeypatch.setenv("PATH", entry.format(work=work), prepend=":")
    result = await agent.run(agent.stage("touch new", add_dirs=[work / "added"]), branch="b")
    assert (result.branch, mark.exists()) == ("b", False)
    sh(repo, "git version")
    assert mark.exists()


@needs("git-lfs", "ssh-keygen")
async def test_nor_a_program_that_git_starts(agent, repo, work, mark, monkeypatch):
    sh(work, "ssh-keygen -q -t ed25519 -N '' -f key")
    sh(repo, "git lfs install --local; git lfs track '*.bin'; git add .; git commit -qm LFS")
    signs = GIT_VERSION >= (2, 34)
    if signs:
        sh(repo, f"git config gpg.format ssh; git config user.signingkey {work}/key")
    for name in ("git-lfs", "ssh-keygen", "false"):
        plant(repo / ".venv/bin" / name, mark)
    monkeypatch.setenv("PATH", f"{repo}/.venv/bin", prepend=":")
    await agent.run(agent.stage("echo x > new.bin"), branch="b", sign=signs)
    assert not mark.exists()
    assert "oid sha256:" in git(repo, "show", "b:new.bin")
    assert ("SSH SIGNATURE" in git(repo, "cat-file", "commit", "b")) == signs


async def test_a_cli_in_the_project_is_passed_over_and_named(agent, repo, mark, monkeypatch):
    monkeypatch.delenv("TURN_DRIVER_CLAUDE_PATH")
    plant(repo / "node_modules/.bin/claude", mark)
    monkeypatch.setenv("PATH", f"{repo}/node_modules/.bin:{os.defpath}")
    with pytest.raises(ConfigError, match=r"\.bin/claude is not used"):
        await agent.run(agent.stage("true"))
    assert not mark.exists()


@pytest.mark.parametrize("confine", [True, False])
def test_a_lone_turn_takes_neither_cli_nor_node_from_it(codex, work, mark, monkeypatch, confine):
    for name in ("node", "codex"):
        plant(work / "node_modules/.bin" / name, mark)
    monkeypatch.delenv("TURN_DRIVER_CODEX_PATH")
    monkeypatch.setenv("PATH", f"{work}/node_modules/.bin:{codex.path.parent}:{os.defpath}")
    monkeypatch.chdir("/")
    monkeypatch.setattr("driver.programs.trusted._untrusted", set())  # which has this repository
    with ScriptedModel([Say("Done.")]) as model:
        result = codex.turn(model, access="read", confine=confine)
    assert (result.text, mark.exists()) == ("Done.", False)


def test_install_uses_neither_the_projects_npm_nor_its_node(repo, home, mark, monkeypatch):
    monkeypatch.delenv("TURN_DRIVER_CODEX_PATH")
    for name in ("npm", "node"):
        plant(repo / "node_modules/.bin" / name, mark)
    source = write_fake(home / "source", "codex", version="node -v; echo codex-cli 9.9.9")
    (npm := home / "bin/npm").parent.mkdir()
    npm.write_text(f"#!/bin/sh\nnode -v; install -D {source} node_modules/.bin/codex\n")
    npm.chmod(0o755)
    monkeypatch.setenv("PATH", f"{repo}/node_modules/.bin:{home}/bin:{os.defpath}")
    assert "installed codex 9.9.9" in cli("install", "codex", "--yes", cwd=repo).stdout
    assert not mark.exists()


def test_where_the_agent_may_write_the_home_its_programs_come_last(request_for, home):
    trusted.distrust_folders_of(request_for("", cwd="/", access="edit"))  # as a batch's plan may
    env = {"PATH": f"{home}/.local/bin:/usr/bin"}
    trusted.distrust_folders_of(request_for("", cwd=home, access="read"))
    assert trusted.trusted_path(env) == env["PATH"]
    trusted.distrust_folders_of(request_for("", cwd=home, access="edit"))
    assert trusted.trusted_path(env) == f"/usr/bin:{home}/.local/bin"


def test_no_library_comes_from_the_project_and_path_is_never_empty(repo):
    trusted.distrust_project(repo / "src")
    given = {"PATH": f"{repo}/bin::.", "LD_LIBRARY_PATH": f"{repo}/lib", "NODE_PATH": "/opt/lib"}
    assert trusted.trusted_environment(given) == {"PATH": os.devnull, "NODE_PATH": "/opt/lib"}


@pytest.mark.skipif(GIT_VERSION < (2, 54), reason="needs git 2.54, for hooks in the config")
@pytest.mark.parametrize(("scope", "name"), [("--local", "audit"), ("--global", "a.b=c d")])
async def test_a_hook_in_the_config_does_not_run_at_delivery(agent, repo, mark, scope, name):
    git(repo, "config", scope, f"hook.{name}.command", f"touch {mark}; true")
    git(repo, "config", scope, f"hook.{name}.event", "reference-transaction")
    result = await agent.run(agent.stage("touch new"), branch="b")
    assert (result.branch, mark.exists()) == ("b", False)
    git(repo, "branch", "by-hand")
    assert mark.exists()
