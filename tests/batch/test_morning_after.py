"""`--only`, what `--dry-run` foresees, and the answers in a batch's results."""

import csv
import json

import pytest

from driver import ConfigError, run_batch
from tests.helpers import cli
from tests.pipeline.conftest import project as project

CHECK = [{"command": ["ls", "good"]}]


def stages(message, **more):
    first = {"label": "look", "message": "DO: true"}
    return first, {
        "label": "fix",
        "message": message,
        "check": CHECK,
        "attempts": 1,
        "repairs": 0,
        **more,
    }


async def test_only_the_failed_get_the_better_prompt(project):
    (jobs := project.work / "jobs.csv").write_text("id,file\na,good\nb,bad\nc,bad\n")
    out, branch = project.work / "out", "--branch=fix/${id}"
    command = ["batch", project.write(*stages("DO: touch ${file}")), jobs, "--out", out, branch]
    cli(*command, code=1)
    assert cli(*command, "--dry-run").stdout.count("its row will be kept") == 3
    project.write(*stages("DO: touch good # ${file}"))
    foreseen = cli(*command, "--dry-run").stdout
    assert (foreseen.count("look will be kept"), foreseen.count("redone: message changed")) == (
        3,
        3,
    )
    plans = [
        job["_plan"] for job in json.loads(cli(*command, "--only=b", "--dry-run", "--json").stdout)
    ]
    assert [plan[-1]["will_be"] for plan in plans] == ["kept", "redone", "kept"]
    paid = len(project.calls)
    assert "2 passed, 1 failed" in cli(*command, "--only=b").stdout
    assert "3 passed" in cli(*command, "--only=failed").stdout
    assert len(project.calls) == paid + 2
    assert "did you mean 'failed'" in cli(*command, "--only=a,faild", code=2).stderr


async def test_a_job_that_was_never_selected_has_a_row(project):
    (jobs := project.work / "jobs.csv").write_text('id\na\n"b,c"\nd\n')
    file = project.write({"label": "s", "message": "Go."})
    result = await run_batch(file, jobs, project.work / "out", only=["b,c"])
    assert [job.cause for job in result.jobs] == ["not_selected", None, "not_selected"]
    with pytest.raises(ConfigError, match="no job has the id 'b'"):
        await run_batch(file, jobs, project.work / "out", only=["b"])


async def test_a_pipelines_dry_run_says_what_is_kept(project):
    await project.run(*stages("DO: touch good"), {"label": "last", "message": "Go."})
    command = ["stages", project.file, "--run-dir", project.run_dir, "--dry-run", "--json"]

    def foreseen(*flags):
        return [
            (s["will_be"], s["why"]) for s in json.loads(cli(*command, *flags).stdout)["stages"]
        ]

    assert foreseen() == [("kept", None)] * 3
    assert foreseen("--fresh") == [("redone", "--fresh was given")] * 3
    project.write(
        *stages("DO: touch good", check=[{"command": ["true"]}]),
        {"label": "last", "message": "Go."},
    )
    assert foreseen()[1:] == [
        ("checked again", "a check changed"),
        ("redone", "if fix gives a new answer"),
    ]
    assert len(project.calls) == 3


async def test_answers_are_in_the_rows_and_an_objects_keys_are_columns(project):
    answers = {"a": {"risk": "=1+1", "id": 7, "@x": [1]}, "b": {"risk": "low"}}
    (jobs := project.work / "jobs.jsonl").write_text(
        "\n".join(json.dumps({"id": name, "say": value}) for name, value in answers.items())
    )
    file = project.write({"label": "s", "command": ["echo", "${say}"]})
    for _ in range(2):
        result = await run_batch(file, jobs, project.work / "out")
        assert {job.id: job.output for job in result.jobs} == answers
    with (project.work / "out/results.csv").open(encoding="utf-8-sig", newline="") as sheet:
        first, second = csv.DictReader(sheet)
    assert (first["id"], first["output.id"], first["risk"], first["'@x"]) == (
        "a",
        "7",
        "'=1+1",
        "[1]",
    )
    assert (second["risk"], second["output.id"], second["text"].strip()) == (
        "low",
        "",
        '{"risk": "low"}',
    )
