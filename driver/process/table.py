"""This machine's processes. The guardian imports this file, so it imports little.

Every look needs a descriptor. With none free it raises OSError, and never says "no such process".
"""

import math
import os
import resource
import sys
import time
from contextlib import suppress
from functools import cache, cached_property
from typing import NamedTuple

from driver.shortage import unless_short

MARKER_VARIABLE = "TURN_DRIVER_TURN"
HAS_PROC = sys.platform == "linux" and os.path.exists("/proc/self/stat")
# Linux inherits this limit and has long ignored it. As a tag it survives a cleared environment.
RLIMIT_LOCKS = 10


class Identity(NamedTuple):
    """A pid can be used again; a pid and its start time cannot."""

    pid: int
    start: float


class Process:
    """One process, as it was when it was first seen."""

    def __init__(
        self, pid: int, start: float, parent: int, zombie: bool, session: int | None = None
    ) -> None:
        self.session = session  # only where there is no /proc
        self.identity = Identity(pid, start)
        self.parent = parent
        self.zombie = zombie

    @cached_property
    def markers(self) -> list[str]:
        """The turns that this process says it belongs to, the outermost first."""
        pid, found = self.identity.pid, []
        if not HAS_PROC:
            import psutil

            with unless_short(psutil.Error, OSError):
                return psutil.Process(pid).environ().get(MARKER_VARIABLE, "").split()
            return []
        with unless_short(OSError), open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
            value = (b"\0" + file.readall()).partition(f"\0{MARKER_VARIABLE}=".encode())[2]
            found += value.partition(b"\0")[0].decode(errors="replace").split()
        with suppress(OSError):
            tagged = resource.prlimit(pid, RLIMIT_LOCKS)[0]
            if tagged >> 56 == 1:  # as `new_marker` makes them
                found.append(f"{tagged:x}")
        return found


def new_marker() -> str:
    """A name for one turn. It is hexadecimal, so that it can also be a tag."""
    return f"1{os.urandom(7).hex()}"


def tag(pid: int, marker: str) -> None:
    """Marks a process, and all that it will start, in a way that they cannot easily lose."""
    if HAS_PROC:
        with suppress(OSError, ValueError):
            resource.prlimit(pid, RLIMIT_LOCKS, (int(marker, 16), resource.RLIM_INFINITY))


def look_up(pid: int) -> Process | None:
    """None if there is no such process."""
    if not HAS_PROC:
        return _look_up_with_psutil(pid)
    with unless_short(OSError, IndexError):
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(1024).rpartition(b")")[2].split()
        # A process whose main thread has left shows as a zombie while its other threads work.
        zombie = fields[0] in b"ZX" and int(fields[17]) <= 1
        return Process(pid, int(fields[19]), int(fields[1]), zombie)
    return None


def _look_up_with_psutil(pid: int) -> Process | None:
    import psutil

    with unless_short(psutil.Error, OSError):
        found = psutil.Process(pid)
        # psutil shifts every start time when the clock is set, so count from the first process.
        start = round(found.create_time() - psutil.Process(1).create_time(), 3)
        return Process(pid, start, found.ppid(), found.status() == "zombie", os.getsid(pid))
    return None


def identify(pid: int) -> Identity:
    """The process that has this pid now."""
    found = look_up(pid)
    return found.identity if found else Identity(pid, 0)


def own_identity() -> Identity:
    """This process."""
    return identify(os.getpid())


def is_inside_a_turn() -> bool:
    """Whether this process, or one that it descends from, belongs to a turn or a check."""
    process = look_up(os.getpid())
    while process and not process.markers and process.parent:
        process = look_up(process.parent)
    return bool(os.environ.get(MARKER_VARIABLE) or (process and process.markers))


def is_alive(who: Identity) -> bool:
    """Whether this very process still runs."""
    found = look_up(who.pid)
    return found is not None and found.identity == who and not found.zombie


def send(who: Identity, signal: int) -> None:
    """Signals this very process, and never one that has taken over its pid."""
    if is_alive(who):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(who.pid, signal)


def reap(who: Identity) -> None:
    """Removes this very process if it has ended and was left to us, as it is to a PID 1."""
    found = look_up(who.pid)
    if found and found.identity == who and found.zombie and found.parent == os.getpid():
        with suppress(ChildProcessError):
            os.waitpid(who.pid, os.WNOHANG)


@cache
def machine() -> str:
    """Names the space in which an Identity means something."""
    with unless_short(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        return f"{os.uname().nodename} {boot.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    return os.uname().nodename


class _Table:
    """One table serves every turn, and each process is read once."""

    def __init__(self) -> None:
        self._seen: dict[object, Process] = {}
        self._began: tuple[float, float] = (-math.inf, -math.inf)  # the last two scans

    def scan(self, not_before: float = math.inf) -> list[Process]:
        """Every process. Where the last two scans began since `not_before`, they serve again."""
        if self._began[0] < not_before:
            began = time.monotonic()
            seen = {}
            for pid, key in _listing():
                process = self._seen.get(key) or look_up(int(pid))
                if process:
                    seen[key] = process
            self._seen = seen
            self._began = (self._began[1], began)
        return list(self._seen.values())


def _listing() -> list[tuple[str | int, object]]:
    """Each pid, with a key that changes when the pid is used again."""
    if HAS_PROC:
        with os.scandir("/proc") as entries:
            return [(e.name, (e.name, e.inode())) for e in entries if e.name.isdigit()]
    import psutil

    # Nothing cheaper than a look tells a new process from an old one, so no key is used twice.
    return [(pid, object()) for pid in psutil.pids()]


scan = _Table().scan
