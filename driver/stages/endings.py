"""How a stage's ending becomes its last row, and the result that the caller gets.

The row is written last. A crash before it leaves the round open, and the next run then only has to
check the same answer again.
"""

from pathlib import Path
from typing import NamedTuple

import msgspec

from driver.checks import files
from driver.record.replay import replay
from driver.record.result import Stream, TurnResult
from driver.record.tests import TestsFields, of_several_checks, of_several_stages
from driver.runs.answers import Answer, store_answer, stored_answer
from driver.runs.history import RunHistory, StageJournal
from driver.runs.results import StageResult, result_of
from driver.runs.state import StageState, passed_after
from driver.stages.commit_message import commit_message
from driver.stages.context import RunContext
from driver.stages.policy import End
from driver.stages.prepared import PreparedStage
from driver.stages.rerun import Keep, surroundings_of
from driver.store.folder import RunFolder
from driver.store.rows import EndRow, WorkRow


class Ended(NamedTuple):
    """How a stage ended in this run."""

    row: EndRow
    result: StageResult


def close_round(
    row: EndRow, answer: Answer, stage: PreparedStage, journal: StageJournal, context: RunContext
) -> None:
    """Adds what the files show to the `stage` row, and writes it and the answer. It blocks."""
    state = journal.state
    row.changes = context.workplace.changes(stage, state)
    if row.outcome == "passed":
        _note_files(row, stage, state)
        message = ""
        if stage.in_checkout:
            message = commit_message(stage, answer.text, row)
        row.commit = context.workplace.keep(stage, state, message)
    if row.outcome == "passed" or answer != Answer():
        name = f"work{state.work.number}" if state.work else Path(str(row.stream)).stem
        store_answer(context.folder, row, answer, name)
    journal.write_now(row)


def end_row(
    end: End, turn: TurnResult | None, stage: PreparedStage, state: StageState, history: RunHistory
) -> EndRow:
    """The row of a round that ended in this run. `turn` is its last."""
    spent = history.spent_by_stage(stage.stage.label)
    row = EndRow(
        label=stage.stage.label,
        outcome=end.outcome,
        cause=end.cause,
        detail=end.why and stage.secrets.mask(end.why),
        advice=list(end.advice),
        resets_at=end.resets_at,
        turns=spent.turns,
        usage=spent.usage_fields,
        cost_usd=spent.cost_usd,
        identity=stage.identity,
        checks=stage.all_checks,
        surroundings=surroundings_of(stage),
        parts=stage.parts,
        tests=_tests_of(stage, state),
    )
    if turn:
        row.engine, row.session_ref = turn.engine, turn.session_ref
        row.stream = history.folder.relative(turn.stream.file)
    if state.work:  # the stream that stood in for its checks is no turn's
        row.work, row.stream = state.work.name, state.work.stream
        row.note, row.chosen = state.work.note, state.work.chosen
    if end.outcome == "passed":
        row.passed_after = passed_after(state)
        if stage.stage.approve or state.reply:
            row.note = state.reply.note if state.reply else ""
    return row


def kept(plan: Keep, label: str, history: RunHistory) -> Ended:
    """A stage that passed in an earlier run, as it was then but under its label now. It blocks."""
    row = msgspec.structs.replace(plan.row, label=label)
    return Ended(row, result_of(row, history, reused=True, answer=plan.answer))


def _as_a_turn(work: WorkRow, folder: RunFolder) -> TurnResult | None:
    """What a procedure produced, in the form that checks take."""
    answer = stored_answer(folder, work)
    if answer is None:
        return None
    file = folder.run_dir / str(work.log or work.answer)
    stream = Stream(file=file, present=True, bytes=0, reason=None, bad_lines=0, unknown_events=0)
    result = TurnResult(fail=None, stream=stream, engine=work.engine, session_ref=work.session_ref)
    result.text, result.output = answer
    return result


def last_turn(state: StageState, folder: RunFolder) -> TurnResult | None:
    """The record of the round's last turn, from its stream or else its stored answer. It blocks."""
    if state.work:
        return _as_a_turn(state.work, folder)
    passed = state.accepted
    name = passed.stream if passed else next((turn.stream.file for turn in state.turns[::-1]), None)
    if name is None:
        return None
    file = folder.run_dir / name
    result = replay(file) if file.is_file() else None
    answer = stored_answer(folder, passed) if passed else None
    if passed is None or answer is None:
        return result
    if result is None or result.fail:  # someone has cleared the streams away
        stream = Stream(
            file=file, present=False, bytes=0, reason="it is gone", bad_lines=0, unknown_events=0
        )
        result = TurnResult(fail=None, stream=stream)
    result.text, result.output = answer
    result.engine, result.session_ref = passed.engine, passed.session_ref
    return result


def _tests_of(stage: PreparedStage, state: StageState) -> TestsFields | None:
    """With what its parts showed, and what it showed when it first passed."""
    own = of_several_checks(proof.tests for proof in state.proofs_of(stage.all_checks))
    earlier = state.accepted or state.work
    return of_several_stages([earlier.tests if earlier else None, own])


def _note_files(row: EndRow, stage: PreparedStage, state: StageState) -> None:
    """A file keeps the state with which it first passed, whoever has edited it since."""
    known = state.accepted or EndRow(label=row.label, outcome="passed")
    for name in stage.files:
        if name in known.files or name in known.matches:
            names = known.matches.get(name, [name])
            row.files |= {each: known.files[each] for each in names if each in known.files}
        else:
            names = files.written(name, stage.cwd, state) or [name]
            row.files |= files.states_of(names, stage.cwd)
        if names != [name]:
            row.matches[name] = names
