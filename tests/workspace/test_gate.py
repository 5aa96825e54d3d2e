"""A pass is a verdict on the very tree that arrives."""

import os
import subprocess

import pytest

from driver.workspace import limits
from tests.helpers import cli, git, listed, rows, sh, write_files
from tests.pipeline.conftest import project as project

PLACES = pytest.mark.parametrize("branch", [None, "b"])
ONCE = {"attempts": 1, "repairs": 0}


def check(script):
    return {"command": ["sh", "-c", script]}


def arrived(repo, branch, name):
    return git(repo, "show", f"{branch}:{name}") if branch else (repo / name).read_text().strip()


def commit(repo, files):
    write_files(repo, files)
    git(repo, "add", "-Af", *files)
    git(repo, "commit", "-qm", "More")


@pytest.mark.parametrize(("command", "code"), [("false", 1), ("true", 0)])
def test_the_verdict_is_true_when_the_parent_ignores_its_children(repo, command, code):
    flags = ("--env=FAKE_SCRIPT=write('new', 'x'); answer()", "--check", command, "--branch=b")
    cli("task", "Fix", *flags, cwd=repo, code=code, under=("env", "--ignore-signal=CHLD"))
    assert bool(git(repo, "branch", "-l", "b")) == (code == 0)


async def test_each_row_names_the_tree_that_is_delivered(agent, repo):
    await agent.run(agent.stage("touch new", check=[check("true"), check("ls new")]), branch="b")
    assert {row["tree"] for row in rows(agent.run_dir, "check")} == {
        git(repo, "rev-parse", "b^{tree}")
    }


async def test_a_check_gets_the_build_variables_and_names_the_rest(agent, monkeypatch):
    names = ["GOFLAGS", "RUSTFLAGS", "CC", "CFLAGS", "LD_LIBRARY_PATH", "MAVEN_OPTS"]
    names.append("NODE_OPTIONS")
    for name in (*names, "DATABASE_URL"):
        monkeypatch.setenv(name, "mine")
    checks = [check(f"printenv {name} | grep ^mine") for name in (*names, "DATABASE_URL")]
    stage = (await agent.run(agent.stage("touch x", check=checks, **ONCE), branch="b")).stages[0]
    assert [row["verdict"] for row in rows(agent.run_dir, "check")[-8:]] == ["pass"] * 7 + ["fail"]
    assert "DATABASE_URL" in stage.advice[-1] and "--env" in stage.advice[-1]


async def test_an_ignored_file_of_the_agents_does_not_help_and_the_repair_is_told(agent, repo):
    commit(repo, {".gitignore": "lib/\n"})
    turns = ("mkdir lib; touch lib/util.py new", "sed -i /lib/d .gitignore")
    stage = agent.stage(*turns, check=[check("ls lib/util.py")], repairs=1)
    result = await agent.run(stage, branch="b")
    assert "Git ignores these" in agent.messages[1] and agent.messages[1].count(": lib") == 1
    assert (result.outcome, "lib/util.py" in listed(result.changes)) == ("passed", True)


async def test_what_an_earlier_round_of_checks_built_is_gone(agent):
    checks = [check("mkdir -p build; cp *.java build; ls build/Util.java"), check("ls good")]
    turns = ("touch Main.java Util.java", "rm Util.java; touch good")
    result = await agent.run(agent.stage(*turns, check=checks, attempts=1, repairs=1), branch="b")
    assert (result.outcome, "Util.java" in result.stages[0].detail) == ("failed", True)


async def test_a_check_sees_what_the_check_before_it_built(agent):
    checks = [check("mkdir build; touch build/app"), check("ls build/app")]
    assert (await agent.run(agent.stage("touch x", check=checks), branch="b")).outcome == "passed"


@PLACES
@pytest.mark.parametrize("code", [0, 1])
async def test_a_mended_tree_is_checked_and_delivered(agent, repo, branch, code):
    mend = check(f"grep -q messy new || exit 0; echo tidy > new; exit {code}")
    stage = agent.stage("echo messy > new", check=[check("cat new"), mend], **ONCE)
    result = await agent.run(stage, branch=branch)
    assert (result.outcome, result.stages[0].passed_after) == ("passed", ["mend"])
    assert (arrived(repo, branch, "new"), len(agent.messages)) == ("tidy", 1)
    assert "+tidy" in result.changes.patch.read_text()
    assert (await agent.run(stage, branch=branch)).stages[0].reused


@PLACES
async def test_a_mend_that_breaks_an_earlier_check_does_not_pass(agent, repo, branch):
    checks = [check("grep messy new"), check("grep tidy new || { echo tidy > new; false; }")]
    result = await agent.run(agent.stage("echo messy > new", check=checks, **ONCE), branch=branch)
    assert (result.outcome, result.branch) == ("failed", None)


async def test_a_lock_file_that_a_check_updates_is_delivered(agent, repo):
    commit(repo, {"Cargo.lock": "1\n", "Cargo.toml": "1\n"})
    stage = agent.stage("echo 2 > Cargo.toml", check=[check("cp Cargo.toml Cargo.lock")])
    await agent.run(stage, branch="b")
    assert git(repo, "show", "b:Cargo.lock") == "2"


@PLACES
async def test_a_check_that_always_rewrites_still_ends(agent, repo, branch):
    stage = agent.stage("echo 1 > new", check=[check("echo more >> new")], **ONCE)
    assert (await agent.run(stage, branch=branch)).outcome == "passed"
    checked = rows(agent.run_dir, "check")[-1]["tree"]
    if branch:
        assert (git(repo, "rev-parse", "b^{tree}"), arrived(repo, "b", "new")) == (checked, "1")


async def test_a_check_lists_the_agents_new_files_as_tracked(agent):
    stage = agent.stage("touch new", check=[check("git ls-files --error-unmatch new")], **ONCE)
    assert (await agent.run(stage, branch="b")).outcome == "passed"


def with_parts(kind, command, **fields):
    if kind == "for_each":
        return {"label": "s", "for_each": [command], "message": "DO: ${item}", **fields}
    candidates = [{"message": f"DO: {command}"}] * 2
    return {"label": "s", "message": "Go.", "best_of": candidates, "parallel": 1, **fields}


KINDS = pytest.mark.parametrize("kind", ["for_each", "best_of"])


@KINDS
async def test_a_tracked_file_that_a_part_removes_and_ignores_is_gone(project, kind):
    commit(project.repo, {".env": "KEY=1\n"})
    stage = with_parts(kind, "git rm -q --cached .env; rm .env; echo .env >> .gitignore")
    assert (await project.run(stage, branch="b")).outcome == "passed"
    assert git(project.repo, "ls-tree", "--name-only", "b").split() == [".gitignore", "a.txt"]


@KINDS
@pytest.mark.parametrize("left", ["__pycache__/x.pyc", "deps/mine"])
async def test_a_folder_becomes_a_file_or_the_stage_names_it(project, kind, left):
    commit(project.repo, {"tool/x.py": "old\n"})
    write_files(project.repo, {f"tool/{left}": "mine"})
    stage = (await project.run(with_parts(kind, "rm -r tool; echo new > tool"))).stages[0]
    if stage.outcome == "passed":
        assert left != "deps/mine" and (project.repo / "tool").read_text() == "new\n"
    else:
        assert "tool" in stage.detail and (project.repo / "tool" / left).exists()
        assert (project.repo / "tool/x.py").read_text() == "old\n"


async def test_a_large_file_that_a_failed_attempt_left_does_not_help(agent, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    stage = agent.stage("seq 999 > big", "touch other", check=[check("ls big")])
    result = await agent.run(stage, branch="b")
    assert (result.outcome, len(agent.messages)) == ("failed", 2)


@KINDS
async def test_an_ignored_file_that_is_expected_of_a_part_arrives(project, kind):
    stage = with_parts(kind, "mkdir -p deps; echo x > deps/out", expect_files=["deps/out"])
    assert (await project.run(stage)).outcome == "passed"
    assert (project.repo / "deps/out").read_text() == "x\n"


def parts(*commands, **fields):
    return {"label": "s", "for_each": list(commands), "message": "DO: ${item}", **fields}


@PLACES
async def test_an_edit_follows_a_rename(project, branch):
    result = await project.run(parts("mv a.txt b.txt", "echo 9 >> a.txt"), branch=branch)
    assert (result.outcome, len(project.calls)) == ("passed", 2)
    assert arrived(project.repo, branch, "b.txt").endswith("8\n9")


@pytest.mark.parametrize(
    ("commands", "path"),
    [
        (("echo 9 >> a.txt", "rm a.txt"), "a.txt"),
        (("printf '\\0a' > x.bin", "printf '\\0b' > x.bin"), "x.bin"),
    ],
)
async def test_a_conflict_with_no_markers_passes_only_once_it_is_decided(project, commands, path):
    stage = (await project.run(parts(*commands, **ONCE), branch="b")).stages[0]
    assert (stage.cause, path in stage.detail) == ("merge_conflict", True)
    project.rule(f"echo KEEP {path}")
    assert (await project.run(branch="b")).outcome == "passed"


async def test_a_union_merge_needs_no_turn(project):
    commit(project.repo, {".gitattributes": "a.txt merge=union\n"})
    await project.run(parts("echo x >> a.txt", "echo y >> a.txt"), branch="b")
    assert (arrived(project.repo, "b", "a.txt").split()[-2:], len(project.calls)) == (["x", "y"], 2)


async def test_parts_that_pass_alone_and_fail_together_do_not_pass(project):
    alone = [check("test ! -e x || test ! -e y")]
    result = await project.run(parts("touch x", "touch y", check=alone, **ONCE), branch="b")
    assert (result.outcome, result.branch) == ("failed", None)


@pytest.mark.parametrize("how", ["git rebase -X theirs newer", "git merge -X ours newer -m Merge"])
async def test_a_rebase_or_a_merge_is_delivered_with_its_history(agent, repo, how):
    sh(repo, "git checkout -qb newer; echo theirs > a.txt; git commit -qam New; git checkout -q -")
    commit(repo, {"a.txt": "ours\n"})
    assert (await agent.run(agent.stage(f"{how} >&2"), branch="b")).branch == "b"
    assert git(repo, "merge-base", "newer", "b") == git(repo, "rev-parse", "newer")
    assert git(repo, "show", "b:a.txt") == "ours"


async def test_a_rebase_that_is_left_half_done_does_not_pass(agent, repo):
    sh(repo, "git checkout -qb newer; echo theirs > a.txt; git commit -qam New; git checkout -q -")
    commit(repo, {"a.txt": "ours\n"})
    result = await agent.run(agent.stage("git rebase newer >&2", **ONCE), branch="b")
    assert (result.outcome, "git rebase" in result.stages[0].detail) == ("failed", True)


@PLACES
@pytest.mark.parametrize("turn", ["touch old.txt", "mkdir __pycache__; touch __pycache__/a.pyc"])
async def test_old_line_endings_and_caches_are_no_change(agent, repo, branch, turn):
    commit(repo, {"old.txt": "a\r\nb\r\n"})
    commit(repo, {".gitattributes": "*.txt text\n"})
    result = await agent.run(agent.stage(turn, expect_changes=True, **ONCE), branch=branch)
    assert (result.outcome, result.stages[0].detail) == (
        "failed",
        "no file was changed. The agent said: Done.",
    )


def test_a_task_in_place_expects_a_change_unless_it_reads(repo):
    flags = ("--env=FAKE_SCRIPT=answer('I could not do this.')", "--check=true")
    assert "no file was changed" in cli("task", "Fix", *flags, cwd=repo, code=1).stdout
    cli("task", "Explain", "--access=read", *flags, cwd=repo)


async def test_no_empty_branch_is_made(agent, repo):
    for _ in range(2):
        result = await agent.run(agent.stage("true", check=[check("true")]), branch="b")
        assert (result.outcome, result.branch, result.checkout) == ("passed", None, None)
    assert (git(repo, "branch", "-l", "b"), len(agent.messages)) == ("", 1)
    assert "no file" in cli("status", agent.run_dir).stdout.lower()


async def test_the_repositorys_attributes_come_before_the_users(agent, repo, home):
    write_files(home, {".config/git/attributes": "* text=auto\n"})
    commit(repo, {".gitattributes": "*.eml -text\n"})
    await agent.run(agent.stage("printf 'a\\r\\n' | tee m.eml > n.txt"), branch="b")
    stored = [
        subprocess.check_output(["git", "-C", repo, "show", f"b:{name}"], env=os.environ)
        for name in ("m.eml", "n.txt")
    ]
    assert stored == [b"a\r\n", b"a\n"]


async def test_an_edit_in_place_after_the_checks_is_not_passed_unchecked(agent, repo):
    checks = [check("grep good new"), {"judge": "It is fine."}]
    script = (
        "if '--json-schema' in ARGS:\n"
        "    open('new', 'w').write('bad')\n"
        "    answer(structured_output={'verdict': 'pass', 'reason': 'Fine.'})\n"
        "else: write('new', 'good'); answer()"
    )
    stage = agent.stage(check=checks, **ONCE).model_copy(update={"env": {"FAKE_SCRIPT": script}})
    stage = (await agent.run(stage)).stages[0]
    assert (stage.outcome, "as they were checked: new" in stage.detail) == ("blocked", True)


async def test_a_failure_names_the_agents_ignored_file_and_has_no_colours(agent):
    checks = [check(r"printf '\033[31mred\033[0m'; ls build/x")]
    turn = "mkdir build; touch new build/x"
    result = await agent.run(agent.stage(turn, check=checks, attempts=1, repairs=1), branch="b")
    assert "did not get them: build" in result.stages[0].advice[0]
    assert "\nred" in agent.messages[1] and "\x1b" not in agent.messages[1]


async def test_a_slow_check_is_named_while_it_runs(agent, monkeypatch, caplog):
    monkeypatch.setattr("driver.checks.command.SLOW_CHECK_S", 0)
    await agent.run(agent.stage("touch new", check=[{"command": ["sleep", "0.1"]}]))
    assert "`sleep 0.1` is still running" in caplog.text
