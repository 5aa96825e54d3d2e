"""What a run folder remembers of a session, since the CLIs forget some of it and add up the rest.

Each session has a small file, so that a resume need not read every journal. That file is only a
shortcut: where it is missing or damaged, the journals and streams give the same answer.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from driver.private_files import write_private
from driver.record.meta import Header, read_meta
from driver.record.replay import recorder_for
from driver.shortage import unless_short
from driver.store import journal
from driver.store.folder import RunFolder
from engines.events import Spend

_HEAD_BYTES = 1024 * 1024  # a stream names its session well within this


class Remembered(Struct):
    """A session as its latest turn left it."""

    started_at: float
    engine: str | None
    model: str | None
    effort: str | None
    system_prompt_sha256: str | None  # of the session's first turn
    total: Spend | None  # None if the last turn left no running total


def remembered(folder: RunFolder, ref: str) -> Remembered | None:
    """From the latest turn of the session, cut off or not."""
    with unless_short(OSError, ValueError):
        return msgspec.json.decode(folder.session(ref).read_bytes(), type=Remembered)
    return max(_turns_of(folder, ref), key=lambda turn: turn.started_at, default=None)


def remember(folder: RunFolder, ref: str, header: Header, total: Spend | None) -> None:
    """Notes the session as a turn has just left it."""
    with suppress(OSError):
        write_private(folder.session(ref), msgspec.json.encode(_from_header(header, total)))


def forget(folder: RunFolder, ref: str) -> None:
    """Call it before a resume starts: if that is cut off, the note would be out of date."""
    with suppress(OSError):
        folder.session(ref).unlink()


def _turns_of(folder: RunFolder, ref: str) -> Iterator[Remembered]:
    rows = journal.turns(folder)
    for row in rows:
        if row.session_ref == ref:
            yield Remembered(
                started_at=row.started_at or 0,
                engine=row.engine,
                model=row.model,
                effort=row.effort,
                system_prompt_sha256=row.system_prompt_sha256,
                total=row.session_total,
            )
    for stream in journal.streams_without_row(folder, rows):
        header = read_meta(stream).header
        if header and _session_of(stream, header) == ref:
            yield _from_header(header, None)


def _session_of(stream: Path, header: Header) -> str | None:
    recorder = recorder_for(header)
    with stream.open("rb") as opened:
        recorder.feed(opened.read(_HEAD_BYTES), None)
    return recorder.fold.session_ref


def _from_header(header: Header, total: Spend | None) -> Remembered:
    return Remembered(
        started_at=header.started_at,
        engine=header.engine,
        model=header.model,
        effort=header.request.get("effort"),
        system_prompt_sha256=header.system_prompt_sha256,
        total=total,
    )
