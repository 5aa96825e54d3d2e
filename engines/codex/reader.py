"""Codex's JSON lines as neutral events."""

import re
from typing import Any, Literal, NotRequired, TypedDict

from engines import events as ev
from engines.codex.failures import coverage_of
from engines.fields import Json, count, mapping, mappings, string, text_of, word
from engines.wording import kind_of_error, status_in

_ITEM_TYPES = {"item.started", "item.updated", "item.completed"}
TYPES = {"thread.started", "turn.started", "turn.completed", "turn.failed", "error", *_ITEM_TYPES}
TYPES.add("session.created")  # an early name of the first
_TOOLS = {"command_execution", "file_change", "mcp_tool_call", "web_search", "collab_tool_call"}
_REMEMBERED_CALLS = 10_000
_GRANT_REPLACED = r"Configured value for `(permission_profile|default_permissions|sandbox_mode)` is"


class _Item(TypedDict):
    type: Literal["command_execution", "mcp_tool_call"]
    id: str
    status: str
    server: NotRequired[Any]
    tool: NotRequired[Any]
    error: NotRequired[Any]


class ToolResultLine(TypedDict):
    """The keys of a tool's result that the record needs. Its output is not among them."""

    type: Literal["item.completed"]
    item: _Item


def tokens_of(usage: Json) -> ev.Tokens | None:
    """Codex counts cached tokens inside its input, and reasoning inside its output."""
    given, output = count(usage.get("input_tokens")), count(usage.get("output_tokens"))
    if given is None or output is None:
        return None
    read = count(usage.get("cached_input_tokens")) or 0
    written = count(usage.get("cache_write_input_tokens")) or 0
    return ev.Tokens(max(0, given - read - written), output, read, written)


class CodexReader:
    """Reads one stream. The answer is the last message before the turn completes."""

    def __init__(self) -> None:
        self._answer = ""
        self._open: set[str] = set()

    def read(self, line: Json) -> list[ev.Event]:
        kind = word(line.get("type"))
        if kind in _ITEM_TYPES:
            return self._item(mapping(line.get("item")), done=kind == "item.completed")
        if kind in ("thread.started", "session.created"):
            ref = word(line.get("thread_id") or line.get("session_id"))
            return [ev.SessionNamed(ref), ev.Started()] if ref else [ev.Started()]
        if kind == "turn.started":
            self._answer = ""
            return [ev.PROGRESS]
        if kind == "turn.completed":
            tokens = tokens_of(mapping(line.get("usage")))
            running = None if tokens is None else ev.Spend(tokens)
            return [ev.Result(subtype=kind, text=self._answer, running=running)]
        if kind == "turn.failed":
            error = line.get("error")
            return _error(kind, string(error) or string(mapping(error).get("message")) or "")
        if kind == "error":
            return _error(kind, string(line.get("message")) or "")
        return [ev.Unknown(kind)]

    def _item(self, item: Json, done: bool) -> list[ev.Event]:
        kind = word(item.get("type") or item.get("item_type"))  # as its first releases wrote it
        if kind == "assistant_message":
            kind = "agent_message"
        if kind in _TOOLS:
            return self._tool(kind, item, done)
        if kind == "error":
            return _warning(string(item.get("message")) or "")
        if kind not in ("agent_message", "reasoning", "todo_list"):
            return [ev.Unknown(f"item/{kind}")]
        text = string(item.get("text"))
        if not done or text is None:
            return [ev.PROGRESS]
        if kind == "reasoning":
            return [ev.Thinking(text)]
        self._answer = "" if item.get("phase") == "commentary" else text
        return [ev.Text(text)]

    def _tool(self, kind: str, item: Json, done: bool) -> list[ev.Event]:
        call_id = word(item.get("id")) or ""
        events: list[ev.Event] = [] if call_id in self._open else [_call(kind, call_id, item)]
        if not done:
            if len(self._open) < _REMEMBERED_CALLS:
                self._open.add(call_id)
            return events or [ev.PROGRESS]
        self._open.discard(call_id)
        status, error = item.get("status"), string(mapping(item.get("error")).get("message")) or ""
        if status == "declined" or error.startswith("MCP tool call requires approval"):
            events.append(ev.Denied(call_id, _call(kind, call_id, item).name))
        output = (
            string(item.get("aggregated_output"))
            or error
            or text_of(mapping(item.get("result")).get("content"))
            or string(item.get("query"))
        )
        events.append(ev.ToolResult(call_id, output or "", status in ("failed", "declined")))
        return events


def _call(kind: str, call_id: str, item: Json) -> ev.ToolCall:
    if kind == "command_execution":
        command = string(item.get("command"))
        return ev.ToolCall(call_id, kind, {"command": command}, "command", command)
    if kind == "file_change":
        changes = mappings(item.get("changes"))
        paths = ", ".join(filter(None, (string(change.get("path")) for change in changes)))
        return ev.ToolCall(call_id, kind, {"changes": changes}, "write", paths)
    if kind == "mcp_tool_call":
        name = f"mcp__{word(item.get('server'))}__{word(item.get('tool'))}"
        return ev.ToolCall(call_id, name, item.get("arguments"))
    given = {key: item[key] for key in ("query", "tool", "prompt") if key in item}
    return ev.ToolCall(call_id, kind, given, None, string(item.get("query") or item.get("tool")))


def _warning(message: str) -> list[ev.Event]:
    if re.match(_GRANT_REPLACED, message):
        return [ev.GrantReplaced(message)]
    reroute = re.match(r"model rerouted: (\S+) -> (\S+)(?: \((.*)\))?", message[:400])
    if not reroute:
        return [ev.Notice(message)]
    for_policy = bool(re.search(r"(?i)risk|cyber|policy|safety", reroute[3] or ""))
    return [ev.Swap(reroute[1], reroute[2], reroute[3], for_policy), ev.Served(reroute[2])]


def _error(subtype: str, message: str) -> list[ev.Event]:
    """An `error` line never ends the turn: a fatal one is repeated in `turn.failed`."""
    status, final = status_in(message), subtype == "turn.failed"
    fail = kind_of_error(status, message) or ev.FailKind.ERROR
    filtered = "content_filter" in message
    events: list[ev.Event] = []
    if not final and message.startswith("Reconnecting"):
        events += [ev.Cut(), ev.Retry(message)] if filtered else [ev.Retry(message)]
    if final and fail is ev.FailKind.REFUSED:
        events.append(ev.Refusal("content_filter" if filtered else None))
    limit = coverage_of(message)
    return [*events, ev.Result(final, fail, subtype, status=status, error=message, limit=limit)]
