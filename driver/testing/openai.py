"""A step as a reply of OpenAI's Responses API."""

import json
import os
import time
from collections.abc import Mapping
from uuid import uuid4

from driver.testing import steps
from driver.testing.wire import TOKENS_PER_REPLY, WINDOW_S, Reply
from engines.fields import Json, mappings, text_of
from engines.request import ASK_TOOL


def prompts(request: Json) -> list[str]:
    """What the user has said in this request, oldest first."""
    items = mappings(request.get("input"))
    told = (i for i in items if i.get("role") == "user" or i.get("type") == "agent_message")
    return [json.dumps(i) if i.get("role") != "user" else text_of(i.get("content")) for i in told]


def has_just_spawned(request: Json) -> bool:
    """Whether the last reply started a subagent, for which the next must wait.

    Codex runs the calls of one reply in any order, so the wait needs a reply of its own.
    """
    calls = [item for item in mappings(request.get("input")) if "call_id" in item]
    return len(calls) > 1 and calls[-2].get("name") == "spawn_agent"


def reply(step: steps.KnownStep, request: Json, resets_at: int) -> Reply:
    """The answer to one request. `resets_at` is that of a usage limit."""
    if isinstance(step, steps.HttpError):
        return Reply(step.status, body={"error": {"message": step.message}})
    if isinstance(step, steps.UsageLimit):
        return _usage_limit(step, resets_at)
    response: Json = {"id": f"resp_{uuid4().hex}"}
    events: list[Json] = [{"type": "response.created", "response": response}]
    if isinstance(step, steps.Hang | steps.Drop):
        return Reply(events=events)
    if isinstance(step, steps.Refuse):
        cut = {**response, "incomplete_details": {"reason": "content_filter"}}
        return Reply(events=[*events, {"type": "response.incomplete", "response": cut}])
    tokens = TOKENS_PER_REPLY
    usage = {
        "input_tokens": tokens.total - tokens.output,
        "input_tokens_details": {
            "cached_tokens": tokens.cache_read,
            "cache_write_tokens": tokens.cache_write,
        },
        "output_tokens": tokens.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": tokens.total,
    }
    events += [{"type": "response.output_item.done", "item": i} for i in _items(step, request)]
    events.append({"type": "response.completed", "response": {**response, "usage": usage}})
    served = step.model if isinstance(step, steps.Say) else None
    return Reply(headers={"openai-model": served} if served else {}, events=events, tokens=tokens)


def within_limits() -> dict[str, str]:
    """The headers on a good reply to a subscriber."""
    return _limit_headers("x-codex", 1, int(time.time()) + 5 * 3600)


def quota(used: Mapping[str, float]) -> dict[str, str]:
    """The headers that give the share of each window that is used."""
    headers: dict[str, str] = {}
    for place, name in zip(("primary", "secondary"), used, strict=False):
        resets_at, minutes = int(time.time()) + WINDOW_S[name], WINDOW_S[name] // 60
        window = {
            "used-percent": used[name] * 100,
            "window-minutes": minutes,
            "reset-at": resets_at,
        }
        headers |= {f"x-codex-{place}-{key}": str(value) for key, value in window.items()}
    return headers


def _usage_limit(limit: steps.UsageLimit, resets_at: int) -> Reply:
    if limit.model:
        headers = _limit_headers("x-codex-model", 100, resets_at)
        headers["x-codex-active-limit"] = "codex_model"
        headers["x-codex-model-limit-name"] = limit.model
    else:
        headers = _limit_headers("x-codex", 100, resets_at)
    error = {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": resets_at}
    return Reply(429, headers, {"error": error})


def _limit_headers(prefix: str, used_percent: int, resets_at: int) -> dict[str, str]:
    window = {"used-percent": used_percent, "window-minutes": 300, "reset-at": resets_at}
    return {f"{prefix}-primary-{key}": str(value) for key, value in window.items()}


def _items(step: steps.Action, request: Json) -> list[Json]:
    # Current models call their tools from JavaScript; older and unknown ones call functions.
    offered = {tool.get("name") for tool in mappings(request.get("tools"))}
    call = _function_call if "exec_command" in offered else _javascript_call
    match step:
        case steps.Say():
            return [_message(step.text)]
        case steps.Answer():
            return [_message(json.dumps(step.value))]
        case steps.WriteFile():
            added = "".join(f"+{line}\n" for line in step.content.removesuffix("\n").split("\n"))
            patch = f"*** Begin Patch\n*** Add File: {os.fspath(step.path)}\n{added}*** End Patch"
            if call is _javascript_call:
                return [call("apply_patch", patch)]
            return [call("exec_command", {"cmd": f"apply_patch <<'EOF'\n{patch}\nEOF\n"})]
        case steps.RunCommand():
            command = {"cmd": step.command, "login": False, "yield_time_ms": 30_000}
            return [call("exec_command", command)]
        case steps.CallTool():
            return [call(step.name.replace("-", "_"), step.arguments)]
        case steps.Ask():
            return [call(ASK_TOOL, {"question": step.question})]
        case steps.Delegate():
            task = {"task_name": "helper", "message": step.prompt, "fork_turns": "none"}
            if has_just_spawned(request):
                return [_function_call("collaboration__wait_agent", {})]
            return [_function_call("collaboration__spawn_agent", task)]


def _message(text: str) -> Json:
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "role": "assistant", "content": content}


def _javascript_call(tool: str, argument: object) -> Json:
    code = f"text(await tools[{json.dumps(tool)}]({json.dumps(argument)}))"
    return {"type": "custom_tool_call", "call_id": uuid4().hex, "name": "exec", "input": code}


def _function_call(tool: str, argument: object) -> Json:
    namespace, _, name = tool.rpartition("__")
    call = {"type": "function_call", "call_id": uuid4().hex, "arguments": json.dumps(argument)}
    return {**call, "name": name, **({"namespace": namespace} if namespace else {})}
