"""What a turn promises, apart from its boundary. Each scenario raises Miss if it does not hold."""

import asyncio
import json
import time
from contextlib import suppress
from pathlib import Path

import psutil

from driver.config import adapter_of, row_of
from driver.ops.selftest.trial import Miss, Trial, expect, work_of
from driver.record.replay import replay
from driver.record.result import TurnResult
from driver.testing import Answer, RunCommand, Say, UsageLimit, WriteFile
from driver.turn.calls.rulings import ToolUse
from engines.events import FailKind
from engines.request import ConfigError

_LIMIT_S = 7200
_RESET_SLACK_S = 300  # a CLI may give the time only to the minute
_POLL_S = 0.05


async def tool_loop(trial: Trial) -> None:
    """An edit and a command are carried out and counted, and the replay equals the record."""
    script = [WriteFile("note", "first\n"), RunCommand("tr a-z A-Z < note"), Say("Done.")]
    with trial.model({"Go": script}) as model:
        result = await trial.good_turn(model, "Go.", access="run")
        expect((work_of(model) / "note").exists(), "the file was not written")
        expect("FIRST" in json.dumps(model.requests[-1]), "the model got no output of the command")
        expect(result.text == "Done.", f"the answer was read as {result.text!r}")
        counts = result.tool_calls, result.command_tool_calls
        expect(counts == (2, 1), f"2 calls with 1 command were counted as {counts}")
        expect(replay(result.stream.file) == result, "the replay differs from the live record")


async def exact_tokens(trial: Trial) -> None:
    """The record has exactly the tokens that were served."""
    with trial.model({"Go": [WriteFile("note", "x"), Say("Done.")]}) as model:
        result = await trial.good_turn(model, "Go.")
        _expect_tokens(result, model.served)


async def resume(trial: Trial) -> None:
    """A second turn continues the session, and counts only its own tokens."""
    with trial.model({"First": [Say("Quince.")], "Second": [Say("Again.")]}) as model:
        first = await trial.good_turn(model, "First.")
        expect(first.session_ref, "the first turn named no session")
        before = model.served
        second = await trial.good_turn(model, "Second.", resume=first.session_ref)
        expect("Quince." in json.dumps(model.requests[-1]), "the first answer was not sent again")
        _expect_tokens(second, {name: model.served[name] - before[name] for name in before})


async def structured_output(trial: Trial) -> None:
    """An answer that meets its schema comes back as a value."""
    schema = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
    with trial.model({"Go": [Answer({"count": 3}), Say("Done.")]}) as model:
        result = await trial.good_turn(model, "Go.", output_schema=schema)
        expect(result.output == {"count": 3}, f"the output was read as {result.output!r}")


async def usage_limit(trial: Trial) -> None:
    """A usage limit is recognised, with the time at which it lifts."""
    with trial.model({"Go": [UsageLimit(_LIMIT_S)]}) as model:
        fail = (await trial.turn(model, "Go.")).fail
    if fail is None or fail.kind != FailKind.RATE_LIMITED:
        raise Miss(f"it was read as {f'{fail.kind}: {fail.detail}' if fail else 'a success'}")
    off_by_s = abs((fail.resets_at or 0) - time.time() - _LIMIT_S)
    expect(off_by_s < _RESET_SLACK_S, f"the time of the reset was read as {fail.resets_at}")


async def hook(trial: Trial) -> str | None:
    """A call that is denied, whose ruling fails, or that needs approval does not run.

    A build that cannot promise that must be refused, and this then returns the refusal.
    """

    def on_tool(call: ToolUse) -> bool:
        return {"sh mark allowed": True, "sh mark denied": False, "sh mark gated": True}[
            str(call.command)
        ]

    names = ("allowed", "denied", "broken", "gated")
    with trial.model(
        {"Go": [*(RunCommand(f"sh mark {name}") for name in names), Say("No.")]}
    ) as model:
        (work_of(model) / "mark").write_text('touch "$1"')
        given = {"access": "run", "on_tool": on_tool, "ask_before": ["sh mark gated"]}
        try:
            result = await trial.turn(model, "Go.", None, **given)
        except ConfigError as refusal:
            expect("ask_before" in str(refusal), str(refusal))
            return f"refused: {refusal}"
        if result.fail and "ask_before" in result.fail.detail and not model.requests:
            return f"refused: {result.fail.detail}"
        why = f"{result.fail.kind}: {result.fail.detail}" if result.fail else "a success"
        expect(why.startswith(FailKind.AWAITING_APPROVAL), f"the turn ended as {why}")
        ran = [name for name in names if (work_of(model) / name).exists()]
        expect(ran == ["allowed"], f"these commands ran: {', '.join(ran) or 'none'}")
    return None


async def interrupt(trial: Trial) -> None:
    """A turn that is cancelled in mid-command has its record, and leaves no process and no file."""
    command = RunCommand("(nohup sleep 300 >/dev/null 2>&1 &); touch started; sleep 300")
    with trial.model({"Go": [command, Say("Too late.")]}) as model:
        work = work_of(model)
        fields = {"access": "run", "protect": ["not/there"]}
        turn = asyncio.create_task(trial.good_turn(model, "Go.", **fields))
        try:
            while not (work / "started").exists() and not turn.done():
                await asyncio.sleep(_POLL_S)
        finally:
            turn.cancel()
            await asyncio.wait([turn])
        if not turn.cancelled():
            await turn
            raise Miss("the turn ended without running the command")
        result = replay(next(work.glob("_driver/streams/*.jsonl")))
        kind = result.fail.kind if result.fail else "a success"
        expect(kind == FailKind.CANCELLED, f"it was recorded as {kind}")
        if adapter_of(row_of(trial.engine)).capabilities.reports_cost:
            expect(result.usage and result.usage.total, "the tokens so far were not recorded")
        left = _working_in(work)
        expect(not left, f"these processes were left: {', '.join(left)}")
        litter = sorted({path.name for path in work.iterdir()} - {"_driver", "started"})
        expect(not litter, f"these files were left: {', '.join(litter)}")


def _expect_tokens(result: TurnResult, served: dict[str, int]) -> None:
    counted = result.usage and result.usage.model_dump(include=set(served))
    expect(counted == served, f"{served} were served, and {counted} recorded")


def _working_in(folder: Path) -> list[str]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if Path(process.cwd()) == folder and process.status() != psutil.STATUS_ZOMBIE:
                found.append(f"{process.name()} ({process.pid})")
    return found
