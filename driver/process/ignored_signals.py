"""Keeping a child from inheriting an ignored signal that the driver may later stop it with."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def stop_signals_not_inherited() -> Iterator[None]:
    """A program started inside this hears SIGINT and SIGTERM, even if this process ignores them.

    A script's `&` starts the driver with SIGINT ignored, and that is passed on to children. A
    handler is not passed on, so one that does nothing stands in. Only the main thread can set it.
    """
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) is signal.SIG_IGN:
                    signal.signal(number, lambda *_: None)
                    restore.callback(signal.signal, number, signal.SIG_IGN)
        yield
