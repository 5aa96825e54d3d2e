"""A SIGTERM that would end the program on the spot first lets its work write its rows."""

import asyncio
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from driver.process import handlers


class _Deferral:
    def __init__(self) -> None:
        self._tasks: list[asyncio.Task[Any]] = []  # once for each time that one has entered
        self._received = False
        os.register_at_fork(after_in_child=self._forget)

    @contextmanager
    def __call__(self) -> Iterator[None]:
        """Cancels the current task on SIGTERM. A handler of the program's own is left alone."""
        task = asyncio.current_task()
        if task is None or threading.current_thread() is not threading.main_thread():
            yield
            return
        if self._received:
            raise asyncio.CancelledError
        handlers.borrow(signal.SIGTERM, self._on_signal)
        self._tasks.append(task)
        try:
            yield
        finally:
            self._tasks.remove(task)
            if not self._tasks:
                handlers.give_back(signal.SIGTERM, self._on_signal)
                if self._received:
                    self._received = False
                    handlers.pass_on(signal.SIGTERM)

    def _on_signal(self, *_: object) -> None:
        self._received = True
        handlers.give_back(signal.SIGTERM, self._on_signal)  # A second one acts at once.
        for task in set(self._tasks):
            task.get_loop().call_soon_threadsafe(task.cancel)

    def _forget(self) -> None:
        self._tasks, self._received = [], False


sigterm_deferred = _Deferral()
