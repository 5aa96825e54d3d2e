"""`${name}` in a pipeline's text. A value is put in once, as text, and never read again."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from engines.request import ClassSchema, ConfigError

_REFERENCE = re.compile(r"\$(?:\$|\{([^{}]*)\}|(\{))")
_SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "ash", "fish"}


def fill(value: Any, look_up: Callable[[str], str]) -> Any:
    """A copy of the value, with each reference in its strings replaced. Raises ConfigError."""

    def replace(found: re.Match[str]) -> str:
        if found[2]:
            raise ConfigError("`${` is never closed; write `$$` for a dollar sign")
        return "$" if found[1] is None else look_up(found[1].strip())

    return _with_texts(value, partial(_REFERENCE.sub, replace))


def names_in(value: Any) -> set[str]:
    """The names that its references use."""
    names: set[str] = set()

    def note(name: str) -> str:
        names.add(name)
        return name

    with suppress(ConfigError):  # it is raised again where the stage can be named
        fill(value, note)
    return names


def as_written(value: Any) -> Any:
    """A copy of the value in the form that `fill` gives, with nothing replaced."""
    if isinstance(value, BaseModel):
        value = {name: getattr(value, name) for name in value.model_fields_set}
    if isinstance(value, dict) and not isinstance(value, ClassSchema):
        return {key: as_written(item) for key, item in value.items()}
    return [as_written(item) for item in value] if isinstance(value, list) else value


def with_only_items(value: Any) -> Any:
    """A copy of the value, escaped so that `fill` replaces `${item}` and nothing else."""
    return _with_texts(value, partial(re.sub, r"\$(?!\{item(\.[^{}]*)?\})", "$$"))


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str | Path):
        return change(str(value))
    if isinstance(value, BaseModel):
        value = {name: getattr(value, name) for name in value.model_fields_set}
    if isinstance(value, dict):
        return {k: v if k == "output_schema" else _with_texts(v, change) for k, v in value.items()}
    return [_with_texts(item, change) for item in value] if isinstance(value, list) else value


def refuse_shell_templates(command: list[Any]) -> None:
    """In the script of `sh -c`, a value would be syntax."""
    script = _shell_script([str(word) for word in command])
    names = [found[1] for found in _REFERENCE.finditer(script) if found[1]]
    if names:
        name = names[0]
        raise ConfigError(
            f"${{{name}}} stands inside a shell script, where its value would be syntax. "
            f'Pass it as an argument: ["sh", "-c", "... \\"$1\\"", "sh", "${{{name}}}"]. '
            "For the shell's own variable, write $${...}"
        )


def _shell_script(words: list[str]) -> str:
    """The script, if the command runs a shell with `-c`."""
    from_the_shell = dropwhile(lambda word: os.path.basename(word) not in _SHELLS, words)
    from_the_flag = dropwhile(lambda word: not re.fullmatch(r"-\w*c\w*", word), from_the_shell)
    return next((word for word in from_the_flag if not word.startswith("-")), "")


def value_name(text: str) -> str:
    """Case and spacing do not tell names apart, since column headers vary in both."""
    return re.sub(r"\s+", "_", text.strip().lower())
