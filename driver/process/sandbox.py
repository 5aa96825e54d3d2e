"""The one place that turns a grant into an OS sandbox: bubblewrap on Linux, Seatbelt on macOS.

A sandboxed command shares the machine's process numbers, so that a server which one command starts
can be stopped by the next, and the sweep finds it like any other. It has a user namespace of its
own, which keeps it from reading another process's environment or files through `/proc`.
"""

import sys
from pathlib import Path

from engines.grant import Grant

IS_MACOS = sys.platform == "darwin"
SEATBELT = "/usr/bin/sandbox-exec"
# The sandbox exits with 1 for a missing program, like a failing test. A shell exits with 127.
_THROUGH_A_SHELL = ("/bin/sh", "-c", 'exec "$@"', "sh")
_MACOS_BASE = (
    *("(version 1)", "(deny default)", "(allow file-read* file-ioctl file-map-executable)"),
    "(allow process-exec process-fork sysctl-read pseudo-tty ipc-posix-sem ipc-posix-shm)",
    "(allow signal process-info* (target same-sandbox))",
)
# These look up users, names and certificates. None of them can start a program.
_MACOS_SERVICES = (
    *("system.opendirectoryd.libinfo", "system.opendirectoryd.membership", "bsd.dirhelper"),
    *("SystemConfiguration.DNSConfiguration", "SystemConfiguration.configd", "trustd.agent"),
)
_MACOS_NETWORK = (
    '(allow network-bind network-inbound (local ip "*:*"))',
    '(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))',
    "(allow system-socket)",
)
_MACOS_LOOPBACK = (
    '(allow network-bind network-inbound (local ip "localhost:*"))',
    '(allow network-outbound (remote ip "localhost:*"))',
)


def wrapper(program: str, grant: Grant) -> list[str]:
    """The words to put before a command. `program` is the path of `bwrap`, or `SEATBELT`."""
    argv = ["/usr/bin/env"]
    for name in grant.withheld:
        argv += ["-u", name]
    options = _seatbelt_options(grant) if program == SEATBELT else _bubblewrap_options(grant)
    # They are set inside, since one such as LD_LIBRARY_PATH would steer the sandbox itself.
    variables = [f"{name}={value}" for name, value in grant.variables.items()]
    return [*argv, *grant.enter, program, *options, "/usr/bin/env", *variables, *_THROUGH_A_SHELL]


def _bubblewrap_options(grant: Grant) -> list[str]:
    # Root would otherwise keep the right to unmount.
    options = ["--unshare-user", "--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev"]
    if not grant.network:
        options.append("--unshare-net")  # which leaves a loopback of its own
    files = {each.path for each in grant.hidden if not each.is_folder}
    for path, mode in grant.mounts().items():
        name = str(path)
        if mode == "write":
            source = grant.private.get(path)
            options += ["--bind", str(source), name] if source else ["--bind-try", name, name]
        elif mode == "read":
            options += ["--ro-bind", name, name]
        elif path in files:
            options += ["--ro-bind", "/dev/null", name]  # such a mount cannot be opened
        else:
            options += ["--tmpfs", name, "--remount-ro", name]
    return [*options, "--"]


def _seatbelt_options(grant: Grant) -> list[str]:
    """A later rule wins. Paths go in as parameters, so that none is read as syntax."""
    services = " ".join(f'(global-name "com.apple.{name}")' for name in _MACOS_SERVICES)
    rules = [*_MACOS_BASE, f"(allow mach-lookup {services})"]
    rules += _MACOS_NETWORK if grant.network else _MACOS_LOOPBACK
    actions = {
        "write": "allow file-write* network-bind network-outbound",  # which covers its own sockets
        "read": "deny file-write*",
        "hide": "deny file-read* file-write* network-outbound",
    }
    mounts = {Path("/dev"): "write", **grant.mounts()}
    options = []
    for number, (path, mode) in enumerate(mounts.items()):
        options += ["-D", f"PATH{number}={path}"]
        rules.append(f'({actions[mode]} (subpath (param "PATH{number}")))')
        rules.append(f'(deny file-write-unlink (literal (param "PATH{number}")))')
    return [*options, "-p", "\n".join(rules)]
