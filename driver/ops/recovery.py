"""Giving a row to each attempt whose driver died before it could write one."""

import time
from contextlib import suppress
from pathlib import Path

from driver.accounts.cli_files import HomeFiles
from driver.config import adapters
from driver.process import table
from driver.process.tree import Tree
from driver.record.meta import Footer, Header, Meta, SideFacts, read_meta
from driver.record.replay import Playback, replay
from driver.store import journal
from driver.store.folder import RunFolder, sha256_of
from driver.store.rows import TurnRow
from driver.store.sink import is_running
from driver.workspace.tracker import Tracker
from engines.contract import Facts


def recover(folder: RunFolder, known: list[TurnRow]) -> list[TurnRow]:
    """Returns the new rows. `known` are those that it has. It blocks; hold the folder first."""
    rows = []
    for stream in journal.streams_without_row(folder, known):
        meta = read_meta(stream)
        if meta.header is None or is_running(stream):
            continue
        tree = tree_of(stream, meta)
        for pause in tree.stop() if tree else ():  # its guardian may not be done, or be dead too
            time.sleep(pause)
        if not _has_row(folder, stream, meta.header):  # it may have ended since the listing
            rows.append(_record(folder, stream, meta, meta.header))
    return rows


def tree_of(stream: Path, meta: Meta) -> Tree | None:
    """The attempt's processes. None where they are another machine's, or another folder's."""
    header = meta.header
    if header is None or header.machine != table.machine() or _runs_elsewhere(stream, meta):
        return None
    return Tree(header.marker, meta.leader)


def _runs_elsewhere(stream: Path, meta: Meta) -> bool:
    """A driver that is alive holds its attempts' locks. Where it does not, this is a copy."""
    header = meta.header
    if header is None or meta.footer or header.machine != table.machine():
        return False
    return table.is_alive(header.driver) and not is_running(stream)


def _has_row(folder: RunFolder, stream: Path, header: Header) -> bool:
    rows = journal.read(folder.journal(header.label)).rows
    name = folder.relative(stream)
    return any(isinstance(row, TurnRow) and row.stream.file == name for row in rows)


def _record(folder: RunFolder, stream: Path, meta: Meta, header: Header) -> TurnRow:
    runs_elsewhere = _runs_elsewhere(stream, meta)
    if meta.footer is None:
        side = stream.with_suffix(".meta")
        journal.append(side, SideFacts(_facts(stream, header)))
        if meta.tracking and meta.changed is None and not runs_elsewhere:
            changed = Tracker.finish_for_a_dead_driver(meta.tracking, folder, stream)
            if changed:
                journal.append(side, changed)
        journal.append(side, Footer(cut_off=True))
    playback = Playback(stream)
    result = playback.finish()
    extras = journal.TurnExtras(
        stream_sha256=sha256_of(stream),
        session_total=playback.recorder.fold.session_total(),
        span=playback.meta.changed.span if playback.meta.changed else None,
        cut_off=True,
        seen_s=round(max(0, stream.stat().st_mtime - header.started_at), 3),
        runs_elsewhere=runs_elsewhere,
        never_spawned=not (meta.leader or meta.tracking or result.stream.bytes),
    )
    return journal.append_turn(folder, result, header, extras)


def _facts(stream: Path, header: Header) -> Facts:
    engine = adapters().get(header.engine)
    ref = replay(stream).session_ref
    if engine and ref:
        with suppress(Exception):  # an adapter's fault must not keep later runs out of the folder
            return engine.facts(ref, header.started_at, HomeFiles(header.cli_home))
    return Facts()
