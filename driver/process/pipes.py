"""A child's three pipes on the event loop. Nothing here blocks."""

import asyncio
import fcntl
import os
import sys
from collections.abc import Callable
from contextlib import suppress

from driver.process.forks import Descriptor, no_forks

_SMALL_PIPE = 64 * 1024
_LARGE_PIPE = 1024 * 1024


class _Pipe(Descriptor):
    """Our end is kept out of the host's forks."""

    def __init__(self, *, we_read: bool) -> None:
        self._loop = asyncio.get_running_loop()
        with no_forks():
            reading, writing = os.pipe()
            ours, self.theirs = (reading, writing) if we_read else (writing, reading)
            super().__init__(ours)
        os.set_blocking(self._fd, False)

    def hand_over(self) -> None:
        """Closes our copy of the child's end."""
        if self.theirs >= 0:
            os.close(self.theirs)
        self.theirs = -1

    def close(self) -> None:
        self.hand_over()
        if self._fd >= 0:
            self._loop.remove_reader(self._fd)
            self._loop.remove_writer(self._fd)
            super().close()


class Input(_Pipe):
    """Delivers the bytes as fast as the child takes them, and closes when no more will come.

    It keeps the child's end open until then. Otherwise a write to a child that has left would raise
    SIGPIPE, which ends a host that has not ignored it.
    """

    def __init__(self) -> None:
        super().__init__(we_read=False)
        self._left = memoryview(b"")
        self._is_all = False

    def send(self, data: bytes, *, is_all: bool = False) -> None:
        """Once it is closed, this does nothing."""
        if self._fd >= 0:
            self._left = memoryview(bytes(self._left) + data)
            self._is_all |= is_all
            self._write()

    def _write(self) -> None:
        with suppress(BlockingIOError):
            self._left = self._left[os.write(self._fd, self._left) :]
        if self._left:
            self._loop.add_writer(self._fd, self._write)
        elif self._is_all:
            self.close()
        else:
            self._loop.remove_writer(self._fd)


class Output(_Pipe):
    """One read for each turn of the loop, so that a flood cannot starve other turns."""

    def __init__(self, deliver: Callable[[bytes], None]) -> None:
        super().__init__(we_read=True)
        self._deliver = deliver
        self._size = _SMALL_PIPE
        self._loop.add_reader(self._fd, self._read)

    def drain(self) -> None:
        """Takes what the pipe holds, without waiting for a writer that may never close it."""
        left = 2 * _LARGE_PIPE
        while self._fd >= 0 and left > 0:
            size = self._read()
            if size == 0:
                return
            left -= size

    def _read(self) -> int:
        try:
            chunk = os.read(self._fd, self._size)
        except BlockingIOError:
            return 0
        if not chunk:
            self.close()
            return 0
        if len(chunk) == self._size == _SMALL_PIPE:
            self._grow()
        self._deliver(chunk)
        return len(chunk)

    def _grow(self) -> None:
        """Only for a pipe that fills, since each user has a quota of pipe memory."""
        self._size = _LARGE_PIPE
        if sys.platform == "linux":
            with suppress(OSError):
                fcntl.fcntl(self._fd, fcntl.F_SETPIPE_SZ, _LARGE_PIPE)
