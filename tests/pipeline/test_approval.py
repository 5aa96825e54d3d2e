"""A stage that waits for a person."""

import json
import shlex
import sys

import pytest

from tests.helpers import cli, git, lines_of
from tests.pipeline.conftest import shell

PLAN = {"label": "plan", "message": "DO: echo first > PLAN.md", "approve": True, "repairs": 0}
BUILD = {"label": "build", "message": "DO: echo '${plan.note}'"}


def answer(project, *words, **options):
    return cli(*words, "--run-dir", project.run_dir, **options)


@pytest.mark.parametrize("branch", [None, "b"])
async def test_it_parks_and_goes_on_with_the_note(project, branch):
    # This check changes a file whenever it runs, which must not undo the approval.
    plan = PLAN | {"check": [{"command": shell("date +%N > stamp")}]}
    command = ["stages", project.write(plan, BUILD), "--run-dir", project.run_dir]
    command += ["--branch", branch] if branch else []
    printed = cli(*command, code=75).stdout
    assert "plan: parked (awaiting_approval)" in printed
    look, go_on = (
        next(line for line in printed.splitlines() if word in line)
        for word in (" diff ", " approve ")
    )
    assert "+first" in cli(*shlex.split(look.partition("turn-driver")[2])).stdout
    assert (await project.run(branch=branch)).outcome == "parked"
    cli(*shlex.split(go_on.partition("turn-driver")[2]), "--note", "Keep it small")
    result = await project.run(branch=branch)
    assert (result.stages[0].note, result.stages[1].text) == ("Keep it small",) * 2
    again = await project.run(branch=branch)
    assert (again.stages[0].note, again.stages[1].reused, len(project.calls)) == (
        "Keep it small",
        True,
        2,
    )
    assert "nothing waits" in answer(project, "approve", code=2).stderr


async def test_a_rejection_starts_a_repair_even_with_none_left(project):
    project.rule('echo "$SAID" > PLAN.md')
    await project.run(PLAN | {"attempts": 1})
    for note in ("Shorter", "Shorter"):
        answer(project, "reject", "--note", note)
        assert (await project.run()).stages[0].cause == "awaiting_approval"
    assert "Shorter" in (project.repo / "PLAN.md").read_text()
    assert ["--resume" in call["args"] for call in project.calls] == [False, True, True]
    answer(project, "approve", "plan")
    assert (await project.run()).stages[0].passed_after == ["repair"]


@pytest.mark.parametrize("change", ["a file", "the answer"])
async def test_it_is_asked_for_again_if_what_was_shown_changes(project, change):
    await project.run(PLAN, BUILD)
    answer(project, "approve")
    if change == "a file":
        (project.repo / "PLAN.md").write_text("other")
    else:
        project.write(PLAN | {"message": PLAN["message"] + "; echo other"}, BUILD)
    assert (await project.run()).stages[0].cause == "awaiting_approval"
    answer(project, "approve")
    assert (await project.run()).outcome == "passed"


async def test_a_process_inside_a_turn_cannot_approve(project):
    await project.run(PLAN)
    approve = f"env -i {sys.executable} -m driver approve --run-dir {project.run_dir} 2>&1"
    project.run_dir, own = project.work / "other", project.run_dir
    result = await project.run({"label": "sly", "message": f"DO: {approve}"})
    assert "give or refuse approval" in result.stages[0].text
    project.run_dir = own
    assert (await project.run(PLAN)).outcome == "parked"


async def test_a_command_that_is_rejected_has_failed(project):
    await project.run({"label": "a", "command": ["true"], "approve": True})
    answer(project, "reject", "--note", "No")
    stage = (await project.run()).stages[0]
    assert (stage.outcome, stage.cause, stage.detail) == ("failed", "rejected", "No")


def test_a_batch_lists_and_answers_all_and_holds_no_slot(project):
    jobs, out = project.work / "jobs.json", project.repo / "night"
    jobs.write_text(json.dumps([{"number": 1}, {"number": 2}, {"number": 3}], indent=2))
    command = ["batch", project.write(PLAN), jobs, "--out", out, "--jobs=1", "--branch=fix/${id}"]
    assert "waiting for approval: 3" in cli(*command, code=75).stderr
    assert cli("approve", out, "--list").stdout.split() == ["1/plan", "2/plan", "3/plan"]
    assert "give --all" in cli("approve", out, code=2).stderr
    cli("approve", "2", "--run-dir", out)
    cli(*command, code=75)
    assert [row["outcome"] for row in lines_of(out / "results.jsonl")] == [
        "parked",
        "passed",
        "parked",
    ]
    cli("approve", out, "--all")
    cli(*command)
    assert (len(git(project.repo, "branch", "--list", "fix/*").split()), len(project.calls)) == (
        3,
        3,
    )


def test_a_batchs_own_results_in_the_repository_do_not_undo_an_approval(project):
    (jobs := project.work / "jobs.csv").write_text("id\na\n")
    command = ["batch", project.write(PLAN), jobs, "--out", project.repo / "night"]
    cli(*command, code=75)
    cli("approve", project.repo / "night")
    assert "1 passed" in cli(*command).stdout
