"""What a run does with what earlier runs left of a stage: keep it, take it up, or start again.

`passed` rests on a look and not on an old row, and a look costs no turn. In order:

| What is seen                                            | What happens                       |
|---------------------------------------------------------|------------------------------------|
| The task changed, or the stage before it was redone     | A new round                        |
| It is another folder, or a new one with nothing to test | A new round                        |
| Its checks failed, and are given or allowed more        | The checks run on the same work    |
| The last round failed or was blocked                    | A new round                        |
| The commit that it started from is gone                 | A new round                        |
| The round is still open                                 | It is taken up                     |
| Its answer, an expected file or all its change is gone  | A new round                        |
| The folder is a new one or a copy, or a part is undone  | Commands and functions run again   |
| In place, the files are not those that it passed on     | Commands and functions run again   |
| A check is new or changed                               | That check runs on the old answer  |
| None of these                                           | The pass is kept                   |

Nothing here writes a row. It reads files, so it blocks.
"""

import os
from enum import Enum, auto

from msgspec import Struct

from driver.checks import files
from driver.checks.approval import shown_now
from driver.config import is_confined
from driver.runs.answers import Answer, stored_answer
from driver.runs.history import StageJournal
from driver.runs.labels import JUDGE_SUFFIX
from driver.runs.state import StageState
from driver.stages.gate import doubts
from driver.stages.identity import EARLIER_STAGE, changed_fields, digest
from driver.stages.policy import CHECK_FAILED, SANDBOX
from driver.stages.prepare import digest_checks
from driver.stages.prepared import PreparedStage
from driver.stages.workplaces.base import Remains, Workplace
from driver.store.folder import RunFolder
from driver.store.rows import APPROVAL, EndRow, Place

_TERMS = {
    *("allow_failing", "allow_test_edits", "must_fix"),
    *("test_paths", "only_paths", "max_changed_lines"),
}


class Keep(Struct):
    """The pass stands."""

    row: EndRow
    answer: Answer


class TakeUp(Struct):
    """The round goes on, or its last turn is checked again. The fields are a `ResumeRow`'s."""

    why: str
    checks_kept: list[str]
    folder_replaced: bool = False
    check_again: bool = False


class StartAgain(Struct):
    """A new round."""

    why: str
    same_work: bool = False  # so what the last round wrote counts as this stage's own


class _Folder(Enum):
    SAME = auto()  # though it may have been moved
    COPIED = auto()  # together with the run folder
    REMADE = auto()  # at the same path
    STRAYED = auto()  # the old one is gone, and this may be it, moved to another disk
    OTHER = auto()


def plan_rerun(
    stage: PreparedStage, state: StageState, folder: RunFolder, workplace: Workplace
) -> Keep | TakeUp | StartAgain:
    """Follows the table above."""
    if state.start is None and state.end is None:
        return StartAgain("the first attempt")
    changed = what_changed(stage, state)
    if changed:
        return StartAgain(changed)
    end = state.end
    if stage.in_checkout and not state.accepted and workplace.remains(stage, state) is Remains.GONE:
        return StartAgain("the commit that it started from is gone")
    if end and state.tries and failed_in_other_surroundings(stage, end):
        return TakeUp(
            "its checks are given something else", _judges_passed(stage, state), check_again=True
        )
    if end and end.outcome != "passed" and not end.open:
        return StartAgain(f"the last run ended as {end.outcome}", same_work=True)
    if state.undone:
        return StartAgain("its work was undone by a reset")
    replaced = _folder_of(stage, state) is not _Folder.SAME
    if state.accepted:
        remains = workplace.remains(stage, state)
        gone = _why_a_file_is_gone(stage, state, state.accepted)
        if gone or remains is Remains.GONE:
            return StartAgain(gone or "what it changed is gone")
        replaced = replaced or remains is Remains.PARTLY_GONE
        replaced = replaced or workplace.has_changed_since_its_pass(stage)
        return _after_a_pass(stage, state, state.accepted, folder, replaced)
    last = state.tries[-1] if state.tries else None
    unchecked = last.turn if last and last.fail is None else None
    if unchecked and not (folder.run_dir / unchecked.stream.file).is_file():
        return StartAgain("the last turn's stream is gone", same_work=True)
    if doubts(stage, state) and end and end.surroundings != surroundings_of(stage):
        return TakeUp("its tests are judged on other terms", _judges_passed(stage, state), replaced)
    if (
        state.asked
        and state.awaits_checks
        and state.asked.shown == shown_now(stage, state, workplace)
    ):
        # Checks that ran again could change the files, and so ask a person again and again.
        kept = [digest for digest in stage.all_checks if digest in state.passes]
        return TakeUp("it waited for approval", kept, replaced)
    # Days may have gone by, and only a judge costs anything to ask again.
    return TakeUp("the last run did not finish", _judges_passed(stage, state), replaced)


def failed_in_other_surroundings(stage: PreparedStage, end: EndRow) -> bool:
    """Whether its checks may have failed only for want of what they are now given."""
    is_different = end.surroundings not in (None, surroundings_of(stage))
    return end.cause in (CHECK_FAILED, SANDBOX) and is_different


def surroundings_of(stage: PreparedStage) -> str:
    """A digest of what the workspace and the sandbox give its checks, and of what is allowed."""
    workspace = stage.site.workspace.surroundings if stage.site else {}
    given: list[object] = [workspace, [(is_confined(r), r.hosts, r.show) for r in stage.rungs]]
    terms = stage.stage.model_dump(include=_TERMS, exclude_defaults=True)
    reports = [(check.tests, check.junit) for check in stage.written_checks]
    if terms or any(each != (True, []) for each in reports):  # so older digests stay as they are
        given += [terms, reports]
    return digest(given)


def plan_by_looking(
    stage: PreparedStage, state: StageState, folder: RunFolder, workplace: Workplace
) -> Keep | TakeUp | StartAgain:
    """As `plan_rerun`, for a caller that writes nothing and has not opened the stage."""
    digest_checks(stage)
    plan = plan_rerun(stage, state, folder, workplace)
    if isinstance(plan, StartAgain) or state.accepted is None:
        return plan
    if not stage.overlays.are_current():  # only a run may take the change in
        return TakeUp("an overlay changed", [])
    # After a move a run would only note the new place.
    if isinstance(plan, TakeUp) and plan.checks_kept == stage.all_checks:
        answer = stored_answer(folder, state.accepted)
        return Keep(state.accepted, answer) if answer else plan
    return plan


def what_changed(stage: PreparedStage, state: StageState) -> str | None:
    """Why the journal's round is not this stage's. None if it is."""
    if state.identity is None:
        return "the stage changed"
    fields = changed_fields(state.identity.task, stage.identity.task)
    if fields and stage.stage.label.endswith(JUDGE_SUFFIX):
        return "there is new work or a new question to judge"
    if EARLIER_STAGE in fields:
        return f"{EARLIER_STAGE} was redone"
    if fields:
        return f"{', '.join(fields)} changed"
    place = _folder_of(stage, state)
    if place is _Folder.OTHER:
        return "cwd changed"
    can_be_tested = stage.files or any(check.runs_code for check in stage.checks)
    may_be_lost = place is _Folder.STRAYED or (place is _Folder.REMADE and stage.writes)
    if may_be_lost and not can_be_tested:
        return "the working folder was replaced"
    return None


def latest_journal(
    stage: PreparedStage, own: StageJournal, dropped: list[StageJournal]
) -> StageJournal:
    """A stage that the pipeline no longer has, and that had this very task, is this one renamed."""
    same = [journal for journal in (own, *dropped) if not what_changed(stage, journal.state)]
    return max(same, key=lambda journal: journal.state.changed_at, default=own)


def _after_a_pass(
    stage: PreparedStage, state: StageState, passed: EndRow, folder: RunFolder, replaced: bool
) -> Keep | TakeUp | StartAgain:
    answer = stored_answer(folder, passed)
    if answer is None:
        return StartAgain("its stored answer is gone or was changed")
    kept = _checks_that_stand(stage, state, passed)
    if replaced:
        still_true = (*stage.paid_checks, stage.expectations, APPROVAL)
        kept = [digest for digest in kept if digest in still_true]
    if state.end is passed and state.identity == stage.identity and kept == stage.all_checks:
        return Keep(passed, answer)
    if kept == stage.all_checks:
        return TakeUp("it passed before", kept)
    if not state.turns and not state.work:
        return StartAgain("its last turn's row is damaged, so it cannot be checked again")
    why = "the working folder is not as it was" if replaced else "a check changed"
    return TakeUp(why, kept, replaced)


def _why_a_file_is_gone(stage: PreparedStage, state: StageState, passed: EndRow) -> str | None:
    if stage.in_checkout:  # its commit has them
        return None
    for name in stage.files:
        if name not in passed.files and name not in passed.matches:
            continue
        names = passed.matches.get(name, [name])
        reasons = [files.why_gone(each, stage.cwd, state) for each in names]
        if state.released.isdisjoint(names) and all(reasons):
            return reasons[0]
    return None


def _checks_that_stand(stage: PreparedStage, state: StageState, passed: EndRow) -> list[str]:
    passes = (passed.checks or ()) if state.end is passed else state.passes
    return [digest for digest in stage.all_checks if digest in passes]


def _judges_passed(stage: PreparedStage, state: StageState) -> list[str]:
    return [digest for digest in stage.paid_checks if digest in state.passes]


def _folder_of(stage: PreparedStage, state: StageState) -> _Folder:
    assert state.identity
    before, now = state.identity.place, stage.identity.place
    if before.cwd_id == now.cwd_id:
        return _Folder.SAME
    if before.run_dir_id != now.run_dir_id and _layout(before) == _layout(now):
        return _Folder.COPIED
    if before.cwd == now.cwd:
        return _Folder.REMADE
    return _Folder.OTHER if os.path.exists(before.cwd) else _Folder.STRAYED


def _layout(place: Place) -> str:
    return os.path.relpath(place.cwd, place.run_dir)
