"""Codex forwards a schema in OpenAI's strict mode, which takes only a subset of JSON Schema."""

import re

from engines.fields import Json, mapping, strings

_ANNOTATIONS = {"title", "description"}
_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "anyOf", "enum", "const"),
    *("$defs", "$ref", "pattern", "minItems", "maxItems", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *_ANNOTATIONS,
}


class _NotStrict(Exception):
    pass


def strict_schema(schema: Json) -> Json | None:
    """The schema in the form that strict mode takes, or None where it has no such form."""
    if schema.get("type") != "object" or {"anyOf", "enum"} & set(schema):
        return None
    try:
        return _rewritten({key: value for key, value in schema.items() if key != "$schema"})
    except _NotStrict:
        return None


def _rewritten(node: object) -> Json:
    if not isinstance(node, dict) or not _KEYWORDS.issuperset(node):
        raise _NotStrict
    if "$ref" in node:
        return _lone_reference(node)
    if not {"type", "anyOf", "enum"} & set(node):
        raise _NotStrict
    node = dict(node)
    if "object" in str(node.get("type")):
        _close_object(node)
    if "array" in str(node.get("type")):
        node["items"] = _rewritten(node.get("items"))
    for key in {"properties", "$defs"} & set(node):
        node[key] = {name: _rewritten(part) for name, part in node[key].items()}
    if "anyOf" in node:
        node["anyOf"] = [_rewritten(part) for part in node["anyOf"]]
    return node


def _close_object(node: Json) -> None:
    """Strict mode wants every key required, and no other allowed."""
    keys = set(mapping(node.get("properties")))
    if not keys or keys != set(strings(node.get("required"))) or node.get("additionalProperties"):
        raise _NotStrict
    node["additionalProperties"] = False


def _lone_reference(node: Json) -> Json:
    """A `$ref` may have nothing beside it, which is where pydantic puts a field's description."""
    beside = {key: value for key, value in node.items() if key != "$ref"}
    if not _ANNOTATIONS.issuperset(beside) or not re.fullmatch(r"#(/\$defs/[^/]+)?", node["$ref"]):
        raise _NotStrict
    reference = {"$ref": node["$ref"]}
    return {"anyOf": [reference], **beside} if beside else reference
