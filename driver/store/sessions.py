"""What a run folder remembers of a session, since the CLIs forget or accumulate it."""

from typing import NamedTuple

import msgspec

from driver.record.meta import read_meta
from driver.record.replay import recorder_for
from driver.store import journal
from driver.store.folder import RunFolder
from engines.events import Spend
from engines.fields import amount, mapping, string

_HEAD_BYTES = 1024 * 1024  # a stream names its session well within this


class Remembered(NamedTuple):
    started_at: float
    engine: str | None
    model: str | None
    effort: str | None
    total: Spend | None  # None if the last turn left no running total


def remembered(folder: RunFolder, ref: str) -> Remembered | None:
    """From the latest turn of the session, cut off or not."""
    turns, journalled = [], set()
    for file in folder.journals():
        for row in journal.read(file).rows:
            journalled.add(string(mapping(row.get("stream")).get("file")))
            if row.get("type") == "turn" and row.get("session_ref") == ref:
                names = (string(row.get(key)) for key in ("engine", "model", "effort"))
                engine, model, effort = names
                at = amount(row.get("started_at")) or 0
                turns.append(
                    Remembered(at, engine, model, effort, _total(row.get("session_total")))
                )
    for stream in map(folder.stream, folder.stems()):
        if folder.relative(stream) not in journalled and (header := read_meta(stream).header):
            recorder = recorder_for(header)
            with stream.open("rb") as opened:
                recorder.feed(opened.read(_HEAD_BYTES), None)
            if recorder.fold.session_ref == ref:
                effort = header.request.get("effort")
                turns.append(
                    Remembered(header.started_at, header.engine, header.model, effort, None)
                )
    return max(turns, key=lambda turn: turn.started_at, default=None)


def _total(value: object) -> Spend | None:
    try:
        return msgspec.convert(value, Spend)
    except msgspec.ValidationError:
        return None
