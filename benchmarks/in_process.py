"""The measurements that need no peer."""

import asyncio
import json
import os
import statistics
import subprocess
import time
from contextlib import ExitStack, suppress

from benchmarks.rig import FEEDER, command_s, peak_mb
from driver import TurnRequest, run_turn
from driver.process import table
from driver.process.tree import Tree
from driver.testing import Say, ScriptedModel
from driver.turn.plan import make_plan
from driver.turn.run import ready_on_disk
from tests.helpers import COMMAND, real_path


def sweep_ms(processes=370):
    """The look for survivors that ends every turn, on a machine with this many processes."""
    with ExitStack() as stack:
        for _ in range(processes - len(table.scan())):
            sleeper = stack.enter_context(subprocess.Popen(["sleep", "60"]))
            stack.callback(sleeper.kill)
        tree = Tree(table.new_marker(), table.identify(sleeper.pid)._replace(pid=0))
        tree.alive()
        began = time.process_time()
        for _ in range(100):
            tree.only_the_leader(since=time.monotonic())
        return (time.process_time() - began) * 10


async def watchdog_delay_s(folder, flood):
    """How late the latest of 20 silent turns is stopped, while another floods."""
    os.environ["TURN_DRIVER_CLAUDE_PATH"] = str(FEEDER)

    def turn(env, **limits):
        return run_turn(
            TurnRequest(engine="claude", message="Go.", run_dir=folder, env=env, **limits)
        )

    flooding = asyncio.ensure_future(turn({"FEED": str(flood)}))
    limits = [0.2 + n / 20 for n in range(20)]
    silent = await asyncio.gather(*(turn({"PLAY": "sleep 60"}, stall_s=s) for s in limits))
    assert not flooding.done()
    (await flooding).stream.file.unlink()
    return max(result.wall_s - limit for result, limit in zip(silent, limits, strict=True))


async def real_turn_s(engine, version, rounds=31):
    """Median wall time of a one-word turn: through run_turn, and of the bare command."""
    os.environ[f"TURN_DRIVER_{engine.upper()}_PATH"] = str(real_path(engine, version))
    driven, bare = [], []
    with ScriptedModel([Say("ok")] * 2 * rounds) as model:
        (cwd := model.home / "work").mkdir()
        request = TurnRequest(engine=engine, message="Go.", cwd=cwd, run_dir=cwd, **model.options)
        plan = await make_plan(request.model_copy(update={"confine": False}))
        program = plan.program
        async with ready_on_disk(plan):
            for _ in range(rounds):
                began = time.perf_counter()
                assert (await run_turn(request)).text == "ok"
                driven.append(time.perf_counter() - began)
                bare.append(command_s(program.argv, env=program.env, cwd=cwd, input=program.stdin))
    return statistics.median(driven), statistics.median(bare)


def status_s(folder, attempts=10_000):
    """Wall time of the whole command, over copies of a real row in 100 journals."""
    row = json.loads((folder / "_driver/turn.jsonl").read_text().splitlines()[0])
    (root := folder / "many/_driver").joinpath("streams").mkdir(parents=True)
    for number in range(attempts):
        label, attempt = f"stage{number % 100}", number // 100 + 1
        file = f"_driver/streams/{label}.attempt{attempt}.jsonl"
        (root.parent / file).touch()
        copy = row | {"label": label, "attempt": attempt, "stream": row["stream"] | {"file": file}}
        with (root / f"{label}.jsonl").open("a") as journal:
            journal.write(json.dumps(copy) + "\n")
    return statistics.median(_run("status", root.parent)[0] for _ in range(5))


def show_mb(stream):
    return _run("show", stream)[1]


def _run(*args):
    """Wall seconds and peak MB of a command."""
    began, peak = time.perf_counter(), 0
    with subprocess.Popen([*COMMAND, *map(str, args)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError, TypeError):
                peak = peak_mb(process.pid)
            time.sleep(0.01)
    assert process.returncode == 0
    return time.perf_counter() - began, peak
