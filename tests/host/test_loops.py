"""Turns on the host's own event loop: cancelled at any step, under uvloop, and in a web server."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
import uvloop

from driver import replay, run_turn, stream_turn
from driver.testing import CallTool, RunCommand, Say, ScriptedModel
from tests.helpers import ROOT, make_repository, rows, until, working_in


class CountingLoop(asyncio.SelectorEventLoop):
    """Cancels a task just before one step of the loop."""

    task, steps_left, was_cancelled = None, 0, False

    def _run_once(self):
        if self.task and not self.task.done():
            if self.steps_left == 0:
                self.was_cancelled = self.task.cancel()
            self.steps_left -= 1
        super()._run_once()


async def streamed(request):
    async with stream_turn(request) as turn:
        async for _ in turn:
            pass
        return await turn.result()


def cancel_at_every_step(run, requests, work, run_dir, every=1):
    """Goes on until three turns in a row end before their step. Returns how many were cancelled."""
    cancelled = ended_first = 0
    for step in count(0, every):
        with asyncio.Runner(loop_factory=CountingLoop) as runner:
            loop = runner.get_loop()
            loop.task, loop.steps_left = loop.create_task(run(next(requests))), step
            loop.run_until_complete(asyncio.wait([loop.task]))
            assert loop.task.cancelled() == loop.was_cancelled, f"step {step}: {loop.task}"
            assert loop.was_cancelled or loop.task.result().fail is None
            assert asyncio.all_tasks(loop) == set()
        assert len(rows(run_dir)) == len(list(run_dir.glob("_driver/streams/*.jsonl")))
        assert not working_in(work)
        cancelled += loop.was_cancelled
        ended_first = 0 if loop.was_cancelled else ended_first + 1
        if ended_first == 3:
            return cancelled
    raise AssertionError


@pytest.mark.parametrize("engine", ["claude", "codex"])
@pytest.mark.parametrize("run", [run_turn, pytest.param(streamed, marks=pytest.mark.soak)])
def test_a_cancellation_at_every_step_propagates(request_for, work, engine, run):
    request = request_for("answer()", engine)
    asyncio.run(run_turn(request))
    assert cancel_at_every_step(run, iter(lambda: request, None), work, work) > 10


def double(number: int) -> int:
    """Doubles a number."""
    return 2 * number


@pytest.mark.soak
def test_the_same_on_the_real_clis(real, tmp_path):
    make_repository(real.work, {})
    with ScriptedModel([Say("Hi.")] * 1000) as model:
        fields = {"access": "run", "hosts": [], "tools": [double], "run_dir": tmp_path / "run"}
        request = real.request(model, **fields)
        asyncio.run(run_turn(request))
        requests = iter(lambda: request, None)
        cancelled = cancel_at_every_step(run_turn, requests, real.work, tmp_path / "run")
    print(f"{cancelled} turns were cancelled")
    assert cancelled > 20


def test_under_uvloop(real):
    script = [RunCommand("echo made > new"), CallTool("mcp__tools__double", {"number": 21})]
    with ScriptedModel([*script, Say("Done.")]) as model:
        request = real.request(model, access="run", hosts=[], tools=[double])
        result = uvloop.run(run_turn(request))
    assert (result.fail, result.tool_errors, result.text) == (None, 0, "Done.")
    assert (real.work / "new").read_text() == "made\n"
    assert replay(result.stream.file) == result


def test_faults_under_uvloop(request_for, work):
    async def turns():
        cancelled = asyncio.wait_for(run_turn(request_for("out(INIT); sleep(300)")), 1)
        return await asyncio.gather(
            run_turn(request_for("leave_children(); answer(message())", message="x" * 500_000)),
            run_turn(request_for("out(INIT); sleep(300)", stall_s=0.5)),
            cancelled,
            return_exceptions=True,
        )

    leaky, stalled, cancelled = uvloop.run(turns())
    assert (len(leaky.text), leaky.leaked_processes, leaky.code) == (500_000, 3, 0)
    assert (stalled.fail.kind, type(cancelled)) == ("stalled", TimeoutError)
    assert len(rows(work)) == len(list(work.glob("_driver/streams/*.jsonl")))


@pytest.mark.parametrize("preload", [["--preload"], pytest.param([], marks=pytest.mark.soak)])
def test_a_web_server_is_reloaded_during_its_turns(request_for, work, tmp_path, preload):
    script = "leave_children(); out(INIT); said = message(); write(f'started-{said}', '')\n"
    script += "while said == 'background' or not os.path.exists('go'): sleep(0.05)\n"
    request = request_for(script + "out(OK | {'result': said})")
    env = os.environ | {"REQUEST": request.model_dump_json(), "TMPDIR": str(tmp_path / "temp")}
    (tmp_path / "temp").mkdir()
    listener = socket.create_server(("127.0.0.1", 0))

    def ask(path):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/{path}"
        with build_opener(ProxyHandler({})).open(url, timeout=90) as reply:
            return json.load(reply)

    def is_answered_by_none_of(workers):
        with suppress(ConnectionError):  # uvicorn drops a connection that it took as it was ending
            return ask("")["pid"] not in [worker.pid for worker in workers]

    argv = [sys.executable, "-m", "gunicorn", "tests.host.web_app:app", "--workers=2", *preload]
    argv += ["--worker-class=uvicorn_worker.UvicornWorker", f"--bind=fd://{listener.fileno()}"]
    server = subprocess.Popen(argv, cwd=ROOT, env=env, pass_fds=[listener.fileno()])
    with listener, server, ThreadPoolExecutor(4) as clients:
        try:
            ask("background")
            before = [clients.submit(ask, f"turn{number}") for number in range(4)]
            until(lambda: len(list(work.glob("started-*"))) == 5)
            workers = psutil.Process(server.pid).children()
            family = psutil.Process(server.pid).children(recursive=True)
            server.send_signal(signal.SIGHUP)
            until(lambda: is_answered_by_none_of(workers))
            time.sleep(0.5)  # The old workers are now told to end, and still have their turns.
            (work / "go").touch()
            replies = [*(reply.result() for reply in before), ask("turn4")]
            until(lambda: not any(map(is_running, family)))
        finally:
            server.terminate()
    assert [reply["text"] for reply in replies] == [f"turn{number}" for number in range(5)]
    assert {reply["loop"] for reply in replies} == {"uvloop"}
    assert replies[4]["pid"] not in [reply["pid"] for reply in replies[:4]]
    outcomes = {row["label"]: row["fail"] and row["fail"]["kind"] for row in rows(work)}
    assert outcomes == {"background": "cancelled"} | {f"turn{number}": None for number in range(5)}
    assert not list((tmp_path / "temp").glob("turn-driver*"))


def is_running(process):
    try:
        return process.is_running() and process.status() != "zombie"
    except psutil.NoSuchProcess:
        return False
