"""What a kind of stage is. The base class is the plain kind, which sends a message to a model.

To add a kind, subclass it and list it in `registry.py`. Most kinds only give a `procedure`, which
stands where the first turn would. The runner then checks, approves and commits as for any stage.
"""

from collections.abc import Callable, Mapping
from typing import ClassVar

from driver.checks.registry import kind_of_check
from driver.stages.context import RunContext
from driver.stages.identity import EARLIER_STAGE, Digester, Task
from driver.stages.model import Check, Stage, rungs_of
from driver.stages.prepared import PreparedStage
from driver.stages.procedure import Procedure
from driver.workspace.site import Site
from engines.request import TurnRequest
from engines.traits import Trait, fields_with

NO_ITEM = object()
# Gives the stage as it was written, with its paths in that site and that item filled in.
BuildStage = Callable[[Site | None, object], Stage]


class StageKind:
    """A stage, with what its kind does. Its methods raise ConfigError for one that cannot work."""

    key: ClassVar[str] = "message"  # the field that makes a stage one of this kind
    model: ClassVar[type[Stage]] = Stage  # or a subclass, which adds the kind's own fields
    asks_a_model: ClassVar[bool] = True
    has_parts: ClassVar[bool] = False
    follows_its_schema: ClassVar[bool] = True  # so its `output` is what `output_schema` describes

    def __init__(self, stage: Stage) -> None:
        self.stage = stage

    @classmethod
    def claims(cls, fields: Mapping[str, object]) -> bool:
        """Whether a stage with these fields, which may not be valid yet, is of this kind."""
        return bool(fields.get(cls.key))

    def rungs(self) -> list[TurnRequest]:
        """Each request under which its work may be done. With no model it still gives the grant."""
        return rungs_of(self.stage.model_copy(update={"message": self.in_words()}))

    def turns(self) -> list[TurnRequest]:
        """Every turn that it or its checks could take, to be validated before anything is spent."""
        rungs, checks = self.rungs(), list(map(kind_of_check, self.stage.every_check))
        judges = [turn for r in rungs for check in checks for turn in check.turns(self.stage, r)]
        return [*rungs, *judges] if self.asks_a_model else judges

    def commands(self) -> list[Check]:
        """Every command that the driver runs for it."""
        return [check for check in self.stage.every_check if check.command]

    def writes(self) -> bool:
        """Whether it may change a file."""
        return any(rung.access != "read" for rung in self.rungs())

    def task(self, earlier: str, digester: Digester) -> Task:
        """The digests that make it the stage that it is. `earlier` names what it builds on."""
        rungs = rungs_of(self.stage) if self.asks_a_model else self.rungs()
        task = digester.task_of(rungs, earlier)
        if not self.asks_a_model:
            counted = (*fields_with(TurnRequest, Trait.GRANT), EARLIER_STAGE)
            task = {name: value for name, value in task.items() if name in counted}
        return task | digester.of_fields(self.own_fields(digester), rungs)

    def own_fields(self, digester: Digester) -> dict[str, object]:
        """What it is asked, beyond a request's fields."""
        return self.stage.model_dump(include=self.model.model_fields.keys() - Stage.model_fields)

    def own_stage(self) -> Stage:
        """The stage, less what it hands on to its parts."""
        return self.stage

    def part_labels(self) -> list[str]:
        """Those of the parts that it is known to have."""
        return []

    def in_words(self, mask: Callable[[str], str] = str) -> str:
        """What it is asked to do. Each value is masked before it is quoted."""
        return mask(self.stage.message or f"{self.key} {getattr(self.stage, self.key)}")

    def parts_in_words(self) -> str | None:
        """What its parts are, for a plan."""
        return None

    def subject(self) -> str:
        """What its commit is named after."""
        return self.in_words() if self.asks_a_model else f"Run {self.in_words()}"

    def procedure(
        self, stage: PreparedStage, context: RunContext, build: BuildStage
    ) -> Procedure | None:
        """What it does in place of a first turn."""
        return None
