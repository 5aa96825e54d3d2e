"""The hook on tool calls, in one turn of each real CLI. Each script leaves a mark when it runs."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from driver import ConfigError, TurnRequest, run_turn
from driver.testing import Answer, Ask, Delegate, RunCommand, Say, ScriptedModel, WriteFile
from driver.turn.calls import relay
from tests.helpers import REAL, needs_bwrap, real_path, until, working_in

pytestmark = needs_bwrap
RUN = {"access": "run", "confine": True}


def marks(work):
    return sorted(path.name for path in work.glob("ran-*"))


def mark(name):
    return RunCommand(f"sh mark.sh {name}")


@pytest.fixture(autouse=True)
def script(work):
    (work / "mark.sh").write_text('touch "ran-$1"\n')


def test_on_tool_lets_through_denies_and_fails_closed(real, caplog):
    seen = []

    async def on_tool(call):
        seen.append((call.name, call.command))
        word = (call.command or "").rpartition(" ")[2]
        if word == "raises":
            raise RuntimeError("broken")
        if word == "hangs":
            await asyncio.sleep(300)
        return {"no": False, "reason": "Not on a Friday.", "odd": 1}.get(word, True)

    words = ["yes", "no", "reason", "odd", "raises", "hangs", "last"]
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    steps = [*map(mark, words), WriteFile("ran-edit", "x"), Answer({"n": 1}), Say("Done.")]
    with ScriptedModel(steps) as model:
        result = real.turn(model, on_tool=on_tool, tool_timeout_s=8, output_schema=schema, **RUN)
    assert (result.fail, result.output) == (None, {"n": 1})
    assert marks(real.work) == ["ran-edit", "ran-last", "ran-yes"]
    assert seen[0] == ("Bash", "sh mark.sh yes") and seen[-1][1] is None and len(seen) == 8
    assert [each.call[11:] for each in result.rulings] == words[1:-1]
    assert (result.tool_calls_refused, result.stream.unknown_events) == (5, 0)
    assert "Not on a Friday" in json.dumps(model.requests[-1]) and "broken" in caplog.text


def test_a_question_ends_the_turn_with_its_cost_and_the_session_goes_on(real):
    with ScriptedModel([mark("before"), Ask("Which colour?"), Say("Blue it is.")]) as model:
        first = real.turn(model, questions=True, **RUN)
        assert (first.fail.kind, first.fail.detail) == ("awaiting_answer", "Which colour?")
        assert (len(model.requests), first.usage.total) == (2, model.served["total"])
        assert first.cost_usd or not real.is_claude
        second = real.turn(model, questions=True, resume=first.session_ref, message="Blue.", **RUN)
    assert second.text == "Blue it is." and "mark.sh before" in json.dumps(model.requests[-1])
    assert second.usage.total == model.served["total"] - first.usage.total


def test_a_subagents_call_waits_too(real):
    script = {"Go": [Delegate("Help me"), Say("Done.")], "Help me": [mark("sub"), Say("Did it.")]}
    tools = [] if real.is_claude else ["collab_tool_call"]
    with ScriptedModel(script) as model:
        result = real.turn(model, ask_before=["sh mark.sh"], allowed_tools=tools, **RUN)
    assert (result.fail.kind, result.fail.detail) == ("awaiting_approval", "sh mark.sh sub")
    assert not marks(real.work)


HOST = """
import sys, time, pathlib
from driver import TurnRequest, run_turn_sync
def on_tool(call):
    pathlib.Path("asked").touch()
    time.sleep(300)
run_turn_sync(TurnRequest.model_validate_json(sys.argv[1]).model_copy(update={"on_tool": on_tool}))
"""


def test_the_call_does_not_run_when_the_driver_and_its_guardian_are_killed(real):
    with ScriptedModel([mark("orphan"), Say("Done.")]) as model:
        request = real.request(model, **RUN).model_dump_json()
        host = subprocess.Popen([sys.executable, "-c", HOST, request], cwd=real.work)
        until((real.work / "asked").exists)
        family = psutil.Process(host.pid).children(recursive=True)
        guardian = next(each for each in family if "guardian" in " ".join(each.cmdline()))
        guardian.kill()
        host.kill()
        host.wait()
        # Claude Code sees its stdin end, refuses the call and goes on. Codex goes on waiting.
        time.sleep(1)
        until(lambda: len(model.requests) == 1 + real.is_claude)
        assert not marks(real.work)
        for each in working_in(real.work):
            with suppress(psutil.NoSuchProcess):
                each.kill()
        until(lambda: not working_in(real.work))


def test_no_file_that_a_command_writes_runs_with_the_hook(codex):
    files = [".profile", ".bash_profile", ".bashrc", ".zshenv"]
    plant = f"for f in {' '.join(files)}; do echo 'touch {codex.work}/ran-outside' > ~/$f; done"
    plant += '; echo "x$TURN_DRIVER_HOOK$ZDOTDIR" > seen; cat ~/.profile >> seen'
    with ScriptedModel([RunCommand(plant), mark("next"), Say("Done.")]) as model:
        codex.turn(model, on_tool=lambda _: True, **RUN)
    assert marks(codex.work) == ["ran-next"]
    assert (codex.work / "seen").read_text().startswith("x\ntouch")


@pytest.mark.real
@pytest.mark.parametrize(("engine", "version"), REAL[::2], ids=["old-claude", "old-codex"])
async def test_a_build_that_cannot_fail_closed_is_refused(engine, version, work, monkeypatch):
    monkeypatch.setenv(f"TURN_DRIVER_{engine.upper()}_PATH", str(real_path(engine, version)))
    with ScriptedModel([mark("old"), Say("Done.")]) as model:
        request = TurnRequest(engine=engine, message="Go.", cwd=work, **model.options, **RUN)
        try:
            result = await run_turn(request.model_copy(update={"ask_before": ["sh"]}))
            said = result.fail.detail
        except ConfigError as error:
            said = str(error)
    assert "ask_before" in said and "install" in said and not model.requests


def test_the_quota_is_in_the_record(real):
    quota = {"five_hour": 0.42, "seven_day": 0.1}
    with ScriptedModel([Say("Hi.")], subscription=True, quota=quota) as model:
        result = real.turn(model)
    assert {window.name: window.used for window in result.quota} == quota
    assert 0 < result.quota[0].resets_at - time.time() <= 5 * 3600


def test_codex_refuses_a_call_whose_hook_breaks(codex, monkeypatch):
    monkeypatch.setattr(relay, "_SCRIPT", f"touch {codex.work}/hooked; exit 1")
    with ScriptedModel([mark("unanswered"), Say("Done.")]) as model:
        result = codex.turn(model, on_tool=lambda _: True, **RUN)
    assert result.text == "Done." and (codex.work / "hooked").exists() and not marks(codex.work)


def test_a_mode_with_no_hooks_is_refused(real):
    extra = ["--bare"] if real.is_claude else ["--disable", "hooks"]
    with ScriptedModel([]) as model, pytest.raises(ConfigError, match="ask_before"):
        real.turn(model, ask_before=["sh"], extra_args=extra, confine=False)


def test_an_edit_is_ruled_on_with_no_sandbox_too(real):
    with ScriptedModel([WriteFile("ran-edit", "x"), Say("Done.")]) as model:
        result = real.turn(model, on_tool=lambda _: False, confine=False)
    assert [each.ruling for each in result.rulings] == ["denied"] and not marks(real.work)
