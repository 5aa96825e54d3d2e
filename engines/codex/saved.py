"""A rollout file, or the stream of a Codex from before `thread.started`, as neutral events.

Both hold the same kinds of message. Each is turned into the line that `codex exec --json` prints
today, and read as that. The tokens are those of the whole thread.
"""

import json
import shlex
from collections.abc import Iterator
from contextlib import suppress

from engines import events as ev
from engines.codex.reader import CodexReader, tokens_of
from engines.codex.rollout import latest_reset
from engines.fields import Json, mapping, mappings, string, strings, word
from engines.resets import reset_in_a_saved_row

_ROLLOUT_TYPES = {"session_meta", "response_item", "event_msg", "turn_context"}
_ITEMS = {
    "CommandExecution": "command_execution",
    "FileChange": "file_change",
    "McpToolCall": "mcp_tool_call",
    "WebSearch": "web_search",
    "CollabAgentToolCall": "collab_tool_call",
}
_CALLS = ("function_call", "custom_tool_call", "local_shell_call")
_SHELLS = ("shell", "shell_command", "exec_command", "local_shell_call")
_OLD_TOOLS = {
    "exec_command": "command_execution",
    "patch_apply": "file_change",
    "mcp_tool_call": "mcp_tool_call",
}


def is_a_saved_row(line: Json) -> bool:
    """Whether it is a row of either form."""
    in_a_rollout = word(line.get("type")) in _ROLLOUT_TYPES and "payload" in line
    return in_a_rollout or ("id" in line and bool(word(mapping(line.get("msg")).get("type"))))


class RolloutReader:
    """A `SavedReader`."""

    def __init__(self) -> None:
        self._reader = CodexReader()
        self._has_begun = self._has_ended = False
        self._has_items = False  # a newer rollout has each call twice, and its items say more
        self._usage: Json = {}
        self._resets_at: float | None = None
        self._timestamp: object = None
        self._error: str | None = None
        self._last_said: str | None = None

    def read(self, line: Json) -> Iterator[ev.Event]:
        kind, payload = line.get("type"), mapping(line.get("payload") or line.get("msg"))
        self._timestamp = line.get("timestamp")
        if not self._has_begun:
            self._has_begun = True
            ref = payload.get("id") if kind == "session_meta" else payload.get("session_id")
            yield from self._reader.read({"type": "thread.started", "thread_id": ref})
        if kind == "token_usage_record":
            self._usage = mapping(payload.get("thread_token_usage")) or self._usage
        elif kind == "response_item":
            yield from self._response_item(payload)
        elif kind == "event_msg" or "msg" in line:
            yield from self._message(payload, with_tools="msg" in line)

    def close(self) -> Iterator[ev.Event]:
        tokens = tokens_of(self._usage)
        if self._error:
            yield from self._failed(self._error)
        elif tokens and not self._has_ended:  # It was cut off, so no ending gives them.
            yield ev.Streamed(tokens)

    def _failed(self, error: str) -> Iterator[ev.Event]:
        for event in self._reader.read({"type": "turn.failed", "error": error}):
            if isinstance(event, ev.Result):
                event.running = self._spent()
                event.resets_at = self._resets_at or reset_in_a_saved_row(error, self._timestamp)
            yield event

    def _spent(self) -> ev.Spend | None:
        tokens = tokens_of(self._usage)
        return None if tokens is None else ev.Spend(tokens)

    def _message(self, message: Json, *, with_tools: bool) -> Iterator[ev.Event]:
        kind = word(message.get("type")) or ""
        tool, _, phase = kind.rpartition("_")
        if kind == "item_completed":
            self._has_items = True
            yield from self._newer_item(mapping(message.get("item")))
        elif kind in ("task_started", "user_message"):
            self._error = self._last_said = self._resets_at = None
            if self._has_ended:  # so that a turn which is cut off does not end as the last one did
                self._has_ended = False
                yield ev.Started()
            yield from self._reader.read({"type": "turn.started"})
        elif kind == "agent_message":
            yield from self._said(string(message.get("message")))
        elif kind == "token_count":
            totals = mapping(mapping(message.get("info")).get("total_token_usage"))
            self._usage = totals or (message if "input_tokens" in message else self._usage)
            self._resets_at = latest_reset(mapping(message.get("rate_limits")))
        elif kind == "error":
            self._error = string(message.get("message")) or "error"
        elif kind == "turn_aborted":
            self._has_ended = True
            why = string(message.get("reason"))
            yield ev.Result(
                fail=ev.FailKind.CANCELLED, subtype=kind, error=why, running=self._spent()
            )
        elif kind == "task_complete":
            self._has_ended = True
            yield from self._ending(message)
        elif with_tools and tool in _OLD_TOOLS and phase in ("begin", "end"):
            failed = bool(message.get("exit_code")) or message.get("success") is False
            fields = message | mapping(message.get("invocation")) | {"id": message.get("call_id")}
            yield from self._tool(_OLD_TOOLS[tool], fields, done=phase == "end", failed=failed)

    def _ending(self, message: Json) -> Iterator[ev.Event]:
        error = string(mapping(message.get("error")).get("message")) or self._error
        self._error = None
        if error:
            yield from self._failed(error)
            return
        yield from self._said(string(message.get("last_agent_message")))
        yield from self._reader.read({"type": "turn.completed", "usage": self._usage})

    def _newer_item(self, item: Json) -> Iterator[ev.Event]:
        kind = word(item.get("type")) or ""
        if kind == "AgentMessage":
            yield from self._said(_text_in(item.get("content")))
        elif kind in _ITEMS:
            yield from self._tool(
                _ITEMS[kind], item, done=True, failed=item.get("status") in ("failed", "declined")
            )

    def _response_item(self, item: Json) -> Iterator[ev.Event]:
        kind, call_id = word(item.get("type")) or "", word(item.get("call_id")) or ""
        if kind == "message" and item.get("role") == "assistant":
            yield from self._said(_text_in(item.get("content")))
        elif self._has_items:
            return
        elif kind in _CALLS:
            yield _call_of(call_id, word(item.get("name")) or kind, item)
        elif kind.removesuffix("_output") in _CALLS:
            output = item.get("output")
            yield ev.ToolResult(call_id, string(output) or _text_in(output))

    def _said(self, text: str | None) -> Iterator[ev.Event]:
        """A rollout has each message two or three times."""
        if text and text != self._last_said:
            self._last_said = text
            item = {"type": "agent_message", "text": text}
            yield from self._reader.read({"type": "item.completed", "item": item})

    def _tool(self, kind: str, fields: Json, *, done: bool, failed: bool) -> Iterator[ev.Event]:
        changes = [{"path": path} for path in mapping(fields.get("changes"))]
        item = fields | {
            "type": kind,
            "status": "failed" if failed else "completed",
            "changes": changes,
        }
        item["command"] = _command_in(fields.get("command"))
        item.setdefault("aggregated_output", fields.get("stdout"))
        yield from self._reader.read(
            {"type": "item.completed" if done else "item.started", "item": item}
        )


def _call_of(call_id: str, name: str, item: Json) -> ev.ToolCall:
    given = item.get("arguments") or item.get("input") or item.get("action")
    with suppress(TypeError, ValueError, RecursionError):
        given = json.loads(given)  # type: ignore[arg-type]
    if name in _SHELLS:
        command = _command_in(mapping(given).get("command") or mapping(given).get("cmd"))
        return ev.ToolCall(call_id, "command_execution", {"command": command}, "command", command)
    if name == "apply_patch":
        return ev.ToolCall(call_id, "file_change", given, "write")
    return ev.ToolCall(call_id, name, given)


def _command_in(value: object) -> str | None:
    return shlex.join(strings(value)) if isinstance(value, list) else string(value)


def _text_in(content: object) -> str:
    return "".join(string(block.get("text")) or "" for block in mappings(content))
