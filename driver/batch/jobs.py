"""A jobs file, CSV, JSON Lines or a JSON array, as people save it.

Rows are parsed one at a time, and the first bad one ends the reading. A file that is within the
limit on bytes can still have 30 million rows, and a list of them all would not fit in memory.
"""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from itertools import count, islice
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from driver.paths import absolute
from driver.pipeline.templates import value_name
from driver.record.lines import valid_unicode
from driver.userfiles import MAX_FILE_BYTES, read_text
from engines.request import ConfigError

MAX_JOBS = 100_000
MAX_ROWS = 1_100_000  # with the blank ones, of which a spreadsheet can save 1,048,576
_DELIMITERS = ",;\t|"
_TITLE_LINES = 30
_NAMES_SHOWN = 20
_LINE = re.compile(r".*\n|.+")
_ARRAY_START = re.compile(r"\s*\[\s*")
_ARRAY_END = re.compile(r"\s*\]\s*\Z")
_COMMA = re.compile(r"\s*,\s*")

Row = TypeVar("Row")
Rows = Iterator[tuple[int, dict[str, str]]]


class Job(Struct, frozen=True):
    """One row of a jobs file."""

    id: str
    row: int  # as a spreadsheet numbers it
    cwd: str | None
    values: dict[str, str]


class _BadRow(Exception):
    def __init__(self, row: int, cause: str) -> None:
        super().__init__(f"row {row}: {cause}")


def read_jobs(file: Path) -> list[Job]:
    """Raises ConfigError, with the row, for anything that would have to be guessed."""
    if file.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise ConfigError(f"{file} is a workbook; save it as CSV (UTF-8)")
    text = read_text(file)
    is_json = file.suffix.lower() in (".jsonl", ".ndjson", ".json") or bool(
        re.match(r"\s*(\{|\[\s*[{\]])", text)
    )
    jobs: dict[str, Job] = {}
    try:
        for row, values in _json_rows(text) if is_json else _csv_rows(text):
            job_id = values["id"] = values["id"].strip()
            if not job_id:
                raise _BadRow(row, "the id is empty")
            if job_id in jobs:
                raise _BadRow(row, f"the id {job_id!r} repeats that of row {jobs[job_id].row}")
            if len(jobs) == MAX_JOBS:
                raise _BadRow(row, f"a batch takes at most {MAX_JOBS:,} jobs")
            cwd = _folder_of(row, values.pop("cwd", "").strip(), file)
            jobs[job_id] = Job(job_id, row, cwd, values)
    except _BadRow as error:
        raise ConfigError(f"{file}, {error}") from None
    if not jobs:
        raise ConfigError(f"{file} holds no jobs")
    return list(jobs.values())


def _folder_of(row: int, cell: str, file: Path) -> str | None:
    try:
        return str(absolute(cell, file.parent)) if cell else None
    except ConfigError as error:
        raise _BadRow(row, f"cwd: {error}") from None


def _json_rows(text: str) -> Rows:
    array = _ARRAY_START.match(text)
    for row, fields in _array_items(text, array.end()) if array else _json_lines(text):
        if not isinstance(fields, dict):
            raise _BadRow(row, "not a JSON object; write one for each job")
        _refuse_repeats(row, [value_name(key) for key in fields])
        values = {value_name(valid_unicode(k)): _as_text(v) for k, v in fields.items()}
        if "number" in values:  # as GitHub's issues and pull requests have
            values.setdefault("id", values["number"])
        if "id" not in values:
            raise _BadRow(row, f"no key is named `id`; its keys are: {_listed(list(values))}")
        yield row, values


def _array_items(text: str, at: int) -> Iterator[tuple[int, object]]:
    """`at` is where the first item begins."""
    if _ARRAY_END.match(text, at):
        return
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    for row in count(1):
        try:
            item, at = decoder.raw_decode(text, at)
            comma = _COMMA.match(text, at)
            if not comma and not _ARRAY_END.match(text, at):
                raise json.JSONDecodeError("Expecting ',' or a last ']'", text, at)
        except (ValueError, RecursionError) as error:
            why = getattr(error, "msg", error)
            raise _BadRow(getattr(error, "lineno", row), f"not one JSON array ({why})") from None
        yield row, item
        if not comma:
            return
        at = comma.end()


def _json_lines(text: str) -> Iterator[tuple[int, object]]:
    for row, line in _numbered(_lines_of(text), 1):
        if not line.strip():
            continue
        try:
            fields = json.loads(line.strip("\ufeff\n"), object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            why = getattr(error, "msg", error)
            raise _BadRow(row, f"not JSON with one object on each line ({why})") from None
        yield row, fields


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a key repeats")
    return fields


def _as_text(value: object) -> str:
    if value is None:
        return ""
    return valid_unicode(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _csv_rows(text: str) -> Rows:
    start, delimiter, names = _header(list(islice(_lines_of(text), _TITLE_LINES)))
    lines = islice(_lines_of(text), start + 1, None)
    csv.field_size_limit(MAX_FILE_BYTES)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    row = start + 1
    try:
        for row, raw in _numbered(reader, start + 2):
            cells = [cell.strip() for cell in raw]
            if not any(cells):
                continue
            if len(cells) < len(names) or any(islice(cells, len(names), None)):
                raise _BadRow(
                    row,
                    f"it has {len(cells)} cells and the header has {len(names)}; put quotes round "
                    f"a cell that holds {delimiter!r}, and remove rows that are not jobs",
                )
            values = {name: cell for name, cell in zip(names, cells, strict=False) if name}
            # Files that were joined repeat their header.
            if _names(cells[: len(names)]) != names:
                yield row, values
    except csv.Error as error:
        raise _BadRow(row + 1, f"a quote is not closed, or text follows it ({error})") from None


def _header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The line that names an `id` column. What stands above it is a title."""
    widest: list[str] = []
    for index, line in enumerate(lines):
        readings = {delimiter: _names(_cells(line, delimiter)) for delimiter in _DELIMITERS}
        fitting = {delimiter: names for delimiter, names in readings.items() if "id" in names}
        if not fitting:
            widest = max(widest, *readings.values(), key=len)
            continue
        delimiter = max(fitting, key=lambda each: (len(fitting[each]), each in line))
        names = fitting[delimiter]
        if sum(len(each) > 1 for each in fitting.values()) > 1:
            raise _BadRow(index + 1, "the header can be split at more than one kind of separator")
        _refuse_repeats(index + 1, names)
        return index, delimiter, names
    missing = f"no header with a column named `id` in the first {_TITLE_LINES} rows"
    raise _BadRow(1, f"{missing}; its columns are: {_listed(widest)}")


def _lines_of(text: str) -> Iterator[str]:
    return (line[0] for line in _LINE.finditer(text))


def _numbered(rows: Iterable[Row], first: int) -> Iterator[tuple[int, Row]]:
    for number, row in enumerate(rows, first):
        if number > MAX_ROWS:
            raise _BadRow(number, f"a jobs file has at most {MAX_ROWS:,} rows, blank ones included")
        yield number, row


def _listed(names: list[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:_NAMES_SHOWN]) or "none"
    return f"{shown}, ..." if len(names) > _NAMES_SHOWN else shown


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])


def _names(cells: list[str]) -> list[str]:
    names = [value_name(re.sub("[\ufeff\u200b]", "", cell)) for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _refuse_repeats(row: int, names: list[str]) -> None:
    seen = set()
    for name in filter(None, names):
        if name in seen:
            raise _BadRow(row, f"two columns are named {name!r}")
        seen.add(name)
