"""Running git so that nothing that an agent wrote is run with it.

An agent can set a hook, a filter or an fsmonitor in any git folder that it can write. So whatever
reads or writes files runs with a git folder of the driver's own, and with no other config. The
user's own git folder is only asked questions, and given a finished branch.

The git program itself, and all that it starts, comes from outside every project.
"""

import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

from msgspec import Struct
from msgspec.structs import replace

from driver.process.child import UNSEEN, Child
from driver.programs import trusted

TIMEOUT_S = 300.0
OLDEST = (2, 30)
OLDEST_FOR_MERGES = (2, 38)
_FIRST_WITH_CONFIG_ENV = (2, 31)

# Before git 2.36, any value of `core.fsmonitor` but an empty one is a program, even `false`.
_NEVER_RUN = (f"core.hooksPath={os.devnull}", "core.fsmonitor=")
# Before one of these, git need not be asked which hooks there are.
_START_NO_HOOK = {
    *("version", "config", "rev-parse", "rev-list", "for-each-ref", "merge-base", "cat-file"),
    *("ls-files", "ls-tree", "check-ignore", "check-ref-format", "unpack-objects"),
    "status",  # which writes no index, as optional locks are off
}
_FALSE = "TURN_DRIVER_FALSE"
_ALWAYS = {
    "GIT_ALLOW_PROTOCOL": "none",  # a partial clone would otherwise fetch what it lacks
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "LC_ALL": "C",
    _FALSE: "false",
}
# These say how the user has set git up. Its other variables may name some other repository.
_SETTINGS = (
    *("GIT_CONFIG_", "GIT_SSH", "GIT_SSL_", "GIT_EXEC_PATH"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
)
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",  # which also overrules `core.askPass` and SSH_ASKPASS
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}
_NO_CONFIG = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "HOME": os.devnull,  # for a git that is too old to know the first
}


class GitError(OSError):
    """Git is missing, failed or took too long."""


class Git(Struct, frozen=True):
    """The git program, with the folder and the variables to run it with."""

    cwd: Path
    env: dict[str, str]
    timeout_s: float = TIMEOUT_S
    settings: tuple[str, ...] = ()  # each as `key=value`, over any config file
    reads_users_config: bool = False

    def run(
        self,
        *args: str | Path,
        stdin: bytes | IO[bytes] = b"",
        stdout: IO[bytes] | None = None,
        may_say_no: bool = False,
    ) -> bytes:
        """Its output. With `may_say_no`, exit code 1 is an answer and not an error."""
        argv = self.argv(*args)
        try:
            process = Child(
                argv,
                needs_code=True,
                cwd=self.cwd,
                env=trusted.trusted_environment(self.env),
                stdin=subprocess.PIPE if isinstance(stdin, bytes) else stdin,
                stdout=stdout or subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,  # Ctrl-C must not cut the last snapshot short
            )
        except (OSError, ValueError) as error:
            raise GitError(f"git could not be run: {error}") from None
        with process:
            try:
                given = stdin if isinstance(stdin, bytes) else None
                output, errors = process.communicate(given, self.timeout_s)
            except subprocess.TimeoutExpired:
                raise GitError(f"git {args[0]} took more than {self.timeout_s:g} s") from None
            finally:
                if process.returncode is None:  # what git has started must go with it
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
        if process.exit_code is None:
            raise GitError(f"git {args[0]} gave no answer: {UNSEEN}")
        if not 0 <= process.exit_code <= int(may_say_no):
            said = " ".join(errors.decode(errors="replace").split())
            raise GitError(f"git {args[0]} failed: {said[:500]}")
        return output or b""

    def argv(self, *args: str | Path) -> list[str]:
        """The whole command line, with the options that keep every hook from running."""
        options = [word for each in (*_NEVER_RUN, *self.settings) for word in ("-c", each)]
        if self.reads_users_config and args[0] not in _START_NO_HOOK:
            options += self._options_against_hooks()
        return [_program(), *options, *map(str, args)]

    def text(self, *args: str | Path, stdin: bytes = b"", may_say_no: bool = False) -> str:
        """As `run`, for one line."""
        output = self.run(*args, stdin=stdin, may_say_no=may_say_no)
        return os.fsdecode(output).removesuffix("\n")

    def using(self, **variables: str | Path) -> "Git":
        """The same with more variables."""
        added = {name: str(value) for name, value in variables.items()}
        return replace(self, env=self.env | added)

    def within(self, work_tree: Path) -> "Git":
        """The same with another working folder."""
        return replace(self.using(GIT_WORK_TREE=work_tree), cwd=work_tree)

    def literal(self) -> "Git":
        """The same, taking each path as it is written and not as a pattern."""
        return self.using(GIT_LITERAL_PATHSPECS="1")

    def object_of(self, name: str) -> str:
        """The object that a name such as `HEAD` stands for. Empty if there is none."""
        return self.text("rev-parse", "-q", "--verify", "--end-of-options", name, may_say_no=True)

    def head_ref(self) -> str:
        """The ref of the branch that is checked out. Empty if HEAD is detached."""
        return self.text("symbolic-ref", "-q", "HEAD", may_say_no=True)

    def refs(self, *prefixes: str) -> dict[str, str]:
        """The object of each ref, or of each that lies under one of these names."""
        listed = self.text("for-each-ref", "--format=%(refname) %(objectname)", *prefixes)
        return dict(line.split(" ") for line in listed.split("\n") if line)

    def builds_on(self, tip: str, commit: str) -> bool:
        """Whether `commit` is `tip`, or is in its history."""
        return tip == commit or self.text("merge-base", tip, commit, may_say_no=True) == commit

    def lacking(self, objects: Iterable[str]) -> list[str]:
        """Those of these objects that the repository does not have."""
        asked = lines(objects)
        answers = self.text("cat-file", "--batch-check", stdin=asked) if asked else ""
        return [answer.split()[0] for answer in answers.split("\n") if answer.endswith(" missing")]

    def ignored(self, paths: Sequence[bytes], *options: str) -> list[bytes]:
        """Those of these paths that a rule ignores."""
        if not paths:
            return []
        asked = join([b"./" + path for path in paths])  # so that no name reads as a pattern
        found = self.run("check-ignore", "-z", "--stdin", *options, stdin=asked, may_say_no=True)
        return [path.removeprefix(b"./") for path in split(found)]

    def submodule_paths(self, *gitmodules: str) -> list[bytes]:
        """Those that a `.gitmodules` declares. The options name it, by `--file` or `--blob`."""
        asked = ("-z", *gitmodules, "--no-includes", "--get-regexp", r"\.path$")
        items = split(self.run("config", *asked, may_say_no=True))
        return [item.partition(b"\n")[2] for item in items]

    def send(self, target: "Git", history: bytes, scratch: Path, *options: str) -> None:
        """Copies the objects of some `revisions` to another repository. It sets no ref there."""
        with tempfile.TemporaryFile(dir=scratch) as pack:
            self.run("pack-objects", "--revs", "--stdout", "-q", stdin=history, stdout=pack)
            pack.seek(0)
            target.run("unpack-objects", "-q", *options, stdin=pack)

    def _options_against_hooks(self) -> list[str]:
        """A newer git also takes hooks from its config, and `core.hooksPath` does not stop them."""
        asked = ("-z", "--name-only", "--get-regexp", r"^hook\..*\.event$")
        keys = split(self.run("config", *asked, may_say_no=True))
        if not keys or _numbers_in(_version_of(_program())) < _FIRST_WITH_CONFIG_ENV:
            return []
        hooks = [os.fsdecode(key).removesuffix(".event") for key in keys]
        # Unlike `-c`, this option takes a name that has `=` in it.
        return [f"--config-env={hook}.enabled={_FALSE}" for hook in hooks]


def users_git(folder: Path) -> Git:
    """Git as the user has set it up, for the repository that holds this folder."""
    trusted.distrust_project(folder)
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith(_SETTINGS)
    }
    return Git(folder, env | _ALWAYS, reads_users_config=True)


def online_git(folder: Path) -> Git:
    """The same, allowed to reach a remote with the user's credentials. It never asks for any."""
    git = users_git(folder).using(**_NO_PROMPTS)
    del git.env["GIT_ALLOW_PROTOCOL"]
    return git


def git_of_checkout(root: Path) -> Git:
    """The same for just this folder's `.git`. If that is wrecked, git tries no folder above."""
    return users_git(root).using(GIT_DIR=root / ".git")


def private_git(git_dir: Path, work_tree: Path) -> Git:
    """Git with a folder that the driver made, and no config but that folder's."""
    trusted.distrust_project(work_tree)
    env = {name: os.environ[name] for name in ("PATH", "TZ") if name in os.environ}
    env |= {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(work_tree)}
    return Git(work_tree, env | _ALWAYS | _NO_CONFIG)


def require_version(oldest: tuple[int, int], purpose: str) -> str:
    """The version of the git on PATH. Raises GitError if it is too old for this purpose."""
    version = _version_of(_program())
    if _numbers_in(version) < oldest:
        needed = ".".join(map(str, oldest))
        raise GitError(f"{purpose} needs git {needed} or later, and this is git {version}")
    return version


def _program() -> str:
    found = trusted.find_program("git")
    if found is None:
        raise GitError(f"git was not found on PATH{trusted.passed_over('git')}")
    return found


def _numbers_in(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


@cache
def _version_of(program: str) -> str:
    found = re.search(r"\d+(\.\d+)+", users_git(Path("/")).text("version"))
    return found[0] if found else "0"


def split(output: bytes) -> list[bytes]:
    """The items of `-z` output."""
    return output.split(b"\0")[:-1]


def join(items: list[bytes]) -> bytes:
    """The input for `-z --stdin`."""
    return b"".join(item + b"\0" for item in items)


def lines(names: Iterable[str]) -> bytes:
    """The input for `--stdin`."""
    return "".join(f"{name}\n" for name in names).encode()


def revisions(tips: Iterable[str], but: Iterable[str]) -> bytes:
    """The input for `--stdin` that names the history of `tips`, less that of the others."""
    return lines([*tips, *(f"^{name}" for name in but)])


def quoted(text: str | Path) -> str:
    """As a config file, and a list of alternates, take any text."""
    escaped = str(text).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def config_text(settings: list[tuple[str, str]]) -> bytes:
    """A config file that holds these keys and values."""
    text = ""
    for key, value in settings:
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        text += f"[{section} {quoted(subsection)}]\n" if subsection else f"[{section}]\n"
        text += f"\t{name} = {quoted(value)}\n"
    return os.fsencode(text)
