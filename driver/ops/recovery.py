"""Giving a row to each attempt whose driver died before it could write one."""

import asyncio
import hashlib
from pathlib import Path

from driver.config import adapters
from driver.process import table
from driver.process.tree import Tree
from driver.record.meta import Footer, Header, Meta, SideFacts, read_meta
from driver.record.replay import Playback, replay
from driver.setup.sidefiles import HomeFiles
from driver.store import journal
from driver.store.folder import RunFolder
from driver.store.sink import is_running
from engines.contract import Facts
from engines.fields import Json


def tree_of(meta: Meta) -> Tree | None:
    """None where its recorded identity means nothing on this machine."""
    if meta.header is None or meta.header.machine != table.machine():
        return None
    return Tree(meta.header.marker, meta.leader)


async def recover(folder: RunFolder) -> list[Json]:
    """Returns the new rows. Call it while holding the folder."""
    rows = []
    for stream in journal.streams_without_row(folder):
        meta = read_meta(stream)
        if meta.header is None or is_running(stream):
            continue
        if tree := tree_of(meta):  # its guardian may not be done, or may have died too
            for pause in tree.stop():
                await asyncio.sleep(pause)
        if stream in journal.streams_without_row(folder):  # it may have ended since the listing
            rows.append(_record(folder, stream, meta, meta.header))
    return rows


def _record(folder: RunFolder, stream: Path, meta: Meta, header: Header) -> Json:
    if meta.footer is None:
        side = stream.with_suffix(".meta")
        engine, ref = adapters().get(header.engine), replay(stream).session_ref
        if engine and ref:
            try:
                facts = engine.facts(ref, header.started_at, HomeFiles(header.cli_home))
            except Exception:  # an adapter's fault must not keep every later run out of the folder
                facts = Facts()
            journal.append_line(side, SideFacts(facts))
        journal.append_line(side, Footer(cut_off=True))
    playback = Playback(stream)
    result = playback.finish()
    total = playback.recorder.fold.session_total()
    fields = journal.turn_fields(folder, result, header, sha256_of(stream), total, cut_off=True)
    fields["seen_s"] = round(max(0, stream.stat().st_mtime - header.started_at), 3)
    return journal.append(folder.journal(header.label), "turn", fields)


def sha256_of(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
