"""A turn while it runs: each read goes to the sink first, then to the fold and the watchdog."""

import logging
from collections.abc import Callable

from driver.plan import Plan
from driver.process.supervisor import Exit
from driver.process.table import Identity
from driver.process.watchdog import Alarm
from driver.record.decoder import Decoder
from driver.record.meta import Footer, Mark, Meta, SideFacts, Spawned
from driver.record.recorder import Recorder
from driver.record.result import TurnResult
from driver.record.verdict import broken_terms
from driver.setup.sidefiles import HomeFiles
from driver.store import journal
from driver.store.sink import Sink
from engines.events import PROGRESS, Event, FailKind
from engines.request import ConfigError

MAX_STREAM_BYTES = 2 * 1024**3
OnEvent = Callable[[Event], object]

log = logging.getLogger("driver")


class LiveTurn:
    def __init__(self, plan: Plan, sink: Sink, on_event: OnEvent | None) -> None:
        self._plan, self._sink, self._on_event = plan, sink, on_event
        self._recorder = Recorder(Decoder({plan.header.engine: plan.engine}, plan.header.engine))
        self._recorder.decoder.wants_output = on_event is not None
        self._meta = Meta(plan.header)
        self._received = 0
        self._stop: Alarm | None = None
        self._callback_failed = False

    def spawned(self, leader: Identity) -> None:
        self._meta.leader = leader
        self._sink.note(Spawned(leader))

    def stdout(self, chunk: bytes, now: float) -> None:
        if len(chunk) > (room := MAX_STREAM_BYTES - self._received):
            detail = f"the stream passed its limit of {MAX_STREAM_BYTES:,} bytes"
            chunk, self._stop = chunk[:room], Alarm(0, FailKind.OVERFLOW, detail)
        if not chunk:
            return
        self._sink.stdout(chunk)
        first, at_ms = not self._received, round(now * 1000)
        self._received += len(chunk)
        try:
            events = self._recorder.feed(chunk, at_ms)
        except Exception as error:  # an adapter's fault must not pass for a success
            self._stop = Alarm(0, FailKind.ERROR, f"the stream could not be read: {error!r}")
            return
        self._plan.watchdog.observe(events, now)
        if first or any(event is not PROGRESS for event in events):
            self._sink.note(Mark(self._received, at_ms))
            if broken := broken_terms(self._recorder.fold, self._plan.header, self._plan.engine):
                self._stop = self._stop or Alarm(0, None, broken.detail)
            self._tell(events)

    def stderr(self, chunk: bytes) -> None:
        self._sink.stderr(chunk)

    def alarm(self) -> Alarm:
        return self._stop or self._plan.watchdog.alarm()

    def finish(self, ended: Exit) -> TurnResult:
        """Completes the attempt's files, and journals it."""
        header, sink, meta, fold = self._plan.header, self._sink, self._meta, self._recorder.fold
        wall_s = round(ended.wall_s, 3)
        self._tell(self._recorder.close(wall_s))
        if fold.session_ref:
            files = HomeFiles(header.cli_home)
            meta.facts = self._plan.engine.facts(fold.session_ref, header.started_at, files)
            sink.note(SideFacts(meta.facts))
        sink.end_stderr()
        # A process can overflow and leave before it is stopped.
        stop = self._stop if self._stop and self._stop.kind else ended.stop
        meta.footer = Footer(
            spawned=meta.leader is not None,
            code=ended.code,
            killed=ended.killed,
            wall_s=wall_s,
            leaked=ended.leaked,
            stop=stop.kind if stop else None,
            stop_detail=stop.detail if stop else None,
            not_kept=sink.not_kept(),
        )
        sink.note(meta.footer)
        meta.footer.not_kept = sink.not_kept()
        result = self._recorder.result(meta, sink.path, sink.size, sink.stderr_end)
        self._journal(result)
        return result

    def _journal(self, result: TurnResult) -> None:
        folder, header = self._plan.folder, self._plan.header
        total = self._recorder.fold.session_total()
        row = journal.turn_fields(folder, result, header, self._sink.sha256.hexdigest(), total)
        try:
            self._sink.put_back(folder)
            journal.append(folder.journal(header.label), "turn", row)
        except (OSError, ConfigError) as error:
            lost = (result.stream.reason, f"the journal row was not kept: {error}")
            result.stream.reason = "; ".join(filter(None, lost))
            result.stream.present = self._sink.path.exists()

    def _tell(self, events: list[Event]) -> None:
        if self._on_event is None:
            return
        for event in events:
            try:
                if event is not PROGRESS:
                    self._on_event(event)
            except Exception:
                if not self._callback_failed:
                    log.exception("on_event failed; the turn goes on")
                self._callback_failed = True
