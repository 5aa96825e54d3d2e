"""`--events`: what happens as JSON Lines on stdout, for another program to read.

Only a thread of its own writes, so a reader that is slow or gone never holds the run up. While the
reader is far behind, events are dropped and counted. The stream on disk still has them all.
"""

import json
import os
import select
import threading
from queue import SimpleQueue
from typing import Self

from driver.views.export import event_as_json
from engines.events import Event
from engines.fields import Json

MOST_WAITING_BYTES = 32 * 1024**2


class EventLines:
    """An `on_event`. Leaving it waits until the reader has taken everything, or has gone."""

    def __init__(self) -> None:
        self._lines: SimpleQueue[bytes | None] = SimpleQueue()  # None ends it
        self._waiting_bytes = 0
        self._dropped = 0
        self._lock = threading.Lock()  # for the two counts
        self._thread = threading.Thread(target=self._write, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._report_dropped()
        self._lines.put(None)
        self._thread.join()

    def __call__(self, event: Event) -> None:
        self._add(event_as_json(event))

    def of_job(self, job: str, event: Event) -> None:
        """Takes an event from inside one job of a batch."""
        self._add(event_as_json(event) | {"job": job})

    def _add(self, fields: Json) -> None:
        with self._lock:
            if self._waiting_bytes > MOST_WAITING_BYTES:
                self._dropped += 1
                return
            self._report_dropped()
            self._queue(fields)

    def _report_dropped(self) -> None:
        if self._dropped:
            self._queue({"kind": "dropped", "count": self._dropped})
            self._dropped = 0

    def _queue(self, fields: Json) -> None:
        line = json.dumps(fields).replace("\x7f", "\\u007f").encode() + b"\n"
        self._lines.put(line)
        self._waiting_bytes += len(line)

    def _write(self) -> None:
        for line in iter(self._lines.get, None):
            with self._lock:
                self._waiting_bytes -= len(line)
            try:
                _write_all(line)
            except OSError:  # the reader has gone, and the run goes on without it
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _write_all(line: bytes) -> None:
    view = memoryview(line)
    while view:
        try:
            view = view[os.write(1, view) :]
        except BlockingIOError:  # a parent such as Node may have made the pipe non-blocking
            select.select([], [1], [])
