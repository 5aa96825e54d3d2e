"""Bytes to neutral events, for a known engine or for whichever one the stream turns out to be."""

from collections.abc import Mapping

from driver.record.lines import Lines, is_blank, parse
from engines.contract import Engine, Reader
from engines.events import PROGRESS, Event, Unknown
from engines.fields import Json, word


class Decoder:
    def __init__(self, candidates: Mapping[str, Engine]) -> None:
        self.name: str | None = None
        self.engine = Engine()
        self._candidates = candidates
        self._reader: Reader | None = None
        self._lines = Lines()
        self._unreadable = 0

    @classmethod
    def of(cls, name: str, engine: Engine) -> "Decoder":
        decoder = cls({name: engine})
        decoder._choose(name)
        return decoder

    @property
    def bad_lines(self) -> int:
        return self._unreadable + self._lines.too_long

    def feed(self, chunk: bytes) -> list[Event]:
        return self._read(self._lines.feed(chunk))

    def close(self) -> list[Event]:
        return self._read(self._lines.close())

    def _read(self, lines: list[bytes]) -> list[Event]:
        events: list[Event] = []
        next_index = 0
        for index, line in enumerate(lines):
            if index < next_index:
                continue
            if (value := parse(line)) is None:
                self._unreadable += not is_blank(line)
            elif reader := self._reader or self._detect(value):
                events += reader.read(value)
                # Deltas come in long runs, which need no more than a glance.
                if events and events[-1] is PROGRESS:
                    next_index = index + 1 + self.engine.count_deltas(lines, index + 1)
            else:
                events.append(Unknown(word(value.get("type"))))
        return events

    def _detect(self, line: Json) -> Reader | None:
        for name, engine in self._candidates.items():
            if engine.recognises(line):
                self._choose(name)
                break
        return self._reader

    def _choose(self, name: str) -> None:
        self.name, self.engine = name, self._candidates[name]
        self._reader = self.engine.reader()
