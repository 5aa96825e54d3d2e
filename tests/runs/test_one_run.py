"""What a run is, what it shares with other runs, and what its record holds."""

import asyncio
import json
import os
import sys

import pytest

from driver import (
    Budget,
    ConfigError,
    Stage,
    Workspace,
    open_run,
    run_batch,
    run_pipeline,
    run_stage,
)
from tests.helpers import (
    cli,
    contents_of,
    git,
    lines_of,
    make_repository,
    rows,
    start,
    until,
    write_pipeline,
)
from tests.runs.views import listed, status_of, view

# It says that it has begun, and goes on once the file `go` is there.
WAITS = """
said = message(); write('new.txt', said + '\\n')
out(INIT, SAY | {'message': SAY['message'] | {'usage': {'input_tokens': 7, 'output_tokens': 3}}})
write(os.environ['PLACE'] + '/begun', '1\\n')
for _ in range(3000):
    if os.path.exists(os.environ['PLACE'] + '/go'): break
    sleep(0.02)
out(OK)
"""


def task(project, message, *flags):
    env = [f"--env=FAKE_SCRIPT={WAITS}", f"--env=PLACE={project.work}"]
    return start("task", message, "--cwd", project.repo, *env, *flags)


def begun(project, turns):
    until(lambda: len(lines_of(project.work / "begun")) == turns)


@pytest.mark.parametrize("name", ["ISSUE_KEY", "CACHE_KEY", "DESIGN_TOKEN_NAME"])
@pytest.mark.parametrize("place", ["message", "env", "command"])
async def test_a_value_that_only_sounds_secret_is_part_of_the_stage(
    project, monkeypatch, name, place
):
    value, flag = f"${{env.{name}}}", f"--{name.lower().replace('_', '-')}"
    stage = {
        "message": {"message": f"DO: echo {value}"},
        "env": {"message": f"DO: printenv {name}", "env": {name: value}},
        "command": {"command": ["sh", "-c", 'echo "$$2"', "sh", flag, value]},
    }[place]
    for given, reused in (("WEB-1234", False), ("WEB-1234", True), ("WEB-5678", False)):
        monkeypatch.setenv(name, given)
        result = (await project.run(stage | {"label": "a"})).stages[0]
        assert (result.text.strip(), result.reused) == (given, reused)


async def test_a_commit_is_named_after_its_issue(project, monkeypatch):
    monkeypatch.setenv("ISSUE_KEY", "WEB-1234")
    project.rule("echo x > new")
    await project.run({"label": "a", "message": "Fix ${env.ISSUE_KEY}"}, branch="b")
    assert git(project.repo, "log", "-1", "--format=%s", "b") == "Fix WEB-1234"


@pytest.mark.parametrize("how", ["merge", "squash", "deleted", "not merged"])
async def test_work_that_the_base_holds_is_not_delivered_as_new(project, how):
    stage, repo = {"label": "next", "message": "DO: echo item >> a.txt"}, project.repo
    await project.run(stage, branch="mon")
    if how != "not merged":
        git(repo, "merge", "-q", "--squash" if how == "squash" else "--ff-only", "mon")
        git(repo, "commit", "-q", "--allow-empty", "-m", "Merge")
        (repo / "a.txt").write_text("0\n" + (repo / "a.txt").read_text())
        git(repo, "commit", "-q", "-am", "Go on")
    assert (await project.run(branch="mon")).stages[0].reused
    branch = "tue"
    if how == "deleted":
        git(repo, "branch", "-D", branch := "mon")
    plan = cli(
        "stages", project.file, "--run-dir", project.run_dir, "--branch", branch, "--dry-run"
    )
    assert ("will be kept" in plan.stdout) == (how == "not merged")
    for _ in range(2):
        assert (await project.run(branch=branch)).branch == branch
        items = git(repo, "show", f"{branch}:a.txt").count("item")
        assert items == len(project.calls) == (1 if how == "not merged" else 2)
    if how in ("merge", "squash"):
        with pytest.raises(ConfigError, match="is not this run's"):
            await project.run(branch="mon")


async def test_a_failed_stage_that_was_replaced_is_history(project):
    failing = {"label": "old", "message": "DO: true", "check": [{"command": ["false"]}]}
    await project.run(failing, attempts=1, repairs=0)
    result = await project.run({"label": "new", "message": "DO: echo"})
    status = status_of(project.run_dir)
    assert [(row["name"], row["state"]) for row in status["rows"]] == [("new", "passed")]
    assert (status["state"], listed(project.run_dir)["state"]) == ("passed", "passed")
    assert result.cost_usd == status["totals"]["cost_usd"] == 0.2


async def test_a_branch_that_was_not_delivered_is_blocked_with_its_cure(project):
    (lock := project.repo / ".git/refs/heads/b.lock").touch()
    result = await project.run({"label": "a", "message": "DO: echo x > new"}, branch="b")
    assert (result.outcome, result.cause) == ("blocked", "branch")
    shown = view("status", project.run_dir)
    assert shown.startswith("blocked") and "b.lock" in shown and "run it again" in shown
    lock.unlink()
    assert ((await project.run(branch="b")).branch, len(project.calls)) == ("b", 1)


async def test_a_stage_that_is_named_like_a_part_is_its_own(project):
    await project.run(*({"label": x, "message": "DO: echo"} for x in ("release", "release.merge")))
    found = status_of(project.run_dir)["rows"]
    assert [(row["totals"]["cost_usd"], row["is_part"]) for row in found] == [(0.1, False)] * 2
    assert "release.merge" not in view("show", "release", "--run-dir", project.run_dir)


@pytest.mark.parametrize("second", ["Do another thing", "Do a thing"])
@pytest.mark.sample(1)
def test_two_tasks_on_two_branches_run_at_once_and_one_can_be_stopped(project, second):
    with task(project, "Do a thing", "--branch", "one") as one:
        begun(project, 1)
        with task(project, second, "--branch", "two") as two:
            begun(project, 2)
            with task(project, "Do a third thing", "--branch", "one") as same_branch:
                assert same_branch.wait() == 2
            assert cli("diff", project.repo).stdout.count("+Do a") == 1
            assert f"driver, pid {one.pid}" in cli("stop", project.repo, "--run", "one").stdout
            (project.work / "go").touch()
            assert (one.wait(), two.wait()) == (130, 0)
    stopped = status_of(open_run(project.repo, "one").run_dir)["rows"][0]
    assert (stopped["state"], stopped["why"]) == (
        "stopped",
        "it was stopped; run it again to go on",
    )
    for message, branch in (("Do a thing", "one"), (second, "two")):
        assert task(project, message, "--branch", branch).wait() == 0
        assert git(project.repo, "show", f"{branch}:new.txt").startswith(message)
    begun(project, 3)


def test_two_programs_do_not_work_in_place_at_once(project):
    with task(project, "Do a thing") as one:
        begun(project, 1)
        refusal = cli("task", "Do another", "--cwd", project.repo, code=2).stderr
        assert f"pid {one.pid}" in refusal and "--branch of its own" in refusal
        (project.work / "go").touch()


async def test_a_service_runs_one_pipeline_for_several_branches_at_once(project):
    env = {"FAKE_SCRIPT": WAITS, "PLACE": str(project.work)}
    file = write_pipeline(project.file, {"label": "a", "message": "${n}"}, cwd="repo", env=env)

    def run(name):
        return run_pipeline(file, values={"n": name}, workspace=Workspace(branch=name))

    running = asyncio.gather(*map(run, "xyz"))
    await asyncio.to_thread(begun, project, 3)
    (project.work / "go").touch()
    assert [result.branch for result in await running] == list("xyz")
    for name in "xyz":
        assert (await run(name)).stages[0].reused
        assert git(project.repo, "show", f"{name}:new.txt") == name


async def test_one_programs_stages_take_turns_in_one_folder(stage, work):
    make_repository(work, {".gitignore": "calls\n"})
    began = work.parent / "began"
    idle = f"write({str(began)!r}, ''); sleep(1); answer()"
    once = {"expect_changes": True, "attempts": 1, "repairs": 0}
    first = asyncio.create_task(stage(idle, label="idle", **once))
    await asyncio.to_thread(until, began.exists)

    def inner(_):  # which must not wait for the stage that it checks
        return asyncio.run(stage("answer()", label="inner")).outcome == "passed"

    second = await stage("write('b.txt', 'x'); answer()", label="busy", check=[inner], **once)
    assert ((await first).outcome, second.outcome) == ("failed", "passed")


async def test_a_stage_runs_though_the_programs_own_folder_is_gone(stage, tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    assert (await stage("answer()")).outcome == "passed"


async def test_a_call_opens_no_more_files_for_the_runs_before_it(stage, work):
    opened, counts = [], []
    sys.addaudithook(
        lambda event, args: event == "open" and len(counts) < 12 and opened.append(args)
    )
    for number in range(12):
        opened.clear()
        await stage(
            f"write('f{number}', 'x'); answer()", label=f"s{number}", expect_files=[f"f{number}"]
        )
        counts.append(sum(str(args[0]).endswith((".jsonl", ".meta")) for args in opened))
    assert 0 < counts[-1] <= counts[2]


async def test_a_later_call_may_take_an_earlier_ones_file_away(stage, work):
    for list_is_lost in (False, True):
        first = {"label": f"write{list_is_lost}", "expect_files": ["notes"]}
        await stage("write('notes', 'x'); answer()", **first)
        if list_is_lost:
            (work / "_driver/work/expected-files.jsonl").unlink()
        await stage("os.remove('notes'); answer()", label=f"tidy{list_is_lost}")
        assert (await stage("write('notes', 'x'); answer()", **first)).reused


async def test_a_failure_is_the_same_only_if_the_work_stood_still(project):
    project.rule("echo x >> count")
    check = {"command": ["sh", "-c", "test `wc -l < count` = 5"]}
    stage = {"label": "a", "message": "Count.", "check": [check], "repairs": 20}
    assert (await project.run(stage, branch="b")).stages[0].passed_after == ["repair"]
    project.rule("true")
    result = await project.run(stage | {"message": "Count again.", "attempts": 1}, branch="c")
    assert (result.outcome, result.stages[0].turns) == ("failed", 5 + 2)


@pytest.mark.parametrize("flags", [(), ("--branch", "b")], ids=["in place", "on a branch"])
def test_a_running_turn_shows_its_change_and_its_tokens(project, flags):
    with task(project, "Do it", "--label", "it", "--run-dir", project.run_dir, *flags):
        begun(project, 1)
        seen = until(lambda: [a for a in status_of(project.run_dir)["attempts"] if a["tokens"]])[0]
        assert (seen["state"], seen["model"], seen["tokens"]) == ("running", "m", 10)
        stored = contents_of(project.run_dir / "_driver/work")
        for target in (".", "it", "it#1"):
            assert "+Do it" in cli("diff", target, "--run-dir", project.run_dir).stdout
        assert contents_of(project.run_dir / "_driver/work") == stored
        running = open_run(project.run_dir).result()
        assert (running.outcome, running.cause, running.cost_usd) == ("not_run", "running", None)
        assert (running.stages[0].turns, running.stages[0].usage) == (1, None)
        (project.work / "go").touch()


def test_lone_turns_have_dates(fake, work):
    fake()
    day = os.popen("date +%F").read().strip()
    assert view("status", work).count(day) == 2


async def test_open_run_finds_each_run_and_knows_what_it_was(project, monkeypatch):
    def brief(result):
        return True

    monkeypatch.setenv("DEPLOY_TOKEN", "never-written-down")
    env = {"FAKE_SCRIPT": "write('new', 'x'); answer()", "PLAIN": "a-value"}
    checks = [brief, {"command": ["true", "never-written-down"]}]
    base = {"engine": "claude", "message": "Go.", "cwd": project.repo, "env": env}
    first = await run_stage(
        Stage(**base, label="one", check=checks),
        workspace=Workspace(branch="b"),
        budget=Budget(max_tokens=1000),
    )
    await run_stage(Stage(**base, label="two", approve=True))
    assert open_run(project.repo).id == "two"
    assert listed(open_run(project.repo).run_dir)["summary"].startswith(
        "the newest of 2 runs: wait"
    )
    stored = open_run(project.repo, "one")
    assert (stored.result().stages, stored.result().branch) == ([first], "b")
    assert stored.stages()[0]["check"] == [{"call": "brief"}, {"command": ["true", "[secret]"]}]
    assert stored.stages()[0]["env"] == ["FAKE_SCRIPT", "PLAIN"]
    with pytest.raises(ConfigError, match="nothing waits"):
        stored.approve()
    with pytest.raises(ConfigError, match="has no run 'on'; did you mean 'one'"):
        open_run(project.repo, "on")
    open_run(project.repo).approve("two", "Fine.")
    assert (await run_stage(Stage(**base, label="two", approve=True))).note == "Fine."
    assert len(rows(stored.run_dir)) == 2


async def test_open_run_gives_a_batch_and_its_jobs(project):
    stage = {"label": "a", "message": "DO: echo ${id} > new", "approve": True}
    (jobs := project.work / "jobs.csv").write_text("id\nx\ny\n")
    args, workspace = (
        (project.write(stage), jobs, project.work / "out"),
        Workspace(branch="b/${id}"),
    )
    first, stored = await run_batch(*args, workspace=workspace), open_run(args[2])
    assert first == stored.result()
    stored.approve("y")
    assert await run_batch(*args, workspace=workspace, only=["y"]) == stored.result()
    assert (open_run(args[2], "y").result().branch, "+y" in stored.diff("y")) == ("b/y", True)
    assert stored.diff("x/a") == open_run(args[2], "x").diff() != stored.diff("y")
    assert listed(args[2])["state"] == status_of(args[2])["state"] == "waiting"


async def test_a_stage_may_be_named_like_a_folder_of_the_project(project, monkeypatch):
    (project.repo / "docs").mkdir()
    stages = [{"label": x, "message": f"DO: echo {x} > {x}.txt"} for x in ("docs", "code")]
    await project.run(*stages)
    monkeypatch.chdir(project.repo)
    assert "code.txt" not in view("diff", "docs", "--stat")
    assert json.loads(view("show", "docs", "--json"))["text"] == "Done."


async def test_each_ticket_keeps_its_own_work_in_the_default_folder(project, monkeypatch):
    install = {"label": "install", "command": ["true"]}
    file = project.write(install, {"label": "fix", "message": "DO: echo ${t} > t", "approve": True})
    monkeypatch.chdir(project.repo)

    async def run(ticket, branch=None):
        workspace = Workspace(branch=branch or f"fix/{ticket}")
        return (await run_pipeline(file, values={"t": ticket}, workspace=workspace)).outcome

    assert [await run("1"), await run("2")] == ["parked"] * 2
    assert "fix (for the branch fix/1)" in cli("approve", code=2).stderr
    assert ("+1" in cli("diff", "fix/1").stdout, "+2" in open_run().diff()) == (True, True)
    view("approve", "fix/2")
    assert [await run("1"), await run("2")] == ["parked", "passed"]
    view("approve")
    assert [await run("1"), await run("3")] == ["passed", "parked"]
    assert [await run("1"), await run("1", "renamed")] == ["passed"] * 2
    branches = ("fix/1", "fix/2", "renamed")
    assert [git(project.repo, "show", f"{name}:t") for name in branches] == ["1", "2", "1"]
    assert len(project.calls) == 3


async def test_a_renamed_stage_keeps_its_turns_in_the_views(project):
    for label in ("build", "make", "create"):
        await project.run({"label": label, "message": "DO: echo built"})
    assert status_of(project.run_dir)["rows"][0]["totals"]["cost_usd"] == 0.1
    assert "built" in view("show", "create", "--run-dir", project.run_dir)
