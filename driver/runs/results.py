"""What callers get of a part, a stage and a pipeline.

A stage's result is always made from its `stage` row, by `result_of`. So it is the same whether the
stage has just ended, is kept from an earlier run, or is read back by `open_run`.
"""

from pathlib import Path
from typing import Any

import msgspec

from driver.events import Outcome
from driver.record.base import Record, WithOutput
from driver.record.changes import Changes
from driver.record.result import Usage
from driver.record.tests import Tests
from driver.runs.answers import Answer, stored_answer
from driver.runs.history import RunHistory
from driver.store.rows import EndRow


class PartResult(Record):
    """How one part of a `for_each`, or one candidate of a `best_of`, ended."""

    label: str
    """Its label, such as `build.part2` or `tune.candidate1`, by which the commands find it."""
    outcome: Outcome
    """As for a stage. A candidate that was stopped because another had passed is `not_run`."""
    cause: str | None = None
    """Why it did not pass."""
    detail: str | None = None
    """The cause in words."""
    text: str = ""
    """Its answer, if it passed."""
    output: Any = None
    """Its structured answer, if it passed."""
    engine: str | None = None
    """Its last turn's engine."""
    changes: Changes | None = None
    """What it changed in its own checkout, whether or not that was kept."""
    tests: Tests | None = None
    """What its checks showed of the tests."""
    turns: int = 0
    """How many turns it has taken."""
    usage: Usage | None = None
    """The tokens of those turns."""
    cost_usd: float | None = None
    """Their cost, or `null` if any part is unknown."""


class StageResult(WithOutput):
    """How a stage ended. Ask `outcome` whether it passed."""

    label: str
    """The stage's label."""
    outcome: Outcome
    """`passed`; `failed` (the work, a refusal, a deadline or a budget); `blocked` (the engine, the
    account or a check); `parked` (run it again later); `skipped`; or `not_run`."""
    cause: str | None = None
    """A failure kind, or `check_failed`, `check_error`, `sandbox`, `command_failed`,
    `awaiting_approval`, `awaiting_answer`, `rejected`, `merge_conflict`, `another_won`,
    `earlier_stage`, `bad_reference`, `breaker_open` or `run_folder`."""
    detail: str | None = None
    """The cause in words."""
    advice: list[str] = []
    """After a command check failed: what it was not given, and the flag that would give it."""
    resets_at: float | None = None
    """When to come back to a parked stage, in epoch seconds."""
    passed_after: list[str] = []
    """What it took beyond one clean turn: `cut`, `swap`, `repair`, `mend`, `retry`, `wait`,
    `resume` or `fallback`."""
    reused: bool = False
    """Whether it had passed in an earlier run, and that work still stands."""
    text: str = ""
    """The last turn's answer."""
    output: Any = None
    """The last turn's structured answer."""
    engine: str | None = None
    """The last turn's engine."""
    session_ref: str | None = None
    """The last turn's session."""
    stream: str | None = None
    """The last turn's stream, relative to the run folder."""
    changes: Changes | None = None
    """What the stage changed in the files, less what a reset undid. `null` if it was not
    tracked."""
    tests: Tests | None = None
    """What its checks showed of the tests. `null` if no runner gave a report and no test was
    edited."""
    turns: int = 0
    """How many turns it has taken in this run folder, its judges' and parts' included."""
    usage: Usage | None = None
    """The tokens of those turns."""
    cost_usd: float | None = None
    """Their cost, or `null` if any part is unknown."""
    note: str | None = None
    """What the person who approved it said."""
    parts: list[PartResult] = []
    """The result of each part or candidate, with its patch and its cost."""
    chosen: str | None = None
    """The label of the candidate whose work was kept."""


class PipelineResult(Record):
    """How a pipeline ended."""

    id: str
    """The run's id, for `open_run`: its file's path from the working folder, or its first label."""
    outcome: Outcome
    """`passed`, or the outcome of the first stage that did not pass. It is `blocked` if they all
    passed and the branch could not be delivered."""
    cause: str | None = None
    """What ended it, if no stage did: `branch` or `cannot_start`. From `open_run`, a run that has
    not ended is `not_run`, and this is `running`, `stopped` or `cut_off`."""
    detail: str | None = None
    """That cause in words, such as why the branch could not be delivered."""
    stages: list[StageResult]
    """The result of each stage, in order. Those that were not reached are `not_run`."""
    changes: Changes | None = None
    """What its stages changed together. `null` if that was not tracked."""
    tests: Tests | None = None
    """What its stages' checks showed of the tests. The counts are the last such stage's."""
    branch: str | None = None
    """The branch that was delivered, or `null`. None is made where nothing changed."""
    base: str | None = None
    """With a branch: what it starts from, as `base` names it or else as the checked-out branch."""
    base_commit: str | None = None
    """The commit that this was when the work began."""
    pull_request: str | None = None
    """The address of the branch's pull request, once it has been published with one."""
    publish_error: str | None = None
    """Why the last try to publish the branch failed, or `null`. It does not change `outcome`."""
    checkout: Path | None = None
    """The private checkout, where one was kept because its branch was not delivered."""
    run_dir: Path
    """The folder that holds `_driver/`."""
    usage: Usage | None
    """The tokens of all its turns in this run folder, as its budget counts them."""
    cost_usd: float | None
    """Their cost, or `null` if any part is unknown."""


def result_of(
    row: EndRow, history: RunHistory, *, reused: bool = False, answer: Answer | None = None
) -> StageResult:
    """`answer` saves reading the stored one. It blocks."""
    answer = answer or stored_answer(history.folder, row) or Answer()
    fields = msgspec.structs.asdict(row) | answer._asdict()
    fields["reused"] = reused
    fields["usage"] = msgspec.to_builtins(row.usage)
    fields["changes"] = row.changes and row.changes.record(history.folder.run_dir)
    fields["tests"] = row.tests and row.tests.record()
    fields["parts"] = [_part_result(label, history) for label in row.parts]
    return StageResult.model_validate(fields)


def _part_result(label: str, history: RunHistory) -> PartResult:
    row = history.journal(label).state.end
    if row is None:
        return PartResult(label=label, outcome="not_run")
    answer = None if row.outcome == "passed" else Answer()
    # The row of a stage that was renamed has its former label.
    return PartResult.model_validate(
        dict(result_of(row, history, answer=answer)) | {"label": label}
    )
