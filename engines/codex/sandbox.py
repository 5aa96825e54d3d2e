"""A request's access as a profile for Codex's sandbox, and what to do where that cannot start."""

import re
from itertools import pairwise

from engines.contract import Launch
from engines.fields import Json

_TURNS_IT_OFF = r"^--dangerously-bypass-approvals-and-sandbox$|^--yolo$|danger-full-access"
_WIDENS_IT = r"^(-s|--sandbox|--dangerously|--yolo|--add-dir|--full-auto)|permissions|sandbox"
_CONFIG_FLAGS = ("-c", "--config", "--enable", "--disable")
_SANDBOX_WORDS = r"(?i)bwrap|bubblewrap|landlock|seccomp|seatbelt|sandbox-exec|linux-sandbox"
_WITHOUT_IT = 'To run with no sandbox, give extra_args ["--sandbox", "danger-full-access"].'
_LINK_CURE = "Replace the link with the folder, or with a file that says `gitdir: PATH`."
_NAMESPACE_CURE = (
    "It needs user namespaces: on Ubuntu 24.04 install bubblewrap and its AppArmor profile "
    "bwrap-userns-restrict; in Docker pass --security-opt seccomp=unconfined and "
    "apparmor=unconfined."
)


def profile(launch: Launch) -> Json:
    """The value of `permissions.<name>`."""
    access = launch.request.access
    paths: Json = {":root": "read"}
    if access == "read":
        return {"filesystem": paths, "network": {"enabled": False}}
    writable = [launch.cwd, *launch.add_dirs]
    read_only = list(launch.protect)
    roots = list(writable)
    if access == "run":
        paths |= {":tmpdir": "write", ":slash_tmp": "write"}
        writable += launch.tool_paths.writable
        read_only += launch.tool_paths.read_only
        roots = [*writable, *launch.temporary]
    # The sandbox mounts each path, and a mount cannot be renamed. Without its parents, a command
    # could move a protected path away.
    for path in read_only:
        writable += [parent for parent in path.parents if set(roots) & set(parent.parents)]
    # A path that holds a table is taken literally; one that holds a word is a pattern.
    for folder in writable:
        if not any(map(folder.is_relative_to, read_only)):
            paths[str(folder)] = {".": "write"}
    for path in read_only:
        paths[str(path)] = {".": "read"}
    return {"filesystem": paths, "network": {"enabled": access == "run"}}


def is_off(extra_args: list[str]) -> bool:
    """Whether the caller has turned the sandbox off."""
    return any(re.search(_TURNS_IT_OFF, arg) for arg in extra_args)


def is_widened(extra_args: list[str]) -> bool:
    """Whether the caller's own arguments could change the profile."""
    return any(re.search(_WIDENS_IT, arg) for arg in extra_args)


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
