import asyncio
import csv
import json
import os
import subprocess
import sys
import tracemalloc
from collections import Counter

import psutil
import pytest

from driver import Budget, ConfigError, run_batch, run_turn
from driver.batch.jobs import read_jobs
from driver.batch.throttle import SharedThrottle, ThrottleFile
from driver.store.folder import RunFolder
from driver.store.journal import turns
from driver.testing import Say, ScriptedModel, WriteFile
from tests.helpers import (
    cli,
    git,
    lines_of,
    make_repository,
    rows,
    start,
    until,
    working_in,
    write_fake,
    write_pipeline,
)

ONE = {"label": "a", "message": "${id}"}


def write_jobs(work, ids):
    (work / "jobs.csv").write_text("id\n" + "".join(f"{job}\n" for job in ids))
    return work / "jobs.csv"


async def batch(work, script, ids, stage=ONE, **options):
    file = write_pipeline(work / "p.toml", stage, script=f"n, said = call()\n{script}")
    result = await run_batch(file, write_jobs(work, ids), work / "out", **{"parallel": 1} | options)
    assert [row["id"] for row in lines_of(work / "out/results.jsonl")] == [str(i) for i in ids]
    return result


@pytest.mark.parametrize(
    "saved",
    [
        b"id,repo name\na,x y\nb,z\n",
        b'\xef\xbb\xbf ID ;Repo Name\r\na;"x y"\r\n;\r\n\r\nb ; z\r\n',
        "Night run\t\n\nId\trepo name\t\na\tx y\t\nb\tz\t".encode("utf-16"),
        b' [\n{"id": "a", "repo name": "x y"} ,\n{"id": "b", "repo name": "z"}\n]\n',
        b"sep=;\rid;repo name\ra;x y\rid;repo name\rb;z\r",
        b'{"id": "a", "Repo Name": "x y"}\r\n\r\n{"ID": "b", "repo name": "z"}',
    ],
)
def test_jobs_as_people_save_them(tmp_path, saved):
    (tmp_path / "jobs").write_bytes(saved)
    values = [job.values for job in read_jobs(tmp_path / "jobs")]
    assert values == [{"id": "a", "repo_name": "x y"}, {"id": "b", "repo_name": "z"}]


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (b"id,x\na,1\n\na,2\n", "row 4: the id 'a' repeats that of row 2"),
        (b"id,x\na,1,5\n", "row 2: it has 3 cells"),
        (b"id,x\na,1\nTotal: 1\n", "row 3: it has 1 cells"),
        (b'id,x\na,"1\nb,2\n', "row 2: a quote"),
        (b"id,x\n,1\n", "row 2: the id is empty"),
        (b"id,X,x\n", "two columns"),
        (b"Night run\nName;repo\na;b\n", "no header .* its columns are: 'name', 'repo'$"),
        (b'[{"id": 1}, {"Name": "a", "x": 1}]', "row 2: no key .* its keys are: 'name', 'x'$"),
        (b'[{"id": 1},\n{"id": 2}\n{"id": 3}]', "row 2: not one JSON array"),
        (b'[{"id": 1},]', "not one JSON array"),
        (b'[{"id": 1}] []', "not one JSON array"),
        (b" [ ]\n", "no jobs"),
        (b"id\n", "no jobs"),
        (b"id\nb\xe9\n", "line 2: not UTF-8"),
        (b'{"id": "a"}\n[1]\n', "row 2: not a JSON object"),
    ],
)
def test_bad_jobs_name_the_row(tmp_path, saved, words):
    (tmp_path / "jobs").write_bytes(saved)
    with pytest.raises(ConfigError, match=words):
        read_jobs(tmp_path / "jobs")


@pytest.mark.parametrize("rows", [10**5, pytest.param(2 * 10**7, marks=pytest.mark.soak)])
@pytest.mark.parametrize(
    ("start", "row", "words"),
    [
        ("id\r\n", "a\r\n", "row 3: the id 'a' repeats"),
        ("name\n", "ab\n", "its columns are: 'name'"),
        ("[", "{},", "row 1: no key is named `id`"),
        ("", "{}\n", "row 1: no key is named `id`"),
        ("id\n", ",,\r", "at most 1,000 rows"),
        ('{"id": 1}', "  \n", "at most 1,000 rows"),
    ],
)
def test_very_many_rows_are_never_held_at_once(tmp_path, monkeypatch, rows, start, row, words):
    monkeypatch.setattr("driver.batch.jobs.MAX_ROWS", 1000)
    size = (tmp_path / "jobs").write_bytes((start + row * rows).encode())
    monkeypatch.setattr("driver.userfiles.MAX_FILE_BYTES", size)  # a read reserves this much
    tracemalloc.start()
    try:
        with pytest.raises(ConfigError, match=words):
            read_jobs(tmp_path / "jobs")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * size


def test_dry_run_and_a_bad_row_spend_nothing(work):
    file, jobs = write_pipeline(work / "p.toml", ONE), work / "jobs.csv"
    jobs.write_text("id,cwd\na,\nb,gone\n")
    assert "row 3" in cli("batch", file, jobs, "--out", work / "out", code=2).stderr
    jobs.write_text("ID;x\na;1\n")
    assert "id='a'  x='1'" in cli("batch", file, jobs, "--out", work / "out", "--dry-run").stdout
    assert not (work / "out").exists()


async def test_rerun_keeps_passed_and_failed(work):
    script = (
        "answer('' if 'bad' in os.getcwd() else 'hi', 'Not logged in' * (said == 'out' and n < 2))"
    )
    ids, stage = ["=good()", "bad", "out"], ONE | {"attempts": 1, "repairs": 0}

    async def run(**options):
        result = await batch(work, script, ids, stage, **options)
        return [(job.outcome, job.turns) for job in result.jobs]

    assert await run() == [("passed", 1), ("failed", 1), ("blocked", 1)]
    assert await run() == [("passed", 1), ("failed", 1), ("passed", 2)]
    assert await run(retry_failed=True) == [("passed", 1), ("failed", 2), ("passed", 2)]
    table = list(csv.DictReader((work / "out/results.csv").read_text("utf-8-sig").splitlines()))
    assert [row["id"] for row in table] == ["'=good()", "bad", "out"]
    said = cli("status", work / "out", "--attempts").stdout
    assert "3 jobs: 1 failed, 2 passed" in said
    assert "=good()/a#1" in said


async def test_jobs_in_one_folder_take_turns(work):
    (work / "repo/sub").mkdir(parents=True)
    (work / "link").symlink_to("repo")
    (work / "jobs.csv").write_text("id,cwd\na,repo\nb,link\nc,repo/sub\n")
    busy = repr(str(work / "busy"))
    script = f"os.mkdir({busy}); sleep(0.5); os.rmdir({busy}); answer()"
    file = write_pipeline(work / "p.toml", ONE, script=script, attempts=1)
    result = await run_batch(file, work / "jobs.csv", work / "out", parallel=3)
    assert result.counts["passed"] == 3


async def test_breaker(work):
    script = "answer(error='Not logged in' if ENGINE == 'claude' else None)"
    result = await batch(work, script, range(8))
    assert [job.outcome for job in result.jobs] == ["blocked"] * 5 + ["not_run"] * 3
    result = await batch(work, script, range(8), ONE | {"fallback": [{"engine": "codex"}]})
    assert [job.turns for job in result.jobs] == [3] * 5 + [1] * 3
    assert result.counts["passed"] == 8


async def test_one_jobs_limit_pauses_the_engine_for_all(work):
    script = "answer(error='usage limit|4102444800')"
    result = await batch(work, script, range(4))
    assert [(job.outcome, job.turns) for job in result.jobs] == [("parked", 1)] + [
        ("parked", 0)
    ] * 3


async def test_pause_is_waited_out(work):
    script = "while said != '0' and not os.path.exists('../../0/_driver/streams/a.attempt1.jsonl'):"
    script += " sleep(0.02)\n"
    script += "while said != '0' and 'rate_lim' not in open('../../0/_driver/a.jsonl').read():"
    script += " sleep(0.02)\n"
    script += "answer(error=f'usage limit|{int(time.time() + 3)}' * (said == '0' and n == 1))"
    assert (await batch(work, script, range(4), parallel=2)).counts["passed"] == 4
    first, *later = (turn for job in "023" for turn in rows(work / "out/jobs" / job))
    assert all(turn["started_at"] >= first["fail"]["resets_at"] for turn in later)


async def test_starts_are_staggered_until_one_succeeds(work, request_for, monkeypatch):
    folder, request = RunFolder(work), request_for("answer()")
    await run_turn(request)
    throttle = SharedThrottle(ThrottleFile(folder, "run"), Budget())
    monkeypatch.setattr("driver.batch.throttle.STAGGER_S", 1000)
    assert await throttle.admit(request) is None
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(throttle.admit(request), 0.1)
    await throttle.turn_ended(turns(folder)[0], request)
    assert await asyncio.wait_for(throttle.admit(request), 30) is None


async def test_budget_holds_across_jobs_and_runs(work):
    for _ in range(2):
        result = await batch(work, "answer()", range(6), max_cost_usd=0.025)
        assert (result.counts["passed"], result.counts["not_run"], result.cost_usd) == (3, 3, 0.03)
    assert (await batch(work, "answer()", range(6), max_tokens=500)).counts["passed"] == 5


async def test_budget_that_runs_out_while_jobs_wait_to_start(work):
    result = await batch(work, "answer()", range(9), max_tokens=1, parallel=6)
    assert result.counts["not_run"] > 0
    assert result.counts["not_run"] + result.counts["passed"] == 9


async def test_a_cut_off_attempt_of_a_job_that_is_not_rerun_is_not_free(work):
    await batch(work, "answer()", "a")
    (work / "out/jobs/a/_driver/streams/a.attempt2.jsonl").touch()
    assert (await batch(work, "answer()", "a")).cost_usd is None


async def test_someone_elses_results_are_not_overwritten(work):
    (work / "out").mkdir()
    (work / "out/results.csv").write_text("mine")
    with pytest.raises(ConfigError, match="would be lost"):
        await batch(work, "answer()", "a")


def test_stop_gives_every_job_a_row(work):
    file = write_pipeline(work / "p.toml", ONE, script="out(INIT); sleep(300)")
    with start(
        "batch", file, write_jobs(work, range(5)), "--out", work / "out", "--jobs", 2
    ) as driver:
        until(lambda: len(working_in(work)) == 2)
        said = cli("stop", work / "out").stdout
    assert (driver.returncode, said.count("ended the turn")) == (130, 2)
    assert f"ended the driver, pid {driver.pid}" in said
    assert [row["outcome"] for row in lines_of(work / "out/results.jsonl")] == ["not_run"] * 5
    assert cli("stop", work / "out").stdout == "nothing was running\n"


FAULTS = """
import random
n, said = call()
luck = random.Random(f"{os.getcwd().split('/')[-2]} {n}").random()
if luck < 0.03: out(INIT); exit(1)
if luck < 0.04: leave_children()
if 0.04 < luck < 0.05: out(INIT); sleep(300)
answer('' if luck > 0.97 else 'hi', 'Overloaded' if 0.05 < luck < 0.08 else None)
"""


@pytest.mark.parametrize("jobs", [30, pytest.param(500, marks=pytest.mark.soak)])
def test_faults_and_two_sigkills(work, jobs):
    stages = [{"label": label, "message": label} for label in "abc"]
    limits = {"attempts": 6, "backoff_s": 0.01, "stall_s": 3}
    file = write_pipeline(work / "p.toml", *stages, script=FAULTS, **limits)
    command = ("batch", file, write_jobs(work, range(jobs)), "--out", work / "out", "--jobs", 8)
    results = work / "out/results.jsonl"
    for share in (0.2, 0.5):
        with start(*command) as driver:
            until(
                lambda n=share * jobs: results.exists() and results.read_text().count("\n") >= n,
                300,
            )
            driver.kill()
    cli(*command)
    assert [(row["id"], row["outcome"]) for row in lines_of(results)] == [
        (str(n), "passed") for n in range(jobs)
    ]
    for job in work.glob("out/jobs/*"):
        turns = rows(job)
        assert len(turns) == len(list(job.glob("_driver/streams/*.jsonl")))
        good = [
            t["label"]
            for t in turns
            if b'"result": "hi"' in (job / t["stream"]["file"]).read_bytes()
        ]
        assert Counter(good) == {"a": 1, "b": 1, "c": 1}
    until(lambda: not working_in(work), 10)


@pytest.mark.soak
async def test_twenty_jobs_on_the_real_clis(both_real, work):
    stage = {"label": "a", "engine": "${engine}", "message": "Go.", "expect_files": ["out.txt"]}
    jobs = "".join(f"{n},{('claude', 'codex')[n % 2]}\n" for n in range(20))
    (work / "jobs.csv").write_text(f"id,engine\n{jobs}")
    file = write_pipeline(work / "p.toml", stage)
    with ScriptedModel({"Go.": [WriteFile("out.txt", "x"), Say("Done.")]}) as model:
        options = {"parallel": 3, "overrides": model.options}
        result = await run_batch(file, work / "jobs.csv", work / "out", **options)
    assert (result.counts["passed"], result.usage.total) == (20, model.served["total"])


@pytest.fixture
def cluster(tmp_path):
    """A scheduler's address, and a way to start workers."""
    file, started = tmp_path / "scheduler.json", []

    def dask(*args, **env):
        where = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        command = [sys.executable, "-m", "dask", *args, *where, "--scheduler-file", file]
        started.append(subprocess.Popen(command, env=os.environ | env, cwd=tmp_path))
        return started[-1]

    def workers(number, **env):
        from distributed import Client

        new = [dask("worker", "--no-nanny", "--nthreads", "1", **env) for _ in range(number)]
        with Client(address) as client:
            client.wait_for_workers(len(started) - 1, timeout=90)
        return new

    dask("scheduler", "--port", "0")
    address = json.loads(until(lambda: file.exists() and file.read_text()))["address"]
    yield address, workers
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.soak
def test_dask_worker_killed_in_mid_turn(work, cluster, monkeypatch, home):
    address, start_workers = cluster
    workers = start_workers(2, ANTHROPIC_API_KEY="worker-key")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "client-key")
    script = (
        "n, said = call(); write('key', os.environ['ANTHROPIC_API_KEY'])\n"
        "if said in ('2', 'hang') and n == 1: out(INIT); note_pid(); sleep(300)\nanswer()"
    )
    file = write_pipeline(work / "p.toml", ONE, script=script, attempts=1)
    command = ("batch", file, work / "jobs.csv", "--out", work / "out", "--dask", address)

    def hanging(job):
        pids = work / f"out/jobs/{job}/work/pids"
        stream = work / f"out/jobs/{job}/_driver/streams/a.attempt1.jsonl"
        return psutil.Process(
            int(until(lambda: pids.exists() and stream.read_text() and pids.read_text()))
        )

    write_jobs(work, range(6))
    with start(*command) as driver:
        turn = hanging(2)
        (victim,) = [worker for worker in workers if worker.pid == turn.ppid()]
        victim.kill()
        assert driver.wait(120) == 0
    assert not working_in(work)
    results = lines_of(work / "out/results.jsonl")
    assert [(row["id"], row["outcome"]) for row in results] == [
        (str(n), "passed") for n in range(6)
    ]
    assert lines_of(work / "out/jobs/2/work/calls")[1]["resumed"] == "s1"
    assert (work / "out/jobs/0/work/key").read_text() == "worker-key"

    write_jobs(work, ["hang"])  # a worker stops its turn when the driver dies
    with start(*command) as driver:
        hanging("hang")
        driver.kill()
    until(lambda: not working_in(work), 10)

    write_fake(home / "fakes/claude", "claude", "echo 1.0.0")
    assert "worker tcp://127.0.0.1" in cli(*command, code=2).stderr


async def test_a_written_secret_never_goes_to_a_cluster(work):
    file = write_pipeline(work / "p.toml", ONE, env={"MY_TOKEN": "hunter22"})
    with pytest.raises(ConfigError, match="would be sent to the workers"):
        await run_batch(file, write_jobs(work, "a"), work / "out", dask="tcp://127.0.0.1:9")


@pytest.mark.soak
def test_dask_workers_deliver_branches(work, cluster):
    address, start_workers = cluster
    start_workers(2)
    make_repository(work / "repo", {"a.txt": "one"})
    file = write_pipeline(
        work / "p.toml", ONE, script="write(message(), 'x'); answer()", cwd="repo"
    )
    flags = ("--out", work / "out", "--dask", address, "--branch", "fix/${id}", "--json")
    jobs = json.loads(cli("batch", file, write_jobs(work, range(3)), *flags).stdout)["jobs"]
    assert len(jobs) == 3
    for job in jobs:
        assert git(work / "repo", "diff", "--name-only", "HEAD", job["branch"]) == job["id"]
        assert job["changes"]["files"][0]["path"] == job["id"]
