"""The processes of one turn, and how they are ended. Signals go by identity, never by name."""

import math
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from signal import SIGCONT, SIGINT, SIGKILL, SIGTERM

from driver.process import table
from driver.process.table import Identity
from driver.shortage import raise_if_short

INTERRUPT_S = 4.0  # Codex needs over three seconds to close an MCP server
TERMINATE_S = 1.5
KILL_S = 2.0
_POLL_S = 0.03


class Tree:
    """A leader, whatever carries its marker, and whatever was seen to descend from those."""

    def __init__(self, marker: str, leader: Identity | None = None) -> None:
        self.marker = marker
        self.leader = leader
        self._members = {leader} if leader else set()
        self._markers = {marker}  # and those of turns that were started inside this one
        self._sessions: set[int] = set()
        self._session_log: Path | None = None
        self._log_offset = 0

    def follow_sessions(self, log: Path | None) -> None:
        """Also claims the processes in the leader's session, and in those that `log` lists.

        This is for macOS, which hides the environment of its own programs. Call it only for a
        leader that has just started: a session's number is used again once the session is empty.
        """
        self._session_log = log
        if self.leader:
            self._sessions.add(self.leader.pid)

    def snapshot(self, not_before: float = math.inf) -> set[Identity]:
        """Looks for the members. A scan that began since `not_before` may serve again."""
        if self._read_session_log():
            not_before = math.inf  # an earlier scan would show those sessions as empty
        since = self.leader.start if self.leader else 0
        newer = [process for process in table.scan(not_before) if process.identity.start >= since]
        found = [process for process in newer if self._claims(process)]
        members = {process.identity for process in found}
        for member in found:  # grows as it is walked
            self._learn_from(member)
            for process in newer:
                if process.identity not in members and (
                    _is_child(process, member) or self._claims(process)
                ):
                    found.append(process)
                    members.add(process.identity)
        in_use = {process.session for process in newer}
        self._sessions &= in_use
        self._members = members | ({self.leader} if self.leader else set())
        for identity in members:
            if self.leader and identity.pid != self.leader.pid:  # Its supervisor reaps the leader.
                table.reap(identity)
        return members

    def _claims(self, process: table.Process) -> bool:
        return (
            process.identity in self._members
            or process.session in self._sessions
            or not self._markers.isdisjoint(process.markers)
        )

    def _learn_from(self, member: table.Process) -> None:
        # A driver inside the turn gives its children a tag of its own in place of ours.
        if self.marker in member.markers:
            ours = member.markers.index(self.marker)
            outer = {*member.markers[:ours], *os.environ.get(table.MARKER_VARIABLE, "").split()}
            self._markers.update(set(member.markers[ours:]) - outer)
        if member.session == member.identity.pid:
            self._sessions.add(member.identity.pid)

    def _read_session_log(self) -> bool:
        """Whether it named any new session."""
        if self._session_log is None:
            return False
        try:
            with self._session_log.open("rb") as log:
                log.seek(self._log_offset)
                lines = [line for line in log if line.endswith(b"\n")]
        except OSError as error:
            raise_if_short(error)
            return False
        self._log_offset += sum(map(len, lines))
        self._sessions.update(int(line) for line in lines if line.strip().isdigit())
        return bool(lines)

    def alive(self) -> list[Identity]:
        """The members that still run."""
        # Twice, since a process can fork and leave between the listing and the look.
        for _ in range(2):
            found = [member for member in self.snapshot() if table.is_alive(member)]
            if found:
                return found
        return []

    def only_the_leader(self, since: float) -> bool:
        """Whether nothing else was there, by looks since the leader left. Turns share those."""
        return all(self.snapshot(since) <= {self.leader} for _ in range(2))

    def sweep(self) -> Iterator[float]:
        """Terminates, then kills. Yields the pauses, so that any caller can do the waiting."""
        for signal, patience in ((SIGTERM, TERMINATE_S), (SIGKILL, KILL_S)):
            deadline = time.monotonic() + patience
            told: set[Identity] = set()
            while True:
                members = self.alive()
                if not members:
                    return
                for member in set(members) - told:
                    table.send(member, signal)
                told.update(members)
                if time.monotonic() > deadline:
                    break
                yield _POLL_S

    def stop(self) -> Iterator[float]:
        """Interrupts the leader, gives it time, and sweeps. Yields the pauses."""
        self.snapshot()
        if self.leader:  # It alone is asked, so that it can end its own tools and report its usage.
            table.send(self.leader, SIGINT)
            table.send(self.leader, SIGCONT)
        deadline = time.monotonic() + INTERRUPT_S
        while self.leader and table.is_alive(self.leader) and time.monotonic() < deadline:
            yield _POLL_S
        yield from self.sweep()


def _is_child(process: table.Process, parent: table.Process) -> bool:
    return process.parent == parent.identity.pid and process.identity.start >= parent.identity.start


def stop_all(trees: Iterable[Tree]) -> None:
    """Stops the trees side by side, and blocks until they are gone."""
    stopping = [tree.stop() for tree in trees]
    while stopping:
        stopping = [steps for steps in stopping if next(steps, None) is not None]
        time.sleep(_POLL_S if stopping else 0)
