"""Where a pipeline stands in a run folder, found by looking and without running anything."""

from driver.errors import ConfigError
from driver.events import Outcome
from driver.pipeline.load import Pipeline
from driver.pipeline.workspace import open_workspace
from driver.stages import rerun
from driver.stages.answers import stored_answer
from driver.stages.endings import kept_result
from driver.stages.journal import RunHistory, StageJournal
from driver.stages.model import JUDGE_SUFFIX, StageResult
from driver.stages.prepared import Earlier, PreparedStage, prepare_stage
from driver.stages.state import StageState
from driver.stages.work.base import Work
from driver.store.folder import RunFolder


def standing(pipeline: Pipeline, folder: RunFolder) -> Outcome | None:
    """`passed` if a run would keep every stage, or `failed` if it would reach the same failure.

    None if there is anything to do. It blocks.
    """
    try:
        return _standing(pipeline, folder)
    except (ConfigError, OSError):  # a run will say what is wrong
        return None


def dropped_stages(history: RunHistory, name: str | None, labels: list[str]) -> list[StageJournal]:
    """The journals of the stages that this pipeline once had, and has no more."""
    present = set(labels)
    return [
        journal
        for journal in history.of_pipeline(name, ())
        if journal.label not in present and not journal.label.endswith(JUDGE_SUFFIX)
    ]


def earlier_for_the_next(state: StageState) -> Earlier:
    """What the stage after this one builds on."""
    stream = state.accepted.stream if state.accepted else None
    return Earlier(str(stream), legacy=f"{rerun.legacy_hash(state)} {stream}")


def _standing(pipeline: Pipeline, folder: RunFolder) -> Outcome | None:
    stages = pipeline.stages()
    history = RunHistory(folder, report=False)
    name = pipeline.name_in(stages[0])
    dropped = dropped_stages(history, name, [stage.label for stage in stages])
    pipeline, work = open_workspace(pipeline, stages, history)
    results: dict[str, StageResult] = {}
    earlier = Earlier()
    for index, label in enumerate(stage.label for stage in stages):
        stage = prepare_stage(pipeline.stage(index, results), earlier, folder, name, pipeline.site)
        state = rerun.latest_journal(stage, history.journal(label), dropped, folder).state
        if _failed_as_it_is(stage, state, folder):
            return "failed"
        kept = _kept(stage, state, folder, work)
        if kept is None:
            return None
        results[label] = kept_result(kept, label, folder)
        earlier = earlier_for_the_next(state)
    return "passed" if work.is_delivered(state) else None


def _failed_as_it_is(stage: PreparedStage, state: StageState, folder: RunFolder) -> bool:
    end = state.end
    if end is None or end.outcome != "failed" or rerun.what_changed(stage, state, folder):
        return False
    return end.checks is None or (_digest_checks(stage) and end.checks == stage.all_checks)


def _kept(
    stage: PreparedStage, state: StageState, folder: RunFolder, work: Work
) -> rerun.Keep | None:
    if state.accepted is None or not _digest_checks(stage):
        return None
    plan = rerun.plan_rerun(stage, state, folder, work)
    if isinstance(plan, rerun.Keep):
        return plan
    # After a move a run would only note the new place.
    if isinstance(plan, rerun.TakeUp) and plan.checks_kept == stage.all_checks:
        answer = stored_answer(folder, state.accepted)
        return rerun.Keep(state.accepted, answer) if answer else None
    return None


def _digest_checks(stage: PreparedStage) -> bool:
    """False if an overlay's source has changed, which only a run may take in."""
    if not stage.overlays.are_current():
        return False
    stage.digest_checks()
    return True
