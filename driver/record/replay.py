"""Reading a stream back from disk, with the times at which its parts arrived."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from driver import config
from driver.record.decoder import Decoder
from driver.record.meta import Header, Mark, Meta, Row, read_meta, rows_of
from driver.record.recorder import STDERR_TAIL_BYTES, Recorder
from driver.record.result import TurnResult
from driver.record.saved import SavedDecoder
from engines.events import Event
from engines.request import ConfigError

CHUNK_BYTES = 256 * 1024


def replay(file: str | os.PathLike[str]) -> TurnResult:
    """Gives the record of a stored stream, in flat memory.

    For one of our own streams it equals the live result, unless `stream.reason` says that something
    was not kept. For anyone else's file it detects the engine and the form, which can also be a
    JSON document, a log with timestamps or a CLI's own session file. What is unknown is None.

    Raises:
        OSError: The file cannot be opened. Nothing that it holds raises.
    """
    return Playback(Path(file)).finish()


def recorder_for(header: Header | None) -> Recorder:
    """A recorder for the engine that the header names, or else for any."""
    row = config.table().get(header.engine) if header else None
    if header is None or row is None:
        return Recorder(SavedDecoder(config.adapters()))
    try:
        return Recorder(Decoder({header.engine: config.adapter_of(row)}, header.engine))
    except ConfigError as error:
        return Recorder(Decoder({}), fault=str(error))


class Playback:
    """One pass over a stream, in flat memory. Iterate for the events; `finish` for the record."""

    def __init__(
        self, file: Path, chunks: Iterable[tuple[bytes, int | None]] | None = None
    ) -> None:
        self.file = Path(os.path.realpath(file))
        self.meta: Meta = read_meta(self.file)
        self.recorder = recorder_for(self.meta.header)
        self._chunks = _stored_chunks(file) if chunks is None else chunks
        self._size = 0
        self._events = self._play()

    def __iter__(self) -> Iterator[tuple[list[Event], int | None]]:
        return self._events

    def finish(self) -> TurnResult:
        """Reads whatever is left, and gives the record."""
        self.recorder.decoder.wants_output = False
        for _ in self._events:
            pass
        return self.recorder.result(self.meta, self.file, self._size, self._stderr())

    def _play(self) -> Iterator[tuple[list[Event], int | None]]:
        for chunk, at_ms in self._chunks:
            self._size += len(chunk)
            yield self.recorder.feed(chunk, at_ms), at_ms
        if self.meta.footer is None:  # a live attempt may have ended meanwhile
            self.meta = read_meta(self.file)
        yield self.recorder.close(self.meta.footer.wall_s if self.meta.footer else None), None

    def _stderr(self) -> bytes | None:
        if self.meta.header is None:
            return None
        try:
            with self.file.with_suffix(".stderr").open("rb") as file:
                file.seek(max(0, os.fstat(file.fileno()).st_size - STDERR_TAIL_BYTES))
                return file.read(STDERR_TAIL_BYTES)
        except OSError:
            return None


def marked_chunks(stream: io.BufferedReader, rows: Iterable[Row]) -> Iterator[tuple[bytes, int]]:
    """The stream in the pieces in which it arrived, each with its time."""
    for row in rows:
        while isinstance(row, Mark) and stream.tell() < row.offset:
            chunk = stream.read(min(row.offset - stream.tell(), CHUNK_BYTES))
            if not chunk:
                return
            yield chunk, row.at_ms


def unmarked_chunks(stream: io.BufferedReader) -> Iterator[tuple[bytes, None]]:
    """The rest of the stream, whose times are not known."""
    while chunk := stream.read1(CHUNK_BYTES):
        yield chunk, None


def _stored_chunks(file: Path) -> Iterator[tuple[bytes, int | None]]:
    with file.open("rb") as stream:
        yield from marked_chunks(stream, rows_of(Path(os.path.realpath(file))))
        yield from unmarked_chunks(stream)
