"""No file or commit that an agent or a person made is lost, or goes without a word."""

import os
import shlex
import stat
import subprocess

import pytest

from driver import ConfigError, Stage, Workspace, run_pipeline
from driver.events import Checked
from driver.testing import RunCommand, Say, ScriptedModel
from tests.helpers import (
    COMMAND,
    cli,
    contents_of,
    flags_for,
    git,
    listed,
    make_repository,
    needs_bwrap,
    rows,
    sh,
    start,
    until,
    working_in,
    write_files,
    write_pipeline,
)
from tests.pipeline.conftest import project as project, shell
from tests.workspace.test_gate import ONCE, check, commit
from tests.workspace.test_ordinary import with_submodules as with_submodules

GOOD = check("test -e good")
COMMIT = "git add -A; git -c user.name=A -c user.email=a@b commit -qm Mine"
INNER_REPOSITORY = f"git init -q app; (cd app; echo code > main.py; {COMMIT})"


def files_on(repo, branch="b"):
    return git(repo, "diff", "--name-only", "HEAD", branch).split()


def fetch_what_was_kept(caplog):
    """Runs the commands that the user was told of."""
    commands = [line.partition("To get them: ")[2] for line in caplog.messages]
    for command in filter(None, commands):
        subprocess.run([*shlex.split(command), "-q"], check=True)


def kept_refs(repo):
    refs = git(repo, "for-each-ref", "--format=%(refname)", "refs/kept").split()
    return {ref.split("/", 3)[3]: ref for ref in refs}


def prune(run_dir):
    return cli("prune", run_dir, "--older-than=0s", "--yes").stdout


@pytest.mark.parametrize(
    "then", [COMMIT, "git add -A", f"{COMMIT}; rm -rf app/.git", "git submodule -q add ./app app"]
)
async def test_a_repository_inside_the_checkout_goes_back_to_the_agent(agent, repo, then):
    repair = "git rm -qf --cached app; rm -rf app/.git .gitmodules; git add -A"
    stage = agent.stage(f"{INNER_REPOSITORY}; {then}", repair, repairs=1, attempts=1)
    result = await agent.run(stage, branch="b")
    assert (result.outcome, agent.messages[1].rstrip("/")[-5:]) == ("passed", ": app")
    assert git(repo, "show", "b:app/main.py") == "code"


async def test_a_submodule_that_can_be_fetched_is_delivered(agent, repo, work):
    make_repository(work / "lib", {"lib.txt": "lib\n"})
    add = f"git -c protocol.file.allow=always submodule -q add {work}/lib lib; {COMMIT}"
    await agent.run(agent.stage(add, **ONCE), branch="b")
    assert files_on(repo) == [".gitmodules", "lib"]


SIDE_WORK = {
    "heads/side": f"git switch -qc side; echo mine > side; {COMMIT}; git switch -q -",
    "tags/try": f"echo mine > side; {COMMIT}; git tag -am Try try; git reset -q --hard HEAD~",
    "stashes/1": "echo mine > side; git add side; git stash -q; echo 2 > a.txt; git stash -q",
}


@pytest.mark.parametrize("ref", SIDE_WORK)
@pytest.mark.parametrize("then", ["delivery", "another stage", "a reset", "a command"])
@pytest.mark.sample(6)
async def test_side_work_is_kept_and_named(agent, repo, caplog, ref, then):
    work = f"touch one; {COMMIT}; {SIDE_WORK[ref]}"
    stages = {
        "delivery": [agent.stage(work)],
        "another stage": [agent.stage(work), agent.stage("touch two", label="b")],
        "a reset": [agent.stage(work, "touch good", check=[GOOD])],
        "a command": [agent.stage(work), Stage(label="b", command=["true"], cwd=repo)],
    }
    result = await agent.run(*stages[then], branch="b")
    assert (result.outcome, result.checkout, "side" in files_on(repo)) == ("passed", None, False)
    fetch_what_was_kept(caplog)
    assert git(repo, "show", f"{kept_refs(repo)[ref]}:side") == "mine"


CLONES = {
    "shallow": "--depth 1",
    "partial": "--filter=blob:none",
    "sparse": "--filter=blob:none --sparse",
}


@pytest.mark.parametrize("kind", CLONES)
async def test_side_work_is_kept_in_a_clone_that_lacks_objects(agent, repo, work, caplog, kind):
    commit(repo, {"a.txt": "newer\n"})
    git(repo, "config", "uploadpack.allowFilter", "true")
    sh(work, f"git clone -q {CLONES[kind]} file://{repo} clone")
    stage = agent.stage(f"touch one; {COMMIT}; {SIDE_WORK['heads/side']}", cwd=work / "clone")
    assert (await agent.run(stage, branch="b")).checkout is None
    fetch_what_was_kept(caplog)
    assert git(work / "clone", "show", f"{kept_refs(work / 'clone')['heads/side']}:side") == "mine"


async def test_what_the_agent_fetched_needs_no_bundle(agent, repo, work):
    make_repository(work / "upstream", {"theirs": ""})
    git(repo, "remote", "add", "origin", work / "upstream")
    await agent.run(agent.stage("git fetch -q origin && touch one"), branch="b")
    assert files_on(repo) == ["one"] and not (agent.run_dir / "_driver/kept").exists()


async def test_a_parts_side_work_is_kept(agent, repo, caplog):
    await agent.run(agent.stage(f"{SIDE_WORK['heads/side']}; touch one", for_each=["x"]))
    fetch_what_was_kept(caplog)
    assert git(repo, "show", f"{kept_refs(repo)['heads/side']}:side") == "mine"


async def test_side_work_in_a_submodule_is_kept(agent, repo, with_submodules, caplog):
    side = f"git switch -qc side; echo mine > side; {COMMIT}; git checkout -q HEAD~"
    await agent.run(agent.stage(f"touch one; cd lib; {side}", **ONCE), branch="b")
    fetch_what_was_kept(caplog)
    assert git(repo / "lib", "show", f"{kept_refs(repo / 'lib')['heads/side']}:side") == "mine"


async def test_history_that_cannot_be_delivered_is_kept(agent, repo, caplog):
    await agent.run(agent.stage(f"git checkout -q --orphan new; touch one; {COMMIT}"), branch="b")
    fetch_what_was_kept(caplog)
    assert (files_on(repo), list(kept_refs(repo))) == (["one"], ["heads/new"])


async def test_work_that_is_delivered_needs_no_bundle(agent, repo):
    sh(repo, f"git switch -qc wip; touch wip; {COMMIT}; git switch -q -")
    turns = (f"touch one; {COMMIT}; git branch copy; touch good; git stash -qu", "git stash pop")
    deletes_wip = {"call": lambda result: git(repo, "branch", "-D", "wip") != ""}
    await agent.run(agent.stage(*turns, check=[GOOD, deletes_wip], repairs=1), branch="b")
    assert files_on(repo) == ["good", "one"] and not (agent.run_dir / "_driver/kept").exists()


@pytest.mark.parametrize("killed_in", ["a turn", "a check", "a command"])
@pytest.mark.sample(1)
def test_a_reset_after_a_crash_leaves_what_the_user_has_done_since(repo, work, killed_in):
    hang = f"test -e {work}/began || {{ touch {work}/began; sleep 300; }}"
    turn = f"test -e {work}/began || touch half scratch; " + (hang * (killed_in == "a turn"))
    script = f"out(INIT); os.system({turn!r}); out(OK)"
    stages = [{"label": "a", "message": "Go.", "check": [check(f"{hang}; false")], "repairs": 0}]
    if killed_in == "a command":
        stages.insert(0, {"label": "c", "command": shell(f"touch half; {hang}; false")})
    file = write_pipeline(work / "p.toml", *stages, script=script, cwd="repo")
    file.write_text(file.read_text() + "workspace = {reset = true}\n")
    args = ("stages", file, "--run-dir", work / "run")
    with start(*args) as driver:
        until((work / "began").exists)
        driver.kill()
    until(lambda: not working_in(work))
    write_files(repo, {"committed": "mine"})
    sh(repo, "git add committed half; git commit -qm Mine; rm src/b.txt")
    write_files(repo, {"new": "mine", "a.txt": "edited"})
    before = contents_of(repo)
    for _ in range(2):
        cli(*args, code=1)
    if killed_in == "a check":  # the turn was seen to its end, so its own file is known
        del before["scratch"]
    assert rows(work / "run", "reset") and contents_of(repo) == before


async def test_a_reset_leaves_a_file_that_was_edited_between_two_turns(agent, repo):
    def edit_after_the_failure(event):
        if isinstance(event, Checked) and event.verdict == "fail":
            write_files(repo, {"a.txt": "by hand"})

    stage = agent.stage("echo x > a.txt; touch bad", "touch good", check=[GOOD])
    given = {"workspace": Workspace(reset=True), "on_event": edit_after_the_failure}
    await run_pipeline([stage], run_dir=agent.run_dir, **given)
    assert ((repo / "a.txt").read_text(), (repo / "bad").exists()) == ("by hand", False)


@pytest.mark.parametrize(("then", "mode"), [("true", 0o600), ("chmod +x a.txt", 0o700)])
async def test_a_file_that_parts_change_keeps_its_mode(agent, repo, then, mode):
    write_files(repo, {"build/out": "old"})
    for name in ("a.txt", "build/out"):
        (repo / name).chmod(0o600)
    turn = f"echo new > a.txt; mkdir -p build; echo new > build/out; {then}"
    await agent.run(agent.stage(turn, for_each=["x"], expect_files=["build/out"]))
    for name, expected in (("a.txt", mode), ("build/out", 0o600)):
        file = repo / name
        assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("new\n", expected)


async def test_a_reset_keeps_a_files_mode(agent, repo):
    (repo / "a.txt").chmod(0o600)
    await agent.run(agent.stage("echo x > a.txt", "touch good", check=[GOOD]), reset=True)
    assert ((repo / "a.txt").read_text(), (repo / "a.txt").stat().st_mode) == ("one\n", 0o100600)


@needs_bwrap
@pytest.mark.parametrize("name", ["src/b.txt", "build/out"])
def test_a_disk_that_fills_leaves_each_file_as_it_was(repo, work, name):
    write_files(repo, {"build/out": "old\n"})
    turn = f"echo new > a.txt; mkdir -p build; head -c 3000000 /dev/zero > {name}"
    stage = {"label": "a", "message": "Go.", "for_each": ["x"], "expect_files": [name]}
    script = f"os.system({turn!r}); answer()"
    file = write_pipeline(work / "p.toml", stage, script=script, cwd="small")
    run = shlex.join([*COMMAND, "stages", str(file), "--run-dir", "run"])
    steps = f"cp -a repo/. small; {run} > said 2>&1; cp -a small after"
    (work / "small").mkdir()
    small_disk = ["--size", "2000000", "--tmpfs", work / "small"]
    subprocess.run(["bwrap", "--dev-bind", "/", "/", *small_disk, "sh", "-c", steps], cwd=work)
    assert "No space left" in (work / "said").read_text()
    assert contents_of(work / "after") == contents_of(repo)


@pytest.mark.parametrize("path", ["node_modules", "src/node_modules"])
@pytest.mark.parametrize("then", ["true", "git add -A"])
async def test_a_link_to_an_ignored_folder_is_not_delivered(agent, repo, path, then):
    commit(repo, {".gitignore": "node_modules/\n"})
    write_files(repo, {f"{path}/dep.js": "mine"})
    stage = agent.stage(f"ln -s {repo}/{path} {path}; ln -s a.txt link; {then}", **ONCE)
    await agent.run(stage, branch="b", mount=False)
    git(repo, "merge", "-q", "b")
    assert (repo / path / "dep.js").read_text() == "mine" and (repo / "link").is_symlink()


async def test_such_a_link_in_a_commit_goes_back_to_the_agent(agent, repo):
    turns = (f"ln -s {repo}/build build; touch one; {COMMIT}", "git reset -q HEAD~")
    await agent.run(agent.stage(*turns, repairs=1), branch="b")
    assert agent.messages[1].endswith(": build") and files_on(repo) == ["one"]


async def test_a_link_that_a_command_makes_serves_the_checks_only(project):
    write_files(project.work, {"packages/dep.js": ""})
    link = {"label": "link", "command": ["ln", "-s", f"{project.work}/packages", "node_modules"]}
    fix = {"label": "fix", "message": "DO: touch one", "check": [check("ls node_modules/dep.js")]}
    assert (await project.run(link, fix, branch="b")).outcome == "passed"
    assert files_on(project.repo) == ["one"]


async def test_prune_spares_an_ignored_result_until_the_user_has_it(agent, repo):
    stage = agent.stage("mkdir build; echo x > build/out", expect_files=["build/out"])
    await agent.run(stage, branch="b")
    assert "ignored/build/out is a result" in prune(agent.run_dir)
    write_files(repo, {"build/out": "x\n"})
    assert "removed" in prune(agent.run_dir)


@pytest.mark.parametrize("in_git", [True, False])
@pytest.mark.parametrize("wreck", ["echo x > a.txt", "rm a.txt"])
async def test_prune_spares_what_a_failed_task_overwrote(agent, repo, wreck, in_git):
    sh(repo, "echo uncommitted > a.txt" + ("" if in_git else "; rm -rf .git"))
    await agent.run(agent.stage(wreck, check=[GOOD], track_changes=True, **ONCE))
    before = contents_of(agent.run_dir)
    assert "your former a.txt" in prune(agent.run_dir) and contents_of(agent.run_dir) == before
    write_files(repo, {"recovered.txt": "uncommitted\n"})
    assert "removed" in prune(agent.run_dir)


def test_prune_spares_what_a_failed_turn_overwrote(shell_turn, repo, work):
    write_files(repo, {"a.txt": "uncommitted\n"})
    shell_turn("echo x > a.txt", ending="exit(1)")
    assert "your former a.txt" in prune(work / "run")


async def test_prune_removes_a_failed_task_that_overwrote_only_what_is_committed(agent, repo):
    turns = ("echo 1 > a.txt; echo 1 > new", "echo 2 > a.txt; echo 2 > new")
    result = await agent.run(agent.stage(*turns, check=[GOOD], repairs=1, attempts=1))
    sh(repo, COMMIT)
    assert listed(result.changes) and "removed" in prune(agent.run_dir)


async def test_prune_spares_a_run_until_its_kept_folder_is_empty(agent):
    await agent.run(agent.stage("touch one"))
    write_files(agent.run_dir, {"_driver/kept/turn/.env": "KEY=1"})
    assert "_driver/kept holds" in prune(agent.run_dir)
    (agent.run_dir / "_driver/kept/turn/.env").unlink()
    assert "removed" in prune(agent.run_dir) and not os.listdir(agent.run_dir)


@pytest.mark.sample(1)
def test_a_stopped_session_is_not_resumed_without_its_files(real, repo, work):
    script = [RunCommand("echo 1 > half; sleep 300"), RunCommand("touch rest"), Say("Done.")]
    with ScriptedModel(script) as model:
        flags = [*flags_for(model), "--engine", real.engine, "--access=run", "--cwd", repo]
        flags += ["--run-dir", work / "run", "--branch=b"]
        with start("task", "Do it", *flags):
            until(lambda: list(work.glob("run/_checkouts/*/half")))
            cli("stop", work / "run")
        resume = ("task", "Other words", "--resume", rows(work / "run")[0]["session_ref"], *flags)
        said = " ".join(cli(*resume, code=2).stderr.split())
        assert "without what it did to half" in said and len(rows(work / "run")) == 1
        sh(repo, f"{said.split('`')[1]}; {COMMIT}")
        cli(*resume)
    assert {"half", "rest"} <= set(git(repo, "ls-tree", "--name-only", "b").split())


@pytest.mark.parametrize(
    ("first", "then", "label"), [(None, "b", "next"), ("b", None, "next"), ("b", "b", "fix")]
)
async def test_no_session_moves_away_from_its_files(agent, first, then, label):
    failed = await agent.run(agent.stage("touch half", check=[GOOD], **ONCE), branch=first)
    stage = agent.stage("touch good", label=label, resume=failed.stages[0].session_ref)
    with pytest.raises(ConfigError, match="without what it did to half"):
        await agent.run(stage, branch=then)
    assert len(agent.messages) == 1


async def test_a_session_goes_on_from_the_branch_that_it_delivered(agent, repo):
    first = await agent.run(agent.stage("touch half"), branch="a")
    stage = agent.stage("touch rest", label="next", resume=first.stages[0].session_ref)
    for _ in range(2):
        await agent.run(stage, branch="b", base="a")
    assert (files_on(repo), len(agent.messages)) == (["half", "rest"], 2)


@pytest.mark.parametrize("in_another_worktree", [False, True])
@pytest.mark.parametrize(
    "begin",
    [
        "git switch -q b; git rebase -q -x false other",
        "git switch -q b; git rebase -q --apply other",
        "git switch -q b; git bisect start; git checkout -q HEAD~",
    ],
)
@pytest.mark.sample(3)
async def test_a_branch_in_a_rebase_or_a_bisection_is_not_moved(
    agent, repo, work, begin, in_another_worktree
):
    sh(repo, f"git switch -qc other; echo other > a.txt; {COMMIT}; git switch -q -")
    await agent.run(agent.stage("echo first > a.txt"), branch="b")
    tip = git(repo, "rev-parse", "b")
    git(repo, "worktree", "add", "-q", "--detach", work / "tree")
    sh(work / "tree" if in_another_worktree else repo, f"{begin} || true")
    with pytest.raises(ConfigError, match=r"is being (rebased|bisected)"):
        await agent.run(agent.stage("touch two"), branch="b")
    assert (git(repo, "rev-parse", "b"), len(agent.messages)) == (tip, 1)
