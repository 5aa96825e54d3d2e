"""Checks: what they are given, what is kept of them, and what they may cost."""

import json
import sys

import pytest

from tests.helpers import cli, lines_of, rows, write_files, write_pipeline

ONCE = {"attempts": 1, "repairs": 0}
GUT = "open('tests/t.sh', 'w').write('true'); write('tests/extra.sh', '')"


def checked_by(work):
    write_files(work, {"tests/t.sh": "false", "tests/other.sh": "true"})
    return [{"command": ["sh", "-c", ". tests/t.sh"], "overlay": {"tests": work / "tests"}}]


async def test_tests_that_the_agent_gutted_are_never_trusted(stage, work):
    check = checked_by(work)
    for message in ("Go.", "Go on."):
        result = await stage(f"{GUT}; answer()", message=message, check=check, **ONCE)
        assert result.outcome == "failed"
    (work / "tests/other.sh").write_text("edited by a person")
    assert (await stage("answer()", check=check, **ONCE)).outcome == "failed"
    (work / "tests/t.sh").write_text("true # mended by a person")
    assert (await stage("answer()", check=check, **ONCE)).outcome == "passed"


def test_nor_after_a_rename_or_a_fresh_start(work):
    checked_by(work)
    check = [{"command": ["sh", "tests/t.sh"], "overlay": ["tests"]}]
    for label, flags in (("a", []), ("b", []), ("b", ["--fresh"])):
        stage = {"label": label, "message": label, "check": check, **ONCE}
        file = write_pipeline(work / "p.toml", stage, script=f"{GUT}; answer()")
        assert "check_failed" in cli("stages", file, *flags, code=1).stdout


async def test_a_stricter_overlay_is_run_on_a_pass(stage, tmp_path):
    (golden := tmp_path / "t.sh").write_text("true")
    fields = {"check": [{"command": ["sh", "t.sh"], "overlay": {"t.sh": golden}}], **ONCE}
    assert (await stage("answer()", **fields)).outcome == "passed"
    golden.write_text("false")
    result = await stage("answer()", **fields)
    assert (result.outcome, result.turns) == ("failed", 1)


async def test_a_check_that_the_budget_cuts_short_is_not_the_agents_fault(stage, work):
    check = [{"command": ["sh", "-c", "test -f quick || sleep 300"]}]
    for _ in range(2):
        result = await stage("answer()", check=check, max_time_s=3)
        assert (result.outcome, result.cause, result.turns) == ("failed", "limit_reached", 1)
    (work / "quick").touch()
    result = await stage("answer()", check=check, max_time_s=100)
    assert (result.outcome, result.turns) == ("passed", 1)


async def test_a_check_is_bounded_when_the_tokens_are_spent(stage):
    check = [{"command": ["sleep", "300"]}]
    result = await stage("answer()", check=check, max_tokens=1, max_time_s=3)
    assert (result.cause, result.turns) == ("limit_reached", 1)


async def test_a_judge_is_paid_once_across_a_park(stage, work):
    script = """
if 'second' in said and not os.path.exists('lifted'): answer(error='usage limit|4102444800')
else: answer(json.dumps({'verdict': 'pass', 'reason': 'fine'}))"""
    check = [{"judge": "the first"}, {"judge": "the second"}]
    assert (await stage(script, check=check)).outcome == "parked"
    (work / "lifted").touch()
    assert (await stage(script, check=check)).outcome == "passed"
    assert sum("the first" in call["message"] for call in lines_of(work / "calls")) == 1


async def test_the_whole_output_is_kept_and_its_start_and_end_are_told(stage, work):
    check = [{"command": ["sh", "-c", "echo THE'' ERROR; seq 3000; exit 1"]}]
    await stage("answer()", check=check, attempts=1, repairs=5)
    _, repair = lines_of(work / "calls")  # the same failure twice ends the repairs
    file = work / rows(work, "check")[0]["output"]
    assert file.read_text().split() == ["THE", "ERROR", *map(str, range(1, 3001))]
    assert all(part in repair["message"] for part in ("THE ERROR", "\n3000", str(file)))
    assert "\n1500\n" not in repair["message"]


async def test_output_past_the_limit_loses_its_middle_and_no_part_of_a_secret(
    stage, work, monkeypatch
):
    monkeypatch.setattr("driver.checks.process.MAX_OUTPUT_BYTES", 1000)
    script = 'echo start; for n in $(seq 999); do echo "$TOKEN"; done; echo end'
    await stage("answer()", check=[{"command": ["sh", "-c", script], "env": {"TOKEN": "Z" * 37}}])
    kept = (work / rows(work, "check")[0]["output"]).read_text()
    assert (kept[:5], kept[-4:], "not kept" in kept, "Z" in kept) == ("start", "end\n", True, False)


@pytest.mark.parametrize("on_copy", [False, True])
async def test_a_check_has_its_own_variables_and_folder(stage, work, on_copy):
    write_files(work, {"api/here": ""})
    command = ["sh", "-c", 'test -f here && test "$CI" = yes']
    check = {"command": command, "cwd": "api", "env": {"CI": "yes"}, "on_copy": on_copy}
    result = await stage("answer(os.environ.get('CI', 'unset'))", check=[check])
    assert (result.outcome, result.text) == ("passed", "unset")
    missing = await stage("answer()", label="b", check=[check | {"cwd": "gone"}])
    assert (missing.outcome, missing.cause) == ("blocked", "check_error")


def test_secrets_are_masked_everywhere_before_any_cut(work, monkeypatch):
    secrets = {
        "SSH_KEY": "-----BEGIN KEY-----\nQZQZfirstline\nQZQZsecondline\n-----END KEY-----",
        "API_TOKEN": "QZQZtrailing\n",
        "DB_PASSWORD": "918273645",
    }
    monkeypatch.setenv("OUTER_TOKEN", "QZQZouter-token")
    show = "import os, sys; e = os.environ; print(e['SSH_KEY'].split()[2], e['API_TOKEN'].strip());"
    show += "print(e['DB_PASSWORD'], sys.argv[1], 'x' * 1950, e['SSH_KEY'] * 200); sys.exit(1)"
    script = "n, _ = call(); answer(error=('x' * 294 + os.environ['API_TOKEN']) * 2 * (n == 1))"
    stage = {
        "label": "a",
        "message": "Use ${env.OUTER_TOKEN}.",
        "system_prompt": "Use ${env.OUTER_TOKEN}.",
        "check": [{"command": [sys.executable, "-c", show, "${env.OUTER_TOKEN}"]}],
        "env": {"FAKE_SCRIPT": script, **secrets},
    }
    file, out = write_pipeline(work / "p.toml", stage), work / "out"
    (work / "jobs.csv").write_text("id\nj\n")
    done = cli("batch", file, work / "jobs.csv", "--out", out, "-v", code=1)
    shown = [done.stdout, done.stderr, cli("stages", file, "--dry-run").stdout]
    monkeypatch.delenv("OUTER_TOKEN")
    cli("report", out, "-o", out / "report.html")
    shown += [cli("status", out).stdout, cli("status", out, "--json").stdout]
    patterns = ("*.*", "jobs/j/_driver/*.jsonl", "**/*.meta", "**/*.log")
    shown += [file.read_text() for pattern in patterns for file in out.glob(pattern)]
    assert "[secret]" in json.dumps(rows(out / "jobs/j", "check"))
    for text in shown:
        assert "QZQZ" not in text
        assert "918273645" not in text
