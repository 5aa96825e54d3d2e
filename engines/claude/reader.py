"""Claude Code's stream-json lines as neutral events."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Literal

from msgspec.structs import astuple

from engines import events as ev
from engines.claude import hook
from engines.claude.failures import coverage_of, failure_kind, reset_of
from engines.claude.usage import cost_is_guessed, running_total, spend_of, tokens_of
from engines.fields import Json, amount, count, mapping, mappings, string, strings, text_of, word

_SILENT_TYPES = {"tool_progress", "keep_alive", "control_cancel_request"}
_SILENT_SUBTYPES = {
    *("hook_started", "hook_progress", "hook_response", "ui_invalidate", "post_turn_summary"),
    *("background_tasks_changed", "task_progress", "session_state_changed"),
}
TYPES = {"system", "assistant", "user", "result", "stream_event", "rate_limit_event"}

_ACTIONS: dict[str, Literal["command", "read", "write"]] = {
    "Bash": "command",
    "PowerShell": "command",
    "Read": "read",
    "Write": "write",
    "Edit": "write",
    "MultiEdit": "write",
    "NotebookEdit": "write",
}
_SUBJECTS = ("command", "file_path", "notebook_path", "pattern", "query", "url", "description")
_CUT = "stopped by a safety classifier"
_REMEMBERED_MESSAGES = 1000
_REMEMBERED_DENIALS = 10_000
_MOST_WINDOWS = 20
_NO_TOKENS = ev.Tokens()


class ClaudeReader:
    """Reads one stream. It remembers what a later line needs of the earlier ones."""

    def __init__(self) -> None:
        self._session: str | None = None
        self._model: str | None = None
        self._answer: list[str] = []  # the text blocks of the main thread's last message
        self._answer_id: str | None = None
        self._error_class: str | None = None
        self._limit: Json = {}  # the usage limit that is turning requests away
        self._denied: set[str] = set()
        self._own: ev.Spend | None = ev.Spend(usd=0.0)
        self._streamed = ev.Tokens()
        self._counted: OrderedDict[str | None, ev.Tokens] = OrderedDict()
        self._streaming: dict[str | None, str | None] = {}  # each thread's open message

    def read(self, line: Json) -> Iterator[ev.Event]:
        kind = word(line.get("type"))
        if kind == "stream_event":
            yield from self._partial(mapping(line.get("event")), line)
            return
        ref = word(line.get("session_id")) if kind in TYPES else None
        # A side notice may name a session of its own.
        aside = self._session and kind == "system" and line.get("subtype") != "init"
        if ref and ref != self._session and not aside:
            self._session = ref
            yield ev.SessionNamed(ref)
        if kind == "system":
            yield from self._system(line)
        elif kind == "assistant":
            yield from self._assistant(line)
        elif kind == "user":
            yield from self._user(line)
        elif kind == "result":
            yield from self._result(line)
        elif kind == "rate_limit_event":
            limit = mapping(line.get("rate_limit_info"))
            rejected = limit.get("status") == "rejected" and not limit.get("isUsingOverage")
            self._limit = limit if rejected else {}
            yield from _quota_in(limit)
        elif kind in ("control_request", "control_response"):
            yield from hook.events_in(line)
        elif kind not in _SILENT_TYPES:
            yield ev.Unknown(kind)

    def _partial(self, event: Json, line: Json) -> Iterator[ev.Event]:
        kind = event.get("type")
        if kind == "content_block_delta":
            yield ev.PROGRESS
        elif kind == "content_block_start":
            if mapping(event.get("content_block")).get("type") == "tool_use":
                yield ev.Drafting()
        elif kind == "message_start":
            message = mapping(event.get("message"))
            thread = word(line.get("parent_tool_use_id"))
            if len(self._streaming) > _REMEMBERED_MESSAGES:
                self._streaming.clear()
            self._streaming[thread] = word(message.get("id"))
            yield from self._count(self._streaming[thread], message.get("usage"))
        elif kind == "message_delta":
            message_id = self._streaming.pop(word(line.get("parent_tool_use_id")), None)
            yield from self._count(message_id, event.get("usage"))

    def _count(self, message_id: str | None, usage: object) -> Iterator[ev.Event]:
        """Every block repeats its message's usage, so only what has grown is added."""
        now = tokens_of(mapping(usage))
        if now is None:
            return
        before = self._counted.get(message_id)
        if before is None:
            grown = now
        else:
            now = ev.Tokens(*map(max, astuple(now), astuple(before)))
            grown = now - before
        self._counted[message_id] = now
        if len(self._counted) > _REMEMBERED_MESSAGES:
            self._counted.popitem(last=False)
        if grown != _NO_TOKENS:
            self._streamed += grown
            yield ev.Streamed(self._streamed)

    def _system(self, line: Json) -> Iterator[ev.Event]:
        subtype = word(line.get("subtype"))
        match subtype:
            case "init":
                servers = mappings(line.get("mcp_servers"))
                down = (s.get("name") for s in servers if s.get("status") != "connected")
                yield ev.Started(tuple(filter(None, map(word, down))))
            case "api_retry":
                reason = (count(line.get("error_status")), word(line.get("error")))
                yield ev.Retry(" ".join(str(part) for part in reason if part))
            case "status":
                if line.get("status") == "compacting":
                    yield ev.Compaction(open=True)
                elif "compact_result" in line:
                    yield ev.Compaction(open=False)
            case "compact_boundary":
                yield ev.Compaction(open=False)
            case "thinking_tokens":
                yield ev.PROGRESS
            case "task_started" | "task_notification":
                yield ev.Task(word(line.get("task_id")) or "", open=subtype == "task_started")
            case "task_updated":
                if mapping(line.get("patch")).get("status") in ("completed", "failed", "killed"):
                    yield ev.Task(word(line.get("task_id")) or "", open=False)
            case "permission_denied":
                yield from self._denials([line])
            case "model_refusal_no_fallback":
                category = word(line.get("api_refusal_category"))
                yield ev.Refusal(category, word(line.get("original_model")))
            case "model_refusal_fallback" | "model_fallback":
                for_policy = subtype == "model_refusal_fallback"
                yield ev.Swap(
                    word(line.get("original_model")),
                    word(line.get("fallback_model")),
                    word(line.get("trigger")) or ("refusal" if for_policy else None),
                    for_policy,
                )
            case "informational":
                yield ev.Notice(string(line.get("content")) or "")
            case _ if subtype not in _SILENT_SUBTYPES:
                yield ev.Unknown(f"system/{subtype}")

    def _assistant(self, line: Json) -> Iterator[ev.Event]:
        message = mapping(line.get("message"))
        parent, model = word(line.get("parent_tool_use_id")), word(message.get("model"))
        if message.get("stop_reason") == "refusal":
            yield ev.RefusalStop()
        if model == "<synthetic>" or line.get("error"):  # the CLI speaks, not the model
            if parent is None:
                self._error_class, self._answer = word(line.get("error")), []
            yield ev.Notice(text_of(message.get("content")))
            return
        if parent is None:
            self._error_class = None
            if model and model != self._model:
                self._model = model
                yield ev.Served(model)
        message_id = word(message.get("id"))
        yield from self._count(message_id, message.get("usage"))
        for block in mappings(message.get("content")):
            kind = block.get("type")
            text = string(block.get("text"))
            if kind == "text" and text:
                if parent is None:
                    self._keep_as_answer(message_id, text)
                yield ev.Text(text, parent)
            elif kind in ("tool_use", "server_tool_use"):
                yield _call(block, parent)
            elif "tool_use_id" in block:  # a tool that the server ran
                yield _returned(block)
            else:
                yield ev.Thinking(string(block.get("thinking")) or "", parent)

    def _keep_as_answer(self, message_id: str | None, text: str) -> None:
        if message_id is None or message_id != self._answer_id or len(self._answer) > 100:
            self._answer, self._answer_id = [], message_id
        self._answer.append(text)

    def _user(self, line: Json) -> Iterator[ev.Event]:
        content = mapping(line.get("message")).get("content")
        for block in mappings(content):
            if block.get("type") == "tool_result":
                yield _returned(block)
        own = string(content) or [b for b in mappings(content) if b.get("type") == "text"]
        # Only the start: a compaction summary or a subagent's prompt may quote the phrase.
        if _CUT in text_of(own)[:120]:
            if line.get("parent_tool_use_id") is None:
                self._answer = []
            yield ev.Cut(synthetic=line.get("isSynthetic") is True)

    def _result(self, line: Json) -> Iterator[ev.Event]:
        yield from self._denials(mappings(line.get("permission_denials")))
        subtype, said = word(line.get("subtype")), string(line.get("result")) or ""
        if not isinstance(line.get("is_error"), bool) and subtype is None:
            yield ev.Unknown("result")  # it tells neither success nor failure
            return
        words = said or "; ".join(filter(None, strings(line.get("errors"))))
        fail = failure_kind(line, self._error_class, self._limit, words)
        step = spend_of(line.get("model_usage_since_last_result"))
        if step and cost_is_guessed(line):
            step = ev.Spend(step.tokens)
        self._own = self._own + step if self._own and step else None
        origin = word(mapping(line.get("origin")).get("kind"))
        models = list(mapping(line.get("modelUsage")).values())
        # A notice left over from an earlier turn gets an empty result of its own.
        is_leftover = origin == "task-notification" and line.get("num_turns") == 0
        yield ev.Result(
            final=bool(fail) or not is_leftover,
            fail=fail,
            subtype=subtype,
            stop_reason=word(line.get("stop_reason")),
            terminal_reason=word(line.get("terminal_reason")),
            origin=origin,
            status=count(line.get("api_error_status")),
            error=words if fail else None,
            resets_at=reset_of(self._limit),
            limit=coverage_of(self._limit, words) if fail else None,
            text="" if fail else self._whole_answer(said),
            output=line.get("structured_output"),
            own=self._own,
            running=running_total(line),
            provider=word(mapping(models[0]).get("provider")) if models else None,
            safety_stops=count(line.get("safety_stops")),
        )
        self._error_class = None

    def _whole_answer(self, said: str) -> str:
        """The floor build's `result` holds only the last of several adjacent blocks."""
        is_last_block = len(set(self._answer)) > 1 and said == self._answer[-1]
        return "".join(self._answer) if is_last_block or not said else said

    def _denials(self, denials: list[Json]) -> Iterator[ev.Event]:
        """The result lists again the denials that were announced as they happened."""
        for denial in denials:
            call_id = word(denial.get("tool_use_id")) or ""
            if call_id in self._denied:
                continue
            if call_id and len(self._denied) < _REMEMBERED_DENIALS:
                self._denied.add(call_id)
            yield ev.Denied(call_id, word(denial.get("tool_name")))


def _quota_in(limit: Json) -> Iterator[ev.QuotaSeen]:
    windows = []
    for name, window in mapping(limit.get("unifiedWindows")).items():
        used = amount(mapping(window).get("utilization"))
        if used is not None:
            windows.append(ev.Window(name[:100], used, amount(window.get("resetsAt"))))
    if windows:
        yield ev.QuotaSeen(tuple(windows[:_MOST_WINDOWS]))


def _call(block: Json, parent: str | None) -> ev.ToolCall:
    name, given = word(block.get("name")) or "unknown", mapping(block.get("input"))
    subject = next(filter(None, (string(given.get(key)) for key in _SUBJECTS)), None)
    return ev.ToolCall(
        word(block.get("id")) or "", name, given, _ACTIONS.get(name), subject, parent
    )


def _returned(block: Json) -> ev.ToolResult:
    return ev.ToolResult(
        word(block.get("tool_use_id")) or "",
        text_of(block.get("content")),
        is_error=block.get("is_error") is True,
    )
