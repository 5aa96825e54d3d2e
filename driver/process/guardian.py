"""A small process that ends every open turn when the driver dies, however it dies.

It waits on a pipe that only the driver holds, in a session of its own. It has descriptors of its
own too, so a driver that has run out of them can hand a turn over to it.

It starts beside the first CLI, and guards nothing until it is loaded. So this file, and all that it
imports, use only the standard library.
"""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from driver.process.child import Child
from driver.process.forks import no_forks
from driver.process.leftovers import Leftovers
from driver.process.table import Identity
from driver.process.tree import Tree, stop_all

_START = "import sys; sys.path += sys.argv[1:]; import driver.process.guardian as g; g.serve()"


def serve() -> None:
    """The guardian's whole life: it keeps a list of turns until the pipe closes, then ends them."""
    turns = {}
    for line in sys.stdin.buffer:
        with suppress(ValueError):  # the driver died in mid-line
            marker, turn, end_now = json.loads(line)
            turns[marker] = turn
            if turn is None or end_now:
                del turns[marker]
            if turn and end_now:
                _end({marker: turn})
    _end(turns)


def _end(turns: dict[str, Any]) -> None:
    stop_all(Tree(marker, leader and Identity(*leader)) for marker, (leader, _) in turns.items())
    for _, leftovers in turns.values():
        Leftovers(*leftovers).clear()


class _Guardian:
    """The driver's end of the pipe."""

    def __init__(self) -> None:
        self._pipe: int | None = None
        self._its_end: int | None = None
        self._process: Child | None = None
        self._forget_everything()
        os.register_at_fork(after_in_child=self._forget_everything)

    def watch(self, marker: str, leftovers: Leftovers) -> None:
        """Called before the spawn, so that no moment is unguarded."""
        with self._lock:
            self._turns[marker] = None, leftovers
            self._tell(self._line(marker))

    def spawned(self, marker: str, leader: Identity) -> None:
        with self._lock, suppress(OSError):  # the marker alone still guards it
            self._turns[marker] = leader, self._turns[marker][1]
            self._tell(self._line(marker))

    def release(self, marker: str) -> None:
        with self._lock, suppress(OSError):
            if self._turns.pop(marker, None):
                self._tell(self._line(marker))

    def hand_over(self, marker: str, *, with_leftovers: bool) -> None:
        """Has the guardian end the turn's processes now. It gives no answer."""
        with self._lock, suppress(OSError):
            leader, leftovers = self._turns[marker]
            turn = leader, leftovers if with_leftovers else Leftovers()
            self._tell()
            self._tell(json.dumps([marker, turn, True]), self._line(marker))

    def keep_alive(self) -> None:
        with self._lock, suppress(OSError):
            self._tell()

    def _tell(self, *lines: str) -> None:
        if self._pipe is None or self._process is None or self._process.poll() is not None:
            self._start()
            lines = tuple(map(self._line, self._turns))
        assert self._pipe is not None
        for line in lines:
            unsent = line.encode() + b"\n"
            while unsent:
                unsent = unsent[os.write(self._pipe, unsent) :]

    def _line(self, marker: str) -> str:
        return json.dumps([marker, self._turns.get(marker), False])

    def _start(self) -> None:
        root = str(Path(__file__).parents[2])
        with no_forks():
            self._close_pipe()
            self._process = None
            its_end, self._pipe = os.pipe()
            try:
                self._process = Child(
                    [sys.executable, "-I", "-S", "-c", _START, root, *sys.path],
                    needs_code=False,
                    waits=False,
                    stdin=its_end,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env={k: v for k, v in os.environ.items() if k.endswith("LIBRARY_PATH")},
                    start_new_session=True,
                )
            finally:
                # It stays open, so that a write just after the guardian's death raises no SIGPIPE.
                self._its_end = its_end

    def _close_pipe(self) -> None:
        for end in (self._pipe, self._its_end):
            if end is not None:
                os.close(end)
        self._pipe = self._its_end = None

    def _forget_everything(self) -> None:
        """A forked child that kept the pipe open would hide the driver's death."""
        self._close_pipe()
        self._lock = threading.Lock()
        self._turns: dict[str, tuple[Identity | None, Leftovers]] = {}


GUARDIAN = _Guardian()
