"""Wording that messages, prompts and views share."""

from collections.abc import Sequence

_MOST_NAMED = 12


def first_of(names: Sequence[str], most: int) -> list[str]:
    """The first few, and then an item that counts the rest."""
    if len(names) <= most:
        return list(names)
    return [*names[:most], f"and {len(names) - most:,} more"]


def some_of(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    """A list in one line, which stays short however many there are."""
    items = first_of(names, most)
    return " ".join([", ".join(items[:most]), *items[most:]])


def quoted_lines(text: str) -> str:
    """As a quotation in Markdown, so that a model can tell it from the words around it."""
    return "\n".join(f"> {line}".rstrip() for line in text.splitlines())
