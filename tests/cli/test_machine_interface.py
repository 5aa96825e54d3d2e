"""`--events`, `--request`, `schema` and the help."""

import json
import os
import re
import subprocess
import tomllib

import jsonschema
import pytest

from tests.helpers import ROOT, cli, rows, start, until, working_in, write_pipeline

FLOOD = """out(INIT)
for n in range(500):
    out(assistant({'type': 'text', 'text': 'x' * 100_000}, f'm{n}'))
"""


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def validator(name):
    schema = json.loads(cli("schema", name).stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_every_command_gives_lines_that_meet_the_schemas(work):
    script = "out(INIT, USE, RET, SAY, OK)"
    request = {
        "engine": "claude",
        "message": "Go.",
        "cwd": str(work),
        "env": {"FAKE_SCRIPT": script},
    }
    file = write_pipeline(work / "p.toml", {"label": "a", "message": "Go."}, script=script)
    (work / "jobs.csv").write_text("id\nx\n")
    turn = lines(cli("run", "--request=-", "--events", input=json.dumps(request)))
    batch = lines(cli("batch", file, work / "jobs.csv", "--out", work / "out", "--events"))
    others = [
        lines(cli("stages", file, "--events")),
        lines(cli("task", "Go.", "--no-expect-changes", "--events", cwd=work)),
    ]
    events = validator("event")
    for given in (turn, batch, *others):
        assert given[-1]["kind"] == "done" and "result" in [line["kind"] for line in given]
        for line in given:
            events.validate(line)
    assert {line.get("job") for line in batch if line["kind"] in ("job_started", "tool_call")} == {
        "x"
    }
    assert not events.is_valid({"kind": "text"})
    validator("result").validate(turn[-1]["result"])
    requests = validator("request")
    assert (requests.is_valid(request), requests.is_valid(request | {"acess": "read"})) == (
        True,
        False,
    )


def test_the_examples_meet_the_pipelines_schema():
    pipelines = validator("pipeline")
    for file in ROOT.glob("examples/**/pipeline.toml"):
        pipelines.validate(tomllib.loads(file.read_text()))
    assert not pipelines.is_valid({"stage": [{"label": "a", "check": "pytest"}]})


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["run", "Go.", "--access=all", "--events"], "access"),
        (["run", "Go.", "--nonsense", "--json"], "--nonsense"),
        (["run", "--request=-", "--events"], "not JSON"),
        (["run", "--request=-", "--model=x", "--events"], "leave out --model"),
        (["status", "--json"], "no run was found"),
    ],
)
def test_a_refusal_is_json_too(work, args, words):
    (line,) = lines(cli(*args, code=2, input="nonsense", cwd=work))
    assert (line["kind"], words in line["detail"]) == ("refused", True)


@pytest.mark.parametrize("reader", ["slow", "gone"])
def test_a_reader_never_stalls_the_watchdog_or_loses_the_record(work, reader):
    flags = [
        "--cwd",
        work,
        "--run-dir",
        work,
        "--stall-s=2",
        f"--env=FAKE_SCRIPT={FLOOD}sleep(300)",
    ]
    with start("run", "Go.", "--events", *flags, stdout=subprocess.PIPE) as driver:
        if reader == "gone":
            driver.stdout.close()
        until(lambda: rows(work))
        given = [] if reader == "gone" else [json.loads(line) for line in driver.stdout]
    assert (driver.returncode, rows(work)[0]["fail"]["kind"]) == (1, "stalled")
    if given:
        dropped = sum(line.get("count", 0) for line in given)
        texts = sum(line["kind"] == "text" for line in given)
        assert (dropped > 0, dropped + texts, given[-1]["kind"]) == (True, 500, "done")


def test_an_interrupt_ends_with_the_record(work):
    flags = ["--cwd", work, "--env=FAKE_SCRIPT=out(INIT); sleep(300)"]
    with start("run", "Go.", "--events", *flags, stdout=subprocess.PIPE) as driver:
        assert json.loads(driver.stdout.readline())["kind"] == "session"
        driver.terminate()
        last = json.loads(driver.stdout.readlines()[-1])
    assert (driver.returncode, last["result"]["fail"]["kind"], working_in(work)) == (
        130,
        "cancelled",
        [],
    )


def test_the_help_is_plain_and_in_groups():
    said = cli("task", "--help", env=os.environ | {"COLUMNS": "80"}).stdout
    assert not re.search(r"[<>]|default: no-", said)
    for words in (
        "--access read|edit|run",
        "--timeout-s SECONDS",
        "--cwd PATH",
        "\nWhat the agent may do:",
    ):
        assert words in said
    assert max(map(len, (said + cli("--help").stdout).splitlines())) <= 80
    assert "did you mean 'status'" in cli("stauts", code=2).stderr
