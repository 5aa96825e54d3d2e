"""Running git so that nothing that an agent wrote is run with it.

An agent can set a hook, a filter or an fsmonitor in any git folder that it can write. So whatever
reads or writes files runs with a git folder of the driver's own, and with no other config. The
user's own git folder is only asked questions, and given a finished branch.
"""

import os
import subprocess
from pathlib import Path
from typing import IO

from msgspec import Struct

TIMEOUT_S = 300.0

_NEVER_RUN = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")
_ALWAYS = {
    "GIT_ALLOW_PROTOCOL": "none",  # a partial clone would otherwise fetch what it lacks
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "LC_ALL": "C",
}
_WHERE_CONFIG_IS = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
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

    def run(
        self,
        *args: str | Path,
        stdin: bytes | IO[bytes] = b"",
        stdout: IO[bytes] | None = None,
        may_say_no: bool = False,
    ) -> bytes:
        """Its output. With `may_say_no`, exit code 1 is an answer and not an error."""
        return self._run(args, stdin, stdout, most=int(may_say_no)).stdout or b""

    def exit_code(self, *args: str | Path, most: int) -> int:
        """For a command that answers with a code up to `most`."""
        return self._run(args, b"", None, most).returncode

    def _run(
        self,
        args: tuple[str | Path, ...],
        stdin: bytes | IO[bytes],
        stdout: IO[bytes] | None,
        most: int,
    ) -> subprocess.CompletedProcess[bytes]:
        try:
            done = subprocess.run(
                ["git", *_NEVER_RUN, *args],
                cwd=self.cwd,
                env=self.env,
                input=stdin if isinstance(stdin, bytes) else None,
                stdin=None if isinstance(stdin, bytes) else stdin,
                stdout=stdout or subprocess.PIPE,
                stderr=subprocess.PIPE,
                timeout=TIMEOUT_S,
                start_new_session=True,  # Ctrl-C must not cut the last snapshot short
            )
        except subprocess.TimeoutExpired:
            raise GitError(f"git {args[0]} took more than {TIMEOUT_S:g} s") from None
        except (OSError, ValueError) as error:
            raise GitError(f"git could not be run: {error}") from None
        if not 0 <= done.returncode <= most:
            said = " ".join(done.stderr.decode(errors="replace").split())
            raise GitError(f"git {args[0]} failed: {said[:500]}")
        return done

    def text(self, *args: str | Path, stdin: bytes = b"", may_say_no: bool = False) -> str:
        """As `run`, for one line."""
        output = self.run(*args, stdin=stdin, may_say_no=may_say_no)
        return os.fsdecode(output).removesuffix("\n")

    def using(self, **variables: str | Path) -> "Git":
        """The same with more variables."""
        return Git(self.cwd, self.env | {name: str(value) for name, value in variables.items()})


def users_git(folder: Path) -> Git:
    """Git as the user has set it up, for the repository that holds this folder."""
    # A driver that was started by a git hook has variables that name some other repository.
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name in _WHERE_CONFIG_IS
    }
    return Git(folder, env | _ALWAYS)


def private_git(git_dir: Path, work_tree: Path) -> Git:
    """Git with a folder that the driver made, and no config but that folder's."""
    env = {name: os.environ[name] for name in ("PATH", "TZ") if name in os.environ}
    env |= {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(work_tree)}
    return Git(work_tree, env | _ALWAYS | _NO_CONFIG)


def split(output: bytes) -> list[bytes]:
    """The items of `-z` output."""
    return output.split(b"\0")[:-1]


def join(items: list[bytes]) -> bytes:
    """The input for `-z --stdin`."""
    return b"".join(item + b"\0" for item in items)


def quoted(text: str | Path) -> str:
    """As a config file, and a list of alternates, take any text."""
    escaped = str(text).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def config_text(settings: list[tuple[str, str]]) -> bytes:
    """A config file that holds these keys and values."""
    lines = []
    for key, value in settings:
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        lines.append(f"[{section} {quoted(subsection)}]" if subsection else f"[{section}]")
        lines.append(f"\t{name} = {quoted(value)}")
    return os.fsencode("\n".join(lines) + "\n")
