"""A branch that has passed, as its run folder tells of it. Everything here blocks.

The commit to publish comes from the run's record and never from the branch, to which anyone may
have added since.
"""

from pathlib import Path

from msgspec import Struct

from driver.runs.history import RunHistory
from driver.runs.inferred import runs_in
from driver.runs.record import RunRecord
from driver.store.delivery import read_delivery
from driver.store.folder import RunFolder
from driver.store.rows import EndRow, StartRow
from driver.store.run_rows import RunEnded
from engines.request import ConfigError


class PassedBranch(Struct, kw_only=True):
    """The newest passed run that delivered one branch."""

    name: str
    commit: str
    base: str  # the name of what it starts from
    base_commit: str
    cwd: Path  # a folder of the user's repository
    delivered: list[str]  # every commit to which this run has ever set the branch
    started_from: list[str]  # every commit that it has ever begun from, none of which is its own
    record: RunRecord
    end: RunEnded
    stages: list[EndRow]  # those that passed


def passed_branch(folder: RunFolder, branch: str) -> PassedBranch:
    """Raises ConfigError if no run here has delivered it."""
    history = RunHistory(RunFolder(folder.run_dir, read_only=True))
    for record in reversed(runs_in(history)):
        end = record.end(history)
        if end.outcome == "passed" and end.branch == branch:
            return _of_run(record, end, history)
    raise ConfigError(f"no run in {folder.run_dir} has passed and delivered {branch}")


def _of_run(record: RunRecord, end: RunEnded, history: RunHistory) -> PassedBranch:
    stages = [each.end for each in record.stages(history) if each.end.outcome == "passed"]
    commits = [stage.commit for stage in stages if stage.commit]
    delivery = read_delivery(record.folder.delivery(record.began.id))
    delivered = delivery.commits.get(str(end.branch), [])
    commit = delivery.finished.get(commits[-1], commits[-1]) if commits else ""
    first = history.journal(stages[0].label) if stages else None
    if not (commit in delivered and end.base_commit and first and first.state.identity):
        raise ConfigError(
            f"the record of {end.branch} is not whole. Run its command again, which pays for "
            "nothing, and then publish it"
        )
    return PassedBranch(
        name=str(end.branch),
        commit=commit,
        base=end.base or "HEAD",
        base_commit=end.base_commit,
        cwd=Path(first.state.identity.place.cwd),
        delivered=delivered,
        started_from=[row.base for row in first.rows if isinstance(row, StartRow) and row.base],
        record=record,
        end=end,
        stages=stages,
    )
