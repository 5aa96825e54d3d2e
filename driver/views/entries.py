"""Events as the entries of a transcript: calls paired with results, subagents nested."""

import json
from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from driver.record.output import too_deep
from driver.record.result import TurnResult
from driver.runs.outcomes import AWAITING_A_PERSON
from driver.views import text
from engines import events as ev

_MOST_OPEN = 10_000
_SUBJECT_CHARS = 2000


class Entry(Struct):
    """One thing to show."""

    kind: Literal["text", "thinking", "call", "result", "note", "alert"]
    at_ms: int | None
    title: str = ""
    body: str = ""
    depth: int = 0
    is_error: bool = False
    tool: str | None = None
    call: "Entry | None" = None  # that this result answers


def entries(timed: Iterable[tuple[list[ev.Event], int | None]]) -> Iterator[Entry]:
    """Takes each read's events with its time. A call that got no result is said so at the end."""
    open_calls: dict[str, Entry] = {}
    depths: dict[str | None, int] = {None: 0}
    starts = 0
    last_said = ""
    for events, at_ms in timed:
        for event in events:
            match event:
                case ev.Result(final=True, fail=None):
                    answer = answer_of(event)
                    if answer.strip() and not answer.endswith(last_said or "\0"):
                        yield Entry("text", at_ms, "", answer)
                case ev.Text() if event.text.strip():
                    last_said = event.text
                    yield Entry("text", at_ms, "", event.text, depths.get(event.parent, 1))
                case ev.Thinking() if event.text.strip():
                    yield Entry("thinking", at_ms, "", event.text, depths.get(event.parent, 1))
                case ev.ToolCall() if event.id not in open_calls:
                    depth = depths.get(event.parent, 1)
                    call = Entry("call", at_ms, call_title(event), depth=depth, tool=event.name)
                    open_calls[event.id], depths[event.id] = call, min(depth + 1, 8)
                    if len(open_calls) > _MOST_OPEN:
                        del open_calls[next(iter(open_calls))]
                    if len(depths) > _MOST_OPEN:
                        depths = {None: 0}
                    yield call
                case ev.ToolResult() if event.id in open_calls:
                    yield _result(open_calls.pop(event.id), event, at_ms)
                case ev.NextRun():
                    starts = 0
                    yield Entry("note", at_ms, event.text)
                case ev.Started():
                    starts += 1
                    if starts > 1:
                        yield Entry("note", at_ms, "the session started again")
                    if event.servers_down:
                        down = ", ".join(event.servers_down)
                        yield Entry("alert", at_ms, f"MCP not connected: {down}", is_error=True)
                case ev.Notice() if event.text.strip():
                    yield Entry("note", at_ms, event.text[:_SUBJECT_CHARS])
                case ev.Compaction(open=True):
                    yield Entry("note", at_ms, "compacting the conversation")
                case _:
                    title = alert(event)
                    if title:
                        yield Entry("alert", at_ms, title, is_error=True)
    for call in open_calls.values():
        yield Entry("result", None, "no result", "", call.depth, True, call.tool, call)


def answer_of(result: ev.Result) -> str:
    """Some files, and most structured answers, have it in no other event."""
    if result.output is None or too_deep(result.output):
        return result.text
    return json.dumps(result.output, ensure_ascii=False, indent=2)


def call_title(call: ev.ToolCall) -> str:
    """The tool's name, and what it was given."""
    subject = call.subject
    if subject is None and call.input:
        try:
            subject = json.dumps(call.input, ensure_ascii=False)
        except RecursionError:
            subject = "…"
    return f"{call.name}  {(subject or '')[:_SUBJECT_CHARS]}".rstrip()


def alert(event: ev.Event) -> str | None:
    """The words for an event that a person should notice. None for any other."""
    match event:
        case ev.Cut():
            return "cut: a safety classifier stopped the reply"
        case ev.Refusal():
            return f"refusal: {event.category or 'no category given'}"
        case ev.Swap():
            return f"model swap: {event.from_model} to {event.to_model} ({event.cause})"
        case ev.Retry():
            return f"retry: {event.reason[:_SUBJECT_CHARS]}"
        case ev.Denied():
            return f"refused call: {event.name or 'unknown'}"
        case ev.Result(final=True) if event.fail:
            return f"error result: {event.fail}"
    return None


def ending_lines(result: TurnResult) -> list[str]:
    """The facts, and last of all the outcome."""
    usage, stream = result.usage, result.stream
    used = text.tokens(usage.total, at_least=usage.basis == "streamed") if usage else "unknown"
    whose = " in the session" if usage and usage.basis == "session" else ""
    facts = [
        f"{result.engine}, model {result.model_wire or 'unknown'}",
        f"{used} tokens{whose}",
        f"cost {text.dollars(result.cost_usd)}",
    ]
    lines = [", ".join(facts)] if result.engine else []
    if result.changes:
        lines.append(text.changed(result.changes))
    if stream.bad_lines or stream.unknown_events:
        lines.append(f"{stream.bad_lines} unreadable lines, {stream.unknown_events} unknown events")
    if stream.reason and result.engine:
        lines.append(stream.reason)
    for each in result.rulings:
        if each.ruling in ("denied", "approved"):
            lines.append(
                f"{each.ruling}: {each.call}" + (f" ({each.reason})" if each.reason else "")
            )
    took = "" if result.wall_s is None else f" in {text.duration(result.wall_s)}"
    if result.fail and result.fail.kind in AWAITING_A_PERSON:
        return [*lines, f"stopped for a person{took}: {result.fail.kind}: {result.fail.detail}"]
    if result.fail:
        return [*lines, f"failed{took}: {result.fail.kind}: {result.fail.detail}"]
    recovered = result.session and result.session.interrupted
    return [*lines, f"succeeded{took}" + (", after an interruption" if recovered else "")]


def _result(call: Entry, result: ev.ToolResult, at_ms: int | None) -> Entry:
    title = "error" if result.is_error else "ok"
    if at_ms is not None and call.at_ms is not None:
        title += f" in {text.duration((at_ms - call.at_ms) / 1000)}"
    return Entry(
        "result", at_ms, title, result.output, call.depth, result.is_error, call.tool, call
    )
