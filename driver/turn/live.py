"""A turn while it runs: each read goes to the sink first, then to the fold and the watchdog.

Once the attempt has its files it must get a result and a row. So the steps that end it wait out a
shortage of descriptors, and one that fails even then costs only its own part of the record.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple, TypeVar

from driver.accounts.cli_files import HomeFiles
from driver.accounts.quota import remember_quota
from driver.events import Listener, OnEvent
from driver.git_layout import root_of
from driver.process.blocking import finish_despite_cancellation, wait_despite_cancellation
from driver.process.leftovers import Leftovers
from driver.process.supervisor import CANCELLED, Exit, Watcher, supervise
from driver.process.table import Identity
from driver.process.watchdog import Alarm
from driver.record.base import remember_class
from driver.record.decoder import Decoder
from driver.record.meta import Footer, Mark, Meta, SideFacts, Spawned
from driver.record.recorder import Recorder, unreadable
from driver.record.result import TurnResult
from driver.record.verdict import broken_terms
from driver.secrets import mask_found
from driver.shortage import patiently, shared_patience, shortage_in
from driver.store import journal, sessions
from driver.store.rows import TurnRow
from driver.store.sink import Sink
from driver.turn.calls.hook import Hook
from driver.turn.plan import Plan
from driver.turn.sandbox_watch import SandboxWatch
from driver.workspace.changes import MAX_UNSAVED_NAMED
from driver.workspace.tracker import Tracker
from engines.contract import Facts
from engines.events import Event, FailKind, Progress
from engines.request import ConfigError

T = TypeVar("T")
MAX_STREAM_BYTES = 2 * 1024**3

log = logging.getLogger("driver")


class EndedTurn(NamedTuple):
    """A turn's record, and its journal row if that could be written."""

    result: TurnResult
    row: TurnRow | None


def _or_none(step: Callable[..., T], *args: object) -> T | None:
    """Whatever goes wrong in a step that looks at the user's files, the attempt gets its row."""
    try:
        return step(*args)
    except Exception:
        log.exception("a part of the turn's record could not be made")
        return None


class LiveTurn(Watcher):
    """Watches one process for the supervisor, and makes its record."""

    def __init__(
        self,
        plan: Plan,
        sink: Sink,
        leftovers: Leftovers,
        on_event: OnEvent | None,
        on_spawn: Callable[[], None],
        approved: str | None = None,
    ) -> None:
        """`approved` is the digest of a call that a person has allowed once."""
        self._on_spawn = on_spawn
        self._plan, self._sink, self._leftovers = plan, sink, leftovers
        self._listener = Listener(on_event)
        self._recorder = Recorder(Decoder({plan.header.engine: plan.engine}, plan.header.engine))
        self._recorder.decoder.wants_output = on_event is not None
        self._meta = Meta(plan.header)
        self._hook = Hook(plan, approved, self._meta, sink) if plan.request.needs_a_hook else None
        self._received = 0
        self._result: TurnResult | None = None
        self._stop: Alarm | None = None
        self._sandbox: SandboxWatch | None = None
        self._tracker = Tracker(plan.cwd, plan.folder, sink.path)

    async def run(self, on_end: Callable[[TurnResult], object]) -> EndedTurn:
        """Runs the process and journals it. A cancellation is raised only after that."""
        with closing(self._tracker), shared_patience():
            try:
                return await self._run()
            finally:
                if self._result:
                    on_end(self._result)

    async def _run(self) -> EndedTurn:
        plan = self._plan
        cancellation = await self._begin_tracking()
        if cancellation:
            ended = Exit(stop=CANCELLED, killed=True, cancellation=cancellation)
        elif plan.lost_session:
            ended = Exit(stop=Alarm(0, FailKind.SESSION_LOST, plan.lost_session))
        else:
            if plan.request.resume:
                sessions.forget(plan.folder, plan.request.resume)
            ended = await self._supervise()
        self._tell(self._recorder.close(round(ended.wall_s, 3)))
        turn = await finish_despite_cancellation(self._finish, ended)
        if ended.cancellation:
            raise ended.cancellation
        return turn

    def spawned(self, leader: Identity) -> None:
        self._meta.leader = leader
        self._sink.note(Spawned(leader))
        self._on_spawn()

    def stdout(self, chunk: bytes, now: float, awake: float) -> None:
        room = MAX_STREAM_BYTES - self._received
        if len(chunk) > room:
            chunk = chunk[:room]
            detail = f"the stream passed its limit of {MAX_STREAM_BYTES:,} bytes"
            self._stop = Alarm(0, FailKind.OVERFLOW, detail)
        if not chunk:
            return
        self._sink.stdout(chunk)
        is_first = self._received == 0
        self._received += len(chunk)
        at_ms = round(now * 1000)
        events = self._recorder.feed(chunk, at_ms)
        if self._recorder.fault:
            self._stop = Alarm(0, FailKind.ERROR, self._recorder.fault)
        self._plan.watchdog.observe(events, awake)
        if self._hook:
            self._hook.observe(events)
        if is_first or not all(isinstance(event, Progress) for event in events):
            self._sink.note(Mark(self._received, at_ms))
            self._stop = self._stop or self._broken_terms()
            if self._sandbox:
                self._sandbox.observe(events)
            self._tell(events)

    def stderr(self, chunk: bytes) -> None:
        self._sink.stderr(chunk)

    def alarm(self) -> Alarm:
        self._stop = self._stop or (self._hook.stop if self._hook else None)
        return self._stop or self._plan.watchdog.alarm()

    async def _begin_tracking(self) -> asyncio.CancelledError | None:
        """Returns a cancellation that came meanwhile, since the attempt still needs its row."""
        request = self._plan.request
        by_default = request.access != "read" and root_of(self._plan.cwd) is not None
        if not (by_default if request.track_changes is None else request.track_changes):
            return None

        def begin() -> None:
            row = _or_none(self._tracker.begin, bool(request.track_changes))
            if row:
                self._meta.tracking = row
                self._sink.note(row)

        try:
            await finish_despite_cancellation(begin)
        except asyncio.CancelledError as cancellation:
            return cancellation
        return None

    async def _supervise(self) -> Exit:
        plan = self._plan
        if plan.sandbox_probe is None:
            return await self._run_the_cli()
        self._sandbox = SandboxWatch(plan.engine, plan.sandbox_probe, self._facts)
        watching = asyncio.create_task(self._stop_for_a_dead_sandbox(self._sandbox))
        try:
            ended = await self._run_the_cli()
            if not (ended.cancellation and ended.stop and ended.stop.kind):
                # Finished work is kept even if it is cancelled now, so it needs this last look.
                self._sandbox.turn_ended()
                ended.cancellation = await wait_despite_cancellation(watching) or ended.cancellation
            if watching.cancelled():  # The loop is closing, so the turn cannot be vouched for.
                ended.stop, ended.killed = CANCELLED, True
        finally:
            watching.cancel()
            # Its probe is a process too, and must not outlive the turn.
            late = await wait_despite_cancellation(watching)
        ended.cancellation = ended.cancellation or late
        return ended

    async def _run_the_cli(self) -> Exit:
        plan, hook = self._plan, self._hook
        if hook is None:
            return await supervise(plan.program, self, plan.header.marker)
        with hook.listening():
            if hook.stop:
                return Exit(stop=hook.stop)
            return await supervise(plan.program, self, plan.header.marker, hook.talk)

    async def _stop_for_a_dead_sandbox(self, sandbox: SandboxWatch) -> None:
        problem = await sandbox.problem()
        if problem:
            self._stop = Alarm(0, FailKind.CANNOT_START, problem)

    def _broken_terms(self) -> Alarm | None:
        try:
            broken = broken_terms(self._recorder.fold, self._plan.header, self._plan.engine)
        except Exception as error:
            return Alarm(0, FailKind.ERROR, unreadable(error))
        # With no kind: the verdict finds it again in the stream, as a replay must.
        return Alarm(0, None, broken.detail) if broken else None

    def _facts(self) -> Facts:
        header, ref = self._plan.header, self._recorder.fold.session_ref
        if ref is None:
            return Facts()
        files = HomeFiles(header.cli_home)
        try:
            return patiently(self._plan.engine.facts, ref, header.started_at, files)
        except Exception as error:
            if shortage_in(error) is None:
                self._stop = Alarm(0, FailKind.ERROR, unreadable(error))
            return Facts()

    def _finish(self, ended: Exit) -> EndedTurn:
        """Completes the attempt's files and journals it. It reads files, so it runs in a thread."""
        sink, meta = self._sink, self._meta
        if self._recorder.fold.session_ref:
            meta.facts = self._facts()
            sink.note(SideFacts(meta.facts))
        sandbox = self._plan.sandbox
        # This comes before the snapshot, for which a placeholder would be a change.
        overwritten = _or_none(sandbox.clear, sink.path.stem, self._leftovers)
        meta.changed = _or_none(self._tracker.finish)
        if meta.changed:
            sink.note(meta.changed)
        sink.end_stderr()
        # A process can leave before it is stopped.
        stop = self._stop if self._stop and self._stop.kind else ended.stop
        meta.footer = Footer(
            spawned=meta.leader is not None,
            code=ended.code,
            killed=ended.killed,
            wall_s=round(ended.wall_s, 3),
            leaked=ended.leaked,
            stop=stop.kind if stop else None,
            stop_detail=mask_found(stop.detail, self._plan.header.secrets) if stop else None,
            not_kept=sink.not_kept(),
            refused_hosts=mask_found(
                sandbox.proxy.refused if sandbox.proxy else None, meta.secrets
            ),
            overwritten=overwritten and overwritten[:MAX_UNSAVED_NAMED],
        )
        sink.note(meta.footer)
        meta.footer.not_kept = sink.not_kept()
        result = self._recorder.result(meta, sink.path, sink.size, sink.stderr_end)
        remember_class(result, self._plan.request.output_schema)
        self._result = result
        if meta.schema:
            sink.note(meta.schema)
        return EndedTurn(result, self._journal(result))

    def _journal(self, result: TurnResult) -> TurnRow | None:
        folder, header = self._plan.folder, self._plan.header
        total = self._recorder.fold.session_total()
        span = self._meta.changed.span if self._meta.changed else None
        extras = journal.TurnExtras(self._sink.sha256.hexdigest(), total, span)
        try:
            patiently(self._sink.put_back, folder)
            row = journal.append_turn(folder, result, header, extras, self._sink.journal)
        except (OSError, ConfigError) as error:
            lost = (result.stream.reason, f"the journal row was not kept: {error}")
            result.stream.reason = "; ".join(filter(None, lost))
            result.stream.present = self._sink.path.exists()
            return None
        if row.quota:
            remember_quota(header.cli_home, row.quota)
        if result.session_ref:
            sessions.remember(folder, result.session_ref, header, total)
        return row

    def _tell(self, events: list[Event]) -> None:
        if self._listener.on_event:
            for event in events:
                self._listener.tell(event)
