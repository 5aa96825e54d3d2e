"""A stream in formats for other tools: neutral events, or an ATIF trajectory."""

from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec

from driver.record.output import too_deep
from driver.record.result import TurnResult
from driver.store.folder import dispatch_of
from driver.views.entries import alert
from driver.views.masking import MaskedPlayback
from engines import events as ev
from engines.fields import Json

ATIF_VERSION = "ATIF-v1.7"


def event_rows(playback: MaskedPlayback) -> Iterator[Json]:
    """Each event as JSON, with the time at which it came."""
    for event, at_ms in _events(playback):
        yield {"at_ms": at_ms, **msgspec.to_builtins(event)}


def event_as_json(event: ev.Event) -> Json:
    """With its `kind`."""
    fields: Json = msgspec.to_builtins(_not_too_deep(event))
    return fields


def _not_too_deep(event: ev.Event) -> ev.Event:
    if isinstance(event, ev.ToolCall) and too_deep(event.input):
        return msgspec.structs.replace(event, input=None)
    if isinstance(event, ev.Result) and too_deep(event.output):
        return msgspec.structs.replace(event, output=None)
    return event


def _events(playback: MaskedPlayback) -> Iterator[tuple[ev.Event, int | None]]:
    for events, at_ms in playback:
        for event in events:
            if not isinstance(event, ev.Progress):
                yield _not_too_deep(event), at_ms


def trajectory(playback: MaskedPlayback) -> Json:
    """Each subagent is a trajectory of its own, named by the call that started it."""
    threads = _Threads(playback.meta.header.started_at if playback.meta.header else None)
    dispatch = dispatch_of(playback.file)
    if dispatch.is_file():
        threads.add(None, "user", 0, message=playback.mask(dispatch.read_text("utf-8", "replace")))
    for event, at_ms in _events(playback):
        threads.take(event, at_ms)
    result = playback.finish()
    has_spoken = any(step["source"] == "agent" and step["message"] for step in threads.steps[None])
    if result.text and not has_spoken:
        threads.add(None, "agent", None, message=result.text)
    if result.fail or not threads.steps[None]:
        said = f"failed: {result.fail.kind}: {result.fail.detail}" if result.fail else "no output"
        threads.add(None, "system", None, message=said)
    agent = {
        "name": result.engine or "unknown",
        "version": result.cli.version if result.cli else "unknown",
        "model_name": result.model_wire,
    }
    common = {"schema_version": ATIF_VERSION, "session_id": result.session_ref}
    subagents = [
        {**common, "agent": agent | {"model_name": None}, "trajectory_id": call, "steps": steps}
        for call, steps in threads.steps.items()
        if call is not None
    ]
    return {
        **common,
        "agent": agent,
        "steps": threads.steps[None],
        "final_metrics": _metrics(result, len(threads.steps[None])),
        "subagent_trajectories": subagents or None,
        "extra": {"fail": result.fail and result.fail.model_dump(mode="json")},
    }


class _Threads:
    def __init__(self, started_at: float | None) -> None:
        self.steps: dict[str | None, list[Json]] = {None: []}
        self._started_at = started_at
        self._calls: dict[str, Json] = {}  # the step that made each call

    def add(self, thread: str | None, source: str, at_ms: int | None, **fields: object) -> Json:
        steps = self.steps.setdefault(thread, [])
        step: Json = {"step_id": len(steps) + 1, "source": source, "message": "", **fields}
        if self._started_at is not None and at_ms is not None:
            moment = datetime.fromtimestamp(self._started_at + at_ms / 1000, UTC)
            step["timestamp"] = moment.isoformat(timespec="milliseconds")
        steps.append(step)
        return step

    def take(self, event: ev.Event, at_ms: int | None) -> None:
        match event:
            case ev.Thinking() if event.text:
                self.add(event.parent, "agent", at_ms, reasoning_content=event.text)
            case ev.Text():
                step = self._open_step(event.parent, at_ms, "message", "tool_calls")
                step["message"] = event.text
            case ev.ToolCall() if event.id not in self._calls:
                arguments = event.input if isinstance(event.input, dict) else {}
                call = {"tool_call_id": event.id, "function_name": event.name}
                step = self._calls[event.id] = self._open_step(event.parent, at_ms)
                step.setdefault("tool_calls", []).append({**call, "arguments": arguments})
            case ev.ToolResult() if event.id in self._calls:
                result: Json = {"source_call_id": event.id, "content": event.output}
                result["extra"] = {"is_error": event.is_error}
                if event.id in self.steps:
                    result["subagent_trajectory_ref"] = [{"trajectory_id": event.id}]
                step = self._calls[event.id]
                step.setdefault("observation", {"results": []})["results"].append(result)
            case _:
                said = alert(event)
                if said:
                    self.add(None, "system", at_ms, message=said)

    def _open_step(self, thread: str | None, at_ms: int | None, *without: str) -> Json:
        """Thought, words and calls of one reply make one step."""
        last = (self.steps.get(thread) or [{}])[-1]
        if last.get("source") == "agent" and not any(map(last.get, ("observation", *without))):
            return last
        return self.add(thread, "agent", at_ms)


def _metrics(result: TurnResult, steps: int) -> Json:
    metrics: Json = {"total_steps": steps, "total_cost_usd": result.cost_usd}
    usage = result.usage
    if usage:
        metrics["total_prompt_tokens"] = usage.total - usage.output
        metrics["total_completion_tokens"] = usage.output
        metrics["total_cached_tokens"] = usage.cache_read
        metrics["extra"] = {"cache_write_tokens": usage.cache_write, "basis": usage.basis}
    return metrics
