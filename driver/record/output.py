"""Holding an answer to its JSON Schema. Nothing is coerced, and no `$ref` is fetched."""

import json
import re
import subprocess
import sys
from functools import lru_cache
from typing import Any

from driver.process.child import Child
from driver.record import validation
from driver.record.lines import valid_unicode
from driver.shortage import shortage_in
from engines.fields import Json
from engines.request import ConfigError

MAX_DEPTH = 100
_MOST_FENCES = 100
_FENCE = re.compile(r"^```[\w-]*[ \t]*\r?\n(.*?)\n?[ \t]*```[ \t\r]*$", re.MULTILINE | re.DOTALL)
# With these, the time to validate can grow exponentially with the answer's size.
_CAN_RUN_AWAY = re.compile(r'"pattern(Properties)?"|"(any|one|all)Of".*"\$(dynamic)?[rR]ef"')
_VALIDATION_S = 60


class BadOutput(Exception):
    """The answer holds no value that could meet a schema."""


def check_schema(schema: Json) -> None:
    """Raises ConfigError for a schema that could not be applied to any answer."""
    try:
        written = json.dumps(schema, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"output_schema is no valid JSON Schema: {error}") from None
    _check_written_schema(written)


def value_of(output: object, text: str) -> Any:
    """The structured value: the CLI's own, or else the one that the text holds."""
    value = _value_in(text) if output is None else output
    if too_deep(value):
        raise BadOutput(f"the answer is nested more than {MAX_DEPTH} deep")
    return value


def violation(schema: Json, value: object) -> str | None:
    """Why the value does not meet the schema, or None if it does. Blocks for seconds at most."""
    if not _CAN_RUN_AWAY.search(json.dumps(schema)):
        return validation.violation(schema, value)
    given = json.dumps([list(map(str, sys.path)), schema, value]).encode()
    try:
        code, answer, errors = _validate_in_a_process(given)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"the schema could not be applied: {shortage_in(error) or error}"
    if answer:
        said: str | None = json.loads(answer)
        return said
    if (code or 0) > 0:
        return f"the schema could not be applied: {errors[-200:].decode(errors='replace')}"
    return (
        f"the answer could not be matched to the schema in {validation.CPU_LIMIT_S:g} s; "
        "most likely it does not meet a `pattern`"
    )


def _validate_in_a_process(given: bytes) -> tuple[int | None, bytes, bytes]:
    """Its exit code, stdout and stderr."""
    with Child(
        [sys.executable, "-I", "-S", validation.__file__],
        needs_code=False,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,  # a Ctrl-C must not turn a good answer into a bad one
    ) as process:
        try:
            answer, errors = process.communicate(given, _VALIDATION_S)
        finally:
            process.kill()
    return process.exit_code, answer, errors


def too_deep(value: object) -> bool:
    """Whether the value is nested past the limit, found without recursion."""
    level = [value]
    for _ in range(MAX_DEPTH):
        below: list[object] = []
        for item in level:
            if isinstance(item, dict):
                below += item.values()
            elif isinstance(item, list):
                below += item
        if not below:
            return False
        level = below
    return True


@lru_cache(maxsize=64)
def _check_written_schema(written: str) -> None:
    from referencing.exceptions import Unresolvable

    try:
        _check_every_part(json.loads(written))
    except Unresolvable as error:
        raise ConfigError(
            f"output_schema: $ref {error.ref!r} points at nothing, or outside the schema"
        ) from None
    except RecursionError:
        raise ConfigError("output_schema: a $ref leads back to itself for ever") from None
    except Exception as error:  # the libraries raise many kinds for a malformed `$schema` or `$id`
        why = getattr(error, "message", f"its $schema, $id or $ref is malformed ({error})")
        raise ConfigError(f"output_schema is no valid JSON Schema: {why}") from None


def _check_every_part(schema: Json) -> None:
    """Follows each reference, which the library would only do when an answer reaches it."""
    from referencing import Registry
    from referencing.jsonschema import DRAFT202012, specification_with

    validator = validation.validator_for(schema)
    validator.check_schema(schema)
    draft = specification_with(validator.ID_OF(validator.META_SCHEMA), default=DRAFT202012)
    root = draft.create_resource(schema)
    registry: Registry[Any] = Registry()
    waiting = [(root, registry.resolver_with_root(root))]
    seen: set[int] = set()
    while waiting:
        part, resolver = waiting.pop()
        if id(part.contents) in seen or not isinstance(part.contents, dict):
            continue
        seen.add(id(part.contents))
        validation.validator_for(part.contents)  # raises for a malformed `$schema`
        waiting += [(inner, resolver.in_subresource(inner)) for inner in part.subresources()]
        for target in _targets(part.contents, resolver):
            validator.check_schema(target.contents)
            waiting.append((draft.create_resource(target.contents), target.resolver))
            _follow_in_place(target.contents, target.resolver)


def _targets(part: Json, resolver: Any) -> list[Any]:
    return [resolver.lookup(part[key]) for key in ("$ref", "$dynamicRef") if key in part]


def _follow_in_place(part: object, resolver: Any) -> None:
    """Raises RecursionError where references go round without ever moving into the value."""
    if not isinstance(part, dict):
        return
    for target in _targets(part, resolver):
        _follow_in_place(target.contents, target.resolver)
    for key in ("allOf", "anyOf", "oneOf"):
        for inner in part.get(key, ()):
            _follow_in_place(inner, resolver)


def _value_in(text: str) -> object:
    candidates = [text]
    if text.count("```") < _MOST_FENCES:
        fenced = _FENCE.findall(text)
        if len(fenced) == 1:
            candidates += fenced
    for candidate in candidates:
        try:
            # Writing it out again rejects NaN and finds lone surrogates.
            written = json.dumps(json.loads(candidate), ensure_ascii=False, allow_nan=False)
            return json.loads(valid_unicode(written))
        except (ValueError, RecursionError):
            continue
    raise BadOutput("the answer is not JSON" if text.strip() else "the answer is empty")
