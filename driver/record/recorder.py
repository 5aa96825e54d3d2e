"""Stdout, stderr and the `.meta` rows, folded into a TurnResult. Live and replay both end here.

Nothing here raises for what a stream holds. If an adapter does, the turn is a failed one.
"""

from pathlib import Path

from driver.record import output
from driver.record.decoder import Decoder
from driver.record.fold import MAX_ENTRIES, Fold
from driver.record.meta import Meta, SchemaVerdict
from driver.record.result import Cli, Failure, QuotaWindow, Ruling, Stream, TurnResult
from driver.record.spending import add_spending
from driver.record.verdict import ending_of, verdict
from driver.secrets import mask_found, masked_start
from engines.events import Denied, Event, FailKind, NextRun, Result

STDERR_TAIL_BYTES = 4096
ERROR_TEXT_CHARS = 300
DETAIL_CHARS = 500
NOT_RECOGNISED = "nothing in this file is recognised as the JSON stream of a known engine"


class Recorder:
    """Takes a stream in pieces of any size, and gives its record at the end."""

    def __init__(self, decoder: Decoder, fault: str | None = None) -> None:
        self.decoder = decoder
        self.fold = Fold()
        self.fault = fault  # why the rest of the stream was not read
        self._may_hold_more = decoder.name is None  # someone else's file
        self._runs = 1
        self._first_byte_ms: int | None = None
        self._latest_ms: int | None = None

    def feed(self, chunk: bytes, at_ms: int | None) -> list[Event]:
        """The events that this piece completes. `at_ms` is when it arrived, if that is known."""
        if self._first_byte_ms is None:
            self._first_byte_ms = at_ms
        if at_ms is not None:
            self._latest_ms = at_ms
        return self._read(chunk, at_ms)

    def close(self, wall_s: float | None) -> list[Event]:
        """Reads a last line that has no newline."""
        return self._read(None, _milliseconds(wall_s))

    def result(self, meta: Meta, file: Path, size: int, stderr: bytes | None) -> TurnResult:
        """The record. Where `meta` has no verdict on the schema, this reaches one and adds it."""
        stream = Stream(
            file=file,
            present=True,
            bytes=size,
            reason=meta.footer.not_kept if meta.footer else None,
            bad_lines=self.decoder.bad_lines,
            unknown_events=self.fold.unknown_events,
        )
        if self.decoder.name is None:
            stream.reason = self.fault or NOT_RECOGNISED
            fail = Failure(kind=FailKind.NO_RESULT, detail=stream.reason)
            return TurnResult(fail=fail, stream=stream)
        if self._runs > 1:
            stream.reason = f"the file holds {self._runs} runs, and this is the record of the last"
        tail = None if stderr is None else stderr[-STDERR_TAIL_BYTES:].decode(errors="replace")
        failure = self._verdict(meta, mask_found(tail or "", meta.secrets))
        result = TurnResult(fail=failure, engine=self.decoder.name, stream=stream)
        _add_launch_and_exit(result, meta)
        if meta.changed:
            patch = file.with_suffix(".patch")  # wherever the two have been moved
            result.changes = meta.changed.changes.record(Path()).model_copy(update={"patch": patch})
        if meta.footer is None or meta.footer.spawned:
            result.stderr_tail = tail
            self._add_work(result, meta)
            self._add_ending(result, meta)
        if result.fail:
            result.fail.detail = masked_start(result.fail.detail, meta.secrets, DETAIL_CHARS)
        return result

    def _read(self, chunk: bytes | None, at_ms: int | None) -> list[Event]:
        if self.fault:
            return []
        try:
            events = self.decoder.close() if chunk is None else self.decoder.feed(chunk)
            counted = self._of_the_last_run(events) if self._may_hold_more else events
            self.fold.add(counted, at_ms)
        except Exception as error:
            self.fault = unreadable(error)
            return []
        return events

    def _of_the_last_run(self, events: list[Event]) -> list[Event]:
        starts = [index for index, event in enumerate(events) if type(event) is NextRun]
        if starts:
            self.fold, self._runs = Fold(), self._runs + len(starts)
        return events[starts[-1] :] if starts else events

    def _verdict(self, meta: Meta, stderr: str) -> Failure | None:
        stopped = meta.footer and meta.footer.stop
        if self.fault and not stopped:
            return Failure(kind=FailKind.ERROR, detail=self.fault)
        try:
            return verdict(self.fold, meta, self.decoder.engine, stderr)
        except Exception as error:
            return Failure(kind=FailKind.ERROR, detail=unreadable(error))

    def _add_work(self, result: TurnResult, meta: Meta) -> None:
        fold = self.fold
        result.session = fold.session()
        result.session_ref = fold.session_ref
        if fold.grant_replaced and result.write_boundary == "enforced":
            said = masked_start(fold.grant_replaced, meta.secrets, ERROR_TEXT_CHARS)
            result.write_boundary = "partial"
            result.write_boundary_reason = f"a policy replaced the grant: {said}"
        result.model_wire = fold.models[-1] if fold.models else None
        result.first_byte_ms = self._first_byte_ms
        add_spending(result, fold, meta)
        end_ms = _milliseconds(result.wall_s) or self._latest_ms
        self._add_rulings_and_quota(result, meta)
        fold.tools.fill_in(result, self.decoder.engine.capabilities.shows_reads, end_ms)
        if meta.header is None and fold.holds_only_an_ending and not result.tool_calls:
            result.tool_calls = result.command_tool_calls = result.writes_failed = None
            result.tool_errors = result.reads = result.reads_truncated = None

    def _add_rulings_and_quota(self, result: TurnResult, meta: Meta) -> None:
        denied = [row for row in meta.rulings if row.ruling == "denied"]
        for row in denied:  # of which one CLI prints nothing, and the other is not counted twice
            self.fold.tools.denied(Denied(row.id), None)
        left_out = set(map(id, denied[MAX_ENTRIES:]))
        kept = [row for row in meta.rulings if id(row) not in left_out]
        result.rulings = [Ruling.model_validate(row, from_attributes=True) for row in kept]
        windows = self.fold.quota or meta.facts.quota
        result.quota = [
            QuotaWindow.model_validate(w, from_attributes=True) for w in windows
        ] or None

    def _add_ending(self, result: TurnResult, meta: Meta) -> None:
        ending = ending_of(self.fold, meta.footer)
        last = ending or self.fold.last
        if last and last.error:
            result.error_text = masked_start(last.error, meta.secrets, ERROR_TEXT_CHARS)
        if ending is None:
            return
        result.text = ending.text
        result.provider_wire = ending.provider
        result.stop_reason = ending.stop_reason
        result.terminal_reason = ending.terminal_reason
        result.api_error_status = ending.status
        if result.fail is None:
            try:
                result.output = _structured_value(ending, meta)
            except output.BadOutput as bad:
                result.fail = Failure(kind=FailKind.BAD_OUTPUT, detail=str(bad))


def unreadable(error: Exception) -> str:
    """The words for an adapter's fault, which must not pass for a success."""
    return f"the stream could not be read: {error!r}"


def _add_launch_and_exit(result: TurnResult, meta: Meta) -> None:
    header, footer = meta.header, meta.footer
    if header:
        result.label = header.label
        result.attempt = header.attempt
        result.repair = header.repair
        result.cli = Cli(**header.cli)
        result.billing = header.billing
        result.write_boundary = header.write_boundary
        result.write_boundary_reason = header.write_boundary_reason
    if footer:
        result.code = footer.code
        result.killed = footer.killed
        result.wall_s = footer.wall_s
        result.leaked_processes = footer.leaked
        result.refused_hosts = footer.refused_hosts
        result.overwritten = footer.overwritten


def _structured_value(ending: Result, meta: Meta) -> object:
    schema = meta.header.request.get("output_schema") if meta.header else None
    if schema is None:
        return None if output.too_deep(ending.output) else ending.output
    value = output.value_of(ending.output, ending.text)
    if meta.schema is None:
        why = output.violation(schema, value)
        meta.schema = SchemaVerdict(why and masked_start(why, meta.secrets, DETAIL_CHARS))
    if meta.schema.violation:
        raise output.BadOutput(meta.schema.violation)
    return value


def _milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1000)
