"""A hook on every tool call, by Claude Code's control lines on stdin and stdout.

The hook is asked for first, and the message is sent only when the CLI has said that it holds. With
stdin closed, as when the driver dies, the CLI refuses every call.
"""

import json

from engines import hooks
from engines.contract import Command, Launch
from engines.events import CallAsked, Event, HookSet
from engines.fields import Json, mapping, word
from engines.request import ConfigError

_REQUEST_ID = "hook"
_CANNOT_HOLD = (
    "this Claude Code cannot be told to refuse a call when its hook fails, so it cannot honour "
    "`on_tool`, `ask_before` or `questions`; `turn-driver install claude` gives a newer one"
)


def add_to(command: Command, launch: Launch) -> None:
    """Raises ConfigError for the mode in which the CLI accepts a hook and never calls it."""
    if "--bare" in launch.request.extra_args or launch.env.get("CLAUDE_CODE_SIMPLE"):
        raise ConfigError(
            "Claude Code calls no hook with --bare or CLAUDE_CODE_SIMPLE, so `on_tool`, "
            "`ask_before` and `questions` cannot go with those"
        )
    hook = {"matcher": None, "hookCallbackIds": ["ruling"], "timeout": hooks.TIMEOUT_S}
    request = {"subtype": "initialize", "hooks": {hooks.EVENT: [hook | {"onFailure": "block"}]}}
    asked = {"type": "control_request", "request_id": _REQUEST_ID, "request": request}
    command.message_after_hook, command.stdin = command.stdin, _line(asked)


def events_in(line: Json) -> list[Event]:
    """Those of a `control_request` or a `control_response`."""
    request, response = mapping(line.get("request")), mapping(line.get("response"))
    if request.get("subtype") == "hook_callback":
        return [hooks.call_in(word(line.get("request_id")) or "", mapping(request.get("input")))]
    if response.get("request_id") != _REQUEST_ID:
        return []
    said = mapping(response.get("response"))
    holds = said.get("hooks_applied") and said.get("hook_on_failure_supported")
    return [HookSet(None if holds else _CANNOT_HOLD)]


def ruling(call: CallAsked, denial: str | None) -> bytes:
    """See `Engine.ruling`."""
    response = {"subtype": "success", "request_id": call.request, "response": hooks.ruling(denial)}
    return _line({"type": "control_response", "response": response})


def _line(value: Json) -> bytes:
    return json.dumps(value).encode() + b"\n"
