"""A pipeline as it was written, and its stages with the values put in.

A stage stays a plain table until it is asked for. Its defaults are then laid under it, its
`${names}` are filled in, its paths are made absolute, and it is validated by the model of its kind.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from driver.checks.registry import check_from
from driver.paths import absolute
from driver.pipeline.checkout_paths import moved_to_checkout
from driver.pipeline.references import Answers, References
from driver.pipeline.templates import (
    as_written,
    fill,
    names_in,
    refuse_shell_templates,
    value_name,
    with_only_items,
)
from driver.runs.labels import JUDGE_SUFFIX, PART_LABEL
from driver.runs.ledger import Budget
from driver.stages.kinds.base import NO_ITEM
from driver.stages.kinds.registry import kind_for, kind_of
from driver.stages.model import Stage, inherit, overlay_table
from driver.store.run_rows import Follows
from driver.userfiles import build, read_text
from driver.workspace.model import Workspace
from driver.workspace.site import Site
from engines.fields import Json, mappings
from engines.request import ConfigError
from engines.traits import Trait, fields_with

IN_CODE = "pipeline"
_MESSAGE_KEYS = {"message", "message_file"}


class Harness(Protocol):
    """What keeps a rehearsal from the user's files."""

    runs_commands: bool

    def stage(self, stage: Stage) -> Stage:
        """The stage as it is rehearsed."""

    def path(self, path: Path) -> Path:
        """Its place in the copy."""

    def make_room(self, root: Path, branch: str) -> None:
        """Frees a branch's name in the copy."""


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
    only_items: bool = False  # so it is too, but for `${item}`
    env_known: bool = True  # false where another machine will run it
    name: str | None = None  # where the run folder is this pipeline's alone
    records: list[Path] = []  # its own file, and its batch's: no agent may write them
    messages: dict[Path, str] = {}  # each file's is read once, so that no agent can change it
    harness: Harness | None = None  # of a rehearsal
    notify: list[str] = []
    follows: Follows | None = None  # where it is a follow-up
    names_used: set[str] | None = None  # in `${...}`, once they have been looked for

    def name_in(self, first: Stage) -> str | None:
        """What its journal rows call it, so that its budget still counts a stage that it dropped.

        Several pipelines can share a project's run folder. A file is named by its path from the
        working folder, which a move of the project does not change.
        """
        if self.name or self.source == IN_CODE:
            return self.name
        return os.path.relpath(absolute(self.base) / Path(self.source).name, first.cwd)

    def id_in(self, first: Stage) -> str:
        """The id of its run, which also names its checkout."""
        return self.name_in(first) or first.label

    def given(
        self,
        values: Mapping[str, str] | None,
        overrides: Mapping[str, Any] | None = None,
        workspace: Workspace | None = None,
        budget: Budget | None = None,
        notify: Sequence[str] | None = None,
    ) -> "Pipeline":
        """The same pipeline with what a caller lays over it."""
        if isinstance(notify, str):
            raise ConfigError("notify: give the program and its arguments as a list")
        added = {name: str(value) for name, value in (values or {}).items()}
        return replace(
            self,
            values=self.values | added,
            budget=budget or self.budget,
            notify=list(notify or self.notify),
            overrides=dict(overrides or {}),
            written_workspace=self.written_workspace | (as_written(workspace) or {}),
        )

    def workspace(self) -> Workspace:
        """With the values put in. Raises ConfigError."""
        where = f"{self.source}: [workspace]"
        written = self.written_workspace
        if self.only_items:  # It belongs to no item, so all of it is plain text.
            return build(Workspace, written, where)
        with errors_about(where):
            fields = self._filled(written, self._references({}))
        return build(Workspace, fields, where)

    def stages(self) -> list[Stage]:
        """Every stage, with a stand-in for each answer that is not yet given."""
        stages: list[Stage] = []
        labels: dict[str, None] = {}
        for index in range(len(self.written)):
            stage = self.stage(index, labels)
            self.is_needed(index, labels)
            where = f"{self.source}: stage {stage.label!r}"
            if stage.label in labels:
                raise ConfigError(f"{where}: two stages have this label")
            if stage.label.endswith(JUDGE_SUFFIX):
                raise ConfigError(f"{where}: labels that end in {JUDGE_SUFFIX} belong to judges")
            if stages and stage.run_dir != stages[0].run_dir:
                raise ConfigError(f"{where}: all stages share one run_dir")
            stages.append(stage)
            labels[stage.label] = None
        self._refuse_labels_of_parts(stages)
        return stages

    def is_needed(self, index: int, answers: Answers) -> bool:
        """What the stage's `when` says. Raises ConfigError."""
        asks_a_model = kind_for(self.written[index]).asks_a_model
        if self.harness and not self.harness.runs_commands and not asks_a_model:
            return False
        when = self.written[index].get("when", self.defaults.get("when", True))
        references = self._references(answers)
        with errors_about(self._where(index)):
            return references.truth(self._filled({"when": when}, references)["when"])

    def stage(self, index: int, answers: Answers, item: object = NO_ITEM) -> Stage:
        """One stage, with the earlier answers and an item put in. Raises ConfigError."""
        with errors_about(self._where(index)):
            defaults, own = self._tables(index)
            references = self._references(answers)
            references.has_items = (defaults | own).get("for_each") is not None
            references.item = item
            fields = inherit(self._filled(defaults, references), self._filled(own, references))
            if isinstance(fields.get("for_each"), str):
                fields["for_each"] = references.items(fields["for_each"])
            fields = _overridden(fields, self.overrides)
            self._anchor(fields)
            if f"{own.get('label')}.diff" in self._names_used():
                fields.setdefault("track_changes", True)
        for key in fields_with(Stage, Trait.CHECKS):
            if isinstance(fields.get(key), list):
                fields[key] = [check_from(check, self._where(index)) for check in fields[key]]
        stage = build(kind_for(fields).model, fields, self._where(index))
        stage = self.harness.stage(stage) if self.harness else stage
        return moved_to_checkout(stage, self.site) if self.site else stage

    def as_written(self, index: int) -> Json:
        """The stage's keys over the defaults, with nothing filled in. Raises ConfigError."""
        defaults, own = self._tables(index)
        return defaults | own

    def _tables(self, index: int) -> tuple[Json, Json]:
        """The defaults that apply to the stage, and its own keys."""
        own = self.written[index]
        left_out = _MESSAGE_KEYS if _MESSAGE_KEYS & own.keys() else set()
        if not kind_for(own).asks_a_model:
            left_out = set(fields_with(Stage, Trait.NO_DEFAULT_FOR_COMMANDS))
        defaults = {key: value for key, value in self.defaults.items() if key not in left_out}
        return self._with_its_message(defaults), self._with_its_message(own)

    def _with_its_message(self, table: Json) -> Json:
        name = table.get("message_file")
        if not isinstance(name, str | Path) or table.get("message"):
            return table  # the model names what is wrong
        file = absolute(
            self._filled({"message_file": name}, self._references({}))["message_file"], self.base
        )
        if file not in self.messages:
            self.messages[file] = read_text(file)
        text = with_only_items(self.messages[file]) if self.only_items else self.messages[file]
        return {key: value for key, value in table.items() if key != "message_file"} | {
            "message": text
        }

    def _where(self, index: int) -> str:
        return f"{self.source}: stage {self.written[index].get('label', index + 1)!r}"

    def _refuse_labels_of_parts(self, stages: list[Stage]) -> None:
        for whole in (stage for stage in stages if kind_of(stage).has_parts):
            for stage in stages:
                if re.fullmatch(re.escape(whole.label) + PART_LABEL, stage.label):
                    why = f"this label belongs to a part of {whole.label!r}"
                    raise ConfigError(f"{self.source}: stage {stage.label!r}: {why}")

    def _names_used(self) -> set[str]:
        if self.names_used is None:
            tables = [] if self.literal else list(map(self.as_written, range(len(self.written))))
            self.names_used = names_in(tables)
        return self.names_used

    def _references(self, answers: Answers) -> References:
        values = {value_name(key): value for key, value in self.values.items()}
        if self.harness and "cwd" in values:
            values["cwd"] = str(self.harness.path(Path(values["cwd"])))
        if self.site and "cwd" in values:
            values["cwd"] = str(self.site.in_checkout(Path(values["cwd"])))
        return References(values=values, answers=answers, env_known=self.env_known)

    def _filled(self, fields: Json, references: References) -> Json:
        if self.literal:
            return {key: as_written(value) for key, value in fields.items()}
        for command in _commands_in(fields):
            refuse_shell_templates(command)
        filled: Json = {}
        for key, value in fields.items():
            filled |= fill({key: value}, partial(references.look_up, field=key))
        return filled

    def _anchor(self, fields: Json) -> None:
        """Makes the paths absolute. A value of the wrong type is left for the model to name."""

        def anchored(path: Any) -> Any:
            if not isinstance(path, str | Path):
                return path
            return absolute(path, self.base)

        fields["cwd"] = anchored(fields.get("cwd") or self.cwd or self.base)
        fields["run_dir"] = anchored(fields.get("run_dir"))
        # In code these are relative to `cwd`, as in any request.
        path_lists = () if self.source == IN_CODE else fields_with(Stage, Trait.PATHS)
        for holder in (fields, *tables_in(fields, Trait.REQUESTS)):
            for key in path_lists:
                if isinstance(holder.get(key), list):
                    holder[key] = [anchored(path) for path in holder[key]]
            if isinstance(holder.get("output_schema"), str):
                holder["output_schema"] = _schema_in(anchored(holder["output_schema"]))
        for check in tables_in(fields, Trait.CHECKS):
            overlay = overlay_table(check.get("overlay"))
            if isinstance(overlay, dict):
                check["overlay"] = {target: anchored(path) for target, path in overlay.items()}


@contextmanager
def errors_about(where: str) -> Iterator[None]:
    """Puts the place before the words of any ConfigError."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None


def tables_in(fields: Json, trait: Trait) -> list[Json]:
    """The tables that a stage, as it was written, lists in its fields with this trait."""
    return [table for key in fields_with(Stage, trait) for table in mappings(fields.get(key))]


def _commands_in(fields: Json) -> list[list[Any]]:
    """The checks may be tables or `Check`s, and have not been validated yet."""
    lists = [fields.get(key) for key in fields_with(Stage, Trait.CHECKS)]
    checks = [check for each in lists if isinstance(each, list) for check in each]
    commands = [
        check.get("command") if isinstance(check, dict) else getattr(check, "command", None)
        for check in (fields, *checks)
    ]
    if isinstance(fields.get("setup"), list):
        commands += fields["setup"]
    return [command for command in commands if isinstance(command, list)]


def _overridden(fields: Json, overrides: Json) -> Json:
    if not overrides:
        return fields
    merged = inherit(fields, overrides)
    # No rung may keep a value of its own: a rehearsal must not fall back to a live service.
    replaced = set(overrides) - {"env"}
    for name in fields_with(Stage, Trait.REQUESTS):
        rungs = []
        for rung in mappings(fields.get(name)):
            kept = {key: value for key, value in rung.items() if key not in replaced}
            rungs.append(inherit(kept, {"env": overrides.get("env", {})}))
        if rungs:
            merged[name] = rungs
    return merged


def _schema_in(file: Path) -> object:
    try:
        return json.loads(read_text(file))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"output_schema: {file} is not JSON: {error}") from None
