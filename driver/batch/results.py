"""`results.jsonl` and `results.csv`: one row for each job."""

import csv
import io
import json
import logging
import re
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec

from driver.events import Outcome
from driver.private_files import write_private
from driver.record.base import Record
from driver.record.changes import Changes
from driver.record.meta import FORMAT
from driver.record.result import Usage
from driver.record.tests import Tests
from driver.runs.history import RunHistory
from driver.runs.ledger import NOTHING, UNKNOWN_TURN, Spent
from driver.runs.outcomes import gravest
from driver.secrets import Secrets, own_secrets
from driver.store import journal
from driver.store.folder import RunFolder
from engines.fields import Json, mapping
from engines.request import ConfigError

JOB_OUTCOMES = ("passed", "failed", "blocked", "parked", "not_run")
BATCH = "batch"  # the id of a batch's run, and of each of its jobs'
_COLUMNS = ("id", "outcome", "stage", "cause", "detail", "turns", "tokens", "cost_usd", "run_dir")
# A sheet has these too, after the others, once some job has tracked its changes.
_WORK_COLUMNS = ("branch", "files_changed", "lines_added", "lines_removed")
_MOST_KEYS = 100
_CELL_CHARS = 30_000  # a spreadsheet's cell holds little more

log = logging.getLogger("driver")


class JobResult(Record):
    """How one job of a batch ended."""

    id: str
    """The job's id."""
    outcome: Outcome
    """`passed`, or the outcome of the first stage that did not pass."""
    stage: str | None = None
    """That stage's label."""
    cause: str | None = None
    """Its cause, or `cannot_start`, `cancelled`, `not_selected` or `cluster` for a job that got
    no further, or `branch` for one whose branch could not be delivered."""
    detail: str | None = None
    """The cause in words."""
    advice: list[str] = []
    """As for that stage."""
    resets_at: float | None = None
    """When to come back to a parked job, in epoch seconds."""
    turns: int = 0
    """How many turns the job has taken, over all runs."""
    usage: Usage | None = None
    """The tokens of those turns."""
    cost_usd: float | None = None
    """Their cost, or `null` if any part is unknown."""
    changes: Changes | None = None
    """What the job changed in the files. `null` if that was not tracked."""
    tests: Tests | None = None
    """What its stages' checks showed of the tests."""
    branch: str | None = None
    """The branch that was delivered, or `null`."""
    base: str | None = None
    """With a branch: the name of what it starts from."""
    base_commit: str | None = None
    """The commit that this was when the work began."""
    pull_request: str | None = None
    """The address of the branch's pull request, once it has been published with one."""
    publish_error: str | None = None
    """Why the last try to publish the branch failed, or `null`. It does not change `outcome`."""
    text: str | None = None
    """The answer of the last stage that gave one."""
    output: Any = None
    """Its structured answer."""
    run_dir: str | None = None
    """The job's run folder, relative to the batch's."""
    inputs_sha256: str | None = None
    """A digest of the job's stages, by which a rerun knows that they are the same."""


class BatchResult(Record):
    """How a batch ended."""

    out: Path
    """The batch's folder, which holds `results.jsonl` and `results.csv`."""
    outcome: Outcome
    """The first of `parked`, `blocked`, `not_run` and `failed` that a selected job has, or else
    `passed`."""
    counts: dict[str, int]
    """How many jobs had each outcome."""
    jobs: list[JobResult]
    """One result for each job, in the order of the jobs file."""
    selected: list[str] | None = None
    """The ids of the jobs that `only` picked, or `null` if it was not given."""
    usage: Usage | None
    """The tokens of all the jobs in the folder, over all runs."""
    cost_usd: float | None
    """Their cost, or `null` if any part is unknown."""


def batch_result(
    folder: RunFolder, jobs: list[JobResult], selected: list[str] | None
) -> BatchResult:
    """For the runner, and for `open_run`. It reads each job's journals, so it blocks."""
    spent = sum(map(spent_in, folder.jobs()), NOTHING)
    counted = {job.id for job in jobs} if selected is None else set(selected)
    return BatchResult(
        out=folder.run_dir,
        outcome=gravest(job.outcome for job in jobs if job.id in counted) or "passed",
        counts={outcome: sum(job.outcome == outcome for job in jobs) for outcome in JOB_OUTCOMES},
        jobs=jobs,
        selected=selected,
        usage=spent.usage,
        cost_usd=spent.cost_usd,
    )


def spent_in(folder: RunFolder) -> Spent:
    """What a job has cost. A cut-off attempt that has no row yet is a turn of unknown cost."""
    history = RunHistory(folder)
    spent = history.spent()
    for _ in journal.streams_without_row(folder, history.turns()):
        spent += UNKNOWN_TURN
    return spent


def job_result(
    batch: RunFolder,
    job_id: str,
    outcome: Outcome,
    cause: str | None = None,
    detail: str | None = None,
) -> JobResult:
    """A job's row, with what it has cost so far. It blocks."""
    folder = batch.job(job_id)
    spent = spent_in(folder)
    return JobResult(
        id=job_id,
        outcome=outcome,
        cause=cause,
        detail=detail and Secrets(own_secrets()).mask(detail),
        turns=spent.turns,
        usage=spent.usage,
        cost_usd=spent.cost_usd,
        run_dir=batch.relative(folder.run_dir),
    )


def read_results(folder: RunFolder) -> dict[str, JobResult]:
    """The rows of earlier runs, by id. Raises ConfigError where new ones would destroy data."""
    for file in (folder.results, folder.results.with_suffix(".csv")):
        if file.exists() and not folder.throttle.exists():
            raise ConfigError(
                f"{file} is not from a batch, and would be lost; choose another folder"
            )
    stored = journal.read_results(folder)
    if stored.newer:
        raise ConfigError(f"{folder.results} was written by a newer turn-driver; upgrade this one")
    for problem in stored.problems(folder.results):
        log.warning("%s; those jobs are looked at again", problem)
    jobs = {}
    for row in stored.rows:
        changes = row.changes.record(folder.run_dir) if row.changes else None
        jobs[row.id] = JobResult.model_validate(msgspec.to_builtins(row) | {"changes": changes})
    return jobs


def append_result(folder: RunFolder, job: JobResult) -> None:
    """Adds one row as the job ends, so that a crash cannot lose it."""
    journal.append(folder.results, _row_of(job, folder))


def write_results(folder: RunFolder, jobs: Iterable[JobResult]) -> None:
    """Replaces both files."""
    jobs = list(jobs)
    columns: tuple[str, ...] = (
        _COLUMNS + _WORK_COLUMNS if any(job.changes for job in jobs) else _COLUMNS
    )
    columns += ("base", "base_commit") if any(job.base_commit for job in jobs) else ()
    is_published = any(job.pull_request or job.publish_error for job in jobs)
    columns += ("pull_request", "publish_error") if is_published else ()
    columns += ("tests",) if any(job.tests for job in jobs) else ()
    answers = _answer_columns(jobs, columns)
    lines = []
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(map(_inert, [*columns, *answers]))
    for job in jobs:
        row = _row_of(job, folder)
        lines.append(msgspec.json.encode(row) + b"\n")
        row["tokens"] = job.usage.total if job.usage else "unknown"
        row["cost_usd"] = "unknown" if job.cost_usd is None else job.cost_usd
        row["files_changed"] = len(job.changes.files) if job.changes else "unknown"
        row["lines_added"] = job.changes.added if job.changes else "unknown"
        row["lines_removed"] = job.changes.removed if job.changes else "unknown"
        row["tests"] = job.tests.fields().summary() if job.tests else "unknown"
        cells = [row[column] for column in columns]
        cells += [_cell_of(read(job)) for read in answers.values()]
        writer.writerow(map(_inert, cells))
    write_private(folder.results, b"".join(lines))
    write_private(folder.results.with_suffix(".csv"), table.getvalue().encode("utf-8-sig"))


def _answer_columns(
    jobs: list[JobResult], taken: tuple[str, ...]
) -> dict[str, Callable[[JobResult], object]]:
    """The text, and a column for each key of the answers that are objects."""
    columns: dict[str, Callable[[JobResult], object]] = {}
    if any(job.text for job in jobs):
        columns["text"] = attrgetter("text")
    keys = list(dict.fromkeys(key for job in jobs for key in mapping(job.output)))
    others = any(job.output is not None and not isinstance(job.output, dict) for job in jobs)
    if others or len(keys) > _MOST_KEYS:
        columns["output"] = attrgetter("output")
    for key in keys[:_MOST_KEYS]:
        name = key
        while not name.strip() or name.lower() in (
            *taken,
            *_WORK_COLUMNS,
            *map(str.lower, columns),
            "text",
            "output",
        ):
            name = f"output.{name}"
        columns[name] = partial(_value_at, key)
    return columns


def _value_at(key: str, job: JobResult) -> object:
    return mapping(job.output).get(key)


def _cell_of(value: object) -> object:
    if value is None or type(value) in (int, float):
        return value
    written = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return written if len(written) <= _CELL_CHARS else f"{written[:_CELL_CHARS]}…"


def _row_of(job: JobResult, folder: RunFolder) -> Json:
    row = {"format": FORMAT, "type": "job", **job.model_dump(mode="json")}
    if job.changes:
        row["changes"]["patch"] = folder.relative(job.changes.patch)
    return row


def _inert(cell: object) -> object:
    """No formula, also in a spreadsheet that splits cells at semicolons."""
    if not isinstance(cell, str):
        return cell
    plain = re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", cell)
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@])", r"\1'", plain)
