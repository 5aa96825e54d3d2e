"""The threads in which the driver does its blocking work.

They are not the event loop's. That pool is the host's to fill, and it takes no more work once the
main thread has returned. Ours start when there is work, and end when there is none. Where no
thread can be started, the caller does the work itself: that is slow, but nothing is lost.
"""

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")
Job = Callable[[], None]

NAME = "turn-driver"
_MOST_THREADS = min(32, (os.cpu_count() or 1) + 6)


def start_now(work: Callable[[], T]) -> Future[T]:
    """Does the work in a thread of its own. Work in the pool can safely wait for this."""
    future, job = _job_for(work)
    if not _started(job):
        job()
    return future


class _Pool:
    """A few threads that all event loops share, which bounds what their work has open at once."""

    def __init__(self) -> None:
        self._forget_everything()
        os.register_at_fork(after_in_child=self._forget_everything)

    def submit(self, work: Callable[[], T]) -> Future[T]:
        future, job = _job_for(work)
        with self._lock:
            if self._threads < _MOST_THREADS and _started(self._serve):
                self._threads += 1
            if self._threads:
                self._jobs.append(job)
                return future
        job()
        return future

    def _serve(self) -> None:
        while True:
            with self._lock:
                if not self._jobs:
                    self._threads -= 1
                    return
                job = self._jobs.popleft()
            job()

    def _forget_everything(self) -> None:
        self._lock = threading.Lock()
        self._jobs: deque[Job] = deque()
        self._threads = 0


submit = _Pool().submit


def _job_for(work: Callable[[], T]) -> tuple[Future[T], Job]:
    future: Future[T] = Future()
    context = copy_context()

    def job() -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(context.run(work))
        except BaseException as error:
            future.set_exception(error)

    return future, job


def _started(job: Job) -> bool:
    try:
        threading.Thread(target=job, name=NAME, daemon=False).start()
    except RuntimeError:  # A limit is reached, or the interpreter is shutting down.
        return False
    return True
