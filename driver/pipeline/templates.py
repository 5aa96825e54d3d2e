"""`${name}` in a pipeline's text. A value is put in once, as text, and never read again."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from engines.request import ConfigError

_REFERENCE = re.compile(r"\$(?:\$|\{([^{}]*)\}|(\{))")
_SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "ash", "fish"}


def fill(value: Any, look_up: Callable[[str], str]) -> Any:
    def replace(found: re.Match[str]) -> str:
        if found[2]:
            raise ConfigError("`${` is never closed; write `$$` for a dollar sign")
        return "$" if found[1] is None else look_up(found[1].strip())

    if isinstance(value, str | Path):
        return _REFERENCE.sub(replace, str(value))
    if isinstance(value, BaseModel):
        value = {name: getattr(value, name) for name in value.model_fields_set}
    if isinstance(value, dict):
        return {k: v if k == "output_schema" else fill(v, look_up) for k, v in value.items()}
    if isinstance(value, list):
        return [fill(item, look_up) for item in value]
    return value


def refuse_shell_templates(command: list[Any]) -> None:
    """In the script of `sh -c`, a value would be syntax."""
    words = [str(word) for word in command]
    shell = next(
        (i for i, word in enumerate(words) if os.path.basename(word) in _SHELLS), len(words)
    )
    flag = next((i for i in range(shell, len(words)) if re.fullmatch(r"-\w*c\w*", words[i])), None)
    after = words[flag + 1 :] if flag is not None else []
    script = next((word for word in after if not word.startswith("-")), "")
    if name := next(filter(None, (found[1] for found in _REFERENCE.finditer(script))), None):
        raise ConfigError(
            f"${{{name}}} stands inside a shell script, where its value would be syntax. "
            f'Pass it as an argument: ["sh", "-c", "... \\"$1\\"", "sh", "${{{name}}}"]. '
            "For the shell's own variable, write $${...}"
        )


def value_name(text: str) -> str:
    """Case and spacing do not tell names apart, since column headers vary in both."""
    return re.sub(r"\s+", "_", text.strip().lower())
