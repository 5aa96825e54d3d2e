"""What a run's record holds of its pipeline, so that a later command knows what the run was."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace
from pydantic import BaseModel

from driver.pipeline.model import Pipeline
from driver.pipeline.references import Answers
from driver.secrets import Secrets
from driver.stages.identity import secrets_of
from driver.stages.kinds.registry import kind_of
from driver.stages.model import Check, Stage
from driver.store.run_rows import Definition
from driver.workspace.secret_files import secrets_around
from engines.fields import Json
from engines.request import name_of_tool
from engines.traits import Trait, fields_with


def definition_of(pipeline: Pipeline, stages: list[Stage], known: Secrets) -> Definition:
    """`known` are the secrets to mask."""
    return Definition(
        source=pipeline.source,
        stages=_stored(stages, known),
        workspace=_stored(pipeline.workspace(), known),
        budget=_stored(pipeline.budget, known),
    )


def as_it_ran(pipeline: Pipeline, index: int, answers: Answers, known: Secrets) -> Json:
    """A stage with the earlier answers put in, and in `check` those of all its parts too."""
    in_the_project = replace(pipeline, site=None)
    stage = in_the_project.stage(index, answers)
    parts = [in_the_project.stage(index, answers, item) for item in stage.for_each or ()]
    checks = [check for each in parts or [stage] for check in each.check] + stage.merged_check
    fields: Json = _stored(stage, known)
    return fields | {"check": _stored(checks, known)}


def secrets_in_stages(stages: list[Stage], pipeline: Pipeline) -> Secrets:
    """All that has to be masked in whatever quotes these stages. It blocks."""
    kinds = list(map(kind_of, stages))
    checks = [check for kind in kinds for check in (*kind.commands(), *kind.stage.every_check)]
    checks += [Check(command=words) for words in pipeline.workspace().setup]
    known = secrets_of([rung for kind in kinds for rung in kind.rungs()], checks)
    projects = [secrets_around(cwd) for cwd in {stage.cwd or Path() for stage in stages}]
    return known.with_more(value for project in projects for value in project.values)


def _stored(value: object, known: Secrets, key: str = "") -> Any:
    if isinstance(value, BaseModel):
        value = {name: field for name, field in value if name in value.model_fields_set}
    if isinstance(value, dict) and key in fields_with(Stage, Trait.SECRET):
        return list(value)
    if isinstance(value, dict):
        return {str(name): _stored(item, known, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_stored(item, known) for item in value]
    if callable(value):
        return name_of_tool(value)
    return value if isinstance(value, int | float | None) else known.mask(str(value))
