"""A new kind of stage or of check is one file, and one line that lists it."""

import pytest

from driver import ConfigError, Stage, open_run, run_stage
from driver.checks.registry import CHECK_KINDS
from driver.stages.kinds.registry import STAGE_KINDS
from tests.helpers import rows
from tests.runs.toy_check import Says, SaysCheck
from tests.runs.toy_stage import Echo, EchoStage


@pytest.fixture(autouse=True)
def registered():
    STAGE_KINDS.append(EchoStage)
    CHECK_KINDS.append(SaysCheck)
    yield
    STAGE_KINDS.remove(EchoStage)
    CHECK_KINDS.remove(SaysCheck)


async def test_a_toy_stage_is_checked_kept_redone_and_built_upon(project):
    def stages(words):
        echo = {"label": "say", "echo": words, "check": [{"command": ["test", "-f", "a.txt"]}]}
        return echo, {"label": "use", "message": "DO: echo ${say.text} > said"}

    assert (await project.run(*stages("one"), branch="b")).outcome == "passed"
    assert [each.reused for each in (await project.run(branch="b")).stages] == [True, True]
    result = await project.run(*stages("two"), branch="b")
    assert project.messages == ["DO: echo one > said", "DO: echo two > said"]
    assert "+two" in open_run(result.run_dir).diff()


async def test_a_toy_check_fails_is_repaired_and_is_run_again_when_it_changes(project):
    project.rule("echo please, thanks")

    def stage(word):
        return {"label": "ask", "message": "DO: echo no", "check": [{"says": word}]}

    assert (await project.run(stage("please"))).stages[0].passed_after == ["repair"]
    assert "it does not say please" in project.messages[1]
    assert (await project.run(stage("thanks"))).stages[0].reused
    verdicts = [row["verdict"] for row in rows(project.run_dir, "check")]
    assert (verdicts, len(project.calls)) == (["fail", "pass", "pass"], 2)
    with pytest.raises(ConfigError, match="says: Input should be a valid string"):
        await project.run(stage(5))


async def test_they_work_from_python_too(work):
    stage = Echo(label="say", echo="yes", check=[Says(says="no")], cwd=work, run_dir=work)
    assert isinstance(stage, Stage)
    assert (await run_stage(stage)).detail == "it does not say no"
