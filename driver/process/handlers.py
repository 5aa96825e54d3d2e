"""Borrowing a signal from the host program, and giving it back.

The event loop's own `add_signal_handler` is not used. It replaces the host's wake-up descriptor,
and a forked child writes to that too, so a signal to the child would count as one to the parent.

A forked child gets the host's handlers back. Python forgets a signal that comes before the child
runs its first line, so the borrowed ones are blocked until then.
"""

import os
import signal
import threading
from collections.abc import Callable
from typing import Any

Handler = Callable[..., object]

_DEFAULTS = (signal.SIG_DFL, signal.default_int_handler)

_borrowed: dict[int, tuple[Handler, Any]] = {}  # our handler, and the one that it replaced
_forking = threading.local()


def borrow(number: int, handler: Handler) -> None:
    """Does nothing outside the main thread, or where the host has a handler of its own."""
    before = signal.getsignal(number)
    if threading.current_thread() is threading.main_thread() and before in _DEFAULTS:
        _borrowed[number] = handler, before
        signal.signal(number, handler)


def give_back(number: int, handler: Handler) -> None:
    """Undoes `borrow`. A handler that the host has set meanwhile stays."""
    ours, before = _borrowed.get(number, (None, None))
    if ours != handler:
        return
    if signal.getsignal(number) == handler:
        signal.signal(number, before)
    del _borrowed[number]


def pass_on(number: int) -> None:
    """Lets a signal that was held back have its usual effect."""
    signal.raise_signal(number)
    if signal.getsignal(number) is signal.SIG_DFL:
        # No signal ends the first process of a container, but its work has been cancelled.
        raise SystemExit(128 + number)


def _before_a_fork() -> None:
    numbers = set(_borrowed)
    _forking.blocked = numbers - signal.pthread_sigmask(signal.SIG_BLOCK, numbers)


def _unblock() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, getattr(_forking, "blocked", ()))


def _in_the_child() -> None:
    for number, (handler, _) in list(_borrowed.items()):
        give_back(number, handler)
    _unblock()


os.register_at_fork(before=_before_a_fork, after_in_parent=_unblock, after_in_child=_in_the_child)
