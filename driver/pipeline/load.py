"""A pipeline as it was written, and its stages with the values put in."""

import json
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field

from driver.paths import absolute
from driver.pipeline.templates import fill, refuse_shell_templates, value_name
from driver.stages.model import JUDGE_SUFFIX, Budget, Stage, StageResult, inherit, overlay_table
from driver.userfiles import build, nearest, read_text, read_toml
from engines.fields import Json, mappings
from engines.request import ConfigError, Input

# An answer may shape what is said and checked, never where or with what rights a stage runs.
_MAY_USE_ANSWERS = {"message", "system_prompt", "check", "expect_files", "resume"}
_IN_CODE = "pipeline"
_PARTS = ("text", "output", "session_ref")


class _File(Input):
    defaults: Json = {}
    stage: list[Json] = Field(min_length=1)
    budget: Budget = Budget()
    values: dict[str, str | int | float] = {}


class Pipeline(Struct, kw_only=True):
    source: str
    base: Path  # what its paths are relative to
    written: list[Json]
    defaults: Json = {}
    budget: Budget = Budget()
    values: dict[str, str] = {}
    overrides: Json = {}
    cwd: Path | None = None  # for a stage that names none
    literal: bool = False  # `${` is plain text
    env_known: bool = True  # false where another machine will run it

    def given(
        self, values: Mapping[str, str] | None, overrides: Mapping[str, Any] | None = None
    ) -> "Pipeline":
        added = {name: str(value) for name, value in (values or {}).items()}
        return replace(self, values=self.values | added, overrides=dict(overrides or {}))

    def stages(self) -> list[Stage]:
        """Every stage, with a stand-in for each answer that is not yet given."""
        stages: list[Stage] = []
        for index in range(len(self.written)):
            stage = self.stage(index, {earlier.label: None for earlier in stages})
            where = f"{self.source}: stage {stage.label!r}"
            if any(earlier.label == stage.label for earlier in stages):
                raise ConfigError(f"{where}: two stages have this label")
            if stage.label.endswith(JUDGE_SUFFIX):
                raise ConfigError(f"{where}: labels that end in {JUDGE_SUFFIX} belong to judges")
            if stages and stage.run_dir != stages[0].run_dir:
                raise ConfigError(f"{where}: all stages share one run_dir")
            stages.append(stage)
        return stages

    def stage(self, index: int, answers: Mapping[str, StageResult | None]) -> Stage:
        written = self.written[index]
        where = f"{self.source}: stage {written.get('label', index + 1)!r}"
        try:
            fields = inherit(self._filled(self.defaults, answers), self._filled(written, answers))
            fields = _overridden(fields, self.overrides)
            self._anchor(fields)
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from None
        return build(Stage, fields, where)

    def _filled(self, fields: Json, answers: Mapping[str, StageResult | None]) -> Json:
        if self.literal:
            return dict(fields)
        for check in fields["check"] if isinstance(fields.get("check"), list) else ():
            command = (
                check.get("command") if isinstance(check, dict) else getattr(check, "command", 0)
            )
            if isinstance(command, list):
                refuse_shell_templates(command)
        filled: Json = {}
        for key, value in fields.items():
            filled |= fill({key: value}, partial(self._value, field=key, answers=answers))
        return filled

    def _value(self, name: str, field: str, answers: Mapping[str, StageResult | None]) -> str:
        values = {value_name(key): value for key, value in self.values.items()}
        if value_name(name) in values:
            return values[value_name(name)]
        for label, result in answers.items():
            part, *keys = name.removeprefix(f"{label}.").split(".")
            if name.startswith(f"{label}.") and part in _PARTS and (part == "output" or not keys):
                if field not in _MAY_USE_ANSWERS:
                    raise ConfigError(f"${{{name}}}: an answer cannot set `{field}`")
                return f"<{name}>" if result is None else _part_of(result, name, part, keys)
        if name.startswith("env."):
            if self.env_known and name[4:] not in os.environ:
                raise ConfigError(f"${{{name}}}: the variable {name[4:]} is not set")
            return os.environ.get(name[4:], name)
        known = [*values, *(f"{label}.{part}" for label in answers for part in _PARTS)]
        hint = nearest(name, known) or f"; the known names are {', '.join(known) or 'none'}"
        raise ConfigError(f"unknown name ${{{name}}} in `{field}`{hint}")

    def _anchor(self, fields: Json) -> None:
        """Makes the paths absolute. A value of the wrong type is left for the model to name."""

        def anchored(path: Any) -> Any:
            if not isinstance(path, str | Path):
                return path
            return absolute(path, self.base)

        fields["cwd"] = anchored(fields.get("cwd") or self.cwd or self.base)
        fields["run_dir"] = anchored(fields.get("run_dir"))
        for holder in (fields, *mappings(fields.get("fallback"))):
            # In code they are relative to `cwd`, as in any request.
            for key in () if self.source == _IN_CODE else ("add_dirs", "protect"):
                if isinstance(holder.get(key), list):
                    holder[key] = [anchored(path) for path in holder[key]]
            if isinstance(holder.get("output_schema"), str):
                holder["output_schema"] = _schema_in(anchored(holder["output_schema"]))
        for check in mappings(fields.get("check")):
            if isinstance(overlay := overlay_table(check.get("overlay")), dict):
                check["overlay"] = {target: anchored(path) for target, path in overlay.items()}


def load(file: Path) -> Pipeline:
    parsed = build(_File, read_toml(file), str(file))
    for number, stage in enumerate(parsed.stage, 1):
        if "label" not in stage:
            meant = next((f" (found {key!r})" for key in stage if nearest(key, ["label"])), "")
            raise ConfigError(f"{file}: stage {number} has no `label`{meant}")
    for key in parsed.defaults:
        if key not in Stage.model_fields:
            hint = nearest(key, Stage.model_fields)
            raise ConfigError(f"{file}: [defaults]: unknown key {key!r}{hint}")
    return Pipeline(
        source=str(file),
        base=file.absolute().parent,
        written=parsed.stage,
        defaults=parsed.defaults,
        budget=parsed.budget,
        values={name: str(value) for name, value in parsed.values.items()},
    )


def of_stages(stages: Sequence[Stage], *, literal: bool = False) -> Pipeline:
    if not stages:
        raise ConfigError("a pipeline needs at least one stage")
    written = [{name: getattr(stage, name) for name in stage.model_fields_set} for stage in stages]
    return Pipeline(source=_IN_CODE, base=Path.cwd(), written=written, literal=literal)


def _overridden(fields: Json, overrides: Json) -> Json:
    if not overrides:
        return fields
    # No rung may keep a value of its own: a rehearsal must not fall back to a live service.
    own = set(overrides) - {"env"}
    rungs = [
        inherit({k: v for k, v in rung.items() if k not in own}, {"env": overrides.get("env", {})})
        for rung in mappings(fields.get("fallback"))
    ]
    return inherit(fields, overrides) | ({"fallback": rungs} if rungs else {})


def _part_of(result: StageResult, name: str, part: str, keys: list[str]) -> str:
    value = getattr(result, part)
    try:
        for key in keys:
            value = value[int(key)] if isinstance(value, list) else value[key]
    except (LookupError, TypeError, ValueError):
        value = None
    if value is None:
        raise ConfigError(f"${{{name}}}: stage {result.label!r} gave no such value")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _schema_in(file: Path) -> object:
    try:
        return json.loads(read_text(file))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"output_schema: {file} is not JSON: {error}") from None
