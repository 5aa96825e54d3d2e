"""Folders that are copied, and drivers that are killed, while a pipeline runs."""

import os
import shutil
import signal
import subprocess
import sys

from tests.helpers import cli, lines_of, start, until, working_in, write_pipeline


def test_a_copy_of_a_live_run_leaves_the_original_alone(work):
    script = "n, _ = call()\nif n == 1: out(INIT)\n"
    script += "while n == 1 and not os.path.exists('go'): sleep(0.05)\n"
    script += "out(OK) if n == 1 else answer()"
    original = work / "original"
    original.mkdir()
    write_pipeline(original / "p.toml", {"label": "a", "message": "A"}, script=script)
    command = ("stages", "p.toml", "--run-dir", "run")
    with start(*command, cwd=original) as driver:
        until(lambda: any(f.stat().st_size for f in original.glob("run/_driver/streams/*.jsonl")))
        copy = shutil.copytree(original, work / "copy")
        assert cli("stop", copy / "run").stdout == "nothing was running\n"
        cli(*command, cwd=copy)
        (original / "go").touch()
        assert driver.wait(30) == 0
    assert len(lines_of(original / "calls")) == 1
    assert lines_of(copy / "calls")[1]["resumed"] is None


FORKING = """
import asyncio, multiprocessing, os, sys, time
from driver import Stage, run_stage

def check(result):
    if sys.argv[1] == "hang":
        worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(300,))
        worker.start()
        print(worker.pid, flush=True)
        time.sleep(300)
    return True

stage = Stage(engine="claude", message="Go.", run_dir=".", check=[check])
result = asyncio.run(run_stage(stage))
print(result.outcome, result.turns)
"""


def test_a_forked_worker_does_not_keep_the_lock(work):
    program = [sys.executable, "-c", FORKING]
    with subprocess.Popen([*program, "hang"], cwd=work, stdout=subprocess.PIPE) as driver:
        worker = int(driver.stdout.readline())
        driver.kill()
    try:
        assert subprocess.check_output([*program, "go"], cwd=work) == b"passed 1\n"
    finally:
        os.kill(worker, signal.SIGKILL)
    until(lambda: not working_in(work), 10)
