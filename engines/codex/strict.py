"""Codex forwards a schema in OpenAI's strict mode, which takes only a subset of JSON Schema."""

from engines.fields import Json, mapping

_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "anyOf", "enum", "const"),
    *("$defs", "$ref", "title", "description", "pattern", "minItems", "maxItems", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}


class _NotStrict(Exception):
    pass


def strict_schema(schema: Json) -> Json | None:
    """The schema with its objects closed, or None where strict mode cannot express it."""
    try:
        top = {key: value for key, value in schema.items() if key != "$schema"}
        return _closed(top) if schema.get("type") == "object" else None
    except _NotStrict:
        return None


def _closed(node: object) -> Json:
    if not isinstance(node, dict) or not _KEYWORDS.issuperset(node):
        raise _NotStrict
    if not {"type", "anyOf", "$ref", "enum"} & set(node):
        raise _NotStrict
    node = dict(node)
    if "object" in str(node.get("type")):
        keys = set(mapping(node.get("properties")))
        if not keys or keys != set(node.get("required", ())) or node.get("additionalProperties"):
            raise _NotStrict
        node["additionalProperties"] = False
    if "array" in str(node.get("type")):
        node["items"] = _closed(node.get("items"))
    for key in {"properties", "$defs"} & set(node):
        node[key] = {name: _closed(part) for name, part in node[key].items()}
    if "anyOf" in node:
        node["anyOf"] = [_closed(part) for part in node["anyOf"]]
    return node
