"""What the kinds of stage that have parts share. Each part is a plain stage of its own.

The stage that the user wrote is the *whole*. It gives its message and its checks to its parts, and
keeps the budget, the merged answer and the commit.
"""

from driver.checks.registry import check_digest
from driver.stages.identity import Digester
from driver.stages.kinds.base import StageKind
from driver.stages.model import Stage
from engines.traits import Trait, defaults_of


class StageWithParts(StageKind):
    """The base of `for_each` and `best_of`."""

    has_parts = True

    def own_fields(self, digester: Digester) -> dict[str, object]:
        """Its parts' checks count too. That costs nothing, as each part is kept on its own."""
        stage = self.stage
        checks = [check_digest(c, stage, list(c.overlay), digester) for c in stage.every_check]
        expectations = [stage.expect_files, stage.expect_changes, stage.approve]
        return {"checks": checks, "expectations": expectations, "choose": stage.choose}

    def own_stage(self) -> Stage:
        update = defaults_of(Stage, Trait.OF_THE_PARTS) | {"approve": False}
        return self.stage.model_copy(update=update)


def as_a_part(stage: Stage, label: str) -> Stage:
    """The stage, which has one item filled in, as the part for that item."""
    return stage.model_copy(update=defaults_of(Stage, Trait.OF_THE_WHOLE) | {"label": label})


def helper_of(stage: Stage, label: str, message: str) -> Stage:
    """A part that works on the others' results, on the stage's own engine and terms."""
    task = {"message": message, "output_schema": None}
    fallback = [{key: rung[key] for key in rung.keys() - task} for rung in stage.fallback]
    update = defaults_of(Stage, Trait.OF_THE_PARTS) | task | {"fallback": fallback}
    return as_a_part(stage, label).model_copy(update=update)
