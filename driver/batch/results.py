"""`results.jsonl` and `results.csv`: one row for each job."""

import csv
import io
import re
from collections.abc import Iterable

import msgspec
from pydantic import ValidationError

from driver.record.meta import FORMAT
from driver.record.result import Record, Usage
from driver.stages.model import Outcome
from driver.store import journal
from driver.store.folder import RunFolder, write_private
from engines.request import ConfigError

_COLUMNS = ("id", "outcome", "stage", "cause", "detail", "turns", "tokens", "cost_usd", "run_dir")


class JobResult(Record):
    id: str
    outcome: Outcome
    stage: str | None = None  # the first that did not pass
    cause: str | None = None
    detail: str | None = None
    resets_at: float | None = None
    turns: int = 0
    usage: Usage | None = None
    cost_usd: float | None = None
    run_dir: str | None = None
    inputs_sha256: str | None = None


def read_results(folder: RunFolder) -> dict[str, JobResult]:
    for file in (folder.results, folder.results.with_suffix(".csv")):
        if file.exists() and not folder.brakes.exists():
            raise ConfigError(
                f"{file} is not from a batch, and would be lost; choose another folder"
            )
    stored = journal.read(folder.results)
    if stored.newer:
        raise ConfigError(f"{folder.results} was written by a newer turn-driver; upgrade this one")
    try:
        return {job.id: job for job in map(JobResult.model_validate, stored.rows)}
    except ValidationError:
        raise ConfigError(
            f"{folder.results} is not a results file; choose another folder"
        ) from None


def append_result(folder: RunFolder, job: JobResult) -> None:
    journal.append(folder.results, "job", job.model_dump(mode="json"))


def write_results(folder: RunFolder, jobs: Iterable[JobResult]) -> None:
    lines, table = [], io.StringIO()
    writer = csv.writer(table)
    writer.writerow(_COLUMNS)
    for job in jobs:
        row = job.model_dump(mode="json")
        lines.append(msgspec.json.encode({"format": FORMAT, "type": "job", **row}) + b"\n")
        row["tokens"] = job.usage.total if job.usage else "unknown"
        row["cost_usd"] = "unknown" if job.cost_usd is None else job.cost_usd
        writer.writerow(_inert(row[column]) for column in _COLUMNS)
    write_private(folder.results, b"".join(lines))
    write_private(folder.results.with_suffix(".csv"), table.getvalue().encode("utf-8-sig"))


def _inert(cell: object) -> object:
    """No formula, also in a spreadsheet that splits cells at semicolons."""
    if not isinstance(cell, str):
        return cell
    plain = re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", cell)
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@])", r"\1'", plain)
