"""How a stage's ending becomes its last row, and the result that the caller gets."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from driver.checks import files
from driver.record.replay import replay
from driver.record.result import Stream, TurnResult
from driver.runs.answers import Answer, store_answer, stored_answer
from driver.runs.history import RunHistory, StageJournal
from driver.runs.state import StageState, passed_after
from driver.stages.commit_message import commit_message
from driver.stages.context import RunContext
from driver.stages.model import PartResult, StageResult
from driver.stages.policy import End
from driver.stages.prepared import PreparedStage
from driver.stages.rerun import Keep, surroundings_of
from driver.store.folder import RunFolder
from driver.store.rows import EndRow, UsageFields, WorkRow


class Ending(NamedTuple):
    """What the runner knows when the steps are over."""

    end: End
    still_open: bool
    turn: TurnResult | None  # the last, if it is at hand


def close_round(
    ending: Ending, stage: PreparedStage, journal: StageJournal, context: RunContext
) -> StageResult:
    """Writes the `stage` row, and the answer of a stage that passed. It blocks."""
    state = journal.state
    turn = ending.turn or last_turn(state, context.folder)
    result = result_of(ending.end, turn, stage, journal, context)
    fields = result.model_dump(exclude={"text", "output", "reused", "usage", "changes", "parts"})
    usage = UsageFields(**result.usage.model_dump()) if result.usage else None
    row = EndRow(**fields, usage=usage, open=ending.still_open, identity=stage.identity)
    row.checks, row.surroundings = stage.all_checks, surroundings_of(stage)
    row.parts = [part.label for part in result.parts]
    row.work = state.work.name if state.work else None
    row.changes = context.work.changes(stage, state)
    result.changes = row.changes.record(context.folder.run_dir) if row.changes else None
    if result.outcome == "passed":
        _note_files(row, stage, state)
        message = ""
        if stage.in_checkout:
            message = commit_message(stage, result.text, result.engine, row.changes)
        row.commit = context.work.keep(stage, state, message)
        store_answer(
            context.folder, row, Answer(result.text, result.output), _answer_name(state, result)
        )
    journal.write_now(row)
    return result


def result_of(
    end: End,
    turn: TurnResult | None,
    stage: PreparedStage,
    journal: StageJournal,
    context: RunContext,
) -> StageResult:
    """The result of a round that ended in this run."""
    spent = context.history.spent_by_stage(journal.label)
    result = StageResult(
        label=journal.label,
        outcome=end.outcome,
        cause=end.cause,
        detail=end.why and stage.secrets.mask(end.why),
        advice=list(end.advice),
        resets_at=end.resets_at,
        turns=spent.turns,
        usage=spent.usage,
        cost_usd=spent.cost_usd,
    )
    if end.outcome == "passed":
        result.passed_after = passed_after(journal.state)
        result.reused = journal.state.accepted is not None
    if turn:
        result.text, result.output = turn.text, turn.output
        result.engine, result.session_ref = turn.engine, turn.session_ref
        result.stream = context.folder.relative(turn.stream.file)
    state = journal.state
    if state.work:  # the stream that stood in for its checks is no turn's
        result.stream, result.note = state.work.stream, state.work.note
        result.chosen = state.work.chosen
    if stage.stage.approve and end.outcome == "passed":
        result.note = state.reply.note if state.reply else ""
    result.parts = results_of(stage.parts, context.history)
    return result


def results_of(labels: list[str], history: RunHistory) -> list[PartResult]:
    """How these parts last ended. It blocks."""
    results = []
    for label in labels:
        row = history.journal(label).state.end
        answer = stored_answer(history.folder, row) if row and row.answer else None
        if row:
            stored = dict(_stored_result(row, answer or Answer(), label, history.folder))
            results.append(PartResult(**{name: stored[name] for name in PartResult.model_fields}))
        else:
            results.append(PartResult(label=label, outcome="not_run"))
    return results


def kept_result(kept: Keep, label: str, history: RunHistory) -> StageResult:
    """The result of a stage that passed in an earlier run, as it was then. It blocks."""
    result = _stored_result(kept.row, kept.answer, label, history.folder)
    result.reused, result.parts = True, results_of(kept.row.parts, history)
    return result


def _stored_result(row: EndRow, answer: Answer, label: str, folder: RunFolder) -> StageResult:
    fields = {name: getattr(row, name, None) for name in StageResult.model_fields}
    fields |= {
        "label": label,
        "reused": False,
        "usage": msgspec.to_builtins(row.usage),
        "parts": [],
    }
    fields["changes"] = row.changes.record(folder.run_dir) if row.changes else None
    return StageResult.model_validate(fields | answer._asdict())


def _answer_name(state: StageState, result: StageResult) -> str:
    return f"work{state.work.number}" if state.work else Path(str(result.stream)).stem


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
