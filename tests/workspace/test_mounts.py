"""A checkout stands at the user's own path, and is shown the ignored files that it needs."""

import os
import sys
from pathlib import Path

import pytest

from driver import ConfigError
from driver.workspace import supplies
from tests.helpers import (
    NO_USER_NAMESPACES,
    cli,
    contents_of,
    git,
    needs_bwrap,
    needs_mounts,
    sh,
    start,
    until,
    working_in,
    write_files,
    write_pipeline,
)
from tests.workspace.test_gate import ONCE, check, commit

pytestmark = needs_mounts


@pytest.fixture(params=["copied", "layered"])
def deps(request, repo, monkeypatch):
    """An ignored folder of the user's, given to checkouts in each of the two ways."""
    if request.param == "layered":
        monkeypatch.setattr(supplies, "SMALL_FILES", 0)
    commit(repo, {".gitignore": ".env\nbuild/\nnode_modules/\n"})
    write_files(repo, {"node_modules/left/index.js": "mine\n", "node_modules/gone": ""})
    (repo / "node_modules/own").symlink_to(repo / "src")


async def test_every_way_to_the_users_path_leads_to_the_checkout(agent, repo, deps):
    before = contents_of(repo)
    turn = f"test $PWD = {repo} && echo new > node_modules/own/b.txt && touch {repo}/by-path"
    checks = [check(f"grep new {repo}/node_modules/own/b.txt && cat node_modules/left/index.js")]
    assert (await agent.run(agent.stage(turn, check=checks, **ONCE), branch="b")).branch == "b"
    assert git(repo, "diff", "--name-only", "HEAD", "b").split() == ["by-path", "src/b.txt"]
    assert contents_of(repo) == before


async def test_what_a_turn_does_to_packages_lasts_for_turns_and_reaches_no_check(agent, repo, deps):
    before = contents_of(repo)
    first = "echo patched > node_modules/left/index.js; rm node_modules/gone"
    second = "test ! -e node_modules/gone && cp node_modules/left/index.js seen"
    checks = [check("ls seen node_modules/gone && grep mine node_modules/left/index.js")]
    stage = agent.stage(first, second, check=checks, attempts=1, repairs=1)
    assert (await agent.run(stage, branch="b")).outcome == "passed"
    assert (git(repo, "show", "b:seen"), contents_of(repo)) == ("patched", before)


async def test_a_check_on_a_copy_tests_the_copy(agent, repo, deps):
    script = f"echo broken > {repo}/node_modules/own/b.txt; touch node_modules/x; grep broken src/*"
    stage = agent.stage("touch new", check=[check(script) | {"on_copy": True}], **ONCE)
    assert (await agent.run(stage)).outcome == "passed"
    assert (repo / "src/b.txt").read_text() == "two\n" and not (repo / "node_modules/x").exists()


async def test_secrets_and_build_output_come_only_by_name_and_cost_no_new_turn(agent, repo):
    write_files(repo, {".env": "KEY=1\n", "build/app": "old"})
    stage = agent.stage("ls -A > seen", check=[check("cat .env build/app")], **ONCE)
    failed = (await agent.run(stage, branch="b")).stages[0]
    assert "of yours: .env, build. Give it one with --copy" in failed.advice[0]
    assert (await agent.run(stage, branch="b", copy=[".env", "bui*"])).outcome == "passed"
    assert (git(repo, "show", "b:seen").split(), len(agent.messages)) == (
        [".git", ".gitignore", "a.txt", "seen", "src"],
        1,
    )


async def test_a_neighbouring_folder_and_the_users_branches_are_there(agent, repo, work):
    write_files(work, {"lib/go.mod": ""})
    git(repo, "branch", "trunk")
    checks = [check("ls ../lib/go.mod && git diff --name-only trunk | grep new")]
    assert (await agent.run(agent.stage("touch new", check=checks), branch="b")).branch == "b"


@pytest.mark.parametrize("mount", [True, False])
async def test_setup_runs_before_the_first_turn_and_again_on_the_work(agent, repo, deps, mount):
    commit(repo, {"package.json": "first\n"})
    before = contents_of(repo)
    setup = [["sh", "-c", "mkdir -p node_modules; cp package.json node_modules/installed"]]
    turn = "cp node_modules/installed seen; echo second > package.json"
    stage = agent.stage(turn, check=[check("grep second node_modules/installed")], **ONCE)
    assert (await agent.run(stage, branch="b", setup=setup, mount=mount)).outcome == "passed"
    assert (git(repo, "show", "b:seen"), contents_of(repo)) == ("first", before)


async def test_only_the_first_setup_gets_a_registrys_token(agent, work, monkeypatch):
    monkeypatch.setenv("NPM_TOKEN", "made-up-token")
    note = f'echo "[$NPM_TOKEN]" >> {work}/tokens'
    stage = agent.stage(f"touch x; {note}", check=[check(note)])
    await agent.run(stage, branch="b", setup=[["sh", "-c", note]])
    assert (work / "tokens").read_text().split() == ["[made-up-token]", "[]", "[]", "[]"]


async def test_a_setup_that_fails_costs_nothing(agent):
    setup = [["sh", "-c", "echo no registry; false"]]
    stage = (await agent.run(agent.stage("true"), branch="b", setup=setup)).stages[0]
    assert (stage.outcome, "no registry" in stage.detail, agent.messages) == ("blocked", True, [])


@pytest.mark.parametrize("program", ["no-such-program", "build/run-tests"])
async def test_a_check_that_cannot_start_costs_nothing(agent, program):
    stage = agent.stage("true", check=[{"command": [program]}])
    stage = (await agent.run(stage, branch="b")).stages[0]
    assert (stage.outcome, program in stage.detail, agent.messages) == ("blocked", True, [])


async def test_a_checks_program_may_be_one_of_the_users_ignored_files(agent, repo, deps):
    sh(repo, "mkdir node_modules/.bin; cp /bin/true node_modules/.bin/tool")
    stage = agent.stage("touch x", check=[{"command": ["node_modules/.bin/tool"]}])
    assert (await agent.run(stage, branch="b")).outcome == "passed"


@pytest.fixture
def editable(repo, work):
    """The variables of a shell whose Python has the repository as an editable install."""
    sh(work, f"{sys.executable} -m venv --without-pip env")
    (next(work.glob("env/lib/*/site-packages")) / "own.pth").write_text(f"{repo}/src\n")
    return os.environ | {"PATH": f"{work}/env/bin:{os.environ['PATH']}"}


def test_with_no_mounts_a_way_back_is_refused_first(repo, editable):
    args = ("task", "Fix", "--check=python3 -c pass", "--branch=b", "--no-mount")
    said = cli(*args, cwd=repo, env=editable, code=2).stderr
    assert "editable install" in said and "--setup" in said


@needs_bwrap
def test_a_machine_that_cannot_mount_refuses_that_and_runs_the_rest(repo, editable):
    script = "--env=FAKE_SCRIPT=write('new', 'x'); answer()"
    args = ("task", "Fix", "--check=python3 -c open('new')".replace("'", r"\'"), "--branch=b")
    said = cli(*args, script, cwd=repo, env=editable, code=2, under=NO_USER_NAMESPACES).stderr
    assert "editable install" in said
    cli(*args, script, cwd=repo, under=NO_USER_NAMESPACES)
    assert git(repo, "show", "b:new") == "x"


async def test_with_no_mounts_a_copied_build_folder_is_refused(agent, repo):
    write_files(repo, {"build/CMakeCache.txt": f"CMAKE_HOME_DIRECTORY:INTERNAL={repo}\n"})
    stage = agent.stage("true", check=[check("true")])
    with pytest.raises(ConfigError, match="configured by CMake"):
        await agent.run(stage, branch="b", copy=["build"], mount=False)


def mounts_below(folder):
    """Those that any process on the machine has."""
    found = []
    for table in Path("/proc").glob("[0-9]*/mountinfo"):
        try:
            found += [line for line in table.read_text().splitlines() if str(folder) in line]
        except OSError:
            continue
    return found


HANGS_ONCE = "test -e {0}/hung || {{ touch {0}/hung; sleep 300; }}"


@pytest.mark.parametrize("inside", ["turn", "check", "delivery"])
@pytest.mark.sample(2)
def test_killed_outright(repo, work, inside):
    write_files(repo, {f"node_modules/{n}": "" for n in range(supplies.SMALL_FILES + 1)})
    before, hang = contents_of(repo), HANGS_ONCE.format(work)
    script = (
        f"write('{work}/turns', 'resumed ' if RESUMED else 'new ')\n"
        "open('new', 'w').write('x'); open('node_modules/1', 'w').write('x')\n"
        f"if {inside == 'turn'} and not RESUMED: out(INIT); os.system({hang!r})\n"
        "answer()"
    )
    checks = [check(f"touch node_modules/2; {hang if inside == 'check' else ':'}; ls new")]
    stage = {"label": "fix", "message": "Fix it.", "check": checks}
    file = write_pipeline(work / "p.toml", stage, script=script, cwd="repo")
    # Git's own program hangs once, just after it has made the branch.
    real_git = sh(work, "command -v git")
    after = f'case "$*" in *update-ref*refs/heads/b*) {hang};; esac' if inside == "delivery" else ""
    write_files(work, {"bin/git": f'#!/bin/sh\n{real_git} "$@" || exit\n{after}\n'})
    (work / "bin/git").chmod(0o755)
    env = os.environ | {"PATH": f"{work}/bin:{os.environ['PATH']}"}
    args = ("stages", file, "--run-dir", work / "run", "--branch", "b")

    with start(*args, env=env) as driver:
        until((work / "hung").exists)
        until((work / "run/_driver/streams/fix.attempt1.jsonl").read_bytes)
        assert inside == "delivery" or any("overlay" in line for line in mounts_below(work))
        driver.kill()
    if inside == "delivery":  # the hanging program stands for a git that would have ended
        for process in working_in(work):
            process.kill()
    until(lambda: not working_in(work) and not mounts_below(work))
    cli(*args, env=env)

    assert (work / "turns").read_text().split() == ["new", *["resumed"] * (inside == "turn")]
    assert git(repo, "log", "--format=%s", "--name-only", "HEAD..b").split() == ["Fix", "it", "new"]
    assert (os.listdir(work / "run"), contents_of(repo)) == (["_driver"], before)
