"""What the events of one turn add up to. Does no I/O and passes no verdict."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from driver.record.result import CutEntry, RefusalEntry, ResultEntry, Session, SwapEntry
from driver.record.tools import ToolTally
from engines import events as ev

MAX_ENTRIES = 100
_MAX_MODELS = 20
_NOT_RECORDED = {ev.Progress, ev.Drafting, ev.Text, ev.Thinking, ev.CallAsked}


class Fold:
    """The facts so far, in bounded memory however long the stream is."""

    def __init__(self) -> None:
        self.tools = ToolTally()
        self.unknown_events = 0
        self.starts = 0
        self.session_ref: str | None = None
        self.other_session: str | None = None
        self.servers_down: tuple[str, ...] = ()
        self.models: list[str] = []  # that served the main thread, the latest last
        self.swap: ev.Swap | None = None  # the first, or the first made for policy
        self.grant_replaced: str | None = None  # in the CLI's words
        self.quota: tuple[ev.Window, ...] = ()
        self.streamed: ev.Tokens | None = None
        self.last: ev.Result | None = None  # final or not
        self.last_final: ev.Result | None = None
        self.before_interrupt: ev.Result | None = None  # the last that no signal caused
        self.went_on = False  # work began again after `last_final`
        self._results: list[ResultEntry] = []
        self._cuts: list[CutEntry] = []
        self._refusals: list[RefusalEntry] = []
        self._swaps: list[SwapEntry] = []
        self._dropped: Counter[str] = Counter()
        self._safety_stops: int | None = None
        self._refusal_stops = self._retries = 0
        # Most events are about tools, so these are looked up and not matched one by one.
        self._tool_handlers: dict[type, Callable[[Any, int | None], None]] = {
            ev.ToolResult: self.tools.result,
            ev.Denied: self.tools.denied,
            ev.ToolCall: self._call,
        }

    def add(self, events: list[ev.Event], at_ms: int | None) -> None:
        """Takes the events of one read, and the time at which it came."""
        for event in events:
            handle = self._tool_handlers.get(type(event))
            if handle:
                handle(event, at_ms)
            elif type(event) is ev.Streamed:
                self.streamed = event.tokens
            elif type(event) not in _NOT_RECORDED:
                self._note(event, at_ms)

    def session(self) -> Session:
        """The record of what happened on the way."""
        troubles = (self._cuts, self._refusals, self._swaps, self._refusal_stops)
        had_error = any(result.is_error for result in self._results)
        return Session(
            interrupted=had_error or any(troubles) or bool(self._safety_stops),
            starts=self.starts,
            results=self._results,
            classifier_cuts=self._cuts,
            safety_stops=self._safety_stops,
            refusals=self._refusals,
            refusal_stops=self._refusal_stops,
            model_swaps=self._swaps,
            api_retries=self._retries,
            dropped=dict(self._dropped),
        )

    @property
    def holds_only_an_ending(self) -> bool:
        """As what `--output-format json` prints does, so that no tool call could be seen."""
        return self.last_final is not None and not (self.starts or self.models or self.streamed)

    def session_total(self) -> ev.Spend | None:
        """The running total as the turn ended, which the next resume must subtract."""
        return self.last_final.running if self.last_final and not self.went_on else None

    def _call(self, call: ev.ToolCall, at_ms: int | None) -> None:
        self.went_on = True
        self.tools.call(call, at_ms)

    def _note(self, event: ev.Event, at_ms: int | None) -> None:
        match event:
            case ev.Unknown():
                self.unknown_events += 1
            case ev.SessionNamed():
                self.session_ref = self.session_ref or event.ref
                if event.ref != self.session_ref:
                    self.other_session = event.ref
            case ev.Started():
                if not self.starts:
                    self.servers_down = event.servers_down
                self.starts += 1
                self.went_on = True
            case ev.Served():
                others = [model for model in self.models if model != event.model]
                self.models = [*others[:_MAX_MODELS], event.model]
            case ev.Result():
                self._result(event, at_ms)
            case ev.GrantReplaced():
                self.grant_replaced = event.text
            case ev.QuotaSeen():
                self.quota = event.windows
            case ev.Retry():
                self._retries += 1
            case ev.RefusalStop():
                self._refusal_stops += 1
            case ev.Cut():
                cut = CutEntry(at_ms=at_ms, synthetic=event.synthetic)
                self._keep("classifier_cuts", self._cuts, cut)
            case ev.Refusal():
                refusal = RefusalEntry(at_ms=at_ms, category=event.category, model=event.model)
                self._keep("refusals", self._refusals, refusal)
            case ev.Swap(from_model=old, to_model=new, cause=cause):
                swap = SwapEntry(at_ms=at_ms, from_model=old, to_model=new, cause=cause)
                self._keep("model_swaps", self._swaps, swap)
                if self.swap is None or (event.for_policy and not self.swap.for_policy):
                    self.swap = event

    def _keep(self, name: str, entries: list[Any], entry: object) -> None:
        if len(entries) < MAX_ENTRIES:
            entries.append(entry)
        else:
            self._dropped[name] += 1

    def _result(self, result: ev.Result, at_ms: int | None) -> None:
        self.last = result
        if result.final:
            self.last_final, self.went_on = result, False
            if result.fail is not ev.FailKind.CANCELLED:
                self.before_interrupt = result
        if result.safety_stops is not None:
            self._safety_stops = max(result.safety_stops, self._safety_stops or 0)
        entry = ResultEntry(
            at_ms=at_ms,
            index=len(self._results) + self._dropped["results"],
            subtype=result.subtype,
            is_error=result.fail is not None,
            stop_reason=result.stop_reason,
            terminal_reason=result.terminal_reason,
            origin=result.origin,
        )
        if len(self._results) == MAX_ENTRIES:  # a success makes way before an error does
            successes = (kept for kept in reversed(self._results) if not kept.is_error)
            self._results.remove(next(successes, self._results[-1]))
            self._dropped["results"] += 1
        self._results.append(entry)
