"""The processes of one turn, and how they are ended. Signals go by identity, never by name."""

import math
import time
from collections.abc import Iterable, Iterator
from signal import SIGCONT, SIGINT, SIGKILL, SIGTERM

from driver.process import table
from driver.process.table import Identity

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

    def snapshot(self, not_before: float = math.inf) -> set[Identity]:
        since = self.leader.start if self.leader else 0
        newer = [process for process in table.scan(not_before) if process.identity.start >= since]
        found = [
            process.identity
            for process in newer
            if process.identity in self._members or self.marker in process.markers
        ]
        members = set(found)
        for parent in found:  # grows as it is walked
            for process in newer:
                child = process.identity
                if process.parent == parent.pid and child.start >= parent.start:
                    found += {child} - members
                    members.add(child)
        self._members = members | ({self.leader} if self.leader else set())
        return members

    def alive(self) -> list[Identity]:
        # Twice, since a process can fork and leave between the listing and the look.
        for _ in range(2):
            if found := [member for member in self.snapshot() if table.is_alive(member)]:
                return found
        return []

    def only_the_leader(self, since: float) -> bool:
        """Whether nothing else was there, by looks since the leader left. Turns share those."""
        return all(self.snapshot(since) <= {self.leader} for _ in range(2))

    def interrupt(self) -> None:
        """Asks the leader alone, so that it can end its own tools and report its usage."""
        self.snapshot()
        if self.leader:
            table.send(self.leader, SIGINT)
            table.send(self.leader, SIGCONT)

    def sweep(self) -> Iterator[float]:
        """Terminates, then kills. Yields the pauses, so that any caller can do the waiting."""
        for signal, patience in ((SIGTERM, TERMINATE_S), (SIGKILL, KILL_S)):
            deadline = time.monotonic() + patience
            told: set[Identity] = set()
            while True:
                if not (members := self.alive()):
                    return
                for member in set(members) - told:
                    table.send(member, signal)
                told.update(members)
                if time.monotonic() > deadline:
                    break
                yield _POLL_S

    def stop(self) -> Iterator[float]:
        self.interrupt()
        deadline = time.monotonic() + INTERRUPT_S
        while self.leader and table.is_alive(self.leader) and time.monotonic() < deadline:
            yield _POLL_S
        yield from self.sweep()


def stop_all(trees: Iterable[Tree]) -> None:
    """Stops the trees side by side, and blocks until they are gone."""
    stopping = [tree.stop() for tree in trees]
    while stopping := [steps for steps in stopping if next(steps, None) is not None]:
        time.sleep(_POLL_S)
