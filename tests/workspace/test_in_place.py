"""Stages in the user's own folder: what they changed, resets, and work that has gone."""

import json
import os
import signal
import subprocess
import sys
import venv

import pytest
from pydantic import ValidationError

from driver import Stage
from driver.workspace import limits
from tests.helpers import (
    cli,
    contents_of,
    git,
    hear_ctrl_c,
    listed,
    rows,
    start,
    until,
    write_files,
    write_pipeline,
)

GOOD = {"command": ["test", "-e", "good"]}


async def test_an_agent_that_does_nothing_shows(agent):
    assert (await agent.run(agent.stage("true"))).stages[0].changes.files == []
    stage = agent.stage("true", "touch x", label="b", expect_changes=True, repairs=1)
    result = (await agent.run(stage)).stages[0]
    assert (result.passed_after, listed(result.changes)) == (["repair"], {"x": "added"})
    assert "no file was changed" in agent.messages[-1]
    with pytest.raises(ValidationError, match="access to write"):
        Stage(engine="claude", message="Go.", access="read", expect_changes=True)


async def test_what_a_check_leaves_is_not_the_stages_change(agent):
    check = {"command": ["sh", "-c", "touch litter; test -e good"]}
    result = await agent.run(agent.stage("touch bad", "touch good", check=[check], repairs=1))
    assert set(listed(result.changes)) == {"bad", "good"}


async def test_a_fallback_starts_clean_and_nothing_is_lost(agent, repo, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    write_files(repo, {".env": "secret", "mine.txt": "mine\n", "a.txt": "edited\n"})
    before = contents_of(repo)
    wreck = "rm -r src mine.txt; : > .gitignore; echo x > a.txt; touch bad; seq 999 > big"
    stage = agent.stage(wreck, "touch good", check=[GOOD], attempts=1, fallback=[{"model": "m"}])
    result = await agent.run(stage, reset=True)
    after = contents_of(repo)
    assert after.pop("good") and after.pop("big") and after == before
    assert listed(result.changes) == {"good": "added"}
    assert "put back as they were" in agent.messages[1]
    (reset,) = rows(agent.run_dir, "reset")
    (repo / ".env").unlink()  # the agent had taken it off the ignore list, so the patch has it
    git(repo, "apply", agent.run_dir / reset["saved"])
    assert (repo / "bad").exists() and not (repo / "mine.txt").exists()


async def test_without_reset_and_in_a_repair_the_tree_stays(agent, repo):
    await agent.run(agent.stage("touch one", "touch good", check=[GOOD]))
    (repo / "good").unlink()
    stage = agent.stage("touch two", "touch good", label="b", check=[GOOD], repairs=1)
    await agent.run(stage, reset=True)
    assert (repo / "one").exists() and (repo / "two").exists()


async def test_a_redone_stage_undoes_its_work_and_spares_a_persons(agent, repo):
    second = agent.stage("echo 2 >> shared; touch later", label="b")
    await agent.run(agent.stage("echo 1 >> shared; touch old edited"), second, reset=True)
    write_files(repo, {"edited": "by hand", "new.txt": "by hand"})
    await agent.run(agent.stage("echo 3 >> shared", message="Otherwise."), second, reset=True)
    assert (repo / "shared").read_text() == "3\n2\n" and not (repo / "old").exists()
    assert (repo / "edited").read_text() == (repo / "new.txt").read_text() == "by hand"


async def test_a_reset_never_undoes_a_running_turn(agent, repo, work, caplog):
    script = "FAKE_SCRIPT=out(INIT); write('started', '')\n"
    script += "while not os.path.exists('bad'): sleep(0.02)\nwrite('theirs', ''); sleep(300)"
    with start("run", "Go.", "--cwd", repo, "--run-dir", work / "other", "--env", script) as other:
        try:
            until((repo / "started").exists)
            wait = "touch bad; until test -e theirs; do sleep 0.02; done"
            await agent.run(agent.stage(wait, "touch good", check=[GOOD]), reset=True)
        finally:
            other.terminate()
    assert (repo / "theirs").exists() and "another turn is running" in caplog.text


async def test_a_reset_removes_only_the_folders_that_the_stage_made(agent, repo):
    for name in ("empty", "empty/mine"):
        (repo / name).mkdir()
    first = "mkdir its; touch its/x mine/x x"
    stage = agent.stage(first, "touch good", check=[GOOD], cwd=repo / "empty")
    assert (await agent.run(stage, reset=True)).outcome == "passed"
    assert sorted(path.name for path in (repo / "empty").rglob("*")) == ["good", "mine"]


async def test_a_reset_does_not_count_as_writing_a_file(agent):
    stage = agent.stage("echo x > a.txt", "touch good", check=[GOOD], expect_files=["a.txt"])
    result = (await agent.run(stage, reset=True)).stages[0]
    assert (result.outcome, result.detail) == ("failed", "a.txt is unchanged from before the stage")


async def test_an_expected_file_can_be_a_pattern(agent, repo):
    write_files(repo, {"docs/old.md": "old"})
    fields = {"expect_files": ["docs/*.md", "[id].txt"], "repairs": 1}
    stage = agent.stage("touch '[id].txt'", "touch docs/new.md docs/more.md", **fields)
    assert (await agent.run(stage)).stages[0].passed_after == ["repair"]
    (repo / "docs/new.md").unlink()
    assert (await agent.run(stage)).stages[0].reused
    (repo / "docs/more.md").unlink()
    assert not (await agent.run(stage)).stages[0].reused


@pytest.mark.parametrize(
    ("then", "is_kept"),
    [
        ([["reset", "-q", "--hard"], ["clean", "-qfd"]], False),
        ([["stash", "-qu"]], False),
        ([["clean", "-qf", "good"]], False),
        ([["clean", "-qf", "scratch"]], True),
        ([["add", "-A"], ["commit", "-qm", "Taken"]], True),
        (
            [["switch", "-qc", "x"], ["add", "-A"], ["commit", "-qm", "x"], ["switch", "-q", "-"]],
            True,
        ),
        ([["add", "-A"], ["commit", "-qm", "x"], ["reset", "-q", "--hard", "HEAD~"]], False),
        ([["mv", "a.txt", "moved.txt"]], True),
    ],
)
async def test_work_that_is_gone_is_not_reused(agent, repo, then, is_kept):
    first = agent.stage("echo 2 >> a.txt; touch good scratch", check=[GOOD])
    second = agent.stage("echo 3 >> a.txt", label="b")
    await agent.run(first, second)
    for args in then:
        git(repo, *args)
    assert [stage.reused for stage in (await agent.run(first, second)).stages] == [is_kept] * 2


async def test_work_that_a_later_stage_took_away_is_not_paid_for_again(agent):
    stages = agent.stage("touch PLAN.md"), agent.stage("mv PLAN.md done", label="b")
    await agent.run(*stages)
    result = await agent.run(*stages)
    assert (len(agent.messages), listed(result.changes)) == (2, {"done": "added"})


async def test_a_judge_and_a_later_stage_get_the_diff(agent, work):
    verdict = json.dumps({"verdict": "pass", "reason": "Fine."})
    script = agent.script(["seq 50000 > long; touch zebra"]).replace("'Done.'", repr(verdict))
    first = agent.stage(check=[{"judge": "It is tidy."}]).model_copy(
        update={"env": {"FAKE_SCRIPT": script}}
    )
    await agent.run(first, agent.stage("true", label="b", message="Review ${fix.diff}"))
    _, to_the_judge, to_the_next = agent.messages
    assert "added: long\nadded: zebra\n" in to_the_judge
    for message in (to_the_judge, to_the_next):
        assert "\n+17\n" in message and "The diff is cut here" in message
        assert len(message) < 110_000


async def on_copy(agent, script, **fields):
    check = {"command": ["sh", "-ec", script], "on_copy": True}
    result = (await agent.run(agent.stage("true", check=[check | fields], attempts=1))).stages[0]
    assert result.outcome == "passed", result.detail


async def test_a_copy_of_a_worktree_has_its_own_branch(agent, repo, work):
    git(repo, "worktree", "add", "-q", work / "tree")
    agent.repo, before = work / "tree", contents_of(repo, with_git=True)
    await on_copy(agent, 'test -z "$(git status -s)"; git commit -q --allow-empty -m Check')
    assert contents_of(repo, with_git=True) == before


async def test_a_copys_git_works_on_the_copy_whatever_its_config_says(agent, repo):
    git(repo, "config", "core.worktree", repo)
    await on_copy(agent, "git rm -q a.txt; test ! -e a.txt")
    assert (repo / "a.txt").exists()


async def test_links_in_a_copy_never_lead_to_the_original(agent, repo, work):
    write_files(work, {"outside.txt": "x", "repo/_driver/__init__.py": ""})
    (repo / "absolute").symlink_to(repo / "a.txt")
    (repo / "round").symlink_to("../repo/src")
    (repo / "out").symlink_to("../outside.txt")
    before = contents_of(repo)
    await on_copy(
        agent,
        "echo 9 > absolute; grep 9 a.txt; touch round/x; ls src/x; cat out _driver/__init__.py; "
        f"touch {repo}/by-name; ls by-name",
    )
    assert contents_of(repo) == before


@pytest.mark.parametrize("place", ["repo/.venv", "elsewhere"])
async def test_an_editable_install_imports_the_copy(agent, repo, work, place):
    venv.create(work / place, symlinks=True)
    site = f"{place}/lib/python3.{sys.version_info.minor}/site-packages"
    files = {f"{site}/__editable__.thing.pth": f"{repo}/src\n", "repo/src/thing.py": "ok = False"}
    write_files(work, files | {"trusted.py": "ok = True"})
    command = [str(work / place / "bin/python"), "-c", "import thing; assert thing.ok"]
    await on_copy(agent, "", command=command, overlay={"src/thing.py": work / "trusted.py"})


async def test_a_diff_that_a_later_stage_uses_is_tracked_outside_git(agent, work):
    (work / "plain").mkdir()
    agent.repo = work / "plain"
    await agent.run(
        agent.stage("echo x > new"), agent.stage("true", label="b", message="${fix.diff}")
    )
    assert "+++ b/new" in agent.messages[1]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_copy_that_is_cut_short_leaves_no_litter(repo, work, number):
    stage = {"label": "a", "message": "Go.", "check": [{"command": ["true"], "on_copy": True}]}
    file = write_pipeline(work / "p.toml", stage, cwd="repo")
    (work / "tmp").mkdir()
    program = (
        "import os, time; from driver.cli.app import main\n"
        "from driver.checks import process as command\n"
        "def copy(view, scratch):\n"
        f"    (scratch / 'half').mkdir(); os.kill(os.getpid(), {int(number)}); time.sleep(0.3)\n"
        "    return view\n"
        "command.copy_for_a_check = copy; main()"
    )
    env = os.environ | {"TMPDIR": str(work / "tmp")}
    argv = [sys.executable, "-c", program, "stages", file]
    assert subprocess.run(argv, env=env, preexec_fn=hear_ctrl_c).returncode in (130, -9)
    until(lambda: not os.listdir(work / "tmp"), 20)


def test_a_task_whose_check_has_since_been_broken_is_not_kept(agent, repo):
    def task(message, command, check):
        script = f"--env=FAKE_SCRIPT={agent.script([command])}"
        return cli("task", message, "--engine=claude", "--check", check, script, cwd=repo).stderr

    first = ("Fix it.", "echo fixed > a.txt", "grep -q fixed a.txt")
    task(*first)
    assert "check pass" not in task(*first)
    task("Add one.", "touch other", "test -e other")
    assert "check pass: grep" in task(*first)
    assert len(agent.messages) == 2
    (repo / "a.txt").write_text("broken\n")
    task(*first)
    assert len(agent.messages) == 3
    assert (repo / "a.txt").read_text() == "fixed\n"


@pytest.mark.parametrize("is_a_ladder", [False, True])
async def test_only_a_stage_that_none_has_built_upon_is_checked_again(agent, repo, is_a_ladder):
    is_red = {"command": ["test", "!", "-e", "good"]}
    stages = [
        agent.stage("touch wanted", label="red", check=[is_red]),
        agent.stage("touch good; echo > more", label="green", check=[GOOD]),
        agent.stage("true", label="review"),
    ]

    async def run():
        for some in [[stage] for stage in stages] if is_a_ladder else [stages]:
            assert (await agent.run(*some)).outcome == "passed"
        checks = [row["label"] for row in rows(agent.run_dir, "check") if "test " in row["name"]]
        return len(agent.messages), checks.count("red"), checks.count("green")

    assert await run() == (3, 1, 1)
    assert await run() == (3, 1, 1)
    (repo / "a.txt").write_text("edited by a person\n")
    assert await run() == (3, 1, 2)
    assert await run() == (3, 1, 2)
