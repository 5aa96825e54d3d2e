"""What a person edits while a stage waits for approval is checked, and asked about again."""

import pytest

from tests.helpers import cli, git, sh, write_files
from tests.pipeline.conftest import project as project
from tests.workspace.test_gate import ONCE, PLACES, check
from tests.workspace.test_nothing_lost import COMMIT, files_on

PLAN = {"label": "plan", "message": "DO: echo first > PLAN.md", "approve": True}


def approve(project):
    cli("approve", "--run-dir", project.run_dir)


@pytest.mark.parametrize("then", ["true", COMMIT])
@pytest.mark.parametrize("kind", [{}, {"for_each": ["x"]}, {"best_of": [{}, {}], "parallel": 1}])
@pytest.mark.sample(3)
async def test_an_edit_during_an_approval_is_checked_and_asked_about(project, kind, then):
    seen = project.work / "seen"
    await project.run(PLAN | kind | {"check": [check(f"cat PLAN.md >> {seen}")]}, branch="b")
    (plan,) = project.run_dir.glob("_checkouts/*/PLAN.md")
    sh(plan.parent, f"echo edited > PLAN.md; {then}")
    approve(project)
    again = (await project.run(branch="b")).stages[0]
    assert (again.cause, seen.read_text().split()[-1]) == ("awaiting_approval", "edited")
    approve(project)
    assert (await project.run(branch="b")).outcome == "passed"
    assert (git(project.repo, "show", "b:PLAN.md"), len(project.calls)) == ("edited", 1)


@PLACES
async def test_an_edit_beside_an_approved_winner_is_asked_about(project, branch):
    result = await project.run(PLAN | {"best_of": [{}, {}], "parallel": 1}, branch=branch)
    write_files(result.checkout or project.repo, {"mine": "by hand"})
    approve(project)
    assert (await project.run(branch=branch)).outcome == "parked"
    approve(project)
    assert (await project.run(branch=branch)).outcome == "passed"
    assert not branch or files_on(project.repo) == ["PLAN.md", "mine"]


async def test_an_edit_that_fails_a_check_does_not_pass(project):
    result = await project.run(PLAN | ONCE | {"check": [check("grep first PLAN.md")]}, branch="b")
    write_files(result.checkout, {"PLAN.md": "edited\n"})
    approve(project)
    result = await project.run(branch="b")
    assert (result.outcome, "+edited" in result.changes.patch.read_text()) == ("failed", True)


async def test_an_edit_of_an_ignored_result_is_asked_about(project):
    stage = {"message": "DO: mkdir deps; echo first > deps/out", "expect_files": ["deps/out"]}
    result = await project.run(
        PLAN | stage | {"check": [check("date +%N >> deps/out")]}, branch="b"
    )
    write_files(result.checkout, {"deps/out": "edited"})
    for outcome in ("parked", "passed"):
        approve(project)
        assert (await project.run(branch="b")).outcome == outcome
    assert (project.run_dir / "_driver/stages/plan/ignored/deps/out").read_text() == "edited"


async def test_an_edit_of_a_stage_that_had_passed_reaches_the_later_ones(project):
    build = {"label": "build", "message": "DO: cp PLAN.md built"}
    await project.run(PLAN | {"approve": False}, build, branch="b")
    write_files((await project.run(PLAN, build, branch="b")).checkout, {"PLAN.md": "edited"})
    await project.run(branch="b")
    approve(project)
    await project.run(branch="b")
    assert [git(project.repo, "show", f"b:{name}") for name in ("PLAN.md", "built")] == [
        "edited"
    ] * 2


async def test_checking_an_earlier_stage_again_is_not_taken_for_an_edit(project):
    first = {"label": "first", "message": "DO: touch one"}
    await project.run(first, PLAN, branch="b")
    broken = first | {"check": [{"command": ["./no-such-program"]}]}
    assert (await project.run(broken, PLAN, branch="b")).outcome == "blocked"
    approve(project)
    assert (await project.run(first, PLAN, branch="b")).outcome == "passed"
    assert files_on(project.repo) == ["PLAN.md", "one"]


async def test_an_edit_of_a_stage_that_is_then_redone_is_in_a_named_patch(project, caplog):
    write_files((await project.run(PLAN, branch="b")).checkout, {"mine": "by hand\n"})
    await project.run(PLAN | {"message": "DO: echo second > PLAN.md"}, branch="b")
    (told,) = [line for line in caplog.messages if "was put back" in line]
    git(project.repo, "apply", told.split()[-1])
    assert (project.repo / "mine").read_text() == "by hand\n"
