"""A small process that ends every open turn when the driver dies, however it dies.

It waits on a pipe that only the driver holds, in a session of its own.
"""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from driver.process.leftovers import Leftovers
from driver.process.table import Identity
from driver.process.tree import Tree, stop_all

_START = "import sys; sys.path += sys.argv[1:]; import driver.process.guardian as g; g.serve()"


def serve() -> None:
    """The guardian's whole life: it keeps a list of turns until the pipe closes, then ends them."""
    turns = {}
    for line in sys.stdin.buffer:
        with suppress(ValueError):  # the driver died in mid-line
            marker, turn = json.loads(line)
            turns[marker] = turn
            if turn is None:
                del turns[marker]
    stop_all(Tree(marker, leader and Identity(*leader)) for marker, (leader, _) in turns.items())
    for _, leftovers in turns.values():
        Leftovers(*leftovers).clear()


class _Guardian:
    """The driver's end of the pipe."""

    def __init__(self) -> None:
        self._pipe: int | None = None
        self._process: subprocess.Popen[bytes] | None = None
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

    def keep_alive(self) -> None:
        with self._lock, suppress(OSError):
            self._tell()

    def _tell(self, *lines: str) -> None:
        if self._pipe is None or self._process is None or self._process.poll() is not None:
            self._pipe, lines = self._start(), tuple(map(self._line, self._turns))
        for line in lines:
            with suppress(BrokenPipeError):  # the next call starts another
                unsent = line.encode() + b"\n"
                while unsent:
                    unsent = unsent[os.write(self._pipe, unsent) :]

    def _line(self, marker: str) -> str:
        return json.dumps([marker, self._turns.get(marker)])

    def _start(self) -> int:
        self._close_pipe()
        theirs, ours = os.pipe()
        try:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-I",
                    "-S",
                    "-c",
                    _START,
                    str(Path(__file__).parents[2]),
                    *sys.path,
                ],
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={k: v for k, v in os.environ.items() if k.endswith("LIBRARY_PATH")},
                start_new_session=True,
            )
        except OSError:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        return ours

    def _close_pipe(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
        self._pipe = None

    def _forget_everything(self) -> None:
        """A forked child that kept the pipe open would hide the driver's death."""
        self._close_pipe()
        self._lock = threading.Lock()
        self._turns: dict[str, tuple[Identity | None, Leftovers]] = {}


GUARDIAN = _Guardian()
