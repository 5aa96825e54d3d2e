"""Seeing through the programs that only start another, such as `uv run` and `python -m`.

A launcher's option that is not known to take a value leaves that value standing for the program.
No runner is then recognised, which is safe: the command is still guarded by its exit code.
"""

import os
import re
import shlex

_LAUNCHERS = (
    *("uv run", "uv tool run", "uvx", "poetry run", "pdm run", "pipenv run", "rye run"),
    *("pixi run", "coverage run", "npx", "bunx", "npm exec --", "pnpm exec", "yarn exec"),
    *("env", "cross-env", "c8", "nyc", "nice", "time", "exec", "xvfb-run"),
)
_OPTIONS_WITH_A_VALUE = {
    *("--with", "--with-requirements", "--with-editable", "--extra", "--group", "--only-group"),
    *("--python", "--package", "--from", "--env-file", "--project", "--source", "--rcfile"),
    *("--reporter", "-p", "-n", "-u", "-W", "-X"),
}
_CHANGES_FOLDER = ("--directory", "--chdir", "-C")
_PYTHON = re.compile(r"(python|pypy)[\d.]*")
_VERSION = re.compile(r"@[\w.^~]+$")  # as in `npx vitest@4`
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_PUNCTUATION = "();|&\n"


def launched(words: list[str]) -> list[str]:
    """The end of these words that is the real command, with its program's bare name."""
    while words:
        if not _is_an_assignment(words[0]):
            words = [_VERSION.sub("", os.path.basename(words[0])), *words[1:]]
        rest = _after_a_launcher(words)
        if not rest:
            break
        words = rest
    return words


def commands_in(script: str) -> list[list[str]]:
    """The simple commands of a shell script, as far as they can be told without running it."""
    reader = shlex.shlex(script.replace("\\\n", " "), posix=True, punctuation_chars=_PUNCTUATION)
    reader.whitespace, reader.whitespace_split, reader.commenters = " \t\r", True, ""
    commands: list[list[str]] = [[]]
    try:
        for word in reader:
            if word and not word.strip(_PUNCTUATION):
                commands.append([])
            else:
                commands[-1].append(word)
    except ValueError:  # a quote is not closed
        return []
    return [words for words in commands if words]


def _after_a_launcher(words: list[str]) -> list[str] | None:
    if _is_an_assignment(words[0]):
        return words[1:]
    if _PYTHON.fullmatch(words[0]):
        module = _after_options(words[1:])
        is_a_module = bool(module) and words[-len(module) - 1] == "-m"
        return module if is_a_module else None
    if words[0] == "timeout":
        return _after_options(words[1:])[1:]
    if words[0] == "node":
        script = _after_options(words[1:])
        is_installed = bool(script) and "node_modules/" in script[0]
        return script if is_installed and "--test" not in words else None
    for launcher in map(str.split, _LAUNCHERS):
        if words[: len(launcher)] == launcher:
            return _after_options(words[len(launcher) :])
    return None


def _after_options(words: list[str]) -> list[str]:
    """Nothing is left where an option sends the program to a folder that is not known here."""
    while words and words[0].startswith("-"):
        if words[0].partition("=")[0] in _CHANGES_FOLDER or words[0] == "-i":
            return []
        words = words[2:] if words[0] in _OPTIONS_WITH_A_VALUE else words[1:]
    return words


def _is_an_assignment(word: str) -> bool:
    return bool(_ASSIGNMENT.match(word))
