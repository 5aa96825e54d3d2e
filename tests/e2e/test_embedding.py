"""Python tools, images, `stream_turn` and the Node module, on the real CLIs."""

import asyncio
import json
import subprocess
import threading
import urllib.error
import urllib.request
from functools import partial

import pytest
from pydantic import BaseModel, ValidationError

from driver import ConfigError, Stage, TurnRequest, replay, run_stage, run_turn, stream_turn
from driver.testing import CallTool, RunCommand, Say, ScriptedModel
from driver.turn.tools import ToolServer
from tests.helpers import COMMAND, FIXTURES, ROOT, rows, working_in

NODE_CALLER = """
import { runTurn } from %s;
const [request, command] = process.argv.slice(1).map((text) => JSON.parse(text));
const kinds = [], stopper = new AbortController();
const first = await runTurn(request, { command, onEvent: (event) => kinds.push(event.kind) });
const onEvent = (event) => event.kind === "tool_call" && stopper.abort();
const options = { command, onEvent, signal: stopper.signal };
const slow = runTurn({ ...request, message: "Slowly." }, options);
const wrong = runTurn({ ...request, access: "all" }, { command });
const errors = (await Promise.allSettled([slow, wrong])).map((each) => each.reason.name);
console.log(JSON.stringify({ text: first.text, kinds, errors }));
"""


class Place(BaseModel):
    name: str


async def test_tools(real):
    seen = []

    def add(a: int, b: int = 2) -> int:
        """Adds two numbers."""
        seen.append(threading.current_thread() is threading.main_thread())
        return a + b + 1000

    async def visit(log: list, place: Place) -> dict:
        log.append(threading.current_thread() is threading.main_thread())
        return {"visited": place.name.upper()}

    def fail() -> None:
        raise KeyError("no such ticket")

    calls = {"add": {"a": 5}, "visit": {"place": {"name": "rome"}}, "fail": {}}
    script = [
        *(CallTool(f"mcp__tools__{name}", given) for name, given in calls.items()),
        Say("Done."),
    ]
    with ScriptedModel(script) as model:
        result = await run_turn(real.request(model, tools=[add, partial(visit, seen), fail]))
    told = json.dumps(model.requests[-1])
    assert (result.fail, result.tool_calls_errored_by_name) == (None, {"mcp__tools__fail": 1})
    assert [words in told for words in ("1007", "ROME", "no such ticket")] == [True] * 3
    assert (seen, replay(result.stream.file)) == ([False, True], result)
    assert "Adds two numbers." in told or not real.is_claude


async def test_leaving_a_stream_cancels_the_turn_and_its_tool_calls(real):
    began, ended = asyncio.Event(), []

    async def wait() -> None:
        began.set()
        try:
            await asyncio.sleep(300)
        finally:
            ended.append(True)

    threads = threading.active_count()
    with ScriptedModel([CallTool("mcp__tools__wait")]) as model:
        async with stream_turn(real.request(model, tools=[wait])) as turn:
            assert (await anext(turn)).kind == "session"
            await asyncio.wait_for(began.wait(), 60)
        assert (ended, working_in(real.work)) == ([True], [])
    assert (await turn.result()).fail.kind == "cancelled"
    assert not [each for each in threading.enumerate()[threads:] if "(run)" in each.name]


async def test_only_the_turn_can_call_its_tools():
    def secret() -> str:
        return "x"

    async with ToolServer([secret]).serving() as entry:
        with pytest.raises(urllib.error.HTTPError, match="403"):
            await asyncio.to_thread(urllib.request.urlopen, entry.url, b"{}", 30)
    with pytest.raises(urllib.error.URLError, match="refused"):
        urllib.request.urlopen(entry.url, b"{}", 30)


async def test_tools_that_cannot_be_offered(request_for):
    def odd(lock: threading.Thread) -> None:
        pass

    with pytest.raises(ConfigError, match="tools: odd has a parameter"):
        async with stream_turn(request_for("", tools=[odd])):
            pass
    with pytest.raises(ValidationError, match="plain name"):
        request_for("", tools=[lambda: 1])


def test_an_image_also_on_a_resume(real):
    (real.work / "a,b").write_bytes((FIXTURES / "red.png").read_bytes())
    with ScriptedModel([Say("Red."), Say("Red again.")]) as model:
        first = real.turn(model, images=["a,b"], message="What colour?")
        second = real.turn(model, images=["a,b"], resume=first.session_ref)
        with pytest.raises(ConfigError, match="is no PNG"):
            real.turn(model, images=[first.stream.file])
    assert (first.text, second.text, "What colour?" in json.dumps(model.requests[0])) == (
        "Red.",
        "Red again.",
        True,
    )
    assert [json.dumps(request).count("iVBORw0KGgo") for request in model.requests] == [1, 2]


async def test_a_stream_gives_every_event_and_an_instance(request_for, work):
    script = "out(INIT, USE, RET, OK | {'structured_output': {'name': 'Rome'}})"
    async with stream_turn(request_for(script, output_schema=Place)) as turn:
        kinds = [event.kind async for event in turn]
        result = await turn.result()
    assert (kinds[-3:], result.output) == (["tool_call", "tool_result", "result"], {"name": "Rome"})
    assert (result.instance, replay(result.stream.file)) == (Place(name="Rome"), result)
    fields = {"engine": "claude", "message": "Go.", "cwd": work, "env": {"FAKE_SCRIPT": script}}
    for _ in range(2):
        assert (await run_stage(Stage(**fields, output_schema=Place))).instance == Place(
            name="Rome"
        )
    assert (
        await run_turn(TurnRequest(**fields, output_schema=Place.model_json_schema()))
    ).instance is None


def test_the_node_module(real):
    script = {"Go.": [RunCommand("true"), Say("From Node.")], "Slowly.": [RunCommand("sleep 300")]}
    module = json.dumps((ROOT / "examples/node/run-turn.mjs").as_uri())
    with ScriptedModel(script) as model:
        request = real.request(model, access="run").model_dump_json()
        argv = [
            "node",
            "--input-type=module",
            "-e",
            NODE_CALLER % module,
            request,
            json.dumps(COMMAND),
        ]
        said = json.loads(subprocess.check_output(argv, timeout=200))
    assert (said["text"], said["errors"]) == ("From Node.", ["AbortError", "Refused"])
    assert {"session", "tool_call", "tool_result", "text"} <= set(said["kinds"])
    assert rows(real.work)[-1]["fail"]["kind"] == "cancelled"
