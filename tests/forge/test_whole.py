"""A batch on the real CLIs, the forge's tokens, and a driver that is killed."""

import csv
import json
import shutil
import signal
import subprocess
import sys
import threading
from itertools import count, pairwise

import pytest

from driver import Check, Stage, Workspace, open_run, run_pipeline
from driver.testing import RunCommand, Say, ScriptedModel, WriteFile
from driver.testing.github import HOST, TOKEN
from tests.helpers import (
    cli,
    flags_for,
    git,
    make_repository,
    needs_bwrap,
    start,
    until,
    working_in,
    write_files,
    write_pipeline,
)

NAMES = [f"repo{number}" for number in range(6)]
# Is killed just before or after its Nth call of git or gh on the network, or its Nth row.
DYING_PUBLISHER = """
import os, sys
from driver.cli.app import main
from driver.forge import api, programs
from driver.store import journal

left, capture, append = int(sys.argv.pop(1)), programs.capture, journal.append
def point():
    global left
    left -= 1
    if left == 0:
        os.kill(os.getpid(), 9)
async def watched_capture(*args):
    point()
    result = await capture(*args)
    point()
    return result
def watched_append(*args):
    point()
    append(*args)
    point()
programs.capture, journal.append, api.BETWEEN_WRITES_S = watched_capture, watched_append, 0
main()
"""


def fleet(forge, work, engines, **defaults):
    """The arguments of a batch with a repository for each engine named. The sixth cannot pass."""
    lines = ["id,cwd,engine,wanted"]
    for name, engine in zip(NAMES, engines, strict=False):
        make_repository(work / name, {"a.txt": "old\n"})
        forge.host(work / name)
        lines.append(f"{name},{name},{engine},{'never' if name == NAMES[-1] else 'new'}")
    (work / "jobs.csv").write_text("\n".join(lines))
    check = [{"command": ["grep", "${wanted}", "b.txt"]}]
    stage = {"label": "edit", "message": "Add b.txt.", "check": check, "attempts": 1, "repairs": 0}
    write_pipeline(work / "p.toml", stage, engine="${engine}", access="edit", **defaults)
    return ["batch", "p.toml", "jobs.csv", "--out=night", "--branch=fix/${id}", "--publish"]


def sheet(work):
    with open(work / "night/results.csv", encoding="utf-8-sig") as file:
        return {row["id"]: row for row in csv.DictReader(file)}


@needs_bwrap
@pytest.mark.parametrize(
    "engines",
    [
        pytest.param(["claude", "codex"] * 3, id="mixed"),
        pytest.param(["claude"] * 6, id="only-claude", marks=pytest.mark.soak),
        pytest.param(["codex"] * 6, id="only-codex", marks=pytest.mark.soak),
    ],
)
def test_six_repositories_give_five_drafts_and_one_failed_job(engines, both_real, forge, work):
    script = {"": [WriteFile("b.txt", "new\n"), Say("Added it.")]}
    script["Say why"] = [WriteFile("why.txt", "because\n"), Say("Said why.")]
    with ScriptedModel(script) as model:
        command = fleet(forge, work, engines, **model.options)
        done = cli(*command, "--jobs=3", "--json", cwd=work, code=1)
        assert_five_drafts(done, engines, forge, work)
        forge.permissions = {"writer": "write"}
        forge.add_check("lint", log="E501 in b.txt")
        forge.add_thread("b.txt", 1, ("writer", "Say why."))
        for number in (0, 1):
            assert_a_follow_up_updates_it(number, model, forge, work)


def assert_a_follow_up_updates_it(number, model, forge, work):
    name, pull = NAMES[number], forge.pulls[number]
    theirs = forge.commit(name, f"fix/{name}", {"review.txt": "mine"})
    cli("follow-up", name, "--run-dir=night", "--from-pr", *flags_for(model), cwd=work)
    last_request = json.dumps(model.requests[-1])
    assert "> E501 in b.txt" in last_request and "Added it." in last_request  # the same session
    assert "updated its pull request" in cli("publish", name, "--run-dir=night", cwd=work).stdout
    assert git(forge.bare(name), "rev-parse", f"fix/{name}^") == theirs
    assert git(forge.bare(name), "show", f"fix/{name}:why.txt") == "because"
    assert len(forge.pulls) == 5 and "2 turns" in pull["body"]
    assert "Added it." in pull["body"] and "Said why." in pull["body"]
    row = sheet(work)[name]
    assert (row["turns"], row["files_changed"], row["pull_request"]) == ("2", "3", pull["html_url"])


def assert_five_drafts(done, engines, forge, work):
    assert "[5/5] repo4 (fix/repo4): pushed to origin, opened a pull request" in done.stderr
    assert [(pull["repository"], pull["draft"]) for pull in forge.pulls] == [
        (name, True) for name in NAMES[:5]
    ]
    urls = [*(pull["html_url"] for pull in forge.pulls), None]
    result = json.loads(done.stdout)
    assert [job["pull_request"] for job in result["jobs"]] == urls
    assert result == open_run(work / "night").result().model_dump(mode="json")
    assert [row["pull_request"] or None for row in sheet(work).values()] == urls
    assert (result["jobs"][5]["outcome"], forge.tip("repo5", "fix/repo5")) == ("failed", "")
    for name, engine, pull in zip(NAMES, engines, forge.pulls, strict=False):
        assert git(forge.bare(name), "show", f"fix/{name}:b.txt") == "new"
        assert "Added it." in pull["body"] and f"on `{engine}`" in pull["body"]
    writes = [request.at for request in forge.asked("POST")]
    assert min(later - earlier for earlier, later in pairwise(writes)) >= 1


def test_status_shows_a_jobs_follow_up_that_failed(forge, work):
    script = "write('b.txt', 'new'); answer()"
    cli(*fleet(forge, work, ["claude"], script=script), cwd=work)
    asked = ("fix/repo0", "--run-dir=night", "--message=More.", "--env=FAKE_SCRIPT=answer()")
    cli("follow-up", *asked, cwd=work, code=1)
    assert "its last follow-up: failed" in cli("status", "night", "--failed", cwd=work).stdout


def test_one_repositorys_failure_stops_no_other(forge, work):
    command = fleet(forge, work, ["claude"] * 2, script="write('b.txt', 'new'); answer()")
    forge.bare("repo0").rename(work / "away")
    assert "not published: 1" in cli(*command, cwd=work, code=3).stderr
    rows = sheet(work)
    assert "answered 404" in rows["repo0"]["publish_error"] and rows["repo1"]["pull_request"]
    (work / "away").rename(forge.bare("repo0"))
    (again,) = open_run(work / "night", "repo0").publish()
    assert sheet(work)["repo0"]["pull_request"] == again.pull_request == forge.pulls[1]["html_url"]
    assert not sheet(work)["repo0"]["publish_error"]


@needs_bwrap
@pytest.mark.parametrize("confine", [True, False])
@pytest.mark.sample(2)
async def test_no_agent_or_check_gets_a_token(confine, real, forge, home, work, monkeypatch):
    names = ["GH_TOKEN", "GITHUB_TOKEN", "GITHUB_ENTERPRISE_TOKEN", "GITLAB_TOKEN"]
    for name in names:
        monkeypatch.setenv(name, TOKEN)
    moved = shutil.copytree(home / ".config/gh", home / "gh-settings")
    monkeypatch.setenv("GH_CONFIG_DIR", str(moved))
    for folder in (moved, home / ".config/gh"):
        write_files(folder, {"hosts.yml": f"{HOST}:\n  oauth_token: {TOKEN}\n  user: someone\n"})
    script = "env; git config --list"
    if confine:  # without a sandbox, a command can read whatever its user can
        script += f"; cat {moved}/hosts.yml {home}/.config/gh/hosts.yml"
    # It leaves a count, since the token itself would be masked in a check's output.
    probe = f'echo "looked $( ({script}) 2>&1 | grep -c {TOKEN[:12]})"\n'
    make_repository(work / "repo", {"probe.sh": probe})
    forge.host(work / "repo")
    header = f"Authorization: Bearer {TOKEN}"
    git(work / "repo", "config", f"http.https://{HOST}/.extraHeader", header)
    git(work / "repo", "remote", "set-url", "origin", f"https://x:{TOKEN}@{HOST}/acme/repo.git")
    git(
        work / "repo",
        "config",
        "--add",
        f"url.{forge.folder}/.insteadOf",
        f"https://x:{TOKEN}@{HOST}/acme/",
    )
    check = Check(command=["sh", "-c", 'test "$(sh probe.sh)" = "looked 0"'], tests=False)
    with ScriptedModel([RunCommand("sh probe.sh > seen.txt"), Say("Done.")]) as model:
        fields = {"engine": real.engine, "message": "Go.", "cwd": work / "repo", "access": "run"}
        fields |= {"confine": confine, "show": [home] if confine else [], "repairs": 0}
        stage = Stage(**fields, **model.options, label="look", check=[check], attempts=1)
        given = {"run_dir": work / "run", "workspace": Workspace(branch="fix"), "publish": True}
        result = await run_pipeline([stage], **given)
    assert result.pull_request, result
    assert git(work / "repo", "show", "fix:seen.txt") == "looked 0"


def assert_published_once(fix, forge):
    result = fix.publish()
    (pull,) = forge.pulls
    assert (result.error, fix.pushed) == (None, git(fix.repo, "rev-parse", "fix"))
    assert fix.pushed in pull["body"]
    assert open_run(fix.run_dir).result().pull_request == pull["html_url"]


@pytest.mark.soak
@pytest.mark.parametrize("is_an_update", [False, True])
def test_killed_at_each_step(is_an_update, fix, forge, tmp_path):
    fix.run()
    if is_an_update:
        fix.publish()
        fix.run("echo other > a.txt", fresh=True)
    forge.commit("repo", "main", {"newer.txt": "x"})
    places = {"run": fix.run_dir, "repo": fix.repo, "bare": forge.bare("repo")}
    for name, place in places.items():
        shutil.copytree(place, tmp_path / "saved" / name)
    pulls = json.dumps(forge.pulls)
    for point in count(1):
        for name, place in places.items():
            shutil.rmtree(place)
            shutil.copytree(tmp_path / "saved" / name, place)
        forge.pulls[:] = json.loads(pulls)
        argv = [sys.executable, "-c", DYING_PUBLISHER, str(point), "publish", fix.run_dir]
        code = subprocess.run(argv, capture_output=True).returncode
        assert_published_once(fix, forge)
        if code != -signal.SIGKILL:
            break
    assert (code, point) == (0, 17)


def test_killed_while_the_pull_request_is_being_opened(fix, forge):
    fix.run()
    killed = threading.Event()
    forge.on_request = lambda request: request.method == "POST" and killed.wait(60)
    with start("publish", fix.run_dir) as driver:
        until(lambda: forge.asked("POST"))
        driver.kill()
    killed.set()
    until(lambda: forge.pulls)
    assert_published_once(fix, forge)


@pytest.mark.soak
def test_killed_in_the_push_it_leaves_no_process(fix, forge, work):
    fix.run()
    hook = forge.bare("repo") / "hooks/pre-receive"
    write_files(hook.parent, {hook.name: f"#!/bin/sh\ntouch {work}/pushing; sleep 600\n"})
    hook.chmod(0o755)
    with start("publish", fix.run_dir) as driver:
        until((work / "pushing").exists)
        assert "is held by" in fix.publish().error
        driver.kill()
    until(lambda: not working_in(forge.folder) and not working_in(work))
    hook.unlink()
    assert_published_once(fix, forge)


@pytest.mark.soak
def test_ctrl_c_ends_a_wait_for_a_rate_limit(fix, forge):
    fix.run()
    forge.fail("POST", 403, {"message": "Slow down"}, {"Retry-After": 250})
    with start("publish", fix.run_dir, stderr=subprocess.PIPE) as driver:
        assert b"for the rate limit of forge.test" in driver.stderr.readline()
        driver.send_signal(signal.SIGINT)
        assert driver.wait(60) == 130
    assert_published_once(fix, forge)
