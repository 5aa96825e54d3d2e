"""The first thing that a run does with a stage: decide what is kept, and write that down.

Everything here blocks, and raises OSError if the run folder cannot be written.
"""

import logging

from driver.checks import files
from driver.runs.history import StageJournal
from driver.stages import rerun
from driver.stages.context import RunContext
from driver.stages.model import JUDGE_SUFFIX
from driver.stages.prepared import PreparedStage
from driver.stages.rerun import Keep, StartAgain, TakeUp
from driver.stages.workplaces.base import Work
from driver.store.rows import ReleaseRow, RenameRow, ResumeRow, StartRow

log = logging.getLogger("driver")


def open_stage(stage: PreparedStage, journal: StageJournal, context: RunContext) -> Keep | None:
    """Returns the pass that stands. Otherwise the journal now has an open round."""
    stage.overlays.update([former.label for former in context.dropped])
    stage.digest_checks()
    stage.read_secrets()
    if not journal.label.endswith(JUDGE_SUFFIX):
        _follow_a_rename(stage, journal, context)
        _excuse_legacy_files(stage, journal, context)
    plan = rerun.plan_rerun(stage, journal.state, context.folder, context.work)
    if isinstance(plan, Keep):
        log.debug("%s: kept from an earlier run", journal.label)
        return plan
    if isinstance(plan, TakeUp):
        _take_up(stage, journal, plan)
    else:
        start_round(stage, journal, plan, context.work)
    return None


def start_round(stage: PreparedStage, journal: StageJournal, plan: StartAgain, work: Work) -> None:
    """Writes the row that begins a round, with the expected files as they are before it."""
    log.debug("%s: a new round: %s", journal.label, plan.why)
    row = StartRow(label=journal.label, why=plan.why, identity=stage.identity)
    row.same_work = plan.same_work
    work.begin_round(stage, journal, row)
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


def _take_up(stage: PreparedStage, journal: StageJournal, plan: TakeUp) -> None:
    log.debug("%s: taken up again: %s", journal.label, plan.why)
    row = ResumeRow(
        label=journal.label,
        why=plan.why,
        identity=stage.identity,
        checks_kept=plan.checks_kept,
        folder_replaced=plan.folder_replaced,
        check_again=plan.check_again,
    )
    journal.write_now(row)


def _follow_a_rename(stage: PreparedStage, journal: StageJournal, context: RunContext) -> None:
    latest = rerun.latest_journal(stage, journal, context.dropped, context.folder)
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
    context.file_watch.forget(latest.label)


def _excuse_legacy_files(stage: PreparedStage, journal: StageJournal, context: RunContext) -> None:
    """Release 0.1.0 did not note who removed a file. A later stage that ran gets the doubt."""
    state = journal.state
    if state.accepted is None or state.identity is not None:
        return
    missing = [name for name in stage.files if files.why_gone(name, stage.cwd, state)]
    missing = [name for name in missing if name not in state.released]
    later = [
        turn.label
        for turn in (context.history.turns() if missing else ())
        if (turn.started_at or 0) > state.accepted.at and turn.tool_calls
    ]
    if later:
        journal.write_now(ReleaseRow(label=journal.label, files=missing, by=later[0]))
