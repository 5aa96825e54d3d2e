"""Each common mistake gets the line to write instead."""

import pytest

from driver import ConfigError
from driver.pipeline.load import load
from driver.pipeline.run import prepare
from tests.helpers import cli

SCHEMA = {"type": "object", "properties": {"risk": {"type": "string"}}}
CLOSED = SCHEMA | {"additionalProperties": False}


def check(*words):
    return {"check": [{"command": list(words)}]}


async def plan(project, first, second):
    stages = {"label": "a", "message": "Go.", **first}, {"label": "b", "message": "Go.", **second}
    await prepare(load(project.write(*stages)), project.run_dir)


@pytest.mark.parametrize(
    ("first", "second", "line"),
    [
        ({}, check("pytest -q"), 'command = ["pytest", "-q"]'),
        ({}, {"check": "pytest -q"}, 'check = [{ command = ["pytest", "-q"] }]'),
        ({}, {"check": ["pytest", "-q"]}, 'check = [{ command = ["pytest", "-q"] }]'),
        ({}, {"check": [{"command": "make && make test"}]}, '["sh", "-c", "make && make test"]'),
        ({}, {"command": "npm ci"}, 'command = ["npm", "ci"]'),
        ({}, {"fallback": "codex"}, 'fallback = [{ engine = "codex" }]'),
        ({}, {"best_of": 2}, 'best_of = [{ engine = "claude" }, { engine = "codex" }]'),
        ({}, {"access": "read", "expect_files": ["x"]}, 'access = "edit"'),
        ({"output_schema": CLOSED}, {"message": "${a.output.risky}"}, "Write ${a.output.risk}"),
        ({}, {"message": "${a.output.risk}"}, "write ${a.text}"),
        ({}, {"message": "${a.note}"}, "approve = true"),
        ({}, {"engine": "codex", "resume": "${a.session_ref}"}, 'engine = "claude"'),
        ({}, {"message": "In ${HOME}"}, "${env.HOME}, and for that very text $${HOME}"),
        ({}, {"message": "${item}"}, "`for_each`"),
        ({}, {"engine": "Claude"}, 'write engine = "claude"'),
        ({}, {"for_each": "a, b"}, 'for_each = ["a", "b"]'),
        ({"for_each": [1]}, {"label": "a.part1"}, "belongs to a part"),
    ],
)
async def test_what_can_never_work_is_refused(project, first, second, line):
    with pytest.raises(ConfigError) as refusal:
        await plan(project, first, second)
    assert line in str(refusal.value)


@pytest.mark.parametrize(
    ("first", "second", "line"),
    [
        ({}, check("true", "&&", "ls", "a b"), """command = ["sh", "-c", "true && ls 'a b'"]"""),
        ({}, check("no-such-program"), 'command = ["/path/to/no-such-program", ...]'),
        ({}, check("./my script"), 'command = ["./my", "script"]'),
        ({"output_schema": SCHEMA}, {"message": "${a.output.risky}"}, "Write ${a.output.risk}"),
        ({"fallback": [{"engine": "codex"}]}, {"resume": "${a.session_ref}"}, "${a.text}"),
        (
            {"output_schema": CLOSED},
            {"message": "${a.output.risk}", **check("sh", "-c", "a && b")},
            "",
        ),
    ],
)
async def test_what_could_work_is_warned_of(project, caplog, first, second, line):
    await plan(project, first, second)
    assert line in caplog.text and bool(caplog.text) == bool(line)


def test_an_empty_cell_that_the_message_uses(project):
    (jobs := project.work / "jobs.csv").write_text("id,topic,other\na,x,\nb,,\nc,,\n")
    file = project.write({"label": "s", "message": "About ${topic}"})
    said = cli("batch", file, jobs, "--out", project.work / "out", "--dry-run").stderr
    assert (
        "row 3 (job 'b') and 1 more: stage 's': its message uses ${topic}, which is empty" in said
    )
    assert "other" not in said
