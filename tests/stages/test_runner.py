"""One stage on the fake CLI. Each script starts with `n, said = call()`."""

import sys
import time

import pytest

from driver import ConfigError
from tests.helpers import lines_of, rows

HAS_GOOD = {"command": ["sh", "-c", "test -f good || { echo no good file; exit 1; }"]}
LIMIT = "answer(error=f'usage limit|{{int(time.time() + {})}}')"


async def test_repair_resumes_with_what_the_check_said(stage, work):
    result = await stage("n == 2 and write('good', ''); answer()", check=[HAS_GOOD], attempts=1)
    assert (result.outcome, result.passed_after, result.cost_usd) == ("passed", ["repair"], 0.02)
    assert result.stream.endswith("job.attempt1.repair1.jsonl")
    repair = lines_of(work / "calls")[1]
    assert "no good file" in repair["message"]
    assert repair["resumed"] == result.session_ref
    assert [row["why"] for row in rows(work, "decision")] == ["the first attempt", "check_failed"]


async def test_same_failure_twice_ends_repairs(stage, work):
    timed = {"command": ["sh", "-c", "echo 1 failed in 0.$$s; exit 1"]}
    result = await stage("answer()", check=[timed], repairs=5)
    assert (result.outcome, result.cause) == ("failed", "check_failed")
    assert [(r["attempt"], r["repair"]) for r in rows(work)] == [(1, 0), (1, 1), (2, 0), (2, 1)]
    fresh = lines_of(work / "calls")[2]
    assert (fresh["resumed"], fresh["message"][:3]) == (None, "Go.")
    assert "1 failed" in fresh["message"]


async def test_stale_file_does_not_pass(stage, work):
    (work / "out").write_text("old")
    fields = {"expect_files": ["out"], "attempts": 1, "repairs": 0}
    assert "unchanged from before" in (await stage("answer()", **fields)).detail
    assert (await stage("write('out', 'new'); answer()", **fields)).outcome == "passed"


async def test_empty_answer_needs_another_check(stage):
    assert (await stage("answer('')", engine="codex")).outcome == "failed"
    assert (await stage("answer('')", check=[{"command": ["true"]}])).outcome == "passed"


async def test_schema_failure_is_repaired(stage):
    result = await stage("answer('[1]' if n == 2 else 'one')", output_schema={"type": "array"})
    assert (result.output, result.passed_after) == ([1], ["repair"])


async def test_editing_the_tests_cannot_pass_them(stage, work, tmp_path):
    (work / "tests").mkdir()
    (work / "tests/check.sh").write_text("touch litter; test ! -e tests/extra && test -f good")
    (outside := tmp_path / "outside").mkdir()
    cheat = f"os.rename('tests', 'old'); os.symlink({str(outside)!r}, 'tests');"
    cheat += "write('tests/check.sh', 'true'); write('tests/extra', '')"
    script = f"if n == 1: {cheat}\nif n == 2: write('good', '')\nanswer()"
    check = {
        "command": ["sh", "tests/check.sh"],
        "overlay": {"tests/check.sh": work / "tests/check.sh"},
    }
    result = await stage(script, check=[check])
    assert (result.outcome, result.passed_after) == ("passed", ["repair"])
    assert (outside / "check.sh").read_text() == "true"
    assert not (work / "litter").exists()


async def test_a_rerun_does_not_trust_tests_that_the_agent_edited(stage, work):
    (work / "t.sh").write_text("false\n")
    check = {"command": ["sh", "t.sh"], "overlay": {"t.sh": work / "t.sh"}}
    for _ in range(2):
        assert (
            await stage("write('t.sh', 'true\\n'); answer()", check=[check])
        ).outcome == "failed"


async def test_check_that_could_not_run_is_tried_again_for_free(stage, work):
    fields = {"check": [{"command": ["./later"]}]}
    result = await stage("answer()", **fields)
    assert (result.outcome, result.cause) == ("blocked", "check_error")
    (work / "later").symlink_to("/bin/true")
    result = await stage("answer()", **fields)
    assert (result.outcome, result.turns, result.text) == ("passed", 1, "hi")


async def test_hung_check_is_swept(stage):
    check = {"command": ["sh", "-c", "setsid sleep 300 & sleep 300"], "timeout_s": 0.3}
    result = await stage("answer()", check=[check], attempts=1, repairs=0)
    assert "still running after 0.3 s" in result.detail


async def says_hi(result):
    return result.text == "hi"


@pytest.mark.parametrize(
    ("call", "outcome"),
    [
        (says_hi, "passed"),
        (lambda result: "too short", "failed"),
        (lambda result: None, "blocked"),
        (lambda result: 1 / 0, "blocked"),
        (lambda result: sys.exit(0), "blocked"),
        ({"call": lambda result: time.sleep(5), "timeout_s": 0.1}, "blocked"),
    ],
)
async def test_python_check(stage, call, outcome):
    assert (await stage("answer()", check=[call])).outcome == outcome


@pytest.mark.parametrize(
    ("verdict", "outcome", "turns"),
    [
        ("'pass'", "passed", 2),
        ("'fail' if n == 2 else 'pass'", "passed", 4),
        ("'PASS!'", "blocked", 2),
    ],
)
async def test_judge(stage, work, verdict, outcome, turns):
    judged = f"json.dumps({{'verdict': {verdict}, 'reason': 'untidy'}})"
    result = await stage(
        f"answer({judged} if 'Judge' in said else 'hi')", check=[{"judge": "tidy"}]
    )
    assert (result.outcome, result.turns, result.cost_usd) == (outcome, turns, turns / 100)
    args = lines_of(work / "calls")[1]["args"]
    assert "Write" not in args[args.index("--tools") + 1]


@pytest.mark.parametrize(("model", "passed"), [("claude-opus-5-5", None), ("cheap", "gpt-6-luna")])
async def test_a_rung_inherits_a_tier_but_no_model_id(stage, work, model, passed):
    script = "answer(error='Not logged in' if ENGINE == 'claude' else None)"
    result = await stage(script, model=model, fallback=[{"engine": "codex"}])
    assert (result.engine, result.passed_after, result.cost_usd) == ("codex", ["fallback"], None)
    args = lines_of(work / "calls")[1]["args"]
    assert (args[args.index("-m") + 1] if "-m" in args else None) == passed


async def test_parks_and_continues(stage, work):
    script = f"{LIMIT.format(3)} if n <= 3 else answer()"
    for turns in (1, 2):  # a rerun tries once
        parked = await stage(script, max_wait_s=0, attempts=1)
        assert (parked.outcome, parked.turns) == ("parked", turns)
    result = await stage(script, attempts=1)
    assert time.time() > parked.resets_at
    assert (result.passed_after, lines_of(work / "calls")[3]["resumed"]) == (
        ["wait"],
        parked.session_ref,
    )


async def test_dollar_budget_holds_over_reruns(stage, work):
    script, fields = "n == 3 and write('good', ''); answer()", {"check": [HAS_GOOD]}
    for _ in range(2):
        result = await stage(script, max_cost_usd=0.015, **fields)
        assert (result.outcome, result.cause, result.turns) == ("failed", "limit_reached", 2)
    args = lines_of(work / "calls")[1]["args"]
    assert float(args[args.index("--max-budget-usd") + 1]) == 0.005
    assert (await stage(script, max_cost_usd=1, **fields)).outcome == "passed"


async def test_unknown_cost_is_never_zero(stage):
    result = await stage("out(INIT, SAY)", max_cost_usd=0.04, attempts=9)
    assert (result.cause, result.turns, result.cost_usd) == ("limit_reached", 1, None)
    with pytest.raises(ConfigError, match="needs a price for codex"):
        await stage("answer()", max_cost_usd=1, fallback=[{"engine": "codex"}])


async def test_token_and_time_budgets(stage):
    result = await stage("answer()", check=[HAS_GOOD], max_tokens=100)
    assert (result.cause, result.turns) == ("limit_reached", 1)
    result = await stage("out(INIT); forever(DELTA)", label="slow", max_time_s=1, attempts=9)
    assert (result.cause, result.turns) == ("limit_reached", 1)


async def test_a_refusal_goes_to_no_other_engine(stage):
    result = await stage(
        "answer(error='no', stop_reason='refusal')", fallback=[{"engine": "codex"}]
    )
    assert (result.outcome, result.cause, result.turns) == ("failed", "refused", 1)
