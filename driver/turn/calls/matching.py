"""Whether `ask_before` covers a call. Pure.

This reads a command as text and not as a shell would. Where the two could differ it errs towards
asking: a separator inside quotes still begins a part, since the quotes may hold a script. It cannot
see a command that a script, an alias or a variable hides.
"""

import os
import re
from collections.abc import Sequence

from engines.events import CallAsked

_BETWEEN_PARTS = re.compile(r"[;&|()`\n]")
_QUOTING = re.compile(r"""\\\n|["'\\]""")
_ASSIGNMENT_OR_REDIRECTION = re.compile(r"\w+=|\d*[<>]")
# After one of these, the real command may begin at any later word.
_LEADS_TO_A_COMMAND = re.compile(
    r"if|then|else|elif|while|until|do|!|\{|\.|source|eval|exec|command|builtin|time|timeout|env"
    r"|sudo|doas|nohup|setsid|nice|stdbuf|flock|watch|xargs|find|ssh|(ba|da|z|k)?sh|uvx?|npx|bunx?"
    r"|pnpm|yarn|npm|poetry|pdm|pipenv|pipx|pixi|conda|bundle|docker|python[\d.]*"
)


def is_covered(call: CallAsked, entries: Sequence[str]) -> bool:
    """By the tool's name, that of its MCP server, or the first words of any part of a command."""
    name = call.name.replace("-", "_")  # as Codex spells it
    if any(f"{name}__".startswith(f"{entry.replace('-', '_')}__") for entry in entries):
        return True
    wanted = [_QUOTING.sub("", entry).split() for entry in entries]
    commands = _commands_in(call.command or "")
    return any(_begins_with(words, first) for words in commands for first in wanted if first)


def _commands_in(script: str) -> list[list[str]]:
    commands = []
    for part in _BETWEEN_PARTS.split(_QUOTING.sub("", script)):
        words = part.split()
        if not words:
            continue
        leads_on = _LEADS_TO_A_COMMAND.fullmatch(os.path.basename(words[0]))
        starts = (
            range(len(words)) if leads_on or _ASSIGNMENT_OR_REDIRECTION.match(words[0]) else [0]
        )
        commands += [words[start : start + 100] for start in starts]
    return commands


def _begins_with(words: list[str], first: list[str]) -> bool:
    """Options may stand between the words, as in `git -C app push`."""
    if os.path.basename(words[0]) != os.path.basename(first[0]):
        return False
    wanted, may_be_a_value = first[1:], False
    for word in words[1:]:
        if not wanted:
            break
        if os.path.normpath(word) == os.path.normpath(wanted[0]):
            wanted = wanted[1:]
        elif not (word.startswith("-") or may_be_a_value or wanted[0].startswith("-")):
            return False
        may_be_a_value = word.startswith("-")
    return not wanted
