"""What the next run of a pipeline would do, found by looking. It runs and writes nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from msgspec import Struct

from driver.events import Outcome
from driver.paths import absolute
from driver.pipeline.model import Pipeline
from driver.pipeline.opened import OpenPipeline
from driver.runs.history import RunHistory
from driver.runs.record import read_record
from driver.runs.results import StageResult
from driver.runs.state import StageState
from driver.stages import endings, rerun
from driver.stages.kinds.registry import kind_of
from driver.stages.model import Stage
from driver.stages.prepared import PreparedStage
from driver.store.folder import RunFolder
from driver.store.places import default_run_dir
from engines.fields import Json
from engines.inputs import PathLike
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
        with _look(pipeline, folder) as look:
            for outlook in look.stages():
                if outlook.will_be not in ("kept", "skipped"):
                    return "failed" if look.failed_as_it_is() else None
            return "passed" if look.is_delivered() else None
    except (ConfigError, OSError):  # a run will say what is wrong
        return None


def outlook_of(pipeline: Pipeline, folder: RunFolder, *, fresh: bool = False) -> list[Outlook]:
    """One for each stage. It blocks, and raises ConfigError."""
    with _look(pipeline, folder) as look:
        found: list[Outlook] = []
        if fresh:
            why = "--fresh was given"
        elif look.was_merged():
            why = "its base now holds what it delivered before"
        else:
            found = list(look.stages())
            why = f"if {found[-1].label} gives a new answer"
        for label in look.labels[len(found) :]:
            has_run = look.history.journal(label).state.start is not None
            found.append(Outlook(label, "redone", why) if has_run else Outlook(label, "run"))
        return found


def folder_for(pipeline: Pipeline, stages: list[Stage], run_dir: PathLike | None) -> RunFolder:
    """The one that was named, or else the project's. It blocks, and raises ConfigError.

    In the project's folder, the same pipeline may have last run for another branch. To run there
    would replace that work. So this branch gets a folder of its own, unless it can use turns that
    were paid for there without undoing any that are unfinished.
    """
    chosen = run_dir or stages[0].run_dir
    folder = RunFolder(absolute(chosen or default_run_dir(stages[0].cwd or Path())))
    branch = pipeline.workspace().branch
    if chosen or not branch:
        return folder
    own = folder.for_branch(branch)
    if own.root.is_dir():
        return own
    other = read_record(folder, folder.run_record(pipeline.id_in(stages[0])))
    if other is None or other.branch in (None, branch):
        return folder
    if other.is_running:
        return own
    prospects = [outlook.will_be for outlook in outlook_of(pipeline, folder)]
    paid = [
        will_be
        for will_be, stage in zip(prospects, stages, strict=True)
        if kind_of(stage).asks_a_model
    ]
    if not {"kept", "continued", "checked again"}.intersection(paid):
        return own
    is_unfinished = other.ended is None or other.ended.outcome in ("parked", "not_run")
    first_change = next((each for each in prospects if each not in ("kept", "skipped")), None)
    return own if is_unfinished and first_change == "redone" else folder


def defaults_that_go_on(defaults: Json, pipeline_with: Callable[[Json], Pipeline]) -> Json:
    """The defaults of a one-stage pipeline, less those that would have stored work paid for again.

    That is work which was begun with no shell, or was allowed to change nothing. It blocks.
    """
    pipeline = pipeline_with(defaults)
    stages = pipeline.stages()
    folder = folder_for(pipeline, stages, None)
    state = RunHistory(folder).journal(stages[0].label).state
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


class _Look(OpenPipeline):
    _last: tuple[PreparedStage, StageState] | None = None  # that was looked at

    def stages(self) -> Iterator[Outlook]:
        """Up to the first that would not be kept, since later ones depend on its answer."""
        for index, label in enumerate(self.labels):
            if not self.is_needed(index):
                self.note(StageResult(label=label, outcome="skipped"))
                yield Outlook(label, "skipped", "its `when` is false")
                continue
            stage, own = self.prepare(index)[1], self.history.journal(label)
            self.upgrade(stage, own)
            state = rerun.latest_journal(stage, own, self.dropped()).state
            self._last = stage, state
            plan = rerun.plan_by_looking(stage, state, self.history.folder, self.workplace)
            if not isinstance(plan, rerun.Keep):
                yield _outlook_for(label, plan, state)
                return
            self.note(endings.kept(plan, label, self.history).result, state)
            yield Outlook(label, "kept")

    def is_delivered(self) -> bool:
        """Work that was merged counts too, so that a batch does not do a finished job again."""
        return self._last is None or self.workplace.is_delivered(self._last[1]) or self.was_merged()

    def failed_as_it_is(self) -> bool:
        assert self._last
        stage, state = self._last
        end = state.end
        if end is None or end.outcome != "failed" or rerun.what_changed(stage, state):
            return False
        if rerun.failed_in_other_surroundings(stage, end):
            return False
        return stage.overlays.are_current() and end.checks == stage.all_checks


@contextmanager
def _look(pipeline: Pipeline, folder: RunFolder) -> Iterator[_Look]:
    with folder.only_read() as untouched:
        yield _Look(pipeline, pipeline.stages(), RunHistory(untouched))


def _outlook_for(label: str, plan: rerun.TakeUp | rerun.StartAgain, state: StageState) -> Outlook:
    if isinstance(plan, rerun.TakeUp):
        return Outlook(
            label, "checked again" if state.accepted or plan.check_again else "continued", plan.why
        )
    has_run = state.start is not None or state.end is not None
    return Outlook(label, "redone", plan.why) if has_run else Outlook(label, "run")
