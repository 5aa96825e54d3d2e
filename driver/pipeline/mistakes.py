"""The mistakes that people make in a pipeline, each with the line to write instead.

What can never work is refused. What only seldom can gets a warning, and runs as it was written.
"""

import json
import os
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from driver.pipeline.model import Pipeline, errors_about
from driver.pipeline.references import readings_of
from driver.pipeline.templates import names_in, value_name
from driver.stages.kinds.registry import kind_of
from driver.stages.model import Stage
from engines.fields import Json, mapping
from engines.request import ConfigError
from engines.traits import Trait, fields_with

_OPERATORS = {"&&", "||", "|", ">", ">>", "<", "2>&1", "&"}
_OPEN_ENDED = {"$ref", "allOf", "anyOf", "oneOf", "patternProperties", "if"}


def warnings_about(pipeline: Pipeline, stages: list[Stage]) -> list[str]:
    """Raises ConfigError for what can never work. It looks for programs, so it blocks."""
    found = []
    earlier: dict[str, Stage] = {}
    for index, stage in enumerate(stages):
        written = pipeline.as_written(index)
        with errors_about(f"{pipeline.source}: stage {stage.label!r}"):
            warnings = [
                *_about_commands(stage),
                *_about_files(stage),
                *_about_references(stage, written, earlier, pipeline.literal),
                *_about_empty_values(pipeline, written),
                *_about_ignored_keys(stage, pipeline.written[index]),
            ]
        found += [f"stage {stage.label!r}: {warning}" for warning in warnings]
        earlier[stage.label] = stage
    return found


def _about_commands(stage: Stage) -> Iterator[str]:
    for check in kind_of(stage).commands():
        cwd = (stage.cwd or Path()) / (check.cwd or "")
        yield from _about_a_command(check.command or [], stage.env | check.env, cwd)


def _about_a_command(command: list[str], env: dict[str, str], cwd: Path) -> Iterator[str]:
    program = command[0]
    operators = [word for word in command if word in _OPERATORS]
    if operators and not any(os.path.basename(word).endswith("sh") for word in command[:2]):
        script = " ".join(word if word in _OPERATORS else shlex.quote(word) for word in command)
        yield (
            f"no shell runs a command, so {operators[0]!r} is only an argument. Write two "
            f"commands, or command = {json.dumps(['sh', '-c', script])}"
        )
    is_there = (
        os.path.exists(cwd / program)
        if "/" in program
        else shutil.which(program, path=env.get("PATH"))
    )
    if is_there or "<" in program:  # which stands in for an answer
        return
    if len(program.split()) > 1:
        words = f"there is no program {program!r}. Write command = {line_for(program, command[1:])}"
        if "/" not in program.split()[0]:
            raise ConfigError(words)
        yield words
    else:
        yield (
            f"the program {program!r} is not there now. Unless a stage makes it, install it or "
            f'write its whole path: command = ["/path/to/{os.path.basename(program)}", ...]'
        )


def line_for(text: str, more: list[str]) -> str:
    """The list that a command which was written as one piece of text should have been."""
    try:
        words = shlex.split(text)
    except ValueError:
        words = text.split()
    return json.dumps(["sh", "-c", text] if _OPERATORS.intersection(words) else [*words, *more])


def _about_files(stage: Stage) -> Iterator[str]:
    if stage.expect_files and not kind_of(stage).writes():
        words = 'with access = "read" it cannot write its `expect_files`. Write access = "edit"'
        if not any(
            rung.mcp_servers or rung.extra_args or rung.settings for rung in kind_of(stage).rungs()
        ):
            raise ConfigError(words)
        yield words


def _about_references(
    stage: Stage, written: Json, earlier: dict[str, Stage], literal: bool
) -> Iterator[str]:
    for field, value in () if literal else written.items():
        for name in sorted(names_in({field: value})):
            for label, part, keys in readings_of(name):
                if label in earlier and part == "output":
                    yield from _about_an_output(name, earlier[label], keys)
                elif label in earlier and part == "session_ref" and field == "resume":
                    yield from _about_a_session(stage, earlier[label])
                elif label in earlier and part == "note" and not earlier[label].approve:
                    raise ConfigError(f"${{{name}}}: give stage {label!r} approve = true")


def _about_an_output(name: str, source: Stage, keys: list[str]) -> Iterator[str]:
    if not kind_of(source).follows_its_schema:
        return
    rungs = kind_of(source).rungs()
    schemas = [mapping(rung.output_schema) for rung in rungs if rung.output_schema is not None]
    if not schemas and not any(rung.extra_args for rung in rungs):
        raise ConfigError(
            f"${{{name}}}: stage {source.label!r} has no `output_schema`. Give it one, or write "
            f"${{{source.label}.text}}"
        )
    gaps = [_first_missing(schema, keys) for schema in schemas]
    missing = gaps[0] if gaps and all(gaps) else None
    if missing:
        depth, holder = missing
        above = ".".join([source.label, "output", *keys[:depth]])
        known = " or ".join(f"${{{above}.{key}}}" for key in holder["properties"])
        words = f"${{{name}}}: the schema of {source.label!r} has no {keys[depth]!r}. Write {known}"
        if all(gap and gap[1].get("additionalProperties") is False for gap in gaps):
            raise ConfigError(words)
        yield words


def _first_missing(schema: Json, keys: list[str]) -> tuple[int, Json] | None:
    """The place of the first key that the schema does not name, and the object that lacks it."""
    for depth, key in enumerate(keys):
        if _OPEN_ENDED.intersection(schema):
            return None
        if schema.get("type") == "array":
            schema = mapping(schema.get("items"))
            continue
        properties = mapping(schema.get("properties"))
        if key not in properties:
            return (depth, schema) if properties else None
        schema = mapping(properties[key])
    return None


def _about_a_session(stage: Stage, source: Stage) -> Iterator[str]:
    engines = sorted({rung.engine for rung in kind_of(source).rungs()})
    if engines != [stage.engine]:
        words = (
            f"the session of {source.label!r} may belong to {' or '.join(engines)}, and "
            f'{stage.engine} can resume only its own. Write engine = "{source.engine}", or put '
            f"${{{source.label}.text}} in the message"
        )
        if stage.engine not in engines and not stage.fallback:
            raise ConfigError(words.replace("may belong", "belongs"))
        yield words


def _about_empty_values(pipeline: Pipeline, written: Json) -> Iterator[str]:
    empty = {value_name(name) for name, value in pipeline.values.items() if not value.strip()}
    used = names_in(written.get("message")) if empty and not pipeline.literal else ()
    for name in sorted(used):
        if value_name(name) in empty:
            yield f"its message uses ${{{name}}}, which is empty. Give it a value"


def _about_ignored_keys(stage: Stage, own: Json) -> Iterator[str]:
    kind = kind_of(stage)
    for key in fields_with(Stage, Trait.ONLY_FOR_TURNS):
        if key in own and not kind.asks_a_model:
            yield f"`{key}` has no effect on a command, which runs once. Remove it"
    if "parallel" in own and not kind.has_parts:
        yield "`parallel` has no effect without `for_each` or `best_of`. Remove it"
