"""Bytes to neutral events, for a known engine or for whichever one the stream turns out to be."""

from collections.abc import Callable, Mapping
from functools import cache

import msgspec

from driver.record.lines import Lines, is_blank, parse
from engines.contract import Engine, Reader
from engines.events import PROGRESS, Event, Unknown
from engines.fields import Json, word

_BULKY = 1000


@cache
def _skimmer(shape: type) -> Callable[[bytes], Json]:
    return msgspec.json.Decoder(shape).decode


class Decoder:
    """With no `name`, the first line that one of the candidates recognises chooses the engine."""

    def __init__(self, candidates: Mapping[str, Engine], name: str | None = None) -> None:
        self.name: str | None = None
        self.engine = Engine()
        self._candidates = candidates
        self._reader: Reader | None = None
        self._lines = Lines()
        self._unreadable = 0
        self._skim: Callable[[bytes], Json] | None = None
        self.wants_output = True  # of tools. The record alone needs none.
        if name:
            self._choose(name)

    @property
    def bad_lines(self) -> int:
        """How many lines were no JSON object, or were too long."""
        return self._unreadable + self._lines.too_long

    def feed(self, chunk: bytes) -> list[Event]:
        """The events of the lines that this piece completes."""
        return self._read(self._lines.feed(chunk))

    def close(self) -> list[Event]:
        """The events of a last line that has no newline."""
        return self._read(self._lines.close())

    def _read(self, lines: list[bytes]) -> list[Event]:
        events: list[Event] = []
        index = 0
        while index < len(lines):
            line = lines[index]
            index += 1
            value = parse(line) if len(line) < _BULKY else self._parse_bulky(line)
            if value is None:
                if not is_blank(line):
                    self._unreadable += 1
                continue
            reader = self._reader or self._detect(value)
            if reader is None:
                events.append(Unknown(word(value.get("type"))))
                continue
            events += reader.read(value)
            # Deltas come in long runs, which need no more than a glance.
            if events and events[-1] is PROGRESS:
                index += self.engine.count_deltas(lines, index)
        return events

    def _parse_bulky(self, line: bytes) -> Json | None:
        """Skims the line for the few keys that the record needs, unless someone wants it all."""
        value = parse(line) if self.wants_output else None
        if value is not None:
            return value
        try:
            return self._skim(line) if self._skim else parse(line)
        except (ValueError, RecursionError):
            return parse(line)

    def _detect(self, line: Json) -> Reader | None:
        for name, engine in self._candidates.items():
            if engine.recognises(line):
                self._choose(name)
                break
        return self._reader

    def _choose(self, name: str) -> None:
        self.name, self.engine = name, self._candidates[name]
        self._reader = self.engine.reader()
        if self.engine.bulky_line:
            self._skim = _skimmer(self.engine.bulky_line)
