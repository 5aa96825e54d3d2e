"""Claude Code's own session file as neutral events.

It holds the messages of every turn of a session, and no `result`. So the ending is read from the
last message, and the tokens are those of the whole session.
"""

from collections.abc import Iterator

from engines import events as ev
from engines.claude.failures import failure_kind
from engines.claude.reader import ClaudeReader
from engines.claude.usage import saved_total
from engines.fields import Json, mapping, mappings, text_of, word
from engines.resets import reset_in_a_saved_row

_ONLY_IN_A_SESSION_FILE = {"file-history-snapshot", "queue-operation"}
_ENDS_A_TURN = ("end_turn", "stop_sequence")
_AFTER_A_TURN = ("turn_duration", "stop_hook_summary")
_LOCAL_COMMAND = ("<command-", "<local-command-")


def is_a_session_row(line: Json) -> bool:
    """A stream says `session_id`."""
    is_summary = line.get("type") == "summary" and "leafUuid" in line
    is_own = "sessionId" in line and "session_id" not in line
    return is_own or is_summary or word(line.get("type")) in _ONLY_IN_A_SESSION_FILE


class TranscriptReader:
    """A `SavedReader`."""

    def __init__(self) -> None:
        self._reader = ClaudeReader()
        self._session: str | None = None
        self._main_thread: bool | None = None  # its `isSidechain`: a subagent has a file of its own
        self._last: Json = {}  # the main thread's last message
        self._answer: list[str] = []
        self._has_ended = False
        self._tokens: ev.Tokens | None = None
        self._total: ev.Spend | None = None  # as the CLI counted it after the last message

    def read(self, line: Json) -> Iterator[ev.Event]:
        kind, ref = line.get("type"), word(line.get("sessionId"))
        if ref and self._session is None:
            self._session = ref
            yield from (ev.SessionNamed(ref), ev.Started())
        if kind in ("user", "assistant"):
            yield from self._message(line)
        elif kind == "cost-state":
            self._total = saved_total(line)
        elif kind == "system" and line.get("subtype") in _AFTER_A_TURN:
            self._has_ended = self._last.get("type") == "assistant"

    def close(self) -> Iterator[ev.Event]:
        message = mapping(self._last.get("message"))
        said, stop_reason = "".join(self._answer), word(message.get("stop_reason"))
        total = self._total or (ev.Spend(self._tokens) if self._tokens else None)
        if self._last.get("isApiErrorMessage") or stop_reason == "refusal":
            ending = {"is_error": True, "stop_reason": stop_reason}
            fail = failure_kind(ending, word(self._last.get("error")), {}, said)
            resets_at = reset_in_a_saved_row(said, self._last.get("timestamp"))
            yield ev.Result(
                fail=fail or ev.FailKind.ERROR, error=said, resets_at=resets_at, running=total
            )
        elif self._has_ended:
            yield ev.Result(stop_reason=stop_reason, text=said, running=total)

    def _message(self, line: Json) -> Iterator[ev.Event]:
        message, is_aside = mapping(line.get("message")), line.get("isSidechain") is True
        if line.get("isMeta") or text_of(message.get("content")).startswith(_LOCAL_COMMAND):
            return
        if self._main_thread is None:
            self._main_thread = is_aside
        parent = None if is_aside == self._main_thread else "subagent"
        as_streamed = {"type": line.get("type"), "message": message, "error": line.get("error")}
        for event in self._reader.read(as_streamed | {"parent_tool_use_id": parent}):
            if isinstance(event, ev.Streamed):
                self._tokens, self._total = event.tokens, None
            yield event
        if parent is None:
            self._note_as_last(line, message)

    def _note_as_last(self, line: Json, message: Json) -> None:
        earlier = mapping(self._last.get("message")).get("id")
        if earlier is None or earlier != message.get("id"):
            self._answer = []
        blocks = [
            block for block in mappings(message.get("content")) if block.get("type") == "text"
        ]
        self._answer.append(text_of(blocks))
        self._last = line
        is_own = message.get("model") == "<synthetic>"  # the CLI wrote it, and not the model
        self._has_ended = message.get("stop_reason") in _ENDS_A_TURN and not is_own
