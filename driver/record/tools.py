"""Counting tool calls, once for each call id, in bounded memory."""

from collections import Counter
from typing import Any

from driver.record.result import TurnResult
from engines import events as ev

MAX_READS = 500
MAX_NAMES = 1000
_RECENT_CALLS = 4000  # an id that returns after so many others counts again
_REMEMBERED = 20_000
_OTHER = "(other)"


class ToolTally:
    """The counts of one turn's tool calls."""

    def __init__(self) -> None:
        self._names: dict[str, int] = {}
        self._errors: Counter[str] = Counter()
        self._calls: dict[str, tuple[str, str | None]] = {}  # id: name and action
        self._older_calls: dict[str, tuple[str, str | None]] = {}
        self._open: set[str] = set()
        self._errored: dict[str, str] = {}
        self._denied: dict[str, None] = {}
        self._reads: dict[str, None] = {}
        self._reads_truncated = False
        self._refused = self._commands = self._writes_failed = self._failed = 0
        self._waiting_since = self._wait_ms = 0

    def call(self, call: ev.ToolCall, at_ms: int | None) -> None:
        """Counts a call, unless its id has been seen."""
        if call.id and (call.id in self._calls or call.id in self._older_calls):
            return
        if len(self._calls) >= _RECENT_CALLS:
            self._older_calls, self._calls = self._calls, {}
        name = call.name if call.name in self._names or len(self._names) < MAX_NAMES else _OTHER
        self._names[name] = self._names.get(name, 0) + 1
        self._calls[call.id] = (name, call.action)
        if not self._open:
            self._waiting_since = at_ms or 0
        if len(self._open) < _REMEMBERED:
            self._open.add(call.id)
        if call.action == "command":
            self._commands += 1
        elif call.action == "read" and call.subject and call.subject not in self._reads:
            if len(self._reads) < MAX_READS:
                self._reads[call.subject[:4096]] = None
            else:
                self._reads_truncated = True

    def result(self, result: ev.ToolResult, at_ms: int | None) -> None:
        """Closes a call, and counts its error."""
        if result.id not in self._open:
            return
        self._open.remove(result.id)
        if not self._open:
            self._wait_ms += (at_ms or 0) - self._waiting_since
        if result.is_error:
            self._failed += 1
            name, action = self._calls.get(result.id) or self._older_calls.get(result.id, ("", ""))
            if action == "write":
                self._writes_failed += 1
            if name.startswith("mcp__") and result.id not in self._denied:
                self._errors[name] += 1
                _remember(self._errored, result.id, name)

    def denied(self, denial: ev.Denied, at_ms: int | None) -> None:
        """Counts a refused call, which is then no error."""
        if denial.id and denial.id in self._denied:
            return
        self._refused += 1
        _remember(self._denied, denial.id, None)
        name = self._errored.pop(denial.id, None)  # Claude lists some only at the end
        if name:
            self._errors[name] -= 1

    def fill_in(self, result: TurnResult, shows_reads: bool, end_ms: int | None) -> None:
        """Sets the result's tool fields. `end_ms` is when the turn ended, if that is known."""
        result.tool_calls = sum(self._names.values())
        result.tool_calls_by_name = dict(self._names)
        result.tool_calls_errored_by_name = {name: n for name, n in self._errors.items() if n > 0}
        result.tool_errors = self._failed + len(self._open)
        result.tool_calls_refused = self._refused
        result.command_tool_calls = self._commands
        result.writes_failed = self._writes_failed
        if shows_reads:
            result.reads = list(self._reads)
            result.reads_truncated = self._reads_truncated
        if end_ms is not None:
            still_waiting = end_ms - self._waiting_since if self._open and end_ms else 0
            result.tool_wait_ms = self._wait_ms + still_waiting


def _remember(recent: dict[str, Any], key: str, value: object) -> None:
    recent[key] = value
    if len(recent) > _REMEMBERED:
        del recent[next(iter(recent))]
