"""Journals: append-only JSON Lines. A torn row never swallows the next."""

import fcntl
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from driver.record.lines import is_blank, parse
from driver.record.meta import FORMAT, Header
from driver.record.result import TurnResult
from driver.secrets import mask
from driver.store.folder import RunFolder, Stem, private, safe_name
from engines.events import Spend
from engines.fields import Json, count, mapping, string

_FREE_TEXT = ("error_text", "reads")


class Journal(msgspec.Struct):
    rows: list[Json] = []
    torn: int = 0
    newer: int = 0  # rows of a format that this release does not know


def append_line(file: Path, value: object) -> None:
    with open(file, "a+b", opener=private) as opened:
        fcntl.flock(opened, fcntl.LOCK_EX)
        size = os.fstat(opened.fileno()).st_size
        torn = size and os.pread(opened.fileno(), 1, size - 1) != b"\n"
        opened.write((b"\n" if torn else b"") + msgspec.json.encode(value) + b"\n")


def append(file: Path, type: str, fields: Mapping[str, Any]) -> Json:
    row = {"format": FORMAT, "type": type, **fields}
    append_line(file, row)
    return row


def read(file: Path) -> Journal:
    journal = Journal()
    try:
        with file.open("rb") as lines:
            for line in lines:
                if (row := parse(line)) is None:
                    journal.torn += not is_blank(line)
                elif (count(row.get("format")) or 0) > FORMAT:
                    journal.newer += 1
                else:
                    journal.rows.append(row)
    except (FileNotFoundError, NotADirectoryError):
        pass
    return journal


def turns(folder: RunFolder) -> list[Json]:
    rows = (row for file in folder.journals() for row in read(file).rows)
    return [row for row in rows if row.get("type") == "turn"]


def streams_without_row(folder: RunFolder, rows: list[Json] | None = None) -> list[Path]:
    """The attempts that are running or were cut off. `rows` saves reading the turns again."""
    streams = [folder.stream(stem) for stem in folder.stems()]
    rows = turns(folder) if rows is None else rows
    journalled = {string(mapping(row.get("stream")).get("file")) for row in rows}
    return [stream for stream in streams if folder.relative(stream) not in journalled]


def turn_fields(
    folder: RunFolder,
    result: TurnResult,
    header: Header,
    stream_sha256: str,
    session_total: Spend | None,
    *,
    cut_off: bool = False,
) -> Json:
    row = result.model_dump(mode="json", exclude={"text", "output", "stderr_tail"})
    row |= {name: mask(row[name], header.secrets) for name in _FREE_TEXT}
    if result.fail:
        row["fail"]["detail"] = mask(result.fail.detail, header.secrets)
    row["stream"]["file"] = folder.relative(result.stream.file)
    stem = Stem(safe_name(header.label), header.attempt, header.repair)
    results = result.session.results if result.session else []
    return {
        "ok": result.fail is None and not any(entry.is_error for entry in results),
        **row,
        "started_at": header.started_at,
        "dispatch": folder.relative(folder.dispatch(stem)),
        "message_sha256": header.message_sha256,
        "system_prompt_sha256": header.system_prompt_sha256,
        "stream_sha256": stream_sha256,
        "model": header.model,
        "effort": header.request.get("effort"),
        "session_total": msgspec.to_builtins(session_total),
        "cut_off": cut_off,
    }
