import json
import os
import random
import sys
import time
from pathlib import Path

import pytest

from driver import Budget, ConfigError, Stage, run_pipeline, run_stage
from driver.testing import Answer, HttpError, RunCommand, Say, ScriptedModel, UsageLimit, WriteFile
from tests.helpers import cli, lines_of, rows, start, until, working_in, write_pipeline

ECHO = "n, said = call(); answer(said)"
THREE = [
    {"label": "a", "message": "A ${x}"},
    {"label": "b", "message": "B ${a.text}"},
    {"label": "c", "message": "C"},
]
FULL = """
[defaults]                      # any request or stage field
engine = "claude"
access = "run"
attempts = 3

[[stage]]
label = "plan"
message = "Read ${target} and write PLAN.md."
expect_files = ["PLAN.md"]

[[stage]]
label = "fix"
message = "Carry out PLAN.md. The planner said: ${plan.text}"
check = [{ command = ["python3", "-m", "pytest", "-q"] }]
repairs = 2
backoff_s = 20
fallback = [{ engine = "codex", model = "judgment" }]
"""


@pytest.mark.sample(1)
async def test_wrong_code_repair_and_a_limit_on_the_real_clis(real):
    script = [
        WriteFile("n.txt", "1\n"),
        Say("Done."),
        UsageLimit(resets_in_s=2),
        RunCommand("echo 2 > n.txt"),
        Say("Repaired."),
    ]
    check = [{"command": ["grep", "2", "n.txt"]}]
    with ScriptedModel(script) as model:
        fields = dict(real.request(model, access="run"))
        result = await run_stage(Stage(**fields, check=check, attempts=1))
    assert (result.outcome, result.passed_after) == ("passed", ["repair", "wait"])
    assert {row["session_ref"] for row in rows(real.work)} == {result.session_ref}
    assert result.usage.total == model.served["total"]


async def test_a_judge_on_the_real_clis(real):
    judge = [WriteFile("by-the-judge", "x"), Answer({"verdict": "pass", "reason": "It is tidy."})]
    with ScriptedModel({"Judge another": judge, "": [Say("Done.")]}) as model:
        result = await run_stage(
            Stage(**dict(real.request(model)), check=[{"judge": "It is tidy."}])
        )
    assert (result.outcome, result.text, result.turns) == ("passed", "Done.", 2)
    assert not (real.work / "by-the-judge").exists()


async def test_claude_down_codex_finishes(both_real, work, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    (work / "p.toml").write_bytes(FULL.replace("\n", "\r\n").encode("utf-8-sig"))
    (work / "test_it.py").write_text("def test_it(): assert open('fixed').read()\n")
    script = [WriteFile("PLAN.md", "x"), Say("Plan B"), HttpError(401, times=4)]
    with ScriptedModel([*script, WriteFile("fixed", "x"), Say("Done.")]) as model:
        result = await run_pipeline(
            work / "p.toml", values={"target": "x"}, overrides=model.options
        )
    assert [(s.outcome, s.engine) for s in result.stages] == [
        ("passed", "claude"),
        ("passed", "codex"),
    ]
    assert "The planner said: Plan B" in json.dumps(model.requests[-1])


def test_rerun_pays_only_for_what_changed(work):
    def run(x="1"):
        done = cli("stages", work / "p.toml", "--run-dir", work, "--set", f"x={x}", "--json")
        return [
            stage["label"] for stage in json.loads(done.stdout)["stages"] if not stage["reused"]
        ]

    write_pipeline(work / "p.toml", *THREE, script=ECHO)
    assert (run(), run()) == (["a", "b", "c"], [])
    write_pipeline(work / "p.toml", *THREE, script=ECHO, attempts=5, max_tokens=10**6)
    assert run() == []
    write_pipeline(work / "p.toml", THREE[0], THREE[1] | {"message": "B2"}, THREE[2], script=ECHO)
    assert run() == ["b", "c"]
    (work / rows(work, "stage")[-1]["answer"]).write_text('{"text": "forged"}')
    assert run() == ["c"]
    assert run("2") == ["a", "b", "c"]
    assert len(lines_of(work / "calls")) == 9


async def test_values_stay_text(work):
    nasty = "$(touch no); `touch no` ${x} $$ 'q'"
    check = {"command": ["sh", "-c", 'printf %s "$1" > got', "sh", "${a.output.said}"]}
    common = {
        "engine": "claude",
        "cwd": work,
        "env": {"FAKE_SCRIPT": "answer(json.dumps({'said': message()}))"},
    }
    stages = [
        Stage(label="a", message="${x} costs $$5", output_schema={"type": "object"}, **common),
        Stage(label="b", message="B", check=[check], **common),
    ]
    assert (await run_pipeline(stages, values={"x": nasty})).outcome == "passed"
    assert (work / "got").read_text() == f"{nasty} costs $5"
    assert not (work / "no").exists()


@pytest.mark.parametrize(
    ("last", "words"),
    [
        ({"atempts": 2}, "unknown key 'atempts'; did you mean 'attempts'"),
        ({"check": [{"comand": ["x"]}]}, "did you mean 'command'"),
        ({"fallback": [{"modle": "x"}]}, "did you mean 'model'"),
        ({"fallback": [{"attempts": 2}]}, "cannot differ"),
        ({"message": "${a.txt}"}, "did you mean 'a.text'"),
        ({"message": "${z.text}"}, "unknown name"),
        ({"message": "${oops"}, "never closed"),
        ({"cwd": "${a.text}"}, "an answer cannot set"),
        ({"cwd": "missing"}, "not a folder"),
        ({"label": "a"}, "two stages"),
        ({"check": [{"command": ["bash", "-lc", "echo ${a.text}"]}]}, "inside a shell script"),
        ({"check": [{"command": ["x"], "overlay": ["../x"]}]}, "inside the working folder"),
        ({"check": [{"command": ["x"], "overlay": ["gone"]}]}, "does not exist"),
        ({"fallback": [{"engine": "codex"}]}, "The floor is"),
        ({"check": [{"judge": "x", "engine": "codex"}]}, "The floor is"),
    ],
)
async def test_whole_file_is_validated_first(work, home, last, words):
    (home / "fakes/codex").write_text("#!/bin/sh\necho codex-cli 0.1.0\n")
    first = {"label": "a", "message": "A"}
    file = write_pipeline(
        work / "p.toml", first, {"label": "z", "message": "Z"} | last, script=ECHO
    )
    with pytest.raises(ConfigError, match=words):
        await run_pipeline(file, run_dir=work)
    assert os.listdir(work) == ["p.toml"]


def test_dry_run(work):
    (work / "p.toml").write_text(FULL)
    assert "${target}" in cli("stages", work / "p.toml", "--dry-run", code=2).stderr
    plan = cli(
        "stages", work / "p.toml", "--dry-run", "--set", "target=x", "--run-dir", work
    ).stdout
    assert "then codex (judgment)" in plan
    assert os.listdir(work) == ["p.toml"]


@pytest.mark.parametrize(
    ("script", "code", "words"),
    [
        ("answer('')", 1, "a: failed"),
        ("answer(error='Not logged in')", 3, "a: blocked"),
        ("answer(error='usage limit|4102444800')", 75, "come back at 2100-01-01"),
    ],
)
def test_exit_codes(work, script, code, words):
    file = write_pipeline(work / "p.toml", *THREE, script=script)
    said = cli("stages", file, "--set", "x=1", code=code).stdout
    assert words in said
    assert "c: not_run" in said


async def test_pipeline_budget(work):
    file = write_pipeline(work / "p.toml", *THREE, script=ECHO)
    result = await run_pipeline(file, values={"x": "1"}, budget=Budget(max_cost_usd=0.02))
    assert [stage.outcome for stage in result.stages] == ["passed", "passed", "not_run"]
    assert result.stages[2].cause == "limit_reached"


def test_one_driver_and_a_cut_off_attempt_is_resumed(work):
    script = "n, said = call()\nif n == 1: deaf(); out(INIT); sleep(300)\nanswer()"
    file = write_pipeline(
        work / "p.toml", {"label": "a", "message": "A"}, script=script, attempts=1
    )
    with start("stages", file, "--run-dir", work) as driver:
        until(lambda: any(f.stat().st_size for f in work.glob("_driver/streams/*.jsonl")))
        assert f"pid {driver.pid}" in cli("stages", file, "--run-dir", work, code=2).stderr
        driver.kill()
    assert "passed after resume" in cli("stages", file, "--run-dir", work).stdout
    assert [row["cut_off"] for row in rows(work)] == [True, False]
    assert lines_of(work / "calls")[1]["resumed"] == "s1"


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(4, 50))]
)
@pytest.mark.sample(2)
def test_sigkill_at_a_seeded_point(work, seed):
    """The kill follows a seeded number of files and rows, and then a seeded delay."""
    script = "n, said = call(); sleep(0.02); write(said.split('Task ')[1][0], 'x'); answer()"
    checked = {"check": [{"command": ["sleep", "0.02"]}]}
    stages = [{"label": s, "message": f"Task {s}", "expect_files": [s], **checked} for s in "abc"]
    file, dice = write_pipeline(work / "p.toml", *stages, script=script), random.Random(seed)

    def stored():
        rewritten = {"pending", "claims", "runs"}
        walked = [(top, names) for top, _, names in os.walk(work / "_driver")]
        walked = [(top, names) for top, names in walked if rewritten.isdisjoint(Path(top).parts)]
        files = [Path(top, name) for top, names in walked for name in names]
        return {f: f.read_bytes() for f in files if f.suffix not in (".part", "")}

    point = dice.randrange(1, 28)
    with start("stages", file, "--run-dir", work) as driver:
        while driver.poll() is None and point > sum(
            1 + data.count(b"\n") * (f.parent.name == "_driver") for f, data in stored().items()
        ):
            time.sleep(0.002)
        time.sleep(dice.random() * 0.02)
        driver.kill()
    before = stored()
    finished = {r["label"]: (work / r["label"]).read_text() for r in rows(work) if not r["fail"]}
    cli("stages", file, "--run-dir", work)
    assert all(file.read_bytes().startswith(data) for file, data in before.items())
    assert sorted(row["label"] for row in rows(work) if not row["fail"]) == ["a", "b", "c"]
    assert {label: (work / label).read_text() for label in finished} == finished
    assert len(rows(work)) == len(list(work.glob("_driver/streams/*.jsonl")))
    cli("status", work, "--verify")
    until(lambda: not working_in(work), 10)
