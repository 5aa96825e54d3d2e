"""Which commands a `make` would run, as far as its Makefile tells without being run."""

import os
import re
from itertools import pairwise

from driver.checks.tests.runners.base import value_of

_USUAL_NAMES = ("GNUmakefile", "makefile", "Makefile")
_OPTIONS_WITH_A_VALUE = ("-C", "--directory", "-f", "--file")
_VARIABLE = re.compile(r"(?m)^(?:export +)?(\w+) *[:?]*= *(.*)$")
_REFERENCE = re.compile(r"\$[({](\w+)[)}]")
_RULE = re.compile(r"(?m)^([^\s:=#][^:=#\n]*):(?!:?=):?([^\n;]*);?(.*(?:\n(?:\t.*|#.*|))*)")
_DEEPEST_REFERENCE = 4
_MOST_CHARS = 1024**2


def files_of(words: list[str]) -> list[str]:
    """The Makefiles that this command may read, in the order in which it looks for them."""
    folder, named = value_of(words, "-C", "--directory") or "", value_of(words, "-f", "--file")
    return [os.path.join(folder, name) for name in ([named] if named else _USUAL_NAMES)]


def recipes_for(words: list[str], makefile: str) -> list[str]:
    """The lines that make the command's targets, after those of what the targets need."""
    makefile = makefile.replace("\\\n", " ")
    variables = {"MAKE": "make", **dict(_VARIABLE.findall(makefile))}
    variables |= dict(word.split("=", 1) for word in words[1:] if "=" in word)
    for _ in range(_DEEPEST_REFERENCE):
        if len(_REFERENCE.findall(makefile)) * max(map(len, variables.values())) > _MOST_CHARS:
            break
        makefile = _REFERENCE.sub(lambda found: variables.get(found[1], found[0]), makefile)
    needs: dict[str, list[str]] = {}
    recipes: dict[str, list[str]] = {}
    for targets, needed, recipe in _RULE.findall(makefile):
        lines = [line.strip().lstrip("@+-") for line in recipe.splitlines()]
        for target in targets.split():
            needs.setdefault(target, []).extend(needed.partition("#")[0].split())
            recipes.setdefault(target, []).extend(line for line in lines if line[:1] not in "#")
    first = [target for target in needs if not target.startswith(".")][:1]
    reached = _targets_in(words) or first
    for target in reached:  # which grows as it is gone through
        reached += [each for each in dict.fromkeys(needs.get(target, ())) if each not in reached]
    return [line for target in reversed(reached) for line in recipes.get(target, ())]


def _targets_in(words: list[str]) -> list[str]:
    return [
        word
        for before, word in pairwise(words)
        if before not in _OPTIONS_WITH_A_VALUE
        and not (word.startswith("-") or "=" in word or word.isdigit())
    ]
