"""Whether this machine can confine a command, and what to do if it cannot.

Too much decides that to be read from settings, so each sandbox is tried with a short command. A
success is remembered, under a key that changes with the machine and the container. The settings are
read only after a failure, to name the cure.
"""

import os
import platform
import re
import stat
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from driver.config import file_identity
from driver.paths import absolute
from driver.process import sandbox, table
from driver.process.capture import Captured
from driver.process.steps import SCRIPT, Step, after_steps
from driver.programs.environment import for_the_cli
from driver.programs.questions import Question, ask
from driver.programs.trusted import find_program
from driver.shortage import unless_short
from engines.contract import Engine
from engines.grant import Grant
from engines.request import ConfigError, TurnRequest

_REFUSED = "confine: the sandbox cannot start"
_WITHOUT_IT = "To run with no sandbox, give --no-confine or write confine = false."
_FAILURE_STANDS_S = 10.0
# It succeeds only if the sandbox starts, and then refuses a write that would work outside it.
_TRY_TO_WRITE = (
    'if mkdir "$1" 2>/dev/null; then rmdir "$1"; echo it let a write through; exit 1; fi'
)
_INSTALL = {
    "debian": "sudo apt-get install bubblewrap",
    "fedora": "sudo dnf install bubblewrap",
    "suse": "sudo zypper install bubblewrap",
    "arch": "sudo pacman -S bubblewrap",
    "alpine": "sudo apk add bubblewrap",
}
_SYSCTLS = {"user.max_user_namespaces": 15000, "kernel.unprivileged_userns_clone": 1}
_APPARMOR = (
    "AppArmor keeps bubblewrap from making user namespaces here. Allow it with: sudo apt-get "
    "install apparmor-profiles && sudo install -m 644 /usr/share/apparmor/extra-profiles/"
    "bwrap-userns-restrict /etc/apparmor.d/ && sudo apparmor_parser -r "
    "/etc/apparmor.d/bwrap-userns-restrict"
)
_CONTAINER = (
    "A container's seccomp and AppArmor profiles forbid the user namespaces that bubblewrap needs. "
    "Start it with --security-opt seccomp=unconfined --security-opt apparmor=unconfined"
)
_ELSEWHERE = (
    "bubblewrap needs user namespaces. Run outside any other sandbox. On Ubuntu 24.04 load the "
    "AppArmor profile bwrap-userns-restrict; in a container pass --security-opt "
    "seccomp=unconfined --security-opt apparmor=unconfined"
)


class Means(NamedTuple):
    """What this machine has been seen to offer a confined program."""

    program: str | None = None  # bubblewrap or Seatbelt, if the driver's own sandbox is needed
    why_no_mounts: str | None = "nothing is confined"  # None if the launcher works
    nsenter: str = ""

    @property
    def can_mount(self) -> bool:
        """Whether there can be a private home, layers and a network of its own."""
        return self.why_no_mounts is None

    def require_a_network_for(self, hosts: list[str] | None) -> None:
        """Raises ConfigError if commands could not be held to these hosts."""
        if hosts and not self.can_mount:
            raise ConfigError(
                "hosts: this machine cannot give commands a network of their own "
                f"({self.why_no_mounts}). Leave `hosts` empty for no network, or give --access "
                "run alone for the machine's"
            )


async def means_for_a_turn(
    request: TurnRequest, engine: Engine, cli: str, cwd: Path, *, confines_servers: bool
) -> Means:
    """Tries each sandbox that the turn needs. Raises ConfigError with the cure."""
    has_programs = confines_servers and any(s.command for s in request.mcp_servers.values())
    if not request.confine or not (engine.runs_commands(request) or has_programs):
        return Means()
    folders = [cwd, *(absolute(path, cwd) for path in request.add_dirs)]
    if engine.machine_probe:
        await _require_own_sandbox(engine, cli, for_the_cli(engine.account, request.env))
    if os.statvfs(tempfile.gettempdir()).f_flag & getattr(os, "ST_NOEXEC", 0):
        raise ConfigError(f"{_REFUSED}: {tempfile.gettempdir()} is mounted noexec. Set TMPDIR.")
    needs_ours = has_programs or not engine.capabilities.sandboxes_commands
    return await means_for(folders, writes=request.access != "read", needs_ours=needs_ours)


async def means_for(folders: list[Path], *, writes: bool, needs_ours: bool = True) -> Means:
    """For a program that works in these folders. Raises ConfigError with the cure."""
    for folder in folders if writes and os.geteuid() == 0 else ():
        found = folder.stat()
        if found.st_uid != 0 and not found.st_mode & stat.S_IWOTH:
            raise ConfigError(
                f"confine: in a sandbox root has no rights over {folder}, which another user owns. "
                f"Run it as that user. {_WITHOUT_IT}"
            )
    program = await working_sandbox() if needs_ours else None
    nsenter = find_program("nsenter")
    if sandbox.IS_MACOS or nsenter is None:
        return Means(program, "it needs Linux, with the program nsenter")
    trial = after_steps([Step("network", "/")], "/", ["/bin/sh", "-c", ":"])
    failure = await _failure_of(str(SCRIPT), tuple(trial), {"PATH": os.defpath})
    if failure:
        return Means(program, failure.output.strip() or "a trial failed", nsenter)
    return Means(program, None, nsenter)


async def working_sandbox() -> str:
    """The sandbox program, once it has been seen to hold. Raises ConfigError with the cure."""
    program = _find_sandbox()
    target = os.path.join(tempfile.gettempdir(), f"turn-driver-probe-{os.getpid()}")
    argv = (*sandbox.wrapper(program, Grant()), "/bin/sh", "-c", _TRY_TO_WRITE, "sh", target)
    failure = await _failure_of(program, argv, {"PATH": os.defpath})
    if failure:
        raise _cannot_start(failure.stop.detail if failure.stop else failure.output)
    return program


async def _require_own_sandbox(engine: Engine, cli: str, env: Mapping[str, str]) -> None:
    """The same for a CLI that brings its own. Raises ConfigError with the cure."""
    failure = await _failure_of(cli, (cli, *engine.machine_probe), env)
    if failure and failure.code and engine.sandbox_problem(failure.output):
        raise _cannot_start(failure.output)


async def _failure_of(
    program: str, probe: tuple[str, ...], env: Mapping[str, str]
) -> Captured | None:
    """None if the program's sandbox passes the probe, or has lately passed it."""
    question = Question(
        argv=probe,
        env=env,
        depends_on=_what_a_sandbox_depends_on(program),
        kind=bool,
        good_answer_in=lambda said: True if said.code == 0 else None,
        failure_stands_s=_FAILURE_STANDS_S,
    )
    answer = await ask(question)
    return answer if isinstance(answer, Captured) else None


def _what_a_sandbox_depends_on(program: str) -> object:
    """One home can be seen from several machines, containers and other sandboxes."""
    surroundings = [table.machine(), os.environ.get("PATH")]
    with unless_short(OSError):
        surroundings += [os.readlink(f"/proc/self/ns/{kind}") for kind in ("user", "mnt")]
        status = Path("/proc/self/status").read_text(errors="replace")
        surroundings += re.findall(r"(?m)^(?:Seccomp|NoNewPrivs|CapEff).*", status)
    return ("sandbox", program, file_identity(program), *surroundings)


def cure(root: Path = Path("/")) -> str:
    """What would let the sandbox start on the machine whose files are under `root`."""
    if sandbox.IS_MACOS:
        return "Seatbelt does not nest, so run outside any other sandbox"
    if _sysctl(root, "kernel.apparmor_restrict_unprivileged_userns") == "1":
        return _APPARMOR
    if any(os.path.exists(root / name) for name in (".dockerenv", "run/.containerenv")):
        return _CONTAINER
    for name, value in _SYSCTLS.items():
        if _sysctl(root, name) == "0":
            return f"bubblewrap needs user namespaces. Allow them with: sudo sysctl {name}={value}"
    return _ELSEWHERE


def _find_sandbox() -> str:
    if sandbox.IS_MACOS:
        return sandbox.SEATBELT
    found = find_program("bwrap")
    if found is None:
        cause = f"bubblewrap (bwrap) is not installed. {_how_to_install().rstrip('.')}"
        raise ConfigError(f"{_REFUSED}: {cause}. {_WITHOUT_IT}")
    return os.path.realpath(found)


def _how_to_install() -> str:
    with unless_short(OSError):
        release = platform.freedesktop_os_release()
        for name in f"{release['ID']} {release.get('ID_LIKE', '')}".split():
            if name in _INSTALL:
                return f"Install it with: {_INSTALL[name]}"
    return "Install your system's package `bubblewrap`."


def _cannot_start(output: str) -> ConfigError:
    said = output.strip().rpartition("\n")[2][-300:] or "nothing"
    return ConfigError(f"{_REFUSED} ({said}). {cure()}. {_WITHOUT_IT}")


def _sysctl(root: Path, name: str) -> str | None:
    with unless_short(OSError):
        return (root / "proc/sys" / name.replace(".", "/")).read_text().strip()
    return None
