"""Command stages, `when` and `message_file`."""

import pytest

from driver import ConfigError, Stage, run_stage
from tests.helpers import cli, git, listed, needs_bwrap, rows, write_files
from tests.pipeline.conftest import printing, shell


async def test_stdout_is_the_answer_and_a_second_run_keeps_it(project):
    command = shell("echo noise >&2; echo x >> ../ran; echo 1 > made; echo '{\"n\": [7]}'")
    stages = (
        {"label": "a", "command": command},
        {"label": "b", "message": "DO: echo ${a.output.n.0}"},
    )
    first, second = (await project.run(*stages)).stages
    assert (first.text, first.output, first.turns, first.cost_usd) == (
        '{"n": [7]}\n',
        {"n": [7]},
        0,
        0,
    )
    assert (listed(first.changes), second.text) == ({"made": "added"}, "7")
    assert "noise" in (project.run_dir / rows(project.run_dir, "work")[0]["log"]).read_text()
    assert [stage.reused for stage in (await project.run()).stages] == [True, True]
    assert (project.work / "ran").read_text() == "x\n"
    assert "a: passed" in cli("status", project.run_dir).stdout


@pytest.mark.parametrize(
    ("fields", "outcome", "cause", "words"),
    [
        ({"command": shell("echo broken; exit 3")}, "failed", "command_failed", "code 3:\nbroken"),
        ({"command": ["no-such-program"]}, "blocked", "cannot_start", "could not start"),
        ({"command": ["sleep", "300"], "timeout_s": 0.2}, "failed", "timed_out", "after 0.2 s"),
        ({"command": ["sleep", "300"], "max_time_s": 0.2}, "failed", "limit_reached", "max_time_s"),
        ({"command": ["true"], "expect_files": ["x"]}, "failed", "check_failed", "x was not"),
    ],
)
async def test_a_failure_ends_the_pipeline_before_a_turn(project, fields, outcome, cause, words):
    result = await project.run({"label": "a", **fields}, {"label": "b", "message": "Go."})
    first, second = result.stages
    assert (result.outcome, first.cause, second.outcome) == (outcome, cause, "not_run")
    assert (words in first.detail, project.calls) == (True, [])


async def test_a_command_gets_no_key_and_none_of_the_defaults_checks(project):
    defaults = {
        "check": [{"command": ["false"]}],
        "access": "read",
        "env": {"CODEX_API_KEY": "paying"},
    }
    result = await project.run({"label": "a", "command": ["env"]}, **defaults)
    assert (result.outcome, "paying" in result.stages[0].text) == ("passed", False)


@needs_bwrap
async def test_it_honours_confine(work, home):
    stage = Stage(command=["touch", "yes", str(home / "no")], cwd=work, confine=True)
    assert (await run_stage(stage)).outcome == "passed"
    assert ((work / "yes").exists(), (home / "no").exists()) == (True, False)


async def test_set_up_is_made_again_in_a_new_checkout_and_costs_no_turn(project):
    log = project.work / "ran"
    stages = [
        {"label": "deps", "command": shell(f"mkdir -p deps; touch deps/lib; echo deps >> {log}")},
        {"label": "tell", "command": shell(f"touch told; echo tell >> {log}")},
        {"label": "one", "message": "DO: touch one"},
        {"label": "two", "message": "DO: touch two", "check": [{"command": ["ls", "deps/lib"]}]},
    ]
    assert (await project.run(*stages, branch="b")).branch == "b"
    assert git(project.repo, "log", "--format=%s", "b").split("\n")[2].startswith("Run sh -c")
    stages[3]["message"] = "DO: touch three"
    result = await project.run(*stages, branch="b")
    assert (result.branch, len(project.calls)) == ("b", 3)
    assert log.read_text().split() == ["deps", "tell", "deps"]


@pytest.mark.parametrize(
    ("value", "runs"),
    [
        (True, True),
        (False, False),
        (None, False),
        (0, False),
        ([], False),
        ([1], True),
        ("No", False),
    ],
)
async def test_when(project, value, runs):
    result = await project.run(
        {"label": "a", "command": printing({"needed": value})},
        {"label": "b", "when": "${a.output.needed}", "message": "DO: echo said"},
        {"label": "c", "command": ["echo", "<${b.text}>"]},
    )
    assert (result.outcome, result.stages[1].outcome) == ("passed", "passed" if runs else "skipped")
    assert result.stages[2].text == ("<said>\n" if runs else "<>\n")
    assert ("b: skipped" in cli("status", project.run_dir).stdout) != runs


async def test_a_when_that_could_be_either_is_not_guessed(project):
    stages = [{"label": "a", "command": ["echo", "maybe"]}]
    result = await project.run(*stages, {"label": "b", "when": "${a.text}", "message": "Go."})
    assert (result.stages[1].cause, "neither" in result.stages[1].detail) == ("bad_reference", True)
    with pytest.raises(ConfigError, match="no expression"):
        await project.run(*stages, {"label": "b", "when": "${a.text} == 1", "message": "Go."})


async def test_a_message_file_is_filled_in_and_read_once(project):
    write_files(project.work, {"prompts/b.md": "\ufeffDO: echo ${a.text}\r\n"})
    first = {"label": "a", "message": "DO: echo changed > ../prompts/b.md; echo hello"}
    result = await project.run(first, {"label": "b", "message_file": "prompts/b.md"})
    assert (result.stages[1].text, project.messages[1]) == ("hello", "DO: echo hello\n")
    with pytest.raises(ConfigError, match=r"cannot read .*nowhere"):
        await project.run({"label": "b", "message_file": "nowhere"})
