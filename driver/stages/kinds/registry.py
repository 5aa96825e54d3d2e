"""The kinds of stage."""

from collections.abc import Mapping

from driver.stages.kinds.base import StageKind
from driver.stages.kinds.best_of import BestOfStage
from driver.stages.kinds.command import CommandStage
from driver.stages.kinds.for_each import ForEachStage
from driver.stages.model import Stage

STAGE_KINDS: list[type[StageKind]] = [CommandStage, ForEachStage, BestOfStage]


def kind_for(fields: Mapping[str, object]) -> type[StageKind]:
    """The kind of a stage with these fields. One that no kind claims is a plain one."""
    return next((kind for kind in STAGE_KINDS if kind.claims(fields)), StageKind)


def kind_of(stage: Stage) -> StageKind:
    """The stage, with what its kind does."""
    return kind_for(vars(stage))(stage)
