"""A step as a reply of Anthropic's Messages API."""

import json
import os
import time
from collections.abc import Mapping
from uuid import uuid4

from driver.testing import steps
from driver.testing.wire import TOKENS_PER_REPLY, WINDOW_S, Reply
from engines.fields import Json, mappings, text_of
from engines.request import ASK_TOOL

_SHORT_NAMES = {"five_hour": "5h", "seven_day": "7d"}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def prompts(request: Json) -> list[str]:
    """What the user has said in this request, oldest first."""
    messages = mappings(request.get("messages"))
    return [text_of(m.get("content")) for m in messages if m.get("role") == "user"]


def reply(step: steps.KnownStep, request: Json, resets_at: int) -> Reply:
    """The answer to one request. `resets_at` is that of a usage limit."""
    if isinstance(step, steps.HttpError):
        return _error(step.status, step.message, {})
    if isinstance(step, steps.UsageLimit):
        return _usage_limit(step, resets_at)
    tokens = TOKENS_PER_REPLY
    usage = {
        "input_tokens": tokens.input,
        "output_tokens": tokens.output,
        "cache_read_input_tokens": tokens.cache_read,
        "cache_creation_input_tokens": tokens.cache_write,
    }
    message: Json = {
        "id": f"msg_{uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": getattr(step, "model", None) or request.get("model"),
        "content": [],
        "usage": {**usage, "output_tokens": 1},
    }
    events: list[Json] = [{"type": "message_start", "message": message}]
    if isinstance(step, steps.Hang | steps.Drop):
        return Reply(events=events)
    block = _block(step, request)
    stop: Json = {"stop_reason": "tool_use" if block["type"] == "tool_use" else "end_turn"}
    if isinstance(step, steps.Refuse):
        details = {"type": "refusal", "category": step.category, "explanation": "Scripted."}
        stop = {"stop_reason": "refusal", "stop_details": details}
    if not request.get("stream"):
        whole = {**message, **stop, "content": [block], "usage": usage}
        return Reply(body=whole, tokens=tokens)
    if block["type"] == "text":
        opening, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
    else:
        opening = {**block, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    events += [
        {"type": "content_block_start", "index": 0, "content_block": opening},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": tokens.output}},
        {"type": "message_stop"},
    ]
    return Reply(events=events, tokens=tokens)


def within_limits() -> dict[str, str]:
    """The headers on a good reply to a subscriber."""
    return _limit_headers("allowed", "five_hour", int(time.time()) + 5 * 3600)


def quota(used: Mapping[str, float]) -> dict[str, str]:
    """The headers that give the share of each window that is used."""
    headers = within_limits()
    for name, share in used.items():
        prefix = f"anthropic-ratelimit-unified-{_SHORT_NAMES[name]}"
        headers[f"{prefix}-utilization"] = str(share)
        headers[f"{prefix}-reset"] = str(int(time.time()) + WINDOW_S[name])
    return headers


def _usage_limit(limit: steps.UsageLimit, resets_at: int) -> Reply:
    window = "five_hour"
    if limit.model:
        # The API has a window of its own for these two, and one for its costliest model.
        family = next((name for name in ("opus", "sonnet") if name in limit.model.lower()), None)
        window = f"seven_day_{family or 'overage_included'}"
    headers = _limit_headers("rejected", window, resets_at) | {"x-should-retry": "false"}
    # With an API key the CLI ignores those headers, and passes the message on.
    return _error(429, f"Usage limit reached|{resets_at}", headers)


def _limit_headers(status: str, window: str, resets_at: int) -> dict[str, str]:
    limit = {"status": status, "reset": str(resets_at), "representative-claim": window}
    return {f"anthropic-ratelimit-unified-{key}": value for key, value in limit.items()}


def _block(step: steps.Action | steps.Refuse, request: Json) -> Json:
    match step:
        case steps.Say():
            return {"type": "text", "text": step.text}
        case steps.Refuse():
            return {"type": "text", "text": "I will"}
        case steps.Answer():
            if any(t.get("name") == "StructuredOutput" for t in mappings(request.get("tools"))):
                return _call("StructuredOutput", step.value)
            return {"type": "text", "text": json.dumps(step.value)}
        case steps.WriteFile():
            return _call("Write", {"file_path": os.fspath(step.path), "content": step.content})
        case steps.RunCommand():
            return _call("Bash", {"command": step.command})
        case steps.CallTool():
            return _call(step.name, step.arguments)
        case steps.Ask():
            return _call(ASK_TOOL, {"question": step.question})
        case steps.Delegate():
            task = {"description": "Help", "prompt": step.prompt}
            return _call("Agent", {**task, "subagent_type": "general-purpose"})


def _call(name: str, arguments: object) -> Json:
    return {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": name, "input": arguments}


def _error(status: int, message: str, headers: dict[str, str]) -> Reply:
    error = {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}
    return Reply(status, headers, {"type": "error", "error": error})
