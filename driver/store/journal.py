"""Journals: append-only JSON Lines, one file for each label. A bad row never harms the next."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar, get_args

import msgspec
from msgspec import Struct

from driver.process.forks import open_privately
from driver.record.changes import Span
from driver.record.lines import is_blank, parse
from driver.record.meta import FORMAT, Header
from driver.record.result import TurnResult
from driver.secrets import mask_found
from driver.store.folder import RunFolder, Stem, safe_name
from driver.store.rows import JournalRow, TurnRow
from driver.store.run_rows import JobRow, RunRow
from engines.events import Spend
from engines.fields import Json, count

Row = TypeVar("Row", bound=JournalRow | JobRow | RunRow)

_decode_journal_row = msgspec.json.Decoder(JournalRow).decode
_decode_job_row = msgspec.json.Decoder(JobRow).decode
_decode_run_row = msgspec.json.Decoder(RunRow).decode
_KNOWN_TYPES = ["job", *(row.__struct_config__.tag for row in get_args(JournalRow))]


class Journal(Struct, Generic[Row]):
    """The rows that could be read, and counts of those that could not."""

    rows: list[Row] = []
    torn: int = 0  # or otherwise damaged
    newer: int = 0  # of a format that this release does not know

    def problems(self, file: Path) -> Iterator[str]:
        """One line for each kind of row that was skipped."""
        if self.torn:
            yield f"torn or damaged rows skipped: {self.torn} in {file}"
        if self.newer:
            upgrade = f"rows of a newer format than {FORMAT} (upgrade turn-driver)"
            yield f"{upgrade}: {self.newer} in {file}"


def append(file: Path, row: object, opened: BinaryIO | None = None) -> None:
    """Adds one line, through `opened` if the file is open. It takes a lock, so it can block."""
    if opened:
        return _append_to(opened, row)
    with open_privately(file, "a+b") as opened:
        return _append_to(opened, row)


def _append_to(opened: BinaryIO, row: object) -> None:
    fcntl.flock(opened, fcntl.LOCK_EX)
    try:
        line = msgspec.json.encode(row) + b"\n"
        size = os.fstat(opened.fileno()).st_size
        if size and os.pread(opened.fileno(), 1, size - 1) != b"\n":
            line = b"\n" + line  # ends a torn row
        while line:
            line = line[os.write(opened.fileno(), line) :]
    finally:
        fcntl.flock(opened, fcntl.LOCK_UN)  # A child that was forked just now may share the file.


def read(file: Path) -> Journal[JournalRow]:
    """A file that is not there is empty. Rows of a type that is not known are skipped."""
    return _read(file, _decode_journal_row)


def read_results(folder: RunFolder) -> Journal[JobRow]:
    """The same for a batch's results."""
    return _read(folder.results, _decode_job_row)


def read_run_rows(file: Path) -> Journal[RunRow]:
    """The same for a run's own file."""
    return _read(file, _decode_run_row)


def turns(folder: RunFolder) -> list[TurnRow]:
    """Every turn's row in the folder."""
    rows = (row for file in folder.journals() for row in read(file).rows)
    return [row for row in rows if isinstance(row, TurnRow)]


def streams_without_row(folder: RunFolder, rows: list[TurnRow] | None = None) -> list[Path]:
    """The attempts that are running or were cut off. `rows` saves reading the turns again."""
    streams = [folder.stream(stem) for stem in folder.stems()]
    journalled = {row.stream.file for row in (turns(folder) if rows is None else rows)}
    return [stream for stream in streams if folder.relative(stream) not in journalled]


class TurnExtras(Struct):
    """What a turn's row holds beside its result and its header."""

    stream_sha256: str | None
    session_total: Spend | None
    span: Span | None
    cut_off: bool = False
    seen_s: float | None = None
    runs_elsewhere: bool = False
    never_spawned: bool = False


def append_turn(
    folder: RunFolder,
    result: TurnResult,
    header: Header,
    extras: TurnExtras,
    opened: BinaryIO | None = None,
) -> TurnRow:
    """Journals a turn, and gives the row as it will be read back. `opened` is its journal."""
    entries = result.session.results if result.session else []
    stem = Stem(safe_name(header.label), header.attempt, header.repair)
    fields: Json = {"format": FORMAT, "type": "turn"}
    fields["ok"] = result.fail is None and not any(entry.is_error for entry in entries)
    fields |= result.model_dump(mode="json", exclude={"text", "output", "stderr_tail"})
    fields |= {"label": header.label, "attempt": header.attempt, "repair": header.repair}
    fields["reads"] = mask_found(result.reads, header.secrets)
    fields["stream"]["file"] = folder.relative(result.stream.file)
    if result.changes:
        fields["changes"]["patch"] = folder.relative(result.changes.patch)
    fields["started_at"] = header.started_at
    fields["dispatch"] = folder.relative(folder.dispatch(stem))
    fields["message_sha256"] = header.message_sha256
    fields["system_prompt_sha256"] = header.system_prompt_sha256
    fields["model"] = header.model
    fields["effort"] = header.request.get("effort")
    fields |= msgspec.to_builtins(extras)
    append(folder.journal(header.label), fields, opened)
    return msgspec.convert(fields, TurnRow)


def _read(file: Path, decode: Callable[[bytes], Row]) -> Journal[Row]:
    journal: Journal[Row] = Journal()
    for line in _lines_of(file):
        try:
            row = decode(line)
        except (ValueError, RecursionError):
            _count_unread(journal, parse(line))
            continue
        if row.format > FORMAT:
            journal.newer += 1
        else:
            journal.rows.append(row)
    return journal


def _lines_of(file: Path) -> Iterator[bytes]:
    with suppress(FileNotFoundError, NotADirectoryError), file.open("rb") as lines:
        yield from (line for line in lines if not is_blank(line))


def _count_unread(journal: Journal[Row], fields: Json | None) -> None:
    if fields and (count(fields.get("format")) or 0) > FORMAT:
        journal.newer += 1
    elif not fields or not isinstance(fields.get("type"), str) or fields["type"] in _KNOWN_TYPES:
        journal.torn += 1
