"""A jobs file, CSV, JSON Lines or a JSON array, as people save it."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from driver.paths import absolute
from driver.pipeline.templates import value_name
from driver.record.lines import valid_unicode
from driver.userfiles import MAX_FILE_BYTES, read_text
from engines.request import ConfigError

MAX_JOBS = 100_000
_DELIMITERS = ",;\t|"
_TITLE_LINES = 30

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
            job_id = values["id"] = values.get("id", "").strip()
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
    is_array = text.lstrip().startswith("[")
    for row, fields in _array_items(text) if is_array else _json_lines(text):
        if not isinstance(fields, dict):
            raise _BadRow(row, "not a JSON object; write one for each job")
        _refuse_repeats(row, [value_name(key) for key in fields])
        values = {value_name(valid_unicode(k)): _as_text(v) for k, v in fields.items()}
        if "number" in values:  # as GitHub's issues and pull requests have
            values.setdefault("id", values["number"])
        yield row, values


def _array_items(text: str) -> Iterator[tuple[int, object]]:
    try:
        return enumerate(json.loads(text, object_pairs_hook=_without_repeats), 1)
    except (ValueError, RecursionError) as error:
        why = getattr(error, "msg", error)
        raise _BadRow(getattr(error, "lineno", 1), f"not one JSON array ({why})") from None


def _json_lines(text: str) -> Iterator[tuple[int, object]]:
    for row, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            fields = json.loads(line.lstrip("\ufeff"), object_pairs_hook=_without_repeats)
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
    lines = io.StringIO(text, newline="\n").readlines()
    start, delimiter, names = _header(lines)
    csv.field_size_limit(MAX_FILE_BYTES)
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    row = start + 1
    try:
        for row, raw in enumerate(reader, start + 2):
            cells = [cell.strip() for cell in raw]
            if not any(cells) or _names(cells) == names:
                continue
            if len(cells) < len(names) or any(cells[len(names) :]):
                raise _BadRow(
                    row,
                    f"it has {len(cells)} cells and the header has {len(names)}; put quotes round "
                    f"a cell that holds {delimiter!r}, and remove rows that are not jobs",
                )
            yield row, {name: cell for name, cell in zip(names, cells, strict=False) if name}
    except csv.Error as error:
        raise _BadRow(row + 1, f"a quote is not closed, or text follows it ({error})") from None


def _header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The line that names an `id` column. What stands above it is a title."""
    for index, line in enumerate(lines[:_TITLE_LINES]):
        readings = {delimiter: _names(_cells(line, delimiter)) for delimiter in _DELIMITERS}
        fitting = {delimiter: names for delimiter, names in readings.items() if "id" in names}
        if not fitting:
            continue
        delimiter = max(fitting, key=lambda each: (len(fitting[each]), each in line))
        names = fitting[delimiter]
        if sum(len(each) > 1 for each in fitting.values()) > 1:
            raise _BadRow(index + 1, "the header can be split at more than one kind of separator")
        _refuse_repeats(index + 1, names)
        return index, delimiter, names
    raise _BadRow(1, f"no header with a column named `id` in the first {_TITLE_LINES} rows")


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
