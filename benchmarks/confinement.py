"""What the sandbox adds to one command."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from driver import TurnRequest
from driver.process.capture import capture
from driver.process.supervisor import Program
from driver.sandbox.grant import places_of
from driver.stages.checks.confined import Confinement, capture_confined
from driver.testing import RunCommand, Say, ScriptedModel
from driver.turn.plan import make_plan
from driver.turn.run import ready_on_disk, run_turn
from tests.helpers import REAL, make_repository, real_path

ROUNDS = 51
COMMANDS = 30


async def median_ms(work):
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        await work()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000


async def prefix_ms(request):
    """Claude Code's shell prefix, against the bare shell."""
    plan = await make_plan(request)

    async def run(*argv):
        subprocess.run(argv, env=plan.program.env, cwd=plan.cwd, check=True)

    with ready_on_disk(plan):
        confined = await median_ms(lambda: run(*plan.sandbox_probe.argv))
    return await median_ms(lambda: run("bash", "-c", ":")), confined


async def check_ms(request):
    program = Program(["true"], {"PATH": os.defpath, "HOME": request.env["HOME"]}, request.cwd)
    terms = Confinement(request, places_of(request, request.cwd, request.cwd / "_driver", []))
    plain = await median_ms(lambda: capture(program, 10))
    return plain, await median_ms(lambda: capture_confined(program, terms, 10, 1000))


async def in_a_turn_ms(request):
    """From a command's call to its result, as the real CLI reports them."""
    medians = []
    for confine in (False, True):
        times = []

        def note(event, times=times):
            if event.kind in ("tool_call", "tool_result"):
                times.append(time.perf_counter())

        result = await run_turn(request.model_copy(update={"confine": confine}), on_event=note)
        assert result.command_tool_calls == COMMANDS, result.fail
        waits = [end - start for start, end in zip(times[::2], times[1::2], strict=True)]
        medians.append(statistics.median(waits) * 1000)
    return medians


async def codex_ms(request):
    """Codex reports a quick command's start and end together, so the whole turn is timed."""
    medians = []
    for confine in (False, True):
        results = [
            await run_turn(request.model_copy(update={"confine": confine})) for _ in range(3)
        ]
        medians.append(statistics.median(result.wall_s for result in results) * 1000 / COMMANDS)
    return medians


async def table():
    for engine, version in REAL[1::2]:
        os.environ[f"TURN_DRIVER_{engine.upper()}_PATH"] = str(real_path(engine, version))
    script = {"": [*[RunCommand("true")] * COMMANDS, Say("Done.")]}
    with ScriptedModel(script) as model, tempfile.TemporaryDirectory() as folder:
        make_repository(cwd := Path(folder), {"file": ""})
        fields = {"message": "Go.", "cwd": cwd, "run_dir": cwd, "access": "run", **model.options}
        claude = TurnRequest(engine="claude", confine=True, **fields)
        rows = {
            "Claude Code's shell prefix alone": await prefix_ms(claude),
            "A command in a Claude Code turn": await in_a_turn_ms(claude),
            "A command in a Codex turn": await codex_ms(TurnRequest(engine="codex", **fields)),
            "A check": await check_ms(claude),
        }
    cells = [(name, plain, confined, confined - plain) for name, (plain, confined) in rows.items()]
    body = [(name, *(f"{ms:.0f} ms" for ms in figures)) for name, *figures in cells]
    return [("Command", "Without `confine`", "With it", "Added"), *body]
