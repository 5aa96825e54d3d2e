"""Stdout, stderr and the `.meta` rows, folded into a TurnResult. Live and replay both end here."""

from pathlib import Path
from typing import Any

from driver.record.decoder import Decoder
from driver.record.fold import Fold
from driver.record.meta import Meta
from driver.record.output import BadOutput, too_deep, validated
from driver.record.result import Failure, Stream, TurnResult
from driver.record.spending import spending
from driver.record.verdict import ending_of, failure, verdict
from engines.events import Event, FailKind

STDERR_TAIL_BYTES = 4096
NOT_RECOGNISED = "nothing in this file is recognised as the JSON stream of a known engine"


class Recorder:
    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder
        self.fold = Fold()
        self._first_byte_ms: int | None = None
        self._latest_ms: int | None = None

    def feed(self, chunk: bytes, at_ms: int | None) -> list[Event]:
        if self._first_byte_ms is None:
            self._first_byte_ms = at_ms
        self._latest_ms = self._latest_ms if at_ms is None else at_ms
        events = self.decoder.feed(chunk)
        self.fold.add(events, at_ms)
        return events

    def close(self, wall_s: float | None) -> list[Event]:
        """Reads a last line that has no newline."""
        events = self.decoder.close()
        self.fold.add(events, None if wall_s is None else round(wall_s * 1000))
        return events

    def result(self, meta: Meta, file: Path, size: int, stderr: bytes | None) -> TurnResult:
        fold, header, footer = self.fold, meta.header, meta.footer
        tail = None if stderr is None else stderr[-STDERR_TAIL_BYTES:].decode(errors="replace")
        stream = Stream(
            file=file,
            present=True,
            bytes=size,
            reason=footer.not_kept if footer else None,
            bad_lines=self.decoder.bad_lines,
            unknown_events=fold.unknown_events,
        )
        if self.decoder.name is None:
            stream.reason = NOT_RECOGNISED
            return TurnResult(fail=failure(FailKind.NO_RESULT, NOT_RECOGNISED), stream=stream)
        fields: dict[str, Any] = {"engine": self.decoder.name, "stream": stream}
        if header:
            names = ("label", "attempt", "repair", "cli", "billing", "write_boundary")
            fields |= {name: getattr(header, name) for name in names}
        if footer:
            fields |= {"code": footer.code, "killed": footer.killed, "wall_s": footer.wall_s}
            fields["leaked_processes"] = footer.leaked
        fail = verdict(fold, meta, self.decoder.engine, tail or "")
        if footer and not footer.spawned:
            return TurnResult(fail=fail, **fields)
        wall_ms = round(footer.wall_s * 1000) if footer and footer.wall_s is not None else None
        return TurnResult(
            **fields,
            **self._ending(meta, fail),
            **spending(fold, meta),
            **fold.tools.fields(self.decoder.engine.shows_reads, wall_ms or self._latest_ms),
            session=fold.session(),
            session_ref=fold.session_ref,
            model_wire=fold.models[-1] if fold.models else None,
            first_byte_ms=self._first_byte_ms,
            stderr_tail=tail,
        )

    def _ending(self, meta: Meta, fail: Failure | None) -> dict[str, Any]:
        ending = ending_of(self.fold, meta.footer)
        if ending is None:
            said = self.fold.last.error if self.fold.last else None
            return {"fail": fail, "error_text": said[:300] if said else None}
        schema = meta.header.request.get("output_schema") if meta.header else None
        output = None if fail or too_deep(ending.output) else ending.output
        if fail is None and schema is not None:
            try:
                output = validated(schema, ending.output, ending.text)
            except BadOutput as bad:
                output, fail = None, failure(FailKind.BAD_OUTPUT, str(bad))
        return {
            "fail": fail,
            "text": ending.text,
            "output": output,
            "provider_wire": ending.provider,
            "stop_reason": ending.stop_reason,
            "terminal_reason": ending.terminal_reason,
            "api_error_status": ending.status,
            "error_text": ending.error[:300] if ending.error else None,
        }
