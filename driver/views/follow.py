"""Reading a stream while its attempt runs."""

import time
from collections.abc import Iterator
from pathlib import Path

from driver.record.meta import Row, parse_row
from driver.record.replay import marked_chunks, unmarked_chunks
from driver.store.sink import is_running

_POLL_S = 0.1


def live_chunks(file: Path) -> Iterator[tuple[bytes, int | None]]:
    """Ends when the attempt does, or its driver dies."""
    side = file.resolve().with_suffix(".meta")
    with file.open("rb") as stream:
        if side.exists():
            yield from marked_chunks(stream, _live_rows(side))
        yield from unmarked_chunks(stream)


def _live_rows(side: Path) -> Iterator[Row]:
    with side.open("rb") as meta:
        line = b""
        while True:
            running = is_running(side)  # asked first, so that the last read is whole
            for piece in meta:
                line += piece
                if line.endswith(b"\n"):
                    row = parse_row(line)
                    line = b""
                    if row:
                        yield row
            if not running:
                return
            time.sleep(_POLL_S)
