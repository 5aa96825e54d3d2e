"""Giving a row to each attempt whose driver died before it could write one.

Several runs may share the folder, and each mends whatever it finds. They take turns under one lock,
so that no attempt gets two rows. Everything here blocks.
"""

import os
from contextlib import suppress
from pathlib import Path

from driver.accounts.cli_files import HomeFiles
from driver.config import adapters
from driver.process import table
from driver.process.tree import Tree, stop_all
from driver.record.meta import Footer, Header, Meta, SideFacts, read_meta
from driver.record.replay import Playback, replay
from driver.runs.history import RunHistory, StageJournal
from driver.store import journal
from driver.store.folder import RunFolder, safe_name, sha256_of
from driver.store.lock import exclusive
from driver.store.rows import TurnRow
from driver.store.sink import is_running
from driver.workspace.tracker import Tracker
from engines.contract import Facts

_LONGEST_WAIT_S = 600.0


def recover(history: RunHistory, own: list[StageJournal]) -> list[TurnRow]:
    """Returns the rows that the `own` journals have gained. Raises OSError."""
    folder, streams = history.folder, _maybe_cut_off(history.folder, own)
    if not streams:
        return []
    labels = set()
    with exclusive(folder.root / "recovery.lock", _LONGEST_WAIT_S):
        for stream in streams:
            meta = read_meta(stream)
            if meta.header is None or is_running(stream):
                continue
            labels.add(meta.header.label)
            if _has_row(folder, stream, meta.header):
                continue
            tree = tree_of(stream, meta)
            if tree:  # Its guardian may not be done, or be dead too.
                stop_all([tree])
            _record(folder, stream, meta, meta.header)
    return [turn for label in sorted(labels) for turn in history.catch_up(label)]


def _maybe_cut_off(folder: RunFolder, own: list[StageJournal]) -> list[Path]:
    """Other runs' journals are not opened. A row is written last, so their times tell enough."""
    names = {safe_name(each.label) for each in own}
    journalled = {turn.stream.file for each in own for turn in each.turns}
    found = []
    for stem in folder.stems():
        stream = f"{folder.streams}/{stem}.jsonl"
        if stem.name in names:
            may_lack_a_row = folder.relative(Path(stream)) not in journalled
        else:
            may_lack_a_row = _written_at(stream) > _written_at(f"{folder.root}/{stem.name}.jsonl")
        if may_lack_a_row:
            found.append(Path(stream))
    return found


def _written_at(file: str) -> int:
    with suppress(FileNotFoundError):
        return os.stat(file).st_mtime_ns
    return 0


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


def _record(folder: RunFolder, stream: Path, meta: Meta, header: Header) -> None:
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
    journal.append_turn(folder, result, header, extras)


def _facts(stream: Path, header: Header) -> Facts:
    engine = adapters().get(header.engine)
    ref = replay(stream).session_ref
    if engine and ref:
        with suppress(Exception):  # an adapter's fault must not keep later runs out of the folder
            return engine.facts(ref, header.started_at, HomeFiles(header.cli_home))
    return Facts()
