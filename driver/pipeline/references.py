"""What each `${name}` stands for: a value, an item, a variable, or part of an earlier answer."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from driver.pipeline.templates import value_name
from driver.runs.results import StageResult
from driver.stages.kinds.base import NO_ITEM
from driver.stages.model import MAX_PARTS, Stage
from driver.stages.prompts import patch_text
from driver.userfiles import nearest
from engines.request import ConfigError
from engines.traits import Trait, fields_with

# Each earlier stage's result, or None where it has yet to run and a stand-in is wanted.
Answers = Mapping[str, StageResult | None]

_PARTS = ("text", "output", "session_ref", "diff", "note")
_STAND_IN = re.compile(r"<[^<>]+>")
_WORDS = {"true": True, "yes": True, "false": False, "no": False, "": False}


class References(Struct, kw_only=True):
    """The names that one stage can use."""

    values: Mapping[str, str]  # by `value_name`
    answers: Answers
    env_known: bool
    has_items: bool = False
    item: object = NO_ITEM

    def look_up(self, name: str, field: str) -> str:
        """Raises ConfigError."""
        word, *keys = name.split(".")
        if self.has_items and word == "item":
            return self._from_the_item(name, keys, field)
        if value_name(name) in self.values:
            return self.values[value_name(name)]
        for label, part, keys in readings_of(name):
            if label in self.answers:
                return self._from_an_answer(name, label, part, keys, field)
        if name.startswith("env."):
            variable = name.removeprefix("env.")
            if self.env_known and variable not in os.environ:
                raise ConfigError(f"${{{name}}}: the variable {variable} is not set")
            return os.environ.get(variable, name)
        raise ConfigError(f"unknown name ${{{name}}} in `{field}`{self._hint(name)}")

    def truth(self, when: object) -> bool:
        """Reads a `when` that has been filled in. Raises ConfigError for what could be either."""
        if not isinstance(when, str):
            return bool(when)
        word = when.strip().lower()
        if word in _WORDS or self._is_a_stand_in(when):
            return _WORDS.get(word, True)
        value = _parsed(when)
        if isinstance(value, str):
            raise ConfigError(
                f"`when` is {when[:80]!r}, which is neither true nor false. It takes true, false, "
                'yes, no, a number or a list, and no expression: write when = "${label.output.key}"'
            )
        return bool(value)

    def items(self, for_each: str) -> list[Any]:
        """Reads a `for_each` that has been filled in. Raises ConfigError."""
        value = [for_each] if self._is_a_stand_in(for_each) else _parsed(for_each)
        if not isinstance(value, list):
            raise ConfigError(
                f"`for_each` is {for_each[:80]!r}, which is no list. Write for_each = "
                '["a", "b"], or name a list in an answer: for_each = "${label.output.key}"'
            )
        if len(value) > MAX_PARTS:
            raise ConfigError(f"`for_each` has {len(value):,} items; the most is {MAX_PARTS}")
        return value

    def _is_a_stand_in(self, text: str) -> bool:
        return None in self.answers.values() and bool(_STAND_IN.fullmatch(text))

    def _from_the_item(self, name: str, keys: list[str], field: str) -> str:
        if field not in fields_with(Stage, Trait.TAKES_THE_ITEM):
            raise ConfigError(f"${{{name}}}: an item cannot set `{field}`")
        if self.item is NO_ITEM:
            return f"<{name}>"
        value = _dig(self.item, keys)
        if value is None:
            raise ConfigError(
                f"${{{name}}}: the item {_as_text(self.item)[:200]} has no such value"
            )
        return _as_text(value)

    def _from_an_answer(self, name: str, label: str, part: str, keys: list[str], field: str) -> str:
        if field not in fields_with(Stage, Trait.TAKES_ANSWERS):
            raise ConfigError(f"${{{name}}}: an answer cannot set `{field}`")
        result = self.answers[label]
        if result is None:
            return f"<{name}>"
        if result.outcome == "skipped" and (part in ("text", "diff", "note") or field == "when"):
            return ""
        if part == "diff":
            return _diff_of(result, name)
        value = _dig(getattr(result, part), keys)
        if value is None and field == "when" and result.output is not None:
            return ""  # an optional key that the answer leaves out
        if value is None:
            gave = "was skipped" if result.outcome == "skipped" else "gave no such value"
            raise ConfigError(f"${{{name}}}: stage {result.label!r} {gave}")
        return _as_text(value)

    def _hint(self, name: str) -> str:
        if name in os.environ or re.fullmatch(r"[A-Z][A-Z0-9_]+", name):
            return f"; for the variable write ${{env.{name}}}, and for that very text $${{{name}}}"
        if name.partition(".")[0] == "item":
            return "; only a stage with `for_each` has items"
        known = [*self.values, *(f"{label}.{part}" for label in self.answers for part in _PARTS)]
        return nearest(name, known) or f"; the known names are {', '.join(known) or 'none'}"


def readings_of(name: str) -> Iterator[tuple[str, str, list[str]]]:
    """Each way to read a name as a label, a part and keys, since a label may hold dots too."""
    words = name.split(".")
    for index in range(1, len(words)):
        part, keys = words[index], words[index + 1 :]
        if part == "output" or (part in _PARTS and not keys):
            yield ".".join(words[:index]), part, keys


def _dig(value: Any, keys: list[str]) -> object:
    try:
        for key in keys:
            value = value[int(key)] if isinstance(value, list) else value[key]
    except (LookupError, TypeError, ValueError):
        return None
    return value


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _parsed(text: str) -> object:
    """The text itself if it is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _diff_of(result: StageResult, name: str) -> str:
    if result.changes is None:
        raise ConfigError(f"${{{name}}}: stage {result.label!r} did not track its changes")
    try:
        return patch_text(result.changes)
    except OSError as error:
        raise ConfigError(f"${{{name}}}: cannot read {error.filename}: {error.strerror}") from None
