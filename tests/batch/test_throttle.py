"""What a batch holds back, and what it keeps when it is run again."""

import shutil
import signal
import subprocess
import sys

import pytest

from driver import run_batch
from driver.testing import Say, ScriptedModel, UsageLimit
from tests.batch.test_run import ONE, batch, write_jobs
from tests.helpers import cli, lines_of, until, working_in, write_pipeline


def outcomes(result):
    return [(job.outcome, job.turns) for job in result.jobs]


@pytest.mark.sample(1)
async def test_a_limit_on_one_model_pauses_that_model_alone(real, work):
    stage = ONE | {"engine": real.engine, "model": "judgment", "fallback": [{"model": "sweep"}]}
    limit = UsageLimit(86400, model="opus" if real.is_claude else "gpt-6.1-sol")
    file = write_pipeline(work / "p.toml", stage)
    with ScriptedModel({"": [limit, Say("Hi.")]}, subscription=True) as model:
        options = {"parallel": 1, "overrides": model.options}
        result = await run_batch(file, write_jobs(work, "abc"), work / "out", **options)
    assert outcomes(result) == [("passed", 2), ("passed", 1), ("passed", 1)]


async def test_a_subscriptions_limit_does_not_pause_a_key(work):
    script = "answer(error='usage limit|4102444800' * ('ANTHROPIC_API_KEY' not in os.environ))"
    stage = ONE | {"fallback": [{"env": {"ANTHROPIC_API_KEY": "made-up"}}]}
    result = await batch(work, script, "abc", stage)
    assert outcomes(result) == [("passed", 2), ("passed", 1), ("passed", 1)]


async def test_checks_that_cannot_run_do_not_stop_the_other_jobs(work):
    script = "int(said) >= 5 and os.symlink('/bin/true', 'check'); answer()"
    result = await batch(work, script, range(8), ONE | {"check": [{"command": ["./check"]}]})
    assert outcomes(result) == [("blocked", 1)] * 5 + [("passed", 1)] * 3


async def test_they_have_a_breaker_of_their_own_which_a_rerun_gets_past(work):
    stage = ONE | {"check": [{"command": ["./check"]}]}
    result = await batch(work, "answer()", range(13), stage)
    assert outcomes(result) == [("blocked", 1)] * 10 + [("not_run", 0)] * 3
    assert outcomes(await batch(work, "answer()", range(13), stage)) == [("blocked", 1)] * 13
    mended = ONE | {"check": [{"command": ["true"]}]}
    assert outcomes(await batch(work, "answer()", range(13), mended)) == [("passed", 1)] * 13


async def test_a_damaged_file_is_made_again_and_the_budget_holds(work, caplog):
    script = "open('../../../_driver/brakes.json', 'w').write('{junk'); answer()"
    result = await batch(work, script, range(6), max_cost_usd=0.035)
    assert 2 <= result.counts["passed"] <= 4
    assert "brakes.json was damaged" in caplog.text
    assert (await batch(work, script, range(6))).counts["passed"] == 6


@pytest.mark.parametrize("change", [shutil.move, shutil.copytree])
async def test_a_batch_folder_that_is_moved_is_kept(work, change):
    script = "'good' in os.getcwd() and write('a', 'x'); answer()"
    stage = ONE | {"message": "Work in ${cwd}", "expect_files": ["a"], "attempts": 1, "repairs": 0}
    first = await batch(work, script, ["good", "bad"], stage)
    change(work / "out", work / "moved")
    again = await run_batch(work / "p.toml", work / "jobs.csv", work / "moved")
    assert outcomes(again) == outcomes(first) == [("passed", 1), ("failed", 1)]


async def test_a_passed_job_is_looked_at(work):
    script, stage = "write('a', 'x'); answer()", ONE | {"expect_files": ["a"]}
    await batch(work, script, "xyz", stage)
    (work / "out/jobs/x/work/a").unlink()
    shutil.rmtree(work / "out/jobs/y/_driver")
    assert outcomes(await batch(work, script, "xyz", stage)) == [
        *[("passed", 2), ("passed", 1), ("passed", 1)]
    ]
    assert len(lines_of(work / "out/jobs/y/work/calls")) == 1


async def test_fresh_redoes_every_job_on_a_new_budget(work):
    assert (await batch(work, "answer()", "ab", max_cost_usd=0.02)).counts["passed"] == 2
    command = ("batch", work / "p.toml", work / "jobs.csv", "--out", work / "out")
    assert "2 passed" in cli(*command, "--max-cost-usd", 0.02, "--fresh").stdout
    assert [row["turns"] for row in lines_of(work / "out/results.jsonl")] == [1, 1]
    assert len(list(work.glob("out/jobs/*/_driver/streams/*.jsonl"))) == 4


def test_sigterm_to_a_library_caller_gives_every_job_a_row(work):
    write_pipeline(work / "p.toml", ONE, script="out(INIT); sleep(300)")
    write_jobs(work, range(5))
    program = "import asyncio, driver\n"
    program += "asyncio.run(driver.run_batch('p.toml', 'jobs.csv', 'out', parallel=2))"
    with subprocess.Popen([sys.executable, "-c", program], cwd=work) as caller:
        until(lambda: len(working_in(work / "out")) == 2)
        caller.terminate()
        assert caller.wait(30) == -signal.SIGTERM
    assert [row["outcome"] for row in lines_of(work / "out/results.jsonl")] == ["not_run"] * 5
