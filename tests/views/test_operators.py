"""The morning after a batch: `status`, `show`, the reports, `ls`, `prune` and `attach`."""

import json
import os
import shlex
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from driver.store import lock
from driver.store.folder import RunFolder
from driver.testing import Say, ScriptedModel
from driver.views.reasons import reason_in
from tests.helpers import (
    cli,
    contents_of,
    git,
    make_repository,
    start,
    until,
    working_in,
    write_files,
    write_pipeline,
)
from tests.pipeline.conftest import project as project, shell
from tests.views.test_views import on_terminal

NASTY = "`` ` [x](http://a.test) ![i](http://a.test) <img src=x> @all | #1 \x1b[2J"
NOW = "--older-than=0s"


@pytest.fixture
def night(project):
    """A batch of which two jobs fail one check in different ways, one waits and one has passed."""
    jobs = {"good": "", "one": "KeyError: 'a'", "two": f"ValueError: {NASTY}", "ask": ""}
    rows = [{"id": name, "says": says, "ask": name == "ask"} for name, says in jobs.items()]
    write_files(project.work, {"jobs.json": rows})
    check = [
        *shell('test -z "$1" || { echo "$1"; echo "1 failed in 0.1s"; exit 1; }'),
        "sh",
        "${says}",
    ]
    fix = {
        "label": "fix",
        "message": "DO: touch new",
        "check": [{"command": check}],
        "attempts": 1,
        "repairs": 0,
    }
    file = project.write(
        fix, {"label": "ship", "command": ["true"], "when": "${ask}", "approve": True}
    )
    out = project.work / "night"
    done = cli("batch", file, project.work / "jobs.json", "--out", out, "--branch=b/${id}", code=75)
    assert done.stderr.splitlines()[-1] == f"next: turn-driver status {out}"
    return out


def test_status_show_and_the_summary_say_who_needs_a_person_and_why(night, project):
    said = cli("status", cwd=project.repo, env=os.environ | {"COLUMNS": "80"}).stdout
    lines = [" ".join(line.split()) for line in said.splitlines()]
    assert lines[:3] == [
        "4 jobs: 1 waiting, 2 failed, 1 passed",
        "ask waiting $0.10 ship: needs your approval",
        "one failed $0.10 fix: KeyError: 'a'",
    ]
    assert lines[4].startswith("good passed $0.10 1 file +0 -0 b/good from ")
    assert ("1 check_failed: one/fix#1" in lines, "1 check_failed: two/fix#1" in lines) == (
        True,
        True,
    )
    shown = cli(*shlex.split(lines[-1])[2:], cwd=project.repo).stdout
    assert (
        "succeeded" in shown,
        "    KeyError: 'a'" in shown,
        "stage one/fix: failed" in shown,
    ) == (False, True, True)
    session = json.loads(cli("status", night, "--json").stdout)["rows"][0]["session_ref"]
    assert f"session: {session}" in cli("status", night, "--attempts").stdout
    assert lines[-2].startswith("next: turn-driver reject ask")
    cli(*shlex.split(lines[-3])[2:], cwd=project.repo)
    assert "approved; run it again" in cli("status", night).stdout

    summary = cli("report", night, "--format=md").stdout
    page = MarkdownIt("commonmark").enable("table").render(summary)
    assert (page.count("<tr>"), "<a " in page, "<img" in page, "\x1b" in page) == (
        5,
        False,
        False,
        False,
    )
    assert "ValueError" in page


def test_queued_running_and_cut_off_jobs(work):
    file = write_pipeline(
        work / "p.toml", {"label": "a", "message": "Go."}, script="out(INIT); sleep(300)"
    )
    (work / "jobs.csv").write_text("id\nFirst job\nsecond\n")

    def states():
        found = json.loads(cli("status", work / "out", "--json").stdout)
        return [(row["name"], row["state"]) for row in found["rows"]]

    with start("batch", file, work / "jobs.csv", "--out", work / "out", "--jobs=1") as driver:
        until(lambda: working_in(work))
        assert states() == [("First job", "running"), ("second", "queued")]
        assert "is running" in cli("prune", NOW, "--yes").stdout
        assert "running" in cli("attach", work / "out", code=2).stderr
        driver.kill()
    until(lambda: not working_in(work))
    assert states() == [("First job", "cut off"), ("second", "not_run")]
    assert "s+ in turns" in cli("status", work / "out").stdout


async def test_a_job_between_its_stages_is_running(night):
    batch, job = RunFolder(night), RunFolder(night).job("good")
    record = job.run_record("batch")
    record.write_text("".join(record.read_text().splitlines(True)[:-1]))  # it has no end yet
    async with lock.hold(batch, lock.Claim()), lock.hold(job, lock.Claim(run="batch")):
        found = json.loads(cli("status", night, "--json").stdout)["rows"]
    assert [row["name"] for row in found if row["state"] == "running"] == ["good"]


def test_a_batch_shows_live_progress_on_a_terminal(work):
    script = "out(INIT, USE); sleep(1.5); out(RET, OK)"
    file = write_pipeline(work / "p.toml", {"label": "a", "message": "Go."}, script=script)
    (work / "jobs.csv").write_text("id\n[red]x\ny\n")
    shown = on_terminal("batch", file, work / "jobs.csv", "--out", work / "out", "--jobs=1")
    assert ("0/2: 1 running, 1 queued" in shown, "[red]x" in shown, "Bash" in shown) == (True,) * 3


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        (
            "E   assert 1 == 2\nFAILED t.py::test_a - assert 1 == 2\n1 failed in 0.1s",
            "FAILED t.py::test_a - assert 1 == 2",
        ),
        (
            "FAIL: test_a\nAssertionError: 1 != 2\n---\nRan 1 test in 0s\nFAILED (failures=1)",
            "AssertionError: 1 != 2",
        ),
        (
            "error[E0308]: mismatched types\n --> a.rs\nerror: could not compile `a`",
            "error[E0308]: mismatched types",
        ),
        ("a.c:1: error: no b\nmake: *** [all] Error 1", "a.c:1: error: no b"),
        ("", "`check` exited with code 1"),
    ],
)
def test_the_line_that_says_why(output, reason):
    assert reason_in(f"`check` exited with code 1:\n{output}") == reason


def test_ls_finds_runs_anywhere_and_opens_no_stream(night, fake, work):
    stream = fake().stream.file
    stream.unlink()
    os.mkfifo(stream)  # opening it would hang
    runs = json.loads(cli("ls", "--json").stdout)
    found = [(run["run_dir"], run["kind"], run["state"], run["cost_usd"]) for run in runs]
    assert found == [(str(work), "turns", "ok", 0.01), (str(night), "batch", "waiting", 0.4)]
    shutil.rmtree(night)
    assert len(cli("ls").stdout.splitlines()) == 2


def test_prune_spares_what_waits_and_what_is_saved_nowhere_else(night, project):
    before = contents_of(night, with_git=True)
    assert "waits for you" in cli("prune", NOW, "--yes").stdout
    assert contents_of(night, with_git=True) == before
    cli("approve", night)
    cli(
        "batch",
        project.file,
        project.work / "jobs.json",
        "--out",
        night,
        "--branch=b/${id}",
        code=1,
    )
    (night / "jobs/one/_checkouts/batch/new").rename(night / "jobs/one/_checkouts/batch/only-here")
    before = contents_of(night, with_git=True)
    assert "nothing to remove" in cli("prune", "--older-than=1h", "--yes").stdout
    assert "would remove" in cli("prune", NOW).stdout
    assert contents_of(night, with_git=True) == before
    assert "jobs/one/_checkouts/batch holds work" in cli("prune", night, NOW, "--yes").stdout
    assert sorted(os.listdir(night / "jobs")) == ["one"]
    (night / "jobs/one/_checkouts/batch/only-here").unlink()
    cli("prune", NOW, "--yes")
    assert (os.listdir(night), git(project.repo, "show", "b/good:a.txt")[0]) == ([], "1")


def test_prune_removes_only_its_own_and_follows_no_link(work, tmp_path):
    file = write_pipeline(
        work / "p.toml", {"label": "a", "message": "Go."}, script="write('made', 'x'); answer()"
    )
    (work / "jobs.csv").write_text("id\nx\n")
    cli("batch", file, work / "jobs.csv", "--out", work / "out")
    shutil.copytree(work / "out/jobs/x", tmp_path / "theirs")
    mine = {"notes.txt": "", "_driver/notes.txt": "", "jobs/x/_driver/streams/mine.txt": ""}
    write_files(work / "out", mine)
    for link in ("jobs/y", "jobs/x/_checkouts", "jobs/x/_driver/stages/link", "_driver/work"):
        (work / "out" / link).symlink_to(tmp_path / "theirs")
    theirs = contents_of(tmp_path / "theirs")
    cli("prune", NOW, "--yes")
    left = {name for name in contents_of(work / "out") if ".gitignore" not in name}
    assert left == {*mine, "jobs/x/work/made", "jobs/y", "jobs/x/_checkouts"}
    assert contents_of(tmp_path / "theirs") == theirs
    assert "such as 30d" in cli("prune", "--older-than=30", code=2).stderr


def test_attach_opens_the_session_in_its_folder_on_its_model(fake, work, home):
    (work / "a b").mkdir()
    ref = fake(cwd=work / "a b", model="cheap", label="x").session_ref
    printed = cli("attach", "x", "--run-dir", work, "--print").stdout
    assert shlex.split(printed) == [
        "cd",
        str(work / "a b"),
        "&&",
        f"{home}/fakes/claude",
        "--resume",
        ref,
        "--model",
        "haiku",
    ]
    env = os.environ | {"FAKE_SCRIPT": "print(os.getcwd(), RESUMED)"}
    assert cli("attach", work, env=env).stdout == f"{work}/a b {ref}\n"
    fake("exit(1)", label="dead")
    assert "no session" in cli("attach", "dead", "--run-dir", work, code=2).stderr


def test_the_real_cli_takes_what_attach_prints(real):
    with ScriptedModel([Say("Hi.")]) as model:
        ref = real.turn(model, model="sweep", effort="low").session_ref
        printed = cli("attach", real.work, "--print").stdout
        usage = subprocess.run(
            f"{printed.strip()} --help", shell=True, capture_output=True, text=True
        )
    assert (usage.returncode, ref in printed, str(model.home) in printed) == (0, True, True)


@pytest.mark.parametrize(
    "put_aside",
    [
        [("add", "-A"), ("stash",)],
        [("switch", "-c", "side"), ("add", "-A"), ("commit", "-m", "Side"), ("switch", "-")],
        [],
    ],
    ids=["stash", "side branch", "a tree that no commit has"],
)
def test_prune_spares_a_checkout_until_its_work_is_committed(work, put_aside):
    make_repository(repo := work / "repo", {"file": ""})
    flags = (
        "--branch=b",
        "--check=false",
        "--repairs=0",
        "--attempts=1",
        "--run-dir",
        work / "run",
    )
    cli("task", "Go.", "--env=FAKE_SCRIPT=write('new', 'x'); answer()", *flags, cwd=repo, code=1)
    (checkout,) = (work / "run/_checkouts").glob("*/")
    for command in put_aside:
        git(checkout, *command)
    (repo / "new").write_text("x")
    git(repo, "add", "new")
    git(repo, "write-tree")
    assert "holds work" in cli("prune", work / "run", NOW, "--yes").stdout
    git(repo, "commit", "-qm", "Take it")
    cli("prune", work / "run", NOW, "--yes")
    assert checkout.exists() == bool(put_aside)
