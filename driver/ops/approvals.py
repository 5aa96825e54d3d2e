"""Finding the stages that wait for a person, and writing that person's reply."""

import re
import time
from typing import NamedTuple

from driver.process import table
from driver.runs.history import RunHistory
from driver.stages.parts import PART_LABEL
from driver.stages.policy import AWAITING_APPROVAL
from driver.store import journal
from driver.store.folder import RunFolder
from driver.store.rows import NotNeededRow, ReplyRow
from driver.userfiles import nearest
from engines.request import ConfigError


class Waiting(NamedTuple):
    """A stage that has asked for approval, and has no reply."""

    folder: RunFolder
    job: str | None
    label: str
    stage: str  # the label that the user wrote, where `label` is that of a part
    shown: str

    @property
    def name(self) -> str:
        """As a person would write it."""
        return f"{self.job}/{self.stage}" if self.job else self.stage

    @property
    def names(self) -> set[str | None]:
        """Each name by which a command finds it."""
        return {self.name, self.job, self.label, self.stage, f"{self.job}/{self.label}"}


def waiting_in(folder: RunFolder) -> list[Waiting]:
    """Those of a run folder, or of all the jobs of a batch."""
    found = _waiting(folder, None)
    rows = journal.read_results(folder).rows if folder.throttle.exists() else []
    ids = {folder.job(row.id).run_dir: row.id for row in rows}
    for job in folder.jobs():
        found += _waiting(job, ids.get(job.run_dir, job.run_dir.name))
    return found


def chosen_among(waiting: list[Waiting], target: str | None, *, every: bool) -> list[Waiting]:
    """Those that a command is meant for. Raises ConfigError unless that is plain."""
    if not waiting:
        raise ConfigError("nothing waits for approval here")
    found = [each for each in waiting if target is None or target in each.names]
    if not found:
        hint = nearest(str(target), [each.name for each in waiting])
        raise ConfigError(f"{target!r} does not wait for approval{hint}")
    exact = [each for each in found if target in (each.name, each.job)]
    if len(found) > 1 and not every and len(exact) != 1:
        names = "\n".join(f"  {each.name}" for each in found)
        raise ConfigError(
            f"{len(found)} stages wait for approval. Name one, or give --all:\n{names}"
        )
    return found if every or len(found) == 1 else exact


def reply(waiting: Waiting, *, approved: bool, note: str) -> None:
    """The next run acts on it. Raises ConfigError inside a turn or a check."""
    if table.is_inside_a_turn():
        raise ConfigError("a process inside a turn or a check cannot give or refuse approval")
    row = ReplyRow(label=waiting.label, shown=waiting.shown, approved=approved, note=note)
    row.at = round(time.time(), 3)
    journal.append(waiting.folder.journal(waiting.label), row)


def _waiting(folder: RunFolder, job: str | None) -> list[Waiting]:
    history = RunHistory(folder, report=False)
    found = []
    for each in history.journals():
        stage = re.sub(f"{PART_LABEL}$", "", each.label) if each.is_part else each.label
        whole, asked = history.journal(stage), each.state.asked
        is_parked = whole.state.end is None or whole.state.end.cause == AWAITING_APPROVAL
        is_needed = not any(isinstance(row, NotNeededRow) for row in whole.rows[-1:])
        if asked and each.state.awaits_reply and is_parked and is_needed:
            found.append(Waiting(folder, job, each.label, stage, asked.shown))
    return found
