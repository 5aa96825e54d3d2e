"""Holding an answer to its JSON Schema. Nothing is coerced, and no `$ref` is fetched."""

import json
import re
from typing import Any

from driver.record.lines import valid_unicode
from engines.fields import Json
from engines.request import ConfigError

MAX_DEPTH = 100
_FENCE = re.compile(r"^```[\w-]*[ \t]*\r?\n(.*?)\n?[ \t]*```[ \t\r]*$", re.MULTILINE | re.DOTALL)


class BadOutput(Exception):
    pass


def check_schema(schema: Json) -> None:
    from jsonschema import SchemaError

    try:
        written = json.dumps(schema, allow_nan=False)
        _validator(schema).check_schema(schema)
    except (SchemaError, TypeError, ValueError, RecursionError) as error:
        why = getattr(error, "message", error)
        raise ConfigError(f"output_schema is no valid JSON Schema: {why}") from None
    if "$id" not in schema and (far := re.search(r'"\$ref": "([^#"][^"]*)"', written)):
        raise ConfigError(f"output_schema: $ref {far[1]!r} points outside the schema")


def validated(schema: Json, output: object, text: str) -> Any:
    """The structured value: the CLI's own, or else the one that the text holds."""
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    value = _value_in(text) if output is None else output
    if too_deep(value):
        raise BadOutput(f"the answer is nested more than {MAX_DEPTH} deep")
    try:
        error = best_match(_validator(schema).iter_errors(value))
    except (Unresolvable, RecursionError, OverflowError, re.error) as broken:
        raise BadOutput(f"the schema could not be applied: {broken}") from None
    if error:
        raise BadOutput(
            f"the answer does not meet the schema at {error.json_path}: {error.message}"
        )
    return value


def too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        inside = (
            v.values() if isinstance(v, dict) else v for v in level if type(v) in (dict, list)
        )
        level = [item for items in inside for item in items]  # type: ignore[attr-defined]
        if not level:
            return False
    return True


def _validator(schema: Json) -> Any:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    return validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())


def _value_in(text: str) -> object:
    fenced = _FENCE.findall(text) if text.count("```") < 100 else []
    for candidate in (text, *(fenced if len(fenced) == 1 else ())):
        try:
            # Writing it out again rejects NaN and finds lone surrogates.
            written = json.dumps(json.loads(candidate), ensure_ascii=False, allow_nan=False)
            return json.loads(valid_unicode(written))
        except (ValueError, RecursionError):
            continue
    raise BadOutput("the answer is not JSON" if text.strip() else "the answer is empty")
