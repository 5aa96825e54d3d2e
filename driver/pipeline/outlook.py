"""Where a pipeline stands in a run folder, found by looking and without running anything."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from driver.events import Outcome
from driver.paths import absolute
from driver.pipeline.model import Pipeline
from driver.pipeline.workspace import open_workspace
from driver.runs.history import RunHistory, StageJournal
from driver.runs.state import StageState
from driver.stages import rerun
from driver.stages.endings import kept_result
from driver.stages.model import JUDGE_SUFFIX, StageResult
from driver.stages.prepared import Earlier, PreparedStage, prepare_stage
from driver.store.folder import RunFolder
from driver.store.places import default_run_dir
from engines.fields import Json
from engines.request import ConfigError

Prospect = Literal["kept", "skipped", "checked again", "continued", "redone", "run"]


class Outlook(Struct):
    """What the next run would do with one stage."""

    label: str
    will_be: Prospect
    why: str | None = None


def standing(pipeline: Pipeline, folder: RunFolder) -> Outcome | None:
    """`passed` if a run would keep every stage, or `failed` if it would reach the same failure.

    None if there is anything to do. It blocks.
    """
    try:
        look = _Look(pipeline, folder)
        for outlook in look.stages():
            if outlook.will_be not in ("kept", "skipped"):
                return "failed" if look.failed_as_it_is() else None
        return "passed" if look.is_delivered() else None
    except (ConfigError, OSError):  # a run will say what is wrong
        return None


def outlook_of(pipeline: Pipeline, folder: RunFolder, *, fresh: bool = False) -> list[Outlook]:
    """One for each stage. It blocks, and raises ConfigError."""
    look = _Look(pipeline, folder)
    found: list[Outlook] = []
    for outlook in () if fresh else look.stages():
        found.append(outlook)
    waits_for = found[-1].label if found else None
    for label in look.labels[len(found) :]:
        why = "--fresh was given" if fresh else f"if {waits_for} gives a new answer"
        has_run = look.history.journal(label).state.start is not None
        found.append(Outlook(label, "redone", why) if has_run else Outlook(label, "run"))
    return found


def defaults_that_go_on(defaults: Json, pipeline_with: Callable[[Json], Pipeline]) -> Json:
    """The defaults of a one-stage pipeline, less those that would have stored work paid for again.

    That is work which was begun with no shell, or was allowed to change nothing. It blocks.
    """
    pipeline = pipeline_with(defaults)
    stage = pipeline.stages()[0]
    folder = RunFolder(absolute(stage.run_dir or default_run_dir(stage.cwd or Path())))
    state = RunHistory(folder, report=False).journal(stage.label).state
    if state.start is None:
        return defaults

    def goes_on(given: Json) -> bool:
        return outlook_of(pipeline_with(given), folder)[0].will_be not in ("redone", "run")

    changes = state.accepted.changes if state.accepted else None
    is_unseen = None in state.spans or (state.accepted and not (changes and changes.files))
    kept = dict(defaults)
    if is_unseen and not pipeline.workspace().branch:
        kept["expect_changes"] = False
    # The sandbox may have been turned on or off since, and with it the default access.
    shells = [{}, {"access": "edit"}, {"access": "run"}]
    return next(filter(goes_on, [kept | shell for shell in shells]), defaults)


def dropped_stages(history: RunHistory, name: str | None, labels: list[str]) -> list[StageJournal]:
    """The journals of the stages that this pipeline once had, and has no more."""
    present = set(labels)
    journals = [each for each in history.of_pipeline(name, ()) if not each.is_part]
    return [
        each
        for each in journals
        if each.label not in present and not each.label.endswith(JUDGE_SUFFIX)
    ]


def earlier_for_the_next(state: StageState) -> Earlier:
    """What the stage after this one builds on."""
    if state.accepted and state.accepted.work:
        return Earlier(state.accepted.work)
    stream = state.accepted.stream if state.accepted else None
    return Earlier(str(stream), legacy=f"{rerun.legacy_hash(state)} {stream}")


class _Look:
    def __init__(self, pipeline: Pipeline, folder: RunFolder) -> None:
        stages = pipeline.stages()
        self.labels = [stage.label for stage in stages]
        self.history = RunHistory(folder, report=False)
        self._folder, self._name = folder, pipeline.name_in(stages[0])
        self._pipeline, self._work = open_workspace(pipeline, stages, self.history)
        self._last: tuple[PreparedStage, StageState] | None = None  # that was looked at

    def stages(self) -> Iterator[Outlook]:
        """Up to the first that would not be kept, since later ones depend on its answer."""
        pipeline, folder = self._pipeline, self._folder
        dropped = dropped_stages(self.history, self._name, self.labels)
        results: dict[str, StageResult] = {}
        earlier = Earlier()
        for index, label in enumerate(self.labels):
            if not pipeline.is_needed(index, results):
                results[label] = StageResult(label=label, outcome="skipped")
                yield Outlook(label, "skipped", "its `when` is false")
                continue
            written = pipeline.stage(index, results)
            stage = prepare_stage(written, earlier, folder, self._name, pipeline.site)
            state = rerun.latest_journal(stage, self.history.journal(label), dropped, folder).state
            self._last = stage, state
            plan = rerun.plan_by_looking(stage, state, folder, self._work)
            if not isinstance(plan, rerun.Keep):
                yield _outlook_for(label, plan, state)
                return
            results[label] = kept_result(plan, label, self.history)
            earlier = earlier_for_the_next(state)
            yield Outlook(label, "kept")

    def is_delivered(self) -> bool:
        return self._last is None or self._work.is_delivered(self._last[1])

    def failed_as_it_is(self) -> bool:
        assert self._last
        stage, state = self._last
        end = state.end
        if end is None or end.outcome != "failed" or rerun.what_changed(stage, state, self._folder):
            return False
        if rerun.failed_in_other_surroundings(stage, end):
            return False
        return end.checks is None or (
            stage.overlays.are_current() and end.checks == stage.all_checks
        )


def _outlook_for(label: str, plan: rerun.TakeUp | rerun.StartAgain, state: StageState) -> Outlook:
    if isinstance(plan, rerun.TakeUp):
        return Outlook(
            label, "checked again" if state.accepted or plan.check_again else "continued", plan.why
        )
    has_run = state.start is not None or state.end is not None
    return Outlook(label, "redone", plan.why) if has_run else Outlook(label, "run")
