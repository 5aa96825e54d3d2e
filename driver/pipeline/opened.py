"""A pipeline in its run folder, stage by stage. A run and a dry run both go through this.

A stage can only be built once the answers before it are known. So the caller takes them in order:
`is_needed`, then `prepare`, and then `note` with the stage's result. Everything here blocks.
"""

from driver.pipeline.model import Pipeline
from driver.pipeline.upgrade import Upgrade
from driver.pipeline.workspace import open_workspace
from driver.runs.history import RunHistory, StageJournal
from driver.runs.inferred import labels_once_in
from driver.runs.record import read_record
from driver.runs.results import StageResult
from driver.runs.state import StageState
from driver.stages.kinds.base import StageKind
from driver.stages.kinds.registry import kind_of
from driver.stages.model import Stage
from driver.stages.prepare import prepare_stage
from driver.stages.prepared import PreparedStage
from driver.workspace.repository import Repository


class OpenPipeline:
    """`stages` are its own, with a stand-in for each answer. Making one writes nothing."""

    def __init__(
        self,
        pipeline: Pipeline,
        stages: list[Stage],
        history: RunHistory,
        source: Repository | None = None,
    ) -> None:
        self.history = history
        self.name, self.id = pipeline.name_in(stages[0]), pipeline.id_in(stages[0])
        self.labels = [stage.label for stage in stages]
        self.former_labels = [label for label in self._labels_so_far() if label not in self.labels]
        self.pipeline, self.workplace = open_workspace(pipeline, stages, history, source)
        self.upgrade = Upgrade(history)
        self.results: dict[str, StageResult] = {}
        self._earlier = ""

    def journals(self) -> list[StageJournal]:
        """Those of all the stages that it has ever had, and of their parts and judges."""
        return self.history.family([*self.labels, *self.former_labels])

    def dropped(self) -> list[StageJournal]:
        """Those of the stages that it has no more, one of which may only have been renamed."""
        return list(map(self.history.journal, self.former_labels))

    def was_merged(self) -> bool:
        """Whether the base now holds all that it delivered, so that it has to start again."""
        return self.workplace.was_merged([self.history.journal(each).state for each in self.labels])

    def is_needed(self, index: int) -> bool:
        """What the stage's `when` says. Raises ConfigError."""
        return self.pipeline.is_needed(index, self.results)

    def prepare(self, index: int) -> tuple[StageKind, PreparedStage]:
        """Raises ConfigError where an earlier answer does not fit the place where it is used."""
        kind = kind_of(self.pipeline.stage(index, self.results))
        folder, site = self.history.folder, self.pipeline.site
        return kind, prepare_stage(kind, self._earlier, folder, self.name, site)

    def note(self, result: StageResult, state: StageState | None = None) -> None:
        """`state` is that of a stage that has run or was kept, on which the next one builds."""
        self.results[result.label] = result
        if state and state.accepted:
            self._earlier = state.accepted.work or str(state.accepted.stream)

    def _labels_so_far(self) -> list[str]:
        """Stages that are given in code may be any others next time, so they have no past."""
        if self.name is None:
            return []
        record = read_record(self.history.folder, self.history.folder.run_record(self.id))
        if record is None:
            return labels_once_in(self.name, self.history)
        return [*record.began.former_labels, *record.began.labels]
