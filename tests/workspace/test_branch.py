"""A pipeline with a branch: a private checkout, a commit for each stage, and the delivery."""

import csv
import shutil
import subprocess
import sys

import pytest

from driver import ConfigError, Workspace, run_batch
from driver.testing import RunCommand, Say, ScriptedModel
from driver.workspace import limits
from tests.helpers import (
    DYING_DRIVER,
    cli,
    contents_of,
    git,
    lines_of,
    listed,
    rows,
    start,
    until,
    working_in,
    write_files,
    write_pipeline,
)
from tests.workspace.test_tracking import ODD_REPOSITORIES

GOOD = {"command": ["sh", "-c", "touch litter; echo check >> a.txt; test -e good"]}


def on_the_branch(repo, branch="fix/it", base="HEAD"):
    return git(repo, "diff", "--name-only", base, branch).split()


def users_state(repo):
    own = {name: (repo / ".git" / name).read_bytes() for name in ("index", "HEAD", "config")}
    return contents_of(repo), own, git(repo, "rev-parse", "HEAD")


def make_dirty(repo):
    write_files(repo, {"a.txt": "staged\n", ".env": "KEY=1\n", "notes": "mine"})
    git(repo, "add", "a.txt")
    write_files(repo, {"a.txt": "unstaged\n"})


async def test_each_stage_becomes_a_commit_and_the_user_is_left_alone(agent, repo):
    make_dirty(repo)
    git(repo, "remote", "add", "origin", "https://example.invalid/repo.git")
    git(repo, "tag", "v1")
    before = users_state(repo)
    own_commit = (
        "cp notes own; git add own; git commit -qm 'By the agent'; git describe --tags > tag"
    )
    stages = [
        agent.stage("true", label="look", access="read"),
        agent.stage(own_commit, "git add -A; touch good", check=[GOOD], repairs=1),
        agent.stage(
            "git remote get-url origin > url", label="b", message="Write the URL down. Then rest."
        ),
    ]
    result = await agent.run(*stages, branch="fix/it", copy=[".env", "notes"])
    assert (result.outcome, result.branch) == ("passed", "fix/it")
    assert on_the_branch(repo) == list(listed(result.changes)) == ["good", "own", "tag", "url"]
    log = git(repo, "log", "--format=%an: %s", "HEAD..fix/it").splitlines()
    assert log == ["Test: Write the URL down", "Test: Fix it", "Test: By the agent"]
    assert "Done.\n\nStage: fix\nEngine: claude\nChecked-with: sh" in git(
        repo, "log", "fix/it~"
    ).replace("    ", "")
    assert git(repo, "show", "fix/it:url") == "https://example.invalid/repo.git"
    assert git(repo, "show", "fix/it:tag").startswith("v1-1-")
    assert users_state(repo) == before and not (agent.run_dir / "_checkouts").exists()
    git(repo, "fsck", "--strict")
    assert "4 files changed, +3 -0, on branch fix/it" in cli("status", agent.run_dir).stdout
    assert "b/url" in cli("diff", "b", "--run-dir", agent.run_dir).stdout


async def test_a_failure_keeps_its_checkout_and_a_fallback_starts_clean(agent, repo):
    wreck = "git rm -q a.txt; touch bad; git commit -qm Wreck; "
    wreck += "echo junk > src/.gitignore; touch src/junk"
    stage = agent.stage(wreck, "touch worse", "touch good", check=[GOOD])
    failed = await agent.run(stage, branch="fix/it")
    assert (failed.outcome, failed.branch, git(repo, "branch", "-l", "fix/*")) == (
        "failed",
        None,
        "",
    )
    assert listed(failed.changes) == {"worse": "added"}
    assert (failed.checkout / "worse").exists()
    assert "b/bad" in cli("diff", "fix#1", "--run-dir", agent.run_dir).stdout
    await agent.run(stage, branch="fix/it")
    assert on_the_branch(repo) == ["good"] and git(repo, "rev-list", "--count", "fix/it") == "2"


async def test_a_second_run_an_edit_and_a_move(agent, repo, work):
    first = agent.stage("touch good; git add good; git commit -qm Mine", expect_files=["good"])
    await agent.run(first, agent.stage("touch two", label="b"), branch="fix/it")
    tip, base = git(repo, "rev-parse", "fix/it"), git(repo, "rev-parse", "HEAD")
    git(repo, "commit", "-q", "--allow-empty", "-m", "Meanwhile")
    git(repo, "branch", "-qD", "fix/it")
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "-q", "--prune=now")
    agent.repo, agent.run_dir = repo.rename(work / "moved"), agent.run_dir.rename(work / "run2")
    first = first.model_copy(update={"cwd": agent.repo, "check": agent.stage(check=[GOOD]).check})
    result = await agent.run(first, agent.stage("touch two", label="b"), branch="renamed")
    assert (result.branch, len(agent.messages)) == ("renamed", 2)
    assert git(agent.repo, "rev-parse", "renamed") == tip
    await agent.run(first, agent.stage("touch three", label="b"), branch="renamed")
    assert (on_the_branch(agent.repo, "renamed", base), len(agent.messages)) == (
        ["good", "three"],
        3,
    )


async def test_a_branch_that_the_user_has_taken_over_is_never_moved(agent, repo):
    await agent.run(agent.stage("touch one"), branch="fix/it")
    git(repo, "checkout", "-q", "fix/it")
    with pytest.raises(ConfigError, match="is checked out"):
        await agent.run(agent.stage("touch two"), branch="fix/it")
    git(repo, "commit", "-q", "--allow-empty", "-m", "Review")
    with pytest.raises(ConfigError, match="has had commits"):
        await agent.run(agent.stage("touch two"), branch="fix/it")
    assert (await agent.run(agent.stage("touch one"), branch="fix/it")).branch == "fix/it"
    assert (git(repo, "log", "-1", "--format=%s"), len(agent.messages)) == ("Review", 1)


def makes_a_branch(repo, name):
    """A function runs in the driver, and so reaches the user's repository as a person would."""
    return {"call": lambda result: git(repo, "branch", "-f", name) == ""}


async def test_a_branch_that_appears_meanwhile_blocks_the_delivery_only(agent, repo):
    stage = agent.stage("touch x", check=[makes_a_branch(repo, "fix/it")])
    result = await agent.run(stage, branch="fix/it")
    assert (result.outcome, result.branch) == ("blocked", None) and "fix/it" in result.detail
    assert (await agent.run(stage, branch="other")).branch == "other"
    assert (on_the_branch(repo), on_the_branch(repo, "other"), len(agent.messages)) == (
        [],
        ["x"],
        1,
    )


async def test_a_checkout_with_an_edit_that_no_patch_can_hold_is_kept(agent, repo, monkeypatch):
    stage = agent.stage("touch good", check=[makes_a_branch(repo, "fix")])
    checkout = (await agent.run(stage, branch="fix")).checkout
    git(repo, "branch", "-D", "fix")
    monkeypatch.setattr("driver.workspace.limits.MAX_FILE_BYTES", 100)
    (checkout / "mine").write_text("x" * 200)
    result = await agent.run(stage, branch="fix")
    assert (result.branch, result.checkout, (checkout / "mine").exists()) == ("fix", checkout, True)


@pytest.mark.parametrize(
    ("set_up", "workspace", "words"),
    [
        ("git branch fix/it", {}, "exists, and is not this run's"),
        ("git branch fix", {}, "cannot stand beside the branch fix"),
        ("true", {"branch": "two words"}, "does not allow the name"),
        ("true", {"base": "nowhere"}, "no commit or branch 'nowhere'"),
        ("true", {"copy": ["a.txt"]}, "is tracked"),
        ("true", {"copy": [".env"]}, "does not exist"),
        ("rm -rf .git", {}, "in no git repository"),
        ("rm -rf .git; git init -q", {}, "no commit yet"),
    ],
)
async def test_what_cannot_work_is_refused_first(agent, repo, set_up, workspace, words):
    subprocess.run(["sh", "-ec", set_up], cwd=repo, check=True)
    with pytest.raises(ConfigError, match=words):
        await agent.run(agent.stage("true"), **{"branch": "fix/it"} | workspace)
    assert not agent.run_dir.exists()


SET_UPS = {kind: ODD_REPOSITORIES[kind] for kind in ODD_REPOSITORIES if kind != "no commit"} | {
    "sha256": ODD_REPOSITORIES["sha256"] + "; git -c user.name=A -c user.email=a@b commit -qm 1",
    "no identity": "git config --remove-section user",
    "hooks": "ln -s /bin/false .git/hooks/reference-transaction",
}


@pytest.mark.parametrize("kind", SET_UPS)
async def test_odd_repositories(agent, repo, kind):
    subprocess.run(["sh", "-ec", SET_UPS[kind]], cwd=repo, check=True)
    stage = agent.stage("echo 3 >> b.txt; git commit -qam Mine; touch new", cwd=repo / "src")
    assert (await agent.run(stage, branch="fix/it")).outcome == "passed"
    assert git(repo, "diff", "--numstat", "HEAD", "fix/it") == "1\t0\tsrc/b.txt\n0\t0\tsrc/new"
    assert git(repo, "rev-list", "--count", "HEAD..fix/it") == "2"


async def test_the_agent_switches_branch_and_sets_traps(agent, repo, work):
    trap = f"touch {work}/ran"
    stage = agent.stage(
        "git checkout -qb other; touch one; git add .; git commit -qm Mine; touch two; "
        f"git config core.fsmonitor '{trap}'; git config filter.f.clean '{trap}; cat'; "
        "echo '* filter=f' > .git/info/attributes; "
        f"for h in pre-commit post-index-change; do "
        f"printf '#!/bin/sh\\n{trap}' > .git/hooks/$h; done; "
        "chmod +x .git/hooks/*"
    )
    await agent.run(stage, agent.stage("touch three", label="b"), branch="fix/it")
    assert on_the_branch(repo) == ["one", "three", "two"] and not (work / "ran").exists()


async def test_what_no_commit_can_hold_goes_back_to_the_agent(agent, repo, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    write_files(repo, {".env": "KEY=1\n"})
    turns = ("seq 999 > big", "rm big; git add -f .env; git commit -qm Oops", "git reset -q HEAD~")
    stage = agent.stage(*turns, repairs=2)
    assert (await agent.run(stage, branch="fix/it", copy=[".env"])).outcome == "passed"
    assert agent.messages[1].endswith(": big") and agent.messages[2].endswith(": .env")
    assert git(repo, "branch", "-l", "fix/it") == ""


async def test_a_file_that_needs_a_filter_is_never_delivered_without_its_contents(agent, repo):
    git(repo, "config", "--global", "filter.store.clean", "wc -c")
    write_files(repo, {".gitattributes": "*.bin filter=store\n", "old.bin": "contents"})
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Store")
    stage = agent.stage("echo x > new.bin; git add new.bin; git commit -qm Mine", attempts=1)
    result = await agent.run(stage, branch="fix/it")
    assert result.outcome == "failed" and result.stages[0].detail.endswith(": new.bin")


async def test_an_expected_file_that_git_ignores_outlives_the_checkout(agent):
    stage = agent.stage("mkdir build; echo x > build/out", expect_files=["build/out"])
    await agent.run(stage, branch="fix/it")
    assert (agent.run_dir / "_driver/stages/fix/ignored/build/out").read_text() == "x\n"


async def test_a_checkout_that_was_removed_or_wrecked_is_made_again(agent, repo):
    first = agent.stage("touch one; git add .; git commit -qm Mine")
    second = agent.stage("true", "rm -rf .git; touch bad", "touch good", label="b", check=[GOOD])
    second = second.model_copy(update={"attempts": 1})
    await agent.run(first, second, branch="fix/it")
    shutil.rmtree(agent.run_dir / "_checkouts")
    await agent.run(first, second, branch="fix/it")
    await agent.run(first, second, branch="fix/it")
    assert (on_the_branch(repo), len(agent.messages)) == (["good", "one"], 4)


@pytest.mark.parametrize(
    ("more", "label"), [({}, "a"), ({"for_each": ["x"]}, "a.part1")], ids=["stage", "part"]
)
def test_a_cut_off_turn_keeps_its_work_through_a_move(repo, work, more, label):
    script = "if RESUMED: answer()\nelse: out(INIT); write('half', 'x'); sleep(300)"
    stage = {"label": "a", "message": "Go.", **more}
    write_pipeline(repo / "p.toml", stage, script=script)
    args = ("stages", "p.toml", "--run-dir", "run", "--branch", "fix/it")
    with start(*args, cwd=repo) as driver:
        until(lambda: list(repo.glob("run/_checkouts/*/half")))
        until((repo / f"run/_driver/streams/{label}.attempt1.jsonl").read_bytes)
        driver.kill()
    until(lambda: not working_in(work))
    moved = repo.rename(work / "moved")
    cli(*args, cwd=moved)
    assert on_the_branch(moved) == ["half"]
    assert "b/half" in cli("diff", f"{label}#1", "--run-dir", moved / "run").stdout


def write_jobs(work, repo, ids):
    (work / "jobs.csv").write_text("id,cwd\n" + "".join(f"{each},{repo}\n" for each in ids))
    return work / "jobs.csv"


def test_twenty_jobs_on_one_repository_at_once(repo, work):
    # Each waits until all have started, and works in the folder that its message names.
    script = (
        f"folder, name = message().split(); write('{work}/started', 'x')\n"
        f"while os.path.getsize('{work}/started') < 20: sleep(0.1)\n"
        "write(folder + '/' + name, 'x'); answer()"
    )
    stage = {"label": "fix", "message": "${cwd} ${id}", "stall_s": 200}
    file = write_pipeline(work / "p.toml", stage, script=script)
    args = ("batch", file, write_jobs(work, repo, range(20)), "--out", repo / "out", "--jobs", 20)
    assert "put ${id} in its name" in cli(*args, "--branch", "same", code=2).stderr
    for _ in range(2):
        assert "branches delivered: 20" in cli(*args, "--branch", "fix/${id}").stdout
    assert (work / "started").stat().st_size == 20
    assert all(on_the_branch(repo, f"fix/{number}") == [str(number)] for number in range(20))
    sheet = list(csv.DictReader((repo / "out/results.csv").open(encoding="utf-8-sig")))
    assert (sheet[7]["branch"], sheet[7]["files_changed"]) == ("fix/7", "1")
    for target in ("7", "7/fix"):
        assert cli("diff", target, "--run-dir", repo / "out").stdout.startswith("diff --git a/7 ")
    assert cli("diff", repo / "out").stdout.count("diff --git") == 20


@pytest.mark.sample(1)
async def test_six_jobs_on_the_real_clis_of_which_one_fails(real, repo, work):
    make_dirty(repo)
    before, names = users_state(repo), [f"job{number}" for number in range(6)]
    script = {}
    for name in names:
        code = "broken(" if name == "job1" else "pass"
        commit = "; git add -A; git commit -qm Mine" if name == "job2" else ""
        wait = f"touch {work}/gate/{name}; "
        wait += f"until test $(ls {work}/gate | wc -l) = 6; do sleep 0.1; done"
        script[name] = [RunCommand(f"echo '{code}' > {name}.py{commit}; {wait}"), Say("Done.")]
    (work / "gate").mkdir()
    check = {"command": [sys.executable, "-m", "py_compile", "${id}.py"]}
    stage = {"label": "fix", "message": "Write ${id}.", "check": [check], "add_dirs": ["gate"]}
    fields = {"engine": real.engine, "access": "run", "attempts": 1, "repairs": 0, "timeout_s": 200}
    file = write_pipeline(work / "p.toml", stage, **fields)
    with ScriptedModel(script) as model:
        result = await run_batch(
            file,
            write_jobs(work, repo, names),
            work / "out",
            parallel=6,
            overrides=model.options,
            workspace=Workspace(branch="fix/${id}"),
        )
    failed = result.jobs.pop(1)
    assert (failed.outcome, failed.branch) == ("failed", None)
    assert "+broken(" in failed.changes.patch.read_text()
    for job in result.jobs:
        assert on_the_branch(repo, job.branch) == [f"{job.id}.py"]
    assert git(repo, "log", "-1", "--format=%s", "fix/job2") == "Mine"
    assert len(git(repo, "branch", "-l", "fix/*").split()) == 5 and users_state(repo) == before


# It can be run twice over, and gets it right only when it has been told of the failure.
TWO_TRIES = """
said = message()
if said.startswith("Second"): open("two", "w").write("2")
elif "did not pass" in said: os.system("echo 1 > good; git add good; git commit -qm Mine >&2")
else: open("bad", "w").write("x")
answer()
write(PAID, json.dumps(said[:6] + str("did not pass" in said)) + "\\n")
"""


@pytest.mark.parametrize("points", [2, pytest.param(30, marks=pytest.mark.soak)])
def test_killed_between_checkout_and_delivery(repo, work, points):
    first = {"label": "a", "message": "First.", "check": [GOOD], "repairs": 0}
    script = f"PAID = {str(work / 'paid')!r}{TWO_TRIES}"
    stages = first, {"label": "b", "message": "Second."}
    file = write_pipeline(work / "p.toml", *stages, script=script, cwd=str(repo))
    before = users_state(repo)

    def run(die_at, name):
        args = ["stages", file, "--run-dir", work / name, "--branch", name]
        argv = [sys.executable, "-c", DYING_DRIVER, str(die_at), *args]
        return subprocess.run(argv, capture_output=True, text=True, timeout=200)

    def history(branch):
        return git(repo, "log", "--format=%T %s", branch)

    total = int(run(0, "whole").stderr.split()[-1])
    paid = lines_of(work / "paid")
    assert on_the_branch(repo, "whole") == ["good", "two"] and len(paid) == 3
    for number in range(1, points + 1):
        name = f"cut{number}"
        (work / "paid").unlink()
        assert run(total * number // points, name).returncode == -9
        until(lambda: not working_in(work))
        again = run(0, name)
        assert again.returncode == 0, again.stderr
        assert (history(name), lines_of(work / "paid")) == (history("whole"), paid), name
        patches = [
            work / name / row["changes"]["patch"] for row in rows(work / name) if row["changes"]
        ]
        assert any("b/bad" in patch.read_text() for patch in patches)
        assert not (work / name / "_checkouts").exists()
    assert users_state(repo) == before
