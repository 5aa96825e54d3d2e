"""The real CLIs, at the floor and at a current release, against the scripted model."""

import json
import re
import threading
import time
from http.server import ThreadingHTTPServer

import pytest
from pydantic import BaseModel

from driver.testing import (
    Answer,
    CallTool,
    Delegate,
    Drop,
    Hang,
    HttpError,
    Refuse,
    RunCommand,
    Say,
    ScriptedModel,
    UsageLimit,
    WriteFile,
)
from tests.helpers import MCP_SERVER, cli, rows
from tests.mcp_server import OverHttp


def counts(*results):
    names = ("input", "output", "cache_read", "cache_write", "total")
    return {name: sum(getattr(result.usage, name) for result in results) for name in names}


@pytest.mark.parametrize("tier", ["judgment", "cheap"])
def test_tool_loop(real, tier):
    script = [WriteFile("a.txt", "one\n"), RunCommand("cp a.txt b.txt"), Say("Dône\u2028 🙂")]
    with ScriptedModel(script) as model:
        result = real.turn(model, access="run", model=tier)
    assert (result.fail, result.text) == (None, "Dône\u2028 🙂")
    assert (real.work / "b.txt").read_text() == "one\n"
    names = ("Write", "Bash") if real.is_claude else ("file_change", "command_execution")
    assert result.tool_calls_by_name == dict.fromkeys(names, 1)
    assert (result.command_tool_calls, result.usage.basis, result.billing) == (1, "turn", "api-key")
    assert counts(result) == model.served
    assert (result.cost_usd is not None) == real.is_claude
    assert result.model_wire == (model.requests[0]["model"] if real.is_claude else None)
    assert [row["ok"] for row in rows(real.work)] == [True]


@pytest.mark.every_build
def test_mcp_ok_error_and_denial(real):
    script = [*(CallTool(f"mcp__tiny__{name}") for name in ("ok", "boom", "peek")), Say("Done.")]
    allowed = ["mcp__tiny__ok", "mcp__tiny__boom"]
    with ScriptedModel(script) as model:
        result = real.turn(model, mcp_servers={"tiny": MCP_SERVER}, allowed_tools=allowed)
    assert result.fail is None
    assert result.tool_calls_by_name == dict.fromkeys([*allowed, "mcp__tiny__peek"], 1)
    assert result.tool_calls_errored_by_name == {"mcp__tiny__boom": 1}
    assert result.tool_calls_refused == 1
    assert "called peek" not in json.dumps(model.requests)
    assert counts(result) == model.served


def test_mcp_over_http(real):
    with ThreadingHTTPServer(("127.0.0.1", 0), OverHttp) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        tiny = {
            "url": f"http://127.0.0.1:{server.server_port}/mcp",
            "headers": {"X-Token": "hunter22"},
        }
        with ScriptedModel([CallTool("mcp__tiny__token"), Say("Done.")]) as model:
            result = real.turn(model, mcp_servers={"tiny": tiny})
        server.shutdown()
    assert (result.fail, result.tool_calls_errored_by_name) == (None, {})
    assert "hunter22" in json.dumps(model.requests[-1])


@pytest.mark.sample(1)
def test_mcp_server_that_crashes_or_is_slow(real):
    def server(argument, **more):
        return {"tiny": MCP_SERVER | {"args": [*MCP_SERVER["args"], argument], **more}}

    with ScriptedModel(
        {"Go": [Say("Fine.")], "Use": [CallTool("mcp__tiny__ok"), Say("Ok.")]}
    ) as model:
        assert real.turn(model, mcp_servers=server("crash")).fail.kind == "cannot_start"
        assert real.turn(model, mcp_servers=server("crash", optional=True)).fail is None
        slow = real.turn(model, message="Use it.", mcp_servers=server("6"))
    assert slow.fail is None
    assert "called ok" in json.dumps(model.requests[-1])


@pytest.mark.every_build
def test_cut_that_the_cli_recovers_from(real):
    with ScriptedModel([Refuse("cyber"), Say("Recovered.")]) as model:
        result = real.turn(model)
    assert (result.fail, result.text, result.session.interrupted) == (None, "Recovered.", True)
    assert len(result.session.classifier_cuts) == 1
    assert result.session.safety_stops == (1 if real.is_claude else None)
    assert counts(result) == model.served


@pytest.mark.sample(1)
def test_refusal_swaps_no_model(real):
    with ScriptedModel([Refuse("cyber", times=None)]) as model:
        result = real.turn(model)
    assert (result.fail.kind, result.text) == ("refused", "")
    assert (len(result.session.refusals), result.session.model_swaps) == (1, [])
    assert len({request["model"] for request in model.requests}) == 1


def test_another_model_serves(real):
    other = "claude-haiku-4-5" if real.is_claude else "gpt-5.5"
    with ScriptedModel([Say("Hi.", model=other)] * 2) as model:
        strict = real.turn(model, model="sweep")
        allowed = real.turn(model, model="sweep", allow_model_swap=True)
    # Codex reports every reroute as one made for policy.
    assert strict.fail.kind == ("model_mismatch" if real.is_claude else "refused")
    assert (allowed.fail, allowed.model_wire) == (None, other)


class Count(BaseModel):
    n: int


def test_structured_output(real):
    script = {"good": [Answer({"n": 7})], "list": [Answer([1])], "prose": [Say("Seven.")] * 3}
    with ScriptedModel(script) as model:
        good = real.turn(model, message="good one", output_schema=Count)
        listed = real.turn(model, message="list one", output_schema={"type": "array"})
        asked_in_words = json.dumps(model.requests[-1])
        prose = real.turn(model, message="prose one", output_schema=Count)
    assert (good.output, listed.output) == ({"n": 7}, [1])
    assert "meets this schema" in asked_in_words
    assert (prose.fail.kind, prose.output) == ("bad_output", None)


def test_resume_counts_its_own_turn_and_keeps_its_options(real):
    with ScriptedModel([RunCommand("true"), Say("One."), Say("Two.")]) as model:
        first = real.turn(model, model="sweep", effort="low", access="run", system_prompt="Rule A")
        second = real.turn(model, resume=first.session_ref, system_prompt="Rule B")
    assert (second.text, second.session_ref, second.attempt) == ("Two.", first.session_ref, 2)
    assert counts(first, second) == model.served
    assert second.usage.total * 2 == first.usage.total
    assert second.cost_usd == (pytest.approx(first.cost_usd / 2) if real.is_claude else None)
    before, after = model.requests[0], model.requests[-1]
    assert after["model"] == before["model"]
    assert after["output_config" if real.is_claude else "reasoning"]["effort"] == "low"
    assert "Rule A" in json.dumps(before)
    assert "Rule B" in json.dumps(after)


def test_resume_from_another_run_folder_counts_its_own_turn(real, tmp_path):
    with ScriptedModel([Say("One."), Say("Two.")]) as model:
        first = real.turn(model)
        second = real.turn(model, resume=first.session_ref, run_dir=tmp_path / "other")
    assert (second.usage.basis, counts(first, second)) == ("turn", model.served)


@pytest.mark.parametrize("ref", ["00000000-0000-4000-8000-000000000000", "no-such-session"])
def test_unknown_session(real, ref):
    with ScriptedModel([Say("Fresh.")]) as model:
        assert real.turn(model, resume=ref).fail.kind == "session_lost"
    assert not model.requests


@pytest.mark.every_build
def test_subagent_tokens_are_counted(real):
    script = {"PARENT": [Delegate("CHILD, help"), Say("Parent.")], "CHILD": [Say("Child.")]}
    with ScriptedModel(script) as model:
        tools = [] if real.is_claude else ["collab_tool_call"]
        result = real.turn(model, message="PARENT", allowed_tools=tools)
    # Codex takes one more request, in which it is told to wait for the subagent.
    assert (result.text, len(model.requests)) == ("Parent.", 3 if real.is_claude else 4)
    assert counts(result) == model.served


@pytest.mark.sample(1)
def test_401(real):
    with ScriptedModel([HttpError(401, "Invalid key")]) as model:
        result = real.turn(model)
    assert (result.fail.kind, result.api_error_status, result.text) == ("signed_out", 401, "")
    assert result.session.api_retries > 0


def test_usage_limit(real):
    with ScriptedModel([RunCommand("true"), UsageLimit(7200)]) as model:
        result = real.turn(model, access="run")
    assert result.fail.kind == "rate_limited"
    assert result.fail.resets_at == pytest.approx(time.time() + 7200, abs=120)
    assert counts(result) == model.served


def test_dropped_connection_is_survived(real):
    with ScriptedModel([Drop(), Say("Back.")]) as model:
        result = real.turn(model)
    assert (result.fail, result.text) == (None, "Back.")


@pytest.mark.sample(1)
def test_pings_are_no_progress(real):
    with ScriptedModel([Hang(times=None)]) as model:
        result = real.turn(model, stall_s=6)
    assert (result.fail.kind, result.killed) == ("stalled", True)
    assert result.session_ref


def test_hung_tool(real):
    with ScriptedModel([RunCommand("setsid sleep 300 & sleep 300")]) as model:
        result = real.turn(model, access="run", tool_timeout_s=2)
    assert result.fail.kind == "stalled"
    assert "tool_timeout_s" in result.fail.detail
    assert counts(result) == model.served


def test_deadline(real):
    with ScriptedModel([RunCommand("sleep 0.3")] * 100) as model:
        assert real.turn(model, access="run", timeout_s=3).fail.kind == "timed_out"


def test_children_left_by_a_command_are_swept(real):
    command = "(setsid nohup env -i sleep 300 >/dev/null 2>&1 &); touch ran"
    with ScriptedModel([RunCommand(command), Say("Done.")]) as model:
        result = real.turn(model, access="run")
    assert result.fail is None
    assert (real.work / "ran").exists()
    assert result.leaked_processes >= real.is_claude  # Codex's sandbox ends its own


def test_message_is_literal_and_whole(real):
    (real.work / "private.txt").write_text("NOT FOR THE MODEL")
    messages = ("/usage @private.txt", "- " + "word " * 180_000 + "end")
    with ScriptedModel([Say("Ok.")] * 2) as model:
        for message in messages:
            assert real.turn(model, message=message, model="judgment").text == "Ok."
            assert message in json.dumps(model.requests[-1])
    assert "NOT FOR THE MODEL" not in json.dumps(model.requests)


def test_rejected_flag(real):
    with ScriptedModel([]) as model:
        result = real.turn(model, extra_args=["--no-such-flag"])
    assert result.fail.kind == "cannot_start"
    assert "--no-such-flag" in result.fail.detail


def test_cost_cap(both_real, work):
    with ScriptedModel([RunCommand("true")] * 20) as model:
        flags = [f"--env={name}={value}" for name, value in model.options["env"].items()]
        flags += ["--base-url", model.url, "--access", "run", "--max-cost-usd", "0.002", "--json"]
        result = json.loads(cli("run", "Go.", *flags, code=1, cwd=work).stdout)
    assert (result["fail"]["kind"], len(model.requests)) == ("limit_reached", 2)


def test_doctor_in_the_home_keeps_no_copy_of_it(codex, home):
    (home / "notes.txt").write_text("mine")
    cli("doctor", "codex", cwd=home)  # the second finds what Codex left in its own folder
    done = cli("doctor", "codex", cwd=home)
    assert "overwritten" not in done.stderr and not re.search(r"held back.* PATH", done.stdout)
    assert not any(path.is_file() for path in home.glob(".local/state/turn-driver/runs/**/*"))


def test_doctor_probe(real, monkeypatch):
    with ScriptedModel([Say("ready")]) as model:
        for name, value in model.options["env"].items():
            monkeypatch.setenv(name, value)
        done = cli("doctor", real.engine, "--probe", "--base-url", model.url, "--json")
    report = json.loads(done.stdout)[real.engine]
    assert (report["version"], report["probe"]["detail"]) == (real.version, "ready")
    assert report["sign_in"]["stored"] == "none"
