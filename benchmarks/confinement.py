"""What the default sandbox adds to one command, to a check and to a turn."""

import os
import statistics
import time
from functools import partial

from driver import TurnRequest
from driver.checks.confined import Confinement, capture_confined
from driver.process.capture import capture
from driver.process.supervisor import Program
from driver.sandbox.grant import places_of
from driver.store.folder import RunFolder
from driver.testing import RunCommand, Say, ScriptedModel
from driver.turn.run import run_turn
from tests.helpers import REAL, make_repository, real_path, write_files

ROUNDS = 21
LONG_ROUNDS = 5
COMMANDS = 30
TOOLCHAINS = (".npm", ".nvm", ".rustup", ".cargo/registry", ".cache/pip", ".cache/uv", "go/pkg")


async def medians_ms(plain, confined, rounds):
    """The two take turns, so that drift hits them alike."""
    times = ([], [])
    for _ in range(rounds):
        for own, work in zip(times, (plain, confined), strict=True):
            began = time.perf_counter()
            await work()
            own.append(time.perf_counter() - began)
    return [statistics.median(own) * 1000 for own in times]


async def check_ms(request):
    program = Program(["true"], {"PATH": os.defpath, "HOME": request.env["HOME"]}, request.cwd)
    folder = RunFolder(request.run_dir)
    terms = Confinement(request, places_of(request, request.cwd, folder.root, []), folder)
    confined = partial(capture_confined, program, terms, 10, 1000)
    return await medians_ms(partial(capture, program, 10), confined, ROUNDS)


async def turn_ms(request, commands, rounds):
    async def turn(**fields):
        result = await run_turn(request.model_copy(update={"message": f"Run {commands}."} | fields))
        assert (result.fail, result.command_tool_calls) == (None, commands)

    return await medians_ms(partial(turn, confine=False, hosts=None), turn, rounds)


async def table():
    for engine, version in REAL[1::2]:
        os.environ[f"TURN_DRIVER_{engine.upper()}_PATH"] = str(real_path(engine, version))
    script = {f"Run {n}.": [*[RunCommand("true")] * n, Say("Done.")] for n in (0, COMMANDS)}
    rows = {}
    with ScriptedModel(script) as model:
        write_files(model.home, {f"{folder}/file": "" for folder in TOOLCHAINS})
        make_repository(cwd := model.home / "project", {"file": ""})
        fields = {"message": "Go.", "cwd": cwd, "run_dir": model.home / "run", **model.options}
        for engine, name in (("claude", "Claude Code"), ("codex", "Codex")):
            request = TurnRequest(engine=engine, access="run", confine=True, hosts=[], **fields)
            rows[f"A {name} turn"] = empty = await turn_ms(request, 0, ROUNDS)
            whole = await turn_ms(request, COMMANDS, LONG_ROUNDS)
            each = [(long - short) / COMMANDS for long, short in zip(whole, empty, strict=True)]
            rows[f"A command in a {name} turn"] = each
        rows["A check"] = await check_ms(request)
    cells = [(name, plain, confined, confined - plain) for name, (plain, confined) in rows.items()]
    body = [(name, *(f"{ms:.0f} ms" for ms in figures)) for name, *figures in cells]
    return [("Work", "Without `confine`", "With it", "Added"), *body]
