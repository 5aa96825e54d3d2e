"""A pipeline as it was written, and its stages with the values put in."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field

from driver.paths import absolute
from driver.pipeline.checkout_paths import PATH_LISTS, moved_to_checkout
from driver.pipeline.templates import as_written, fill, names_in, refuse_shell_templates, value_name
from driver.stages.model import JUDGE_SUFFIX, Budget, Stage, StageResult, inherit, overlay_table
from driver.stages.prompts import patch_text
from driver.userfiles import build, nearest, read_text, read_toml
from driver.workspace.model import Workspace
from driver.workspace.site import Site
from engines.fields import Json, mappings
from engines.inputs import Input
from engines.request import ConfigError

# An answer may shape what is said and checked, never where or with what rights a stage runs.
_MAY_USE_ANSWERS = {"message", "system_prompt", "check", "expect_files", "resume"}
_IN_CODE = "pipeline"
_PARTS = ("text", "output", "session_ref", "diff")


class _File(Input):
    defaults: Json = {}
    stage: list[Json] = Field(min_length=1)
    budget: Budget = Budget()
    workspace: Json = {}
    values: dict[str, str | int | float] = {}


class Pipeline(Struct, kw_only=True):
    """Stages as they were written. A stage is only built when the answers before it are known."""

    source: str
    base: Path  # what its paths are relative to
    written: list[Json]
    defaults: Json = {}
    budget: Budget = Budget()
    values: dict[str, str] = {}
    overrides: Json = {}
    written_workspace: Json = {}
    site: Site | None = None  # once it is set, paths in the repository lead into the checkout
    cwd: Path | None = None  # for a stage that names none
    literal: bool = False  # `${` is plain text
    env_known: bool = True  # false where another machine will run it
    name: str | None = None  # where the run folder is this pipeline's alone
    records: list[Path] = []  # its own file, and its batch's: no agent may write them
    names_used: set[str] | None = None  # in `${...}`, once they have been looked for

    def name_in(self, first: Stage) -> str | None:
        """What its journal rows call it, so that its budget still counts a stage that it dropped.

        Several pipelines can share a project's run folder. A file is named by its path from the
        working folder, which a move of the project does not change.
        """
        if self.name or self.source == _IN_CODE:
            return self.name
        return os.path.relpath(absolute(self.base) / Path(self.source).name, first.cwd)

    def given(
        self,
        values: Mapping[str, str] | None,
        overrides: Mapping[str, Any] | None = None,
        workspace: Workspace | None = None,
    ) -> "Pipeline":
        """The same pipeline with what a caller lays over it."""
        added = {name: str(value) for name, value in (values or {}).items()}
        return replace(
            self,
            values=self.values | added,
            overrides=dict(overrides or {}),
            written_workspace=self.written_workspace | (as_written(workspace) or {}),
        )

    def workspace(self) -> Workspace:
        """With the values put in. Raises ConfigError."""
        where = f"{self.source}: [workspace]"
        try:
            fields = self._filled(self.written_workspace, {})
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from None
        return build(Workspace, fields, where)

    def stages(self) -> list[Stage]:
        """Every stage, with a stand-in for each answer that is not yet given."""
        stages: list[Stage] = []
        labels: dict[str, None] = {}
        for index in range(len(self.written)):
            stage = self.stage(index, labels)
            where = f"{self.source}: stage {stage.label!r}"
            if stage.label in labels:
                raise ConfigError(f"{where}: two stages have this label")
            if stage.label.endswith(JUDGE_SUFFIX):
                raise ConfigError(f"{where}: labels that end in {JUDGE_SUFFIX} belong to judges")
            if stages and stage.run_dir != stages[0].run_dir:
                raise ConfigError(f"{where}: all stages share one run_dir")
            stages.append(stage)
            labels[stage.label] = None
        return stages

    def stage(self, index: int, answers: Mapping[str, StageResult | None]) -> Stage:
        """One stage, with the earlier answers put in. Raises ConfigError."""
        written = self.written[index]
        where = f"{self.source}: stage {written.get('label', index + 1)!r}"
        try:
            fields = inherit(self._filled(self.defaults, answers), self._filled(written, answers))
            fields = _overridden(fields, self.overrides)
            self._anchor(fields)
            if f"{written.get('label')}.diff" in self._names_used():
                fields.setdefault("track_changes", True)
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from None
        stage = build(Stage, fields, where)
        return moved_to_checkout(stage, self.site) if self.site else stage

    def _names_used(self) -> set[str]:
        if self.names_used is None:
            self.names_used = set() if self.literal else names_in(self.written)
        return self.names_used

    def _filled(self, fields: Json, answers: Mapping[str, StageResult | None]) -> Json:
        if self.literal:
            return {key: as_written(value) for key, value in fields.items()}
        for command in _check_commands(fields):
            refuse_shell_templates(command)
        filled: Json = {}
        for key, value in fields.items():
            filled |= fill({key: value}, partial(self._value, field=key, answers=answers))
        return filled

    def _value(self, name: str, field: str, answers: Mapping[str, StageResult | None]) -> str:
        values = {value_name(key): value for key, value in self.values.items()}
        if self.site and value_name(name) == "cwd" and "cwd" in values:
            return str(self.site.in_checkout(Path(values["cwd"])))
        if value_name(name) in values:
            return values[value_name(name)]
        for label, part, keys in _readings_of(name):
            if label in answers:
                if field not in _MAY_USE_ANSWERS:
                    raise ConfigError(f"${{{name}}}: an answer cannot set `{field}`")
                result = answers[label]
                return f"<{name}>" if result is None else _part_of(result, name, part, keys)
        if name.startswith("env."):
            variable = name.removeprefix("env.")
            if self.env_known and variable not in os.environ:
                raise ConfigError(f"${{{name}}}: the variable {variable} is not set")
            return os.environ.get(variable, name)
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
        # In code these are relative to `cwd`, as in any request.
        path_lists = () if self.source == _IN_CODE else PATH_LISTS
        for holder in (fields, *mappings(fields.get("fallback"))):
            for key in path_lists:
                if isinstance(holder.get(key), list):
                    holder[key] = [anchored(path) for path in holder[key]]
            if isinstance(holder.get("output_schema"), str):
                holder["output_schema"] = _schema_in(anchored(holder["output_schema"]))
        for check in mappings(fields.get("check")):
            overlay = overlay_table(check.get("overlay"))
            if isinstance(overlay, dict):
                check["overlay"] = {target: anchored(path) for target, path in overlay.items()}


def load(file: Path) -> Pipeline:
    """Reads a pipeline file. Raises ConfigError."""
    parsed = build(_File, read_toml(file), str(file))
    for number, stage in enumerate(parsed.stage, 1):
        if "label" not in stage:
            close = [key for key in stage if nearest(key, ["label"])]
            found = f" (found {close[0]!r})" if close else ""
            raise ConfigError(f"{file}: stage {number} has no `label`{found}")
    for key in parsed.defaults:
        if key not in Stage.model_fields:
            hint = nearest(key, Stage.model_fields)
            raise ConfigError(f"{file}: [defaults]: unknown key {key!r}{hint}")
    return Pipeline(
        source=str(file),
        base=file.absolute().parent,
        records=[absolute(file)] if os.path.isfile(file) else [],
        written=parsed.stage,
        defaults=parsed.defaults,
        budget=parsed.budget,
        written_workspace=parsed.workspace,
        values={name: str(value) for name, value in parsed.values.items()},
    )


def of_stages(stages: Sequence[Stage], *, literal: bool = False) -> Pipeline:
    """A pipeline of stages that were made in code."""
    if not stages:
        raise ConfigError("a pipeline needs at least one stage")
    written = [{name: getattr(stage, name) for name in stage.model_fields_set} for stage in stages]
    return Pipeline(source=_IN_CODE, base=Path.cwd(), written=written, literal=literal)


def _check_commands(fields: Json) -> list[list[Any]]:
    """The checks may be tables or `Check`s, and have not been validated yet."""
    checks = fields.get("check")
    commands = [
        check.get("command") if isinstance(check, dict) else getattr(check, "command", None)
        for check in (checks if isinstance(checks, list) else ())
    ]
    return [command for command in commands if isinstance(command, list)]


def _readings_of(name: str) -> Iterator[tuple[str, str, list[str]]]:
    """Each way to read a name as a label, a part and keys, since a label may hold dots too."""
    words = name.split(".")
    for index in range(1, len(words)):
        part, keys = words[index], words[index + 1 :]
        if part == "output" or (part in _PARTS and not keys):
            yield ".".join(words[:index]), part, keys


def _overridden(fields: Json, overrides: Json) -> Json:
    if not overrides:
        return fields
    merged = inherit(fields, overrides)
    # No rung may keep a value of its own: a rehearsal must not fall back to a live service.
    replaced = set(overrides) - {"env"}
    rungs = []
    for rung in mappings(fields.get("fallback")):
        kept = {key: value for key, value in rung.items() if key not in replaced}
        rungs.append(inherit(kept, {"env": overrides.get("env", {})}))
    if rungs:
        merged["fallback"] = rungs
    return merged


def _part_of(result: StageResult, name: str, part: str, keys: list[str]) -> str:
    if part == "diff":
        return _diff_of(result, name)
    value = getattr(result, part)
    try:
        for key in keys:
            value = value[int(key)] if isinstance(value, list) else value[key]
    except (LookupError, TypeError, ValueError):
        value = None
    if value is None:
        raise ConfigError(f"${{{name}}}: stage {result.label!r} gave no such value")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _diff_of(result: StageResult, name: str) -> str:
    if result.changes is None:
        raise ConfigError(f"${{{name}}}: stage {result.label!r} did not track its changes")
    try:
        return patch_text(result.changes)
    except OSError as error:
        raise ConfigError(f"${{{name}}}: cannot read {error.filename}: {error.strerror}") from None


def _schema_in(file: Path) -> object:
    try:
        return json.loads(read_text(file))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"output_schema: {file} is not JSON: {error}") from None
