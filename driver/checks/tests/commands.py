"""What a check's command comes to: a known test runner, a linter, or something unknown.

The runner may stand behind a launcher, a script of package.json, a shell or `make`. Arguments reach
it only through the first two, and only if nothing runs after it. Variables reach it through all.
"""

import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from driver.checks.tests import makefiles
from driver.checks.tests.launchers import commands_in, launched
from driver.checks.tests.runners import cargo, ctest, go, gradle, jest, maven, node, pytest, vitest
from driver.checks.tests.runners.base import Runner, has_option, value_of

RUNNERS: tuple[Runner, ...] = (pytest, node, vitest, jest, go, cargo, ctest, maven, gradle)
# These read the tests as they read any file. The old tests may well not satisfy them.
_LINTERS = (
    *("ruff", "black", "isort", "flake8", "pylint", "pyflakes", "pycodestyle", "mypy", "pyright"),
    *("basedpyright", "ty", "pyrefly", "bandit", "codespell", "pre-commit", "yamllint", "eslint"),
    *("prettier", "biome", "oxlint", "stylelint", "tsc", "vue-tsc", "gofmt", "goimports", "go vet"),
    *("go fmt", "golangci-lint", "staticcheck", "cargo fmt", "cargo clippy", "cargo check"),
    *("rustfmt", "clang-format", "clang-tidy", "shellcheck", "shfmt", "rubocop", "ktlint"),
)
_RUN_NO_TESTS = ("true", "false", "echo", "cd", "ls", "test", "[", "grep", "git diff")
_SHELLS = ("sh", "bash", "dash", "zsh")
_PACKAGE_MANAGERS = ("npm", "pnpm", "yarn")
_OF_OTHER_PACKAGES = (
    *("-w", "--workspace", "--workspaces", "-ws", "-r", "--recursive", "--filter", "-F"),
    *("--prefix", "-C", "--dir", "--cwd"),
)
_CHECKING_SCRIPT = re.compile(r"(?i)(.*[_.-])?(tests?|checks?|verify|ci)([_.-].*)?")
_MOST_COMMANDS = 200

# Gives the text of a file, by its path from where the command runs. None if it is not there.
ReadFile = Callable[[str], str | None]


class Call(NamedTuple):
    """One call of a runner."""

    runner: Runner
    words: list[str]  # the runner's own
    prefix: list[str]  # what launches it, which may set variables
    # What goes before added arguments, at the command's end. None if none would reach the runner.
    separators: list[str] | None
    is_direct: bool  # its words are the end of the check's own


@dataclass
class Meaning:
    """All that a command was seen to do."""

    calls: list[Call] = field(default_factory=list)
    runs_other_code: bool = False  # which may be tests
    scripts: set[str] = field(default_factory=set)  # of package.json
    files: set[str] = field(default_factory=set)  # Makefiles and scripts that say what is checked

    @property
    def may_run_tests(self) -> bool:
        """False for known linters, formatters and type checkers."""
        return bool(self.calls) or self.runs_other_code


class _Package(msgspec.Struct):
    scripts: dict[str, str] = {}


def meaning_of(command: list[str], read: ReadFile) -> Meaning:
    """It runs nothing."""
    reader = _Reader(read)
    reader.follow(command, [], is_direct=True)
    return reader.meaning


def may_call_a_runner(command: list[str]) -> bool:
    """Whether it calls one, or the project's files decide that."""
    asked: list[str] = []
    return bool(meaning_of(command, asked.append).calls or asked)


def only_lints(command: list[str]) -> bool:
    """Whether its own words show that it runs no test, whatever the project's files say."""
    return not meaning_of(command, lambda _: None).may_run_tests


class _Reader:
    def __init__(self, read: ReadFile) -> None:
        self._read = read
        self._followed = 0
        self.meaning = Meaning()

    def follow(self, given: list[str], separators: list[str] | None, is_direct: bool) -> None:
        words = launched(given)
        prefix = given[: len(given) - len(words)]
        self._followed += 1
        runner = next((each for each in RUNNERS if each.runs_tests(words)), None)
        if runner:
            if "--" in words and not is_direct:
                separators = None
            self.meaning.calls.append(Call(runner, words, prefix, separators, is_direct))
        elif self._followed > _MOST_COMMANDS:  # scripts may call each other in a circle
            self.meaning.runs_other_code = True
        elif words[0] in _SHELLS and (script := value_of(words[:3], "-c", "-ec", "-lc", "-euc")):
            self._follow_script(script, None)
        elif words[0] in ("make", "gmake"):
            self._follow_make(words)
        elif words[0] in _PACKAGE_MANAGERS and not has_option(words, *_OF_OTHER_PACKAGES):
            self._follow_package_manager(words, separators, is_direct)
        elif not {words[0], " ".join(words[:2])}.intersection((*_LINTERS, *_RUN_NO_TESTS)):
            self.meaning.runs_other_code = True
            self.meaning.files.update(filter(_is_a_checking_script, given[len(prefix) :][:2]))

    def _follow_script(self, script: str, separators: list[str] | None) -> None:
        commands = commands_in(script)
        # The shell itself can test, and can run programs that no word here names.
        self.meaning.runs_other_code |= not commands or "$(" in script or "`" in script
        for words in commands:
            self.follow(words, separators if words is commands[-1] else None, is_direct=False)

    def _follow_make(self, words: list[str]) -> None:
        files = makefiles.files_of(words)
        self.meaning.files.update(files)
        makefile = next(filter(None, map(self._read, files)), "")
        lines = makefiles.recipes_for(words, makefile)
        self.meaning.runs_other_code |= not lines or "include " in makefile
        for line in lines:
            self._follow_script(line, None)

    def _follow_package_manager(
        self, words: list[str], separators: list[str] | None, is_direct: bool
    ) -> None:
        scripts = self._scripts()
        named = [word for word in words[1:] if not word.startswith("-")]
        if named[:1] in (["run"], ["run-script"]):
            named = named[1:]
        name = "test" if named[:1] in (["t"], ["tst"]) else "".join(named[:1])
        self.meaning.scripts.update([f"pre{name}", name, f"post{name}"])
        rest = words[words.index(named[0]) + 1 :] if named else []
        if name not in scripts:
            if words[0] != "npm" and name in ("jest", "vitest"):  # it runs installed programs too
                self.follow([name, *rest], separators, is_direct)
            else:
                self.meaning.runs_other_code = True
            return
        if words[0] == "npm":
            rest = rest[rest.index("--") + 1 :] if "--" in rest else []
            if separators is not None and "--" not in words:
                separators = [*separators, "--"]
        for each in (f"pre{name}", name, f"post{name}"):
            if each == name:
                self._follow_script(f"{scripts[name]} {shlex.join(rest)}", separators)
            elif each in scripts:
                self._follow_script(scripts[each], None)

    def _scripts(self) -> dict[str, str]:
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(self._read("package.json") or "", type=_Package).scripts
        return {}


def _is_a_checking_script(word: str) -> bool:
    """One that is named for anything else may be the very code that the agent is to change."""
    is_a_path = "/" in word or "." in word
    return is_a_path and bool(_CHECKING_SCRIPT.fullmatch(os.path.basename(word)))
