"""What the hook on tool calls adds to one call, and to a turn."""

import os
from functools import partial

from benchmarks.confinement import COMMANDS, LONG_ROUNDS, ROUNDS, medians_ms
from driver import TurnRequest, run_turn
from driver.testing import RunCommand, Say, ScriptedModel
from tests.helpers import REAL, real_path


async def turn_ms(request, commands, rounds):
    seen = []

    def on_tool(call):
        seen.append(call)
        return True

    async def turn(**fields):
        result = await run_turn(request.model_copy(update={"message": f"Run {commands}."} | fields))
        assert (result.fail, result.command_tool_calls) == (None, commands)

    times = await medians_ms(turn, partial(turn, on_tool=on_tool, ask_before=["git push"]), rounds)
    assert len(seen) == commands * rounds
    return times


async def table():
    for engine, version in REAL[1::2]:
        os.environ[f"TURN_DRIVER_{engine.upper()}_PATH"] = str(real_path(engine, version))
    script = {f"Run {n}.": [*[RunCommand("true")] * n, Say("Done.")] for n in (0, COMMANDS)}
    rows = [("Work", "With no hook", "With it", "Added")]
    with ScriptedModel(script) as model:
        (cwd := model.home / "project").mkdir()
        fields = {"message": "Go.", "cwd": cwd, "run_dir": model.home / "run", **model.options}
        for engine, name in (("claude", "Claude Code"), ("codex", "Codex")):
            request = TurnRequest(engine=engine, access="run", confine=True, **fields)
            empty = await turn_ms(request, 0, ROUNDS)
            whole = await turn_ms(request, COMMANDS, LONG_ROUNDS)
            each = [(long - short) / COMMANDS for long, short in zip(whole, empty, strict=True)]
            for work, (plain, hooked) in ((f"A {name} turn", empty), ("A call in it", each)):
                rows.append((work, *(f"{ms:.0f} ms" for ms in (plain, hooked, hooked - plain))))
    return rows
