"""The first thing that a run does with a stage: decide what is kept, and write that down.

Everything here blocks, and raises OSError if the run folder cannot be written.
"""

import logging

from msgspec.structs import asdict

from driver.checks import files
from driver.runs.history import StageJournal
from driver.runs.labels import JUDGE_SUFFIX
from driver.stages import rerun
from driver.stages.context import RunContext
from driver.stages.prepare import digest_checks, read_secrets
from driver.stages.prepared import PreparedStage
from driver.stages.rerun import Keep, StartAgain, TakeUp
from driver.stages.workplaces.base import Workplace
from driver.store.rows import RenameRow, ResumeRow, StartRow

log = logging.getLogger("driver")


def open_stage(stage: PreparedStage, journal: StageJournal, context: RunContext) -> Keep | None:
    """Returns the pass that stands. Otherwise the journal now has an open round."""
    context.upgrade(stage, journal)
    stage.overlays.update([former.label for former in context.dropped])
    digest_checks(stage)
    read_secrets(stage)
    if not journal.label.endswith(JUDGE_SUFFIX):
        _follow_a_rename(stage, journal, context)
    plan = rerun.plan_rerun(stage, journal.state, context.folder, context.workplace)
    if isinstance(plan, Keep):
        log.debug("%s: kept from an earlier run", journal.label)
        return plan
    if isinstance(plan, TakeUp):
        log.debug("%s: taken up again: %s", journal.label, plan.why)
        journal.write_now(ResumeRow(label=journal.label, identity=stage.identity, **asdict(plan)))
    else:
        start_round(stage, journal, plan, context.workplace)
    return None


def start_round(
    stage: PreparedStage, journal: StageJournal, plan: StartAgain, workplace: Workplace
) -> None:
    """Writes the row that begins a round, with the expected files as they are before it."""
    log.debug("%s: a new round: %s", journal.label, plan.why)
    row = StartRow(label=journal.label, why=plan.why, identity=stage.identity)
    row.same_work = plan.same_work
    workplace.begin_round(stage, journal, row)
    earlier = journal.state.start if row.same_work else None
    new = [name for name in stage.files if earlier is None or name not in earlier.files]
    row.files, row.contents = files.baseline(new, stage.cwd)
    if earlier:
        row.contents = {
            name: sha for name, sha in row.contents.items() if name not in earlier.files
        }
        row.files |= earlier.files
        row.contents |= earlier.contents
    journal.write_now(row)


def _follow_a_rename(stage: PreparedStage, journal: StageJournal, context: RunContext) -> None:
    latest = rerun.latest_journal(stage, journal, context.dropped)
    if latest is journal:
        return
    log.debug("%s: goes on from the stage that was called %s", journal.label, latest.label)
    parts = [
        part.label.removeprefix(latest.label) for part in context.history.parts_of(latest.label)
    ]
    for end in (*parts, *(part + JUDGE_SUFFIX for part in parts), JUDGE_SUFFIX, ""):
        former = context.history.journal(latest.label + end)
        own = context.history.journal(journal.label + end)
        if former.rows:
            row = RenameRow(label=own.label, former_label=former.label, rows=len(former.rows))
            own.write_now(row)
    if context.file_watch:
        context.file_watch.forget(latest.label)
