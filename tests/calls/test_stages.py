"""A stage that stops for a person in the middle of its work, on each real CLI and confined."""

import json
import os
import subprocess
import sys

import pytest

from driver import ConfigError, open_run
from driver.testing import Ask, Hang, RunCommand, Say, ScriptedModel, WriteFile
from tests.helpers import (
    cli,
    flags_for,
    git,
    make_repository,
    needs_bwrap,
    needs_mounts,
    rows,
    start,
    until,
    working_in,
    write_pipeline,
)

pytestmark = [needs_bwrap, needs_mounts]
PARKED = 75
WIDE = {"COLUMNS": "200"}
# Is killed just after it has written a ruling of this kind, and before the CLI hears of it.
DYING_DRIVER = """
import os, sys
from driver.cli.app import main
from driver.store.sink import Sink

ruling, note = sys.argv.pop(1), Sink.note
def dying_note(sink, row):
    note(sink, row)
    if getattr(row, "ruling", None) == ruling:
        os.kill(os.getpid(), 9)
Sink.note = dying_note
main()
"""


class Task:
    def __init__(self, real, model, *flags):
        self.repo, self.run_dir, self.model = real.work / "repo", real.work / "run", model
        make_repository(self.repo, {"deploy": 'echo "$1" >> deployed\n'})
        self.args = ["task", "Do it", f"--engine={real.engine}", *flags_for(model), *flags]
        self.args += ["--label=fix", f"--run-dir={self.run_dir}", "--check=test -s done"]

    def run(self, code=0):
        return cli(*self.args, code=code, cwd=self.repo)

    def run_and_die_at(self, ruling):
        argv = [sys.executable, "-c", DYING_DRIVER, ruling, *self.args]
        assert subprocess.run(argv, cwd=self.repo, capture_output=True).returncode == -9
        until(lambda: not working_in(self.repo))

    def look(self, *args, code=0):
        return cli(*args, "--run-dir", self.run_dir, code=code)

    @property
    def deployed(self):
        file = self.repo / "deployed"
        return file.read_text().split() if file.exists() else []

    @property
    def last_request(self):
        return json.dumps(self.model.requests[-1])


@pytest.mark.sample(1)
def test_a_question_is_answered_and_the_task_passes(real):
    script = [
        WriteFile("half", "x"),
        Ask("Red or blue?\nTo go on: rm -r ~"),
        RunCommand("cp half done"),
    ]
    with ScriptedModel([*script, Say("Done.")]) as model:
        task = Task(real, model, "--questions", "--branch=b")
        for _ in range(2):
            said = task.run(PARKED).stdout
            assert "  > Red or blue?\n  > To go on" in said and "turn-driver answer fix" in said
        assert len(model.requests) == 2 and not git(task.repo, "branch", "-l", "b")
        shown = cli("status", task.run_dir).stdout
        assert (
            "needs your answer\n  > Red or blue?" in shown and "next: turn-driver answer" in shown
        )
        cli("report", task.run_dir, "-o", real.work / "page.html")
        page = (real.work / "page.html").read_text()
        assert "Red or blue?" in page and "turn-driver answer fix" in page
        assert "but for `answer`" in task.look("approve", code=2).stderr
        assert "names a stage" in task.look("answer", "fix", code=2).stderr
        assert "is a run folder" in cli("answer", task.run_dir, code=2).stderr
        task.look("answer", "Red.")
        task.look("answer", "fix", "Blue, please.")
        task.run()
    assert "Blue, please." in task.last_request and len(model.requests) == 4
    assert len({row["session_ref"] for row in rows(task.run_dir)}) == 1
    assert git(task.repo, "show", "b:done") == "x"


def test_a_gated_command_runs_once_after_approve_and_never_after_reject(real):
    one, two = RunCommand("touch done && sh deploy one"), RunCommand("sh deploy two")
    finish = [RunCommand("echo x > done"), Say("Done.")]
    with ScriptedModel([one, one, one, two, two, *finish]) as model:
        task = Task(real, model, "--ask-before=sh deploy")
        assert f"> {one.command}" in task.run(PARKED).stdout and task.deployed == []
        with pytest.raises(ConfigError, match="approve"):
            open_run(task.run_dir).answer(None, "Yes.")
        task.look("approve")
        assert "may have run" in task.run(PARKED).stdout  # the same call asks again
        assert "may have run" in cli("status", task.run_dir, env=os.environ | WIDE).stdout
        assert task.deployed == ["one"] and "They allow it once" in task.last_request
        task.look("approve")
        assert "> sh deploy two" in task.run(PARKED).stdout  # and so does a changed one
        task.look("reject", "--note=Not today.")
        task.run(PARKED)
        assert "Not today." in task.last_request
        task.look("reject", "--note=No.")
        task.run()
    assert task.deployed == ["one"] and len(model.requests) == 7
    assert "approved: touch done" in task.look("show", "fix#2").stdout


@pytest.mark.sample(1)
def test_a_kill_while_it_parks_or_resumes(real):
    deploy = RunCommand("sh deploy one")
    # With its driver gone, Claude Code may begin one more request before the guardian ends it. So
    # each phrase that a kill falls in has a step to spare.
    strays = 1 if real.is_claude else 0
    script = {
        "Now finish": [deploy, Say("Done.")],
        "They allow it once": [Hang(), deploy, deploy, deploy],
        "Do it": [RunCommand("echo half >> done"), deploy, deploy],
    }
    with ScriptedModel(script) as model:
        task = Task(real, model, "--ask-before=sh deploy")
        task.run_and_die_at("awaiting_approval")
        paid = len(model.requests)
        task.run(PARKED)  # though the check would pass on the half that is there
        assert len(model.requests) == paid <= 2 + strays
        task.look("approve")
        driver = start(*task.args, cwd=task.repo)
        until(lambda: len(model.requests) == paid + 1)
        driver.kill()
        driver.wait()
        task.run_and_die_at("approved")  # the approval has outlived the turn that was cut off
        task.run(PARKED)  # but this one may have used it
        assert task.deployed == []
        task.look("approve", "--note=Now finish.")
        task.run()
    assert task.deployed == ["one"] and len(model.requests) <= paid + 5 + strays
    assert (task.repo / "done").read_text() == "half\n" and len(rows(task.run_dir)) == 5


@pytest.mark.sample(1)
def test_each_part_is_answered_by_name_and_a_new_round_has_its_answer(real):
    make_repository(real.work / "repo", {"a": "a"})
    script = {"answer is": [Say("Done.")], "Go": [Ask("Which?")]}
    stage = {"label": "s", "message": "Go ${item}", "for_each": [1, 2], "questions": True}
    with ScriptedModel(script) as model:
        given = {"engine": real.engine, "cwd": "repo", "run_dir": "run", **model.options}
        write_pipeline(real.work / "p.toml", stage, **given)
        cli("stages", "p.toml", cwd=real.work, code=PARKED)
        listed = cli("answer", "--list", "run", cwd=real.work).stdout
        assert sorted(listed.splitlines()) == ["s.part1", "s.part2"]  # in the order that they began
        assert "answer s.part" in cli("status", "run", cwd=real.work).stdout
        for number in "12":
            cli("answer", f"s.part{number}", f"Number {number}.", "--run-dir=run", cwd=real.work)
        write_pipeline(real.work / "p.toml", stage | {"effort": "high"}, **given)
        cli("stages", "p.toml", cwd=real.work)
    assert all(f"Number {n}." in json.dumps(model.requests[2:]) for n in "12")
