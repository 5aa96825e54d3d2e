"""Reading a run in the forms in which people save it, and not only as the CLI printed it.

Two things can differ. The *framing* may be an array, indented JSON, or lines behind a log's
timestamps. And the *contents* may be a CLI's own session file, or several runs in a row.
"""

import re
from collections.abc import Callable, Iterator, Mapping

from driver.record.decoder import Decoder
from driver.record.lines import MAX_LINE_BYTES, parse
from engines.contract import Engine, Reader, SavedReader
from engines.events import Event, NextRun, Result, SessionNamed
from engines.fields import Json

_OPENS_A_DOCUMENT = re.compile(rb"\s*(\[\s*(\{|$)|\{\s*$)")
_STRING_OR_BRACE = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[{}]')
_UP_TO_A_TIMESTAMP = re.compile(
    rb'[^"{]{0,200}?\d\d:\d\d:\d\d[\d.,]*(?:Z|[+-]\d\d:?\d\d)?\]?(?: +\[\w+\])* '
)
_LONGEST_PREFIX = 300
_BOM = b"\xef\xbb\xbf"


class SavedDecoder(Decoder):
    """For a file with no `.meta` beside it."""

    def __init__(self, candidates: Mapping[str, Engine]) -> None:
        super().__init__(candidates)
        self._document = _Document()
        self._has_prefixes = False
        self._session_file: SavedReader | None = None

    def close(self) -> list[Event]:
        events = super().close()
        self._unreadable += self._document.abandon()
        return [*events, *self._session_file.close()] if self._session_file else events

    def _read(self, lines: list[bytes]) -> list[Event]:
        objects: list[bytes] = []
        for line in lines:
            if line.startswith(b'{"') and not self._document.is_open:
                objects.append(line)
            else:
                objects += self._objects_in(line.removeprefix(_BOM))
        return super()._read(objects)

    def _objects_in(self, line: bytes) -> Iterator[bytes]:
        stamped = _UP_TO_A_TIMESTAMP.match(line)
        text = line[stamped.end() :] if stamped else line
        if self._document.is_open and text.startswith(b'{"') and self._is_known(parse(text)):
            self._unreadable += self._document.abandon()  # it was only a stray brace in a log
        if self._document.is_open or _OPENS_A_DOCUMENT.match(text):
            yield from self._document.feed(text)
            return
        start = line.find(b"{", 0, _LONGEST_PREFIX)
        value = parse(line[start:]) if start > 0 else None
        # A line of stderr can quote an error as JSON, too.
        if value and self._is_known(value) and (self._has_prefixes or value.get("type") != "error"):
            self._has_prefixes = True
            line = line[start:]
        yield line

    def _is_known(self, value: Json | None) -> bool:
        engines = self._candidates.values()
        return bool(value) and any(
            each.recognises(value or {}) or each.saved_reader(value or {}) for each in engines
        )

    def _detect(self, line: Json) -> Reader | None:
        for name, engine in self._candidates.items():
            self._session_file = engine.saved_reader(line)
            if self._session_file:
                self.name, self.engine, self._reader = name, engine, self._session_file
                return self._reader
        if super()._detect(line):
            self._reader = _RunsInARow(self.engine.reader)
        return self._reader


class _Document:
    """Finds the objects of a JSON document that spans lines, holding one at a time."""

    def __init__(self) -> None:
        self._depth = 0
        self._in_an_array = False
        self._held: list[bytes] = []
        self._held_bytes = 0

    @property
    def is_open(self) -> bool:
        return self._depth > 0 or self._in_an_array

    def feed(self, line: bytes) -> Iterator[bytes]:
        if not self.is_open:
            self._in_an_array = line.lstrip().startswith(b"[")
        start = 0
        for found in _STRING_OR_BRACE.finditer(line):
            if found[0] == b"{":
                start = found.start() if self._depth == 0 else start
                self._depth += 1
            elif found[0] == b"}" and self._depth:
                self._depth -= 1
                if self._depth == 0:
                    self._hold(line[start : found.end()])
                    yield b"".join(self._held)
                    self._held, self._held_bytes = [], 0
        if self._depth:
            self._hold(line[start:])
        elif line.rstrip().endswith(b"]"):
            self._in_an_array = False

    def abandon(self) -> int:
        """Forgets an object that never ended. Returns how many there were."""
        unfinished = int(self._depth > 0)
        self._depth, self._in_an_array, self._held, self._held_bytes = 0, False, [], 0
        return unfinished

    def _hold(self, piece: bytes) -> None:
        """Past the limit, what is held no longer parses, and so counts as a bad line."""
        self._held_bytes += len(piece)
        if self._held_bytes <= MAX_LINE_BYTES:
            self._held.append(piece)


class _RunsInARow:
    """A new session after an ending is a new run, which gets a new reader."""

    def __init__(self, new_reader: Callable[[], Reader]) -> None:
        self._new_reader, self._reader = new_reader, new_reader()
        self._session: str | None = None
        self._has_ended = False

    def read(self, line: Json) -> list[Event]:
        events = list(self._reader.read(line))
        for event in events:
            if isinstance(event, Result):
                self._has_ended = event.final
            elif isinstance(event, SessionNamed):
                if self._has_ended and self._session not in (None, event.ref):
                    self._reader, self._session, self._has_ended = self._new_reader(), None, False
                    return [NextRun("another run begins here"), *self.read(line)]
                self._session = event.ref
        return events
