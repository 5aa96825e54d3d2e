"""The real CLIs on machines, and through nights, that are not as they should be."""

import asyncio
import json
import os
import subprocess
import time
from enum import StrEnum

import psutil
import pytest
from pydantic import BaseModel, Field

from driver import Stage, run_stage, run_turn_sync
from driver.process import table
from driver.testing import Answer, HttpError, RunCommand, Say, ScriptedModel, WriteFile, anthropic
from driver.testing.server import _Handler
from tests.helpers import COMMAND, NO_USER_NAMESPACES, cli, flags_for, make_repository, needs_bwrap

BUSY = [RunCommand("sleep 0.1")] * 1000


def without_namespaces(*args, cwd):
    argv = [*NO_USER_NAMESPACES, *COMMAND, *args, "--json"]
    return json.loads(subprocess.run(argv, cwd=cwd, stdout=subprocess.PIPE, timeout=200).stdout)


@needs_bwrap
def test_a_sandbox_that_cannot_start(codex):
    script = {
        "BUSY": BUSY,
        "EDIT": [WriteFile("a", "x"), Say("Done.")],
        "WORDS": [Say("Only words.")],
        "OFF": [RunCommand("false"), RunCommand("touch ran"), Say("Done.")],
    }
    with ScriptedModel(script) as model:

        def run(message, *flags):
            flags += ("--engine=codex", "--no-confine", *flags_for(model))
            return without_namespaces("run", message, *flags, cwd=codex.work)

        for message in ("BUSY", "EDIT"):
            fail = run(message)["fail"]
            assert fail["kind"] == "cannot_start"
            assert "AppArmor" in fail["detail"]
        assert len(model.requests) < 200
        assert run("WORDS")["fail"] is None
        assert run("OFF", "--extra-args=--sandbox", "--extra-args=danger-full-access")["text"]
    assert (codex.work / "ran").exists()
    report = without_namespaces("doctor", "codex", cwd=codex.work)["codex"]
    assert (report["ok"], "AppArmor" in report["problem"]) == (False, True)


@pytest.mark.parametrize(
    "script", [BUSY, [RunCommand("true"), Say("Done.")]], ids=["long", "short"]
)
@pytest.mark.sample(1)
def test_a_git_folder_that_is_a_link(codex, tmp_path, script):
    make_repository(codex.work, {})
    (codex.work / ".git").rename(tmp_path / "git")
    (codex.work / ".git").symlink_to(tmp_path / "git")
    with ScriptedModel(script) as model:
        result = codex.turn(model, access="run")
    assert (result.fail.kind, "gitdir:" in result.fail.detail) == ("cannot_start", True)
    assert len(model.requests) < len(BUSY)
    assert "gitdir:" in cli("doctor", "codex", cwd=codex.work, code=1).stdout


def test_a_command_that_talks_like_a_dead_sandbox_is_only_a_failed_command(codex):
    command = "echo 'bwrap: Creating new namespace failed'; exit 1"
    with ScriptedModel([RunCommand(command), Say("Done.")]) as model:
        assert codex.turn(model).fail is None


def test_claude_is_told_the_time_that_a_command_has(claude):
    with ScriptedModel([Say("Ok.")]) as model:
        claude.turn(model, access="run", tool_timeout_s=1000)
    (shell,) = (tool for tool in model.requests[0]["tools"] if tool["name"] == "Bash")
    assert "1030000" in json.dumps(shell)
    assert "120000" not in json.dumps(shell)


@pytest.mark.soak
def test_a_command_outlasts_claudes_own_default(claude):
    with ScriptedModel([RunCommand("sleep 130 && touch done; :"), Say("Ok.")]) as model:
        assert claude.turn(model, access="run", timeout_s=300).fail is None
    assert (claude.work / "done").exists()


def test_tool_input_that_the_api_holds_back_is_no_stall(claude, monkeypatch):
    send = _Handler._send_event

    def hold_back(handler, event):
        if event.get("delta", {}).get("type") == "input_json_delta":
            time.sleep(12)
        send(handler, event)

    monkeypatch.setattr(_Handler, "_send_event", hold_back)
    with ScriptedModel([WriteFile("big", "x"), Say("Ok.")]) as model:
        assert claude.turn(model, stall_s=8).fail is None
    assert (claude.work / "big").exists()


def test_a_detached_command_is_swept_where_environments_are_hidden(claude, monkeypatch):
    def hidden(process):
        raise psutil.AccessDenied

    monkeypatch.setattr(table, "HAS_PROC", False)
    monkeypatch.setattr(psutil.Process, "environ", hidden)
    with ScriptedModel([RunCommand("nohup sleep 300 >/dev/null 2>&1 &"), Say("Ok.")]) as model:
        assert claude.turn(model, access="run").leaked_processes == 1


def test_a_denied_call_is_told_once(claude, tmp_path):
    events = []
    with ScriptedModel([WriteFile(tmp_path / "no", "x"), Say("Ok.")]) as model:
        run_turn_sync(claude.request(model), on_event=events.append)
    assert [event.name for event in events if event.kind == "denied"] == ["Write"]


def stage_on(real, model, **fields):
    place = {"cwd": real.work, "run_dir": real.work}
    stage = Stage(engine=real.engine, message="Go.", **place, **model.options, **fields)
    return asyncio.run(run_stage(stage))


def test_a_session_that_the_server_rejects_is_left_for_a_fresh_one(real):
    altered = "messages.1.content.0: `thinking` blocks in the latest message cannot be modified."
    words = altered if real.is_claude else "The encrypted content could not be verified."
    script = {"Put it right": [HttpError(400, words)], "Go.": [Say("Hi.")]}
    verdicts = iter(["Not yet.", True])
    with ScriptedModel(script) as model:
        result = stage_on(real, model, check=[lambda turn: next(verdicts)], attempts=1)
    assert (result.outcome, result.turns) == ("passed", 3)


@pytest.mark.soak
def test_a_stage_rides_out_an_outage(claude):
    with ScriptedModel([HttpError(529, "Overloaded", times=13), Say("Back.")]) as model:
        result = stage_on(claude, model, backoff_s=0.1)
    assert (result.outcome, result.turns > 2) == ("passed", True)


@pytest.mark.soak
def test_a_default_stage_outlasts_75_seconds_of_overload(claude, monkeypatch):
    reply, over_at = anthropic.reply, time.time() + 75

    def overloaded(step, *more):
        return reply(HttpError(529, "Overloaded") if time.time() < over_at else step, *more)

    monkeypatch.setattr(anthropic, "reply", overloaded)
    with ScriptedModel([Say("Back.")] * 200) as model:
        assert stage_on(claude, model).outcome == "passed"


class Mood(StrEnum):
    CALM = "calm"


class Place(BaseModel):
    name: str


class Report(BaseModel):
    mood: Mood = Field(description="How it feels.")
    place: Place = Field(description="Where it is.")


def test_a_described_reference_is_sent_in_the_form_that_strict_mode_takes(codex):
    value = {"mood": "calm", "place": {"name": "here"}}
    with ScriptedModel([Answer(value)]) as model:
        assert codex.turn(model, output_schema=Report).output == value
    assert model.requests[0]["text"]["format"]["schema"]["properties"]["mood"] == {
        "anyOf": [{"$ref": "#/$defs/Mood"}],
        "description": "How it feels.",
    }


def test_a_union_at_the_top_is_asked_for_in_words(real):
    schema = {"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}
    with ScriptedModel([Answer({"a": 1})]) as model:
        assert real.turn(model, output_schema=schema).output == {"a": 1}
    request = model.requests[0]
    assert "oneOf" not in json.dumps([request.get("tools"), request.get("text")])
    assert "meets this schema" in json.dumps(request)


def test_a_pattern_that_runs_away(real):
    field = {"type": "string", "pattern": r"^(\w+\s?)*$"}
    schema = {"type": "object", "properties": {"s": field}, "required": ["s"]}
    answer = Answer({"s": "This sentence of quite ordinary length happens to end loudly!"})
    with ScriptedModel([answer] * 10) as model:
        assert real.turn(model, output_schema=schema).fail.kind == "bad_output"
    assert os.listdir(real.work) == ["_driver"]
