"""Reading JSON that may hold anything: a value of the wrong type reads as absent."""

from typing import Any

Json = dict[str, Any]

_LARGEST = 2**53


def mapping(value: object) -> Json:
    """The object, or an empty one."""
    return value if isinstance(value, dict) else {}


def mappings(value: object) -> list[Json]:
    """The objects in a list."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def string(value: object) -> str | None:
    """The string, or None."""
    return value if isinstance(value, str) else None


def strings(value: object) -> list[str]:
    """The strings in a list."""
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def word(value: object) -> str | None:
    """An id, a name or a code. Cut short, so that no record grows with its input."""
    return value[:200] if isinstance(value, str) and value else None


def count(value: object) -> int | None:
    """A whole number that could be a count, or None."""
    return value if type(value) is int and 0 <= value < _LARGEST else None


def amount(value: object) -> float | None:
    """A number that could be a price or a time, or None."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if 0 <= value < _LARGEST else None


def text_of(content: object) -> str:
    """The text of a string or of a list of content blocks."""
    if isinstance(content, str):
        return content
    texts = [string(block.get("text")) for block in mappings(content)]
    return "\n".join(filter(None, texts))
