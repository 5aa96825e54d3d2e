"""A run as it is stored: when it began, the stages that it is done with, and how it ended.

The runner makes its result from this record, and so do `open_run` and the views. That is why they
agree. A record with no end is of a run that is running if its claim is held, and is otherwise of
one that was cut off. Everything here blocks.
"""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from driver.private_files import write_private
from driver.record.tests import of_several_stages
from driver.runs.history import RunHistory
from driver.runs.outcomes import CUT_OFF, RUNNING, STOPPED
from driver.runs.results import PipelineResult, StageResult, result_of
from driver.store import journal, lock
from driver.store.folder import RunFolder
from driver.store.published import last_published
from driver.store.rows import EndRow
from driver.store.run_rows import RunBegan, RunEnded, StageReached

_UNFINISHED = {
    RUNNING: None,
    STOPPED: "it was stopped; run it again to go on",
    CUT_OFF: "its driver died; run it again",
}

log = logging.getLogger("driver")


class RunRecord:
    """The rows of one run."""

    def __init__(self, folder: RunFolder, began: RunBegan) -> None:
        self.folder, self.began = folder, began
        self.reached: dict[str, StageReached] = {}  # by label
        self.ended: RunEnded | None = None
        self.is_running = False

    @property
    def branch(self) -> str | None:
        """The one that it is to deliver, whether or not it has."""
        return self.began.definition.workspace.get("branch") if self.began.definition else None

    def answers_to(self, name: str | None) -> bool:
        """Whether this is its id or its branch. None stands for any run."""
        return name in (None, self.began.id, self.branch)

    def begin(self) -> None:
        """Replaces the record of the last time. Raises ConfigError."""
        file = self.folder.run_record(self.began.id)
        try:
            write_private(file, msgspec.json.encode(self.began) + b"\n")
        except OSError as error:
            raise self.folder.unwritable(error) from None

    def write(self, row: StageReached | RunEnded) -> None:
        """The stages' own journals hold all that was paid for, so a failure here ends no run."""
        self.take(row)
        try:
            journal.append(self.folder.run_record(self.began.id), row)
        except OSError as error:
            log.warning("the run's record is not whole: %s", error)

    def take(self, row: StageReached | RunEnded) -> None:
        """Adds a row that need not be written."""
        if isinstance(row, RunEnded):
            self.ended = row
        else:
            self.reached[row.end.label] = row

    def end(self, history: RunHistory) -> RunEnded:
        """Its last row, or the one that says why it has none."""
        return self.ended or self.end_for(RUNNING if self.is_running else CUT_OFF, history)

    def end_for(self, cause: str, history: RunHistory) -> RunEnded:
        """The row of a run that got no further, with what it has cost."""
        return self.with_its_cost(
            RunEnded(outcome="not_run", cause=cause, detail=_UNFINISHED[cause]), history
        )

    def with_its_cost(self, row: RunEnded, history: RunHistory) -> RunEnded:
        """The row, with what the run's budget counts."""
        labels = [*self.began.labels, *self.began.former_labels]
        spent = history.spent_by_run(labels) + history.not_yet_counted(labels)
        return msgspec.structs.replace(row, usage=spent.usage_fields, cost_usd=spent.cost_usd)

    def stages(self, history: RunHistory) -> list[StageReached]:
        """One for each label. The stage that the run was at when it got no further ends with it."""
        found: list[StageReached] = []
        for label in self.began.labels:
            if label in self.reached:
                found.append(self.reached[label])
            elif not found or found[-1].end.outcome in ("passed", "skipped"):
                found.append(StageReached(end=self.row_so_far(label, history)))
            else:
                unreached = EndRow(label=label, outcome="not_run", cause="earlier_stage")
                found.append(StageReached(end=unreached))
        return found

    def row_so_far(self, label: str, history: RunHistory) -> EndRow:
        """For a stage or a part that was at work when the run got no further."""
        end = self.end(history)
        spent = history.spent_by_stage(label) + history.not_yet_counted([label])
        row = EndRow(label=label, outcome=end.outcome, cause=end.cause, detail=end.detail)
        row.turns, row.usage, row.cost_usd = spent.turns, spent.usage_fields, spent.cost_usd
        return row

    def result(self, history: RunHistory, known: Mapping[str, StageResult]) -> PipelineResult:
        """`known` has the stages' results that are at hand, by label."""
        end, run_dir = self.end(history), self.folder.run_dir
        fields = msgspec.to_builtins(end) | {"id": self.began.id, "run_dir": run_dir}
        fields["changes"] = end.changes and end.changes.record(run_dir)
        fields["checkout"] = end.checkout and run_dir / end.checkout
        published = last_published(self.folder, end.branch, end.base_commit)
        fields["pull_request"], fields["publish_error"] = published.pull_request, published.error
        stages = self.stages(history)
        fields["stages"] = [
            known.get(each.end.label) or result_of(each.end, history, reused=each.reused)
            for each in stages
        ]
        tests = of_several_stages(each.end.tests for each in stages)
        fields["tests"] = tests and tests.record()
        return PipelineResult.model_validate(fields)


def read_record(folder: RunFolder, file: Path) -> RunRecord | None:
    """None if the file cannot be read, or its first row is damaged."""
    record = _read(folder, file)
    if record is None or record.ended:
        return record
    if any(claim.run in (None, record.began.id) for claim in lock.claims(folder)):
        record.is_running = True
        return record
    return _read(folder, file)  # it may have ended since it was read


def _read(folder: RunFolder, file: Path) -> RunRecord | None:
    record = None
    with suppress(PermissionError, IsADirectoryError):
        for row in journal.read_run_rows(file).rows:
            if isinstance(row, RunBegan):
                record = RunRecord(folder, row)
            elif record:
                record.take(row)
    return record
