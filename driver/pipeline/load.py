"""Reading a pipeline file, or taking stages that were made in code."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from driver import config
from driver.paths import absolute
from driver.pipeline.mistakes import line_for
from driver.pipeline.model import IN_CODE, Pipeline
from driver.pipeline.templates import with_only_items
from driver.runs.ledger import Budget
from driver.stages.model import Stage
from driver.userfiles import build, nearest, read_toml
from engines.fields import Json
from engines.inputs import Argument, Input
from engines.request import ConfigError
from engines.traits import Trait, fields_with


class PipelineFile(Input):
    """A pipeline file's tables. A stage is validated only once its values are filled in."""

    defaults: Json = {}
    stage: list[Json] = Field(min_length=1)
    budget: Budget = Budget()
    workspace: Json = {}
    notify: list[Argument] = []
    values: dict[str, str | int | float | bool] = {}


def load(file: Path) -> Pipeline:
    """Reads a pipeline file. Raises ConfigError."""
    parsed = build(PipelineFile, read_toml(file), str(file))
    for number, stage in enumerate(parsed.stage, 1):
        if "label" not in stage:
            close = [key for key in stage if nearest(key, ["label"])]
            found = f" (found {close[0]!r})" if close else ""
            raise ConfigError(f"{file}: stage {number} has no `label`{found}")
        _refuse_wrong_shapes(stage, f"{file}: stage {stage['label']!r}")
    for key in parsed.defaults:
        if key not in Stage.model_fields:
            hint = nearest(key, Stage.model_fields)
            raise ConfigError(f"{file}: [defaults]: unknown key {key!r}{hint}")
    _refuse_wrong_shapes(parsed.defaults, f"{file}: [defaults]")
    return Pipeline(
        source=str(file),
        base=file.absolute().parent,
        records=[absolute(file)] if os.path.isfile(file) else [],
        written=parsed.stage,
        defaults=parsed.defaults,
        budget=parsed.budget,
        notify=parsed.notify,
        written_workspace=parsed.workspace,
        values={name: str(value) for name, value in parsed.values.items()},
    )


def of_stages(stages: Sequence[Stage], *, literal: bool = False) -> Pipeline:
    """A pipeline of stages that were made in code. With `literal`, only `${item}` is filled in."""
    if not stages:
        raise ConfigError("a pipeline needs at least one stage")
    written = [{name: getattr(stage, name) for name in stage.model_fields_set} for stage in stages]
    base = _base_for(stages)
    if literal and any(stage.for_each is not None for stage in stages):
        return Pipeline(
            source=IN_CODE, base=base, written=with_only_items(written), only_items=True
        )
    return Pipeline(source=IN_CODE, base=base, written=written, literal=literal)


def _base_for(stages: Sequence[Stage]) -> Path:
    """A service may outlive the folder that it was started in."""
    with suppress(FileNotFoundError):
        return Path.cwd()
    paths = [path for stage in stages for path in (stage.cwd or "", stage.run_dir or "/")]
    if not all(map(os.path.isabs, paths)):
        raise ConfigError(
            "this program's own folder is gone; give `cwd` and `run_dir` as whole paths"
        )
    return Path(paths[0])


def _refuse_wrong_shapes(table: Json, where: str) -> None:
    """A word stands where a list or a table belongs."""
    for key, value in table.items():
        line = _line_instead(key, value)
        if line:
            raise ConfigError(f"{where}: `{key}` is not in the form that it needs. Write {line}")


def _line_instead(key: str, value: object) -> str | None:
    entries = value if isinstance(value, list) else [value]
    is_checks = key in fields_with(Stage, Trait.CHECKS)
    is_requests = key in fields_with(Stage, Trait.REQUESTS)
    if key == "command" and isinstance(value, str):
        return f"command = {line_for(value, [])}"
    if is_checks:
        commands = [each.get("command") if isinstance(each, dict) else each for each in entries]
        texts = [command for command in commands if isinstance(command, str)]
        if texts:
            more = [word for word in entries[1:] if isinstance(word, str) and " " not in texts[0]]
            return f"{key} = [{{ command = {line_for(texts[0], more)} }}]"
    if is_requests and not all(isinstance(each, dict) for each in entries):
        engines = [each for each in entries if isinstance(each, str)] or list(config.table())
        tables = ", ".join(f'{{ engine = "{engine}" }}' for engine in engines)
        return f"{key} = [{tables}]"
    if (is_checks or is_requests) and isinstance(value, dict):
        return f"{key} = [{{ ... }}], or [[stage.{key}]] with two pairs of brackets"
    if key in ("expect_files", "hosts", *fields_with(Stage, Trait.PATHS)) and type(value) is str:
        return f'{key} = ["{value}"]'
    return None
