"""A request's access as a profile for Codex's sandbox, and what to do where that cannot start.

In each folder that a command may write, Codex shuts names such as `.git` and `.codex`. Where one is
missing it makes an empty *placeholder* to mount on, which the driver must know of and clear away.
"""

import re
from itertools import pairwise
from pathlib import Path

from msgspec.structs import replace

from engines.contract import Launch
from engines.fields import Json
from engines.request import ConfigError

_TURNS_IT_OFF = r"^--dangerously-bypass-approvals-and-sandbox$|^--yolo$|danger-full-access"
# An older build's sandbox does not start with two hidden files. This is the first seen to.
_HIDES_MANY_FILES = (0, 177, 3)
_ONE_FILE_ONLY = "Codex before 0.177.3 can hide any number of folders, but only one file"
MACHINE_PROBE = (
    *("sandbox", "-c", 'permissions.probe={filesystem={":root"="read"}}', "-P", "probe"),
    *("--", "/bin/sh", "-c", ":"),
)
_SETTINGS_FOLDERS = (".agents", ".aws", ".codex")
_SHUT_IN_EACH_FOLDER = (".git", *_SETTINGS_FOLDERS)
_CONFIG_FLAGS = ("-c", "--config", "--enable", "--disable")
_SANDBOX_WORDS = r"(?i)bwrap|bubblewrap|landlock|seccomp|seatbelt|sandbox-exec|linux-sandbox"
_WITHOUT_IT = (
    'To run with no sandbox, give --no-confine and extra_args ["--sandbox", "danger-full-access"].'
)
_LINK_CURE = "Replace the link with the folder, or with a file that says `gitdir: PATH`."
_NAMESPACE_CURE = (
    "It needs user namespaces: on Ubuntu 24.04 install bubblewrap and its AppArmor profile "
    "bwrap-userns-restrict; in Docker pass --security-opt seccomp=unconfined and "
    "apparmor=unconfined."
)


def profile(launch: Launch, *, with_hidden: bool) -> Json:
    """The value of `permissions.<name>`. Raises ConfigError."""
    paths: Json = {":root": "read"}
    shared_temp = [] if launch.temp else launch.temporary
    if shared_temp and launch.request.access == "run":
        paths |= {":tmpdir": "write", ":slash_tmp": "write"}
    _refuse_files_it_cannot_hide(launch)
    grant = launch.grant if with_hidden else replace(launch.grant, hidden=[])
    for path, mode in grant.mounts().items():
        if path not in shared_temp or path in (launch.cwd, *launch.add_dirs) or mode != "write":
            # A path that holds a table is taken literally; one that holds a word is a pattern.
            paths[str(path)] = {".": "deny" if mode == "hide" else mode}
    return {"filesystem": paths, "network": {"enabled": grant.network}}


def _refuse_files_it_cannot_hide(launch: Launch) -> None:
    mounts = launch.grant.mounts()
    files = [
        each.path for each in launch.grant.hidden if not each.is_folder and each.path in mounts
    ]
    if launch.cli_version < _HIDES_MANY_FILES and len(set(files)) > 1:
        raise ConfigError(
            f"confine: {_ONE_FILE_ONLY}, and not both {files[0]} and {files[-1]}. Update it with: "
            "turn-driver install codex"
        )


def placeholders(launch: Launch) -> list[Path]:
    """What the sandbox makes to mount on, and leaves behind if it is stopped in mid-command."""
    return [folder / name for folder in _writable(launch) for name in _SHUT_IN_EACH_FOLDER]


def mount_points(launch: Launch) -> list[Path]:
    """The placeholders in the writable folders, which must stay for the whole turn.

    Codex removes those that it made itself after each use of its sandbox, and a command whose
    sandbox is starting just then fails. It leaves alone those that were there before.
    """
    if launch.is_macos or is_off(launch.request.extra_args):
        return []
    shared = [] if launch.temp else launch.temporary
    there = [path for path in _writable(launch) if path not in shared]
    points = [folder / name for folder in there for name in _SETTINGS_FOLDERS]
    # In the project an empty `.git` would pass for a repository with some tools.
    own = [path for path in (*launch.grant.private, launch.temp) if path in there]
    return points + [folder / ".git" for folder in own if folder]


def _writable(launch: Launch) -> list[Path]:
    return [path for path, mode in launch.grant.mounts().items() if mode == "write"]


def is_off(extra_args: list[str]) -> bool:
    """Whether the caller has turned the sandbox off."""
    return any(re.search(_TURNS_IT_OFF, arg) for arg in extra_args)


def config_args(extra_args: list[str]) -> list[str]:
    """Those of the caller's arguments that `codex sandbox` takes too."""
    kept = []
    for flag, value in pairwise([*extra_args, ""]):
        if flag in _CONFIG_FLAGS:
            kept += [flag, value]
        elif flag.partition("=")[0] in _CONFIG_FLAGS:
            kept.append(flag)
    return kept


def problem_in(output: str) -> str | None:
    """The cause and the cure, from what a failed probe printed. None if it failed otherwise."""
    said = next((line for line in output.splitlines() if re.search(_SANDBOX_WORDS, line)), None)
    if said is None:
        return None
    cure = _LINK_CURE if "symlink" in said else _NAMESPACE_CURE
    return f"Codex's sandbox cannot start, so nothing can run. {cure} {_WITHOUT_IT} It said: {said}"
