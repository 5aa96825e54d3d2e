"""Reading a stream while its attempt runs."""

import time
from collections.abc import Iterator
from pathlib import Path

from driver.record.meta import parse_row
from driver.record.replay import marked_chunks, unmarked_chunks
from driver.store.sink import is_running

_POLL_S = 0.1


def live_chunks(file: Path) -> Iterator[tuple[bytes, int | None]]:
    """Ends when the attempt does, or its driver dies."""
    with file.open("rb") as stream:
        if (side := file.resolve().with_suffix(".meta")).exists():
            with side.open("rb") as meta:
                running, held = True, b""
                while running:
                    running = is_running(side)  # asked first, so that the last read is whole
                    for line in meta:
                        held += line
                        if held.endswith(b"\n"):
                            yield from marked_chunks(stream, filter(None, [parse_row(held)]))
                            held = b""
                    time.sleep(_POLL_S if running else 0)
        yield from unmarked_chunks(stream)
