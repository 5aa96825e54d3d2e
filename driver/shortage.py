"""What to do when the program that hosts the driver runs out of descriptors, processes or threads.

A shortage says nothing of the file or the program that was asked for. So it must never be read as
"there is no such file" or "that process has gone", as a plain `suppress(OSError)` would read it.
Most shortages pass, so work that can be done twice is tried again for a while.

The guardian imports this file, so it imports only from the standard library.
"""

import errno
import resource
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

PATIENCE_S = 10.0
_BETWEEN_TRIES_S = 0.05
_THREADS_OF_A_CLI = 24
_NO_THREAD = "can't start new thread"
_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)

_shared_pauses: ContextVar[Iterator[float] | None] = ContextVar("pauses", default=None)


def shortage_in(error: BaseException | None) -> str | None:
    """The limit and its cure, if this error, or the one that it replaced, was a shortage."""
    if error is None:
        return None
    if isinstance(error, RuntimeError) and _NO_THREAD in str(error):
        return describe(errno.EAGAIN)
    if isinstance(error, OSError) and error.errno is not None:
        return describe(error.errno) if error.errno in _ERRNOS else None
    if isinstance(error, shutil.Error):  # It keeps only the words of the errors that it met.
        return next((describe(n) for n in _ERRNOS if f"[Errno {n}] " in str(error)), None)
    return shortage_in(error.__cause__ or error.__context__)


def describe(number: int) -> str:
    """The limit that an errno stands for, and its cure."""
    if number == errno.EMFILE:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return f"the program is at its limit of {limit} open files; raise it with `ulimit -n`"
    if number == errno.EAGAIN:
        return (
            "the limit on processes and threads is reached; raise it with `ulimit -u`, or raise "
            "the `pids` limit of the container or service"
        )
    if number == errno.ENFILE:
        return "the machine is at its limit of open files"
    return "the machine is out of memory"


def raise_if_short(error: Exception) -> None:
    """For a handler that passes over other errors, such as the `onerror` of `os.walk`."""
    if shortage_in(error):
        raise error


@contextmanager
def unless_short(*ignored: type[Exception]) -> Iterator[None]:
    """As `contextlib.suppress`, but a shortage is raised."""
    try:
        yield
    except ignored as error:
        raise_if_short(error)


@contextmanager
def shared_patience() -> Iterator[None]:
    """All the waiting inside this adds up to `PATIENCE_S`, however many steps have to wait."""
    token = _shared_pauses.set(_new_pauses())
    try:
        yield
    finally:
        _shared_pauses.reset(token)


def pauses() -> Iterator[float]:
    """How long to wait before each further try. It ends when it is time to give up."""
    return _shared_pauses.get() or _new_pauses()


def patiently(work: Callable[..., T], *args: object) -> T:
    """Does the work again while it meets a shortage. It blocks, and may raise that in the end."""
    left = pauses()
    while True:
        try:
            return work(*args)
        except Exception as error:
            pause = next(left, None) if shortage_in(error) else None
            if pause is None:
                raise
        time.sleep(pause)


def has_room_for_a_cli() -> bool:
    """Whether a CLI's threads could start. Limits are set in many places, so this tries it."""
    done = threading.Event()
    try:
        for _ in range(_THREADS_OF_A_CLI):
            threading.Thread(target=done.wait, daemon=True).start()
    except RuntimeError as error:
        return shortage_in(error) is None
    finally:
        done.set()
    return True


def _new_pauses() -> Iterator[float]:
    return iter([_BETWEEN_TRIES_S] * round(PATIENCE_S / _BETWEEN_TRIES_S))
