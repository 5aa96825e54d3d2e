"""What a run folder remembers of a session, since the CLIs forget or accumulate it."""

from typing import NamedTuple

import msgspec

from driver.record.meta import read_meta
from driver.record.replay import recorder_for
from driver.store import journal
from driver.store.folder import RunFolder
from engines.events import Spend
from engines.fields import amount, string

_KEYS = ("engine", "model", "effort", "system_prompt_sha256")
_HEAD_BYTES = 1024 * 1024  # a stream names its session well within this


class Remembered(NamedTuple):
    started_at: float
    engine: str | None
    model: str | None
    effort: str | None
    system_prompt_sha256: str | None
    total: Spend | None  # None if the last turn left no running total


def remembered(folder: RunFolder, ref: str) -> Remembered | None:
    """From the latest turn of the session, cut off or not."""
    turns, rows = [], journal.turns(folder)
    for row in rows:
        if row.get("session_ref") == ref:
            engine, model, effort, told = (string(row.get(key)) for key in _KEYS)
            at, total = amount(row.get("started_at")) or 0, _total(row.get("session_total"))
            turns.append(Remembered(at, engine, model, effort, told, total))
    for stream in journal.streams_without_row(folder, rows):
        if (header := read_meta(stream).header) is None:
            continue
        recorder = recorder_for(header)
        with stream.open("rb") as opened:
            recorder.feed(opened.read(_HEAD_BYTES), None)
        if recorder.fold.session_ref == ref:
            effort, told = header.request.get("effort"), header.system_prompt_sha256
            turns.append(
                Remembered(header.started_at, header.engine, header.model, effort, told, None)
            )
    return max(turns, key=lambda turn: turn.started_at, default=None)


def _total(value: object) -> Spend | None:
    try:
        return msgspec.convert(value, Spend)
    except msgspec.ValidationError:
        return None
