"""Reading the attempts' streams, each within its share of the page.

A long transcript keeps its start and its end. The prompt and the answer get more room than the
entries between them, since they are what a reviewer reads.
"""

import os
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from driver.store.folder import dispatch_of
from driver.views import text
from driver.views.attempts import Attempt
from driver.views.entries import Entry, ending_lines, entries
from driver.views.masking import MaskedPlayback
from driver.views.report.room import between, excerpt, excerpt_of_file, fair_share
from driver.views.report.timeline import Lane

_PAGE_ENTRIES = 30_000
_ENTRIES_EACH = (20, 1000)
_PAGE_CHARS = 10_000_000
_CHARS_OF_AN_ENTRY = (300, 20_000)
_PAGE_CHARS_OF_A_KIND = 4_000_000
_CHARS_OF_A_LONG_TEXT = (1000, 200_000)
_TITLE_CHARS = 300


class Transcript(Struct):
    """What the page shows of one attempt's stream."""

    lane: Lane
    prompt: str = ""
    entries: list[Entry] = []
    facts: list[str] = []


class Transcripts:
    """Shares the page out among so many attempts, and counts the tools that they called."""

    def __init__(self, attempts: int, *, raw: bool) -> None:
        attempts = max(1, attempts)
        self.raw = raw
        # This is the room for one prompt, answer or output of a check.
        self.room = between(*_CHARS_OF_A_LONG_TEXT, _PAGE_CHARS_OF_A_KIND // attempts)
        self.calls: Counter[str] = Counter()
        self.errors: Counter[str] = Counter()
        self._most_entries = between(*_ENTRIES_EACH, _PAGE_ENTRIES // attempts)
        self._chars_each = _PAGE_CHARS // attempts

    def read(self, attempt: Attempt) -> Transcript:
        """It reads the whole stream, in flat memory."""
        lane, stream = Lane(attempt.wall_s), Path(attempt.stream)
        if not os.path.isfile(stream):
            return Transcript(lane, facts=["the stream is missing"])
        playback = MaskedPlayback(stream, raw=self.raw)
        kept = self._start_and_end(entries(playback), lane)
        prompt = excerpt_of_file(dispatch_of(stream), self.room, playback.known)
        transcript = Transcript(lane, prompt, list(self._shortened(kept)))
        if attempt.state != "running":
            result = playback.finish()
            lines = ending_lines(result)
            # The last line would call a turn a success whose work then failed its checks.
            transcript.facts = lines if result.fail else lines[:-1]
        return transcript

    def _start_and_end(self, found: Iterator[Entry], lane: Lane) -> list[Entry]:
        """Counts every entry, and keeps the first and the last ones."""
        half = self._most_entries // 2
        start: list[Entry] = []
        end: deque[Entry] = deque(maxlen=half)
        seen = 0
        for entry in found:
            seen += 1
            lane.add(entry)
            if entry.call and entry.is_error:
                self.errors[entry.tool or ""] += 1
            elif entry.tool and not entry.call:
                self.calls[entry.tool] += 1
            if len(start) < half:
                start.append(entry)
            else:
                end.append(entry)
        skipped = seen - len(start) - len(end)
        if skipped:
            start.append(
                Entry("note", None, f"[… {skipped:,} entries are left out of this page …]")
            )
        return [*start, *end]

    def _shortened(self, kept: list[Entry]) -> Iterator[Entry]:
        answer = next((entry for entry in reversed(kept) if entry.kind == "text"), None)
        sizes = [len(words) for entry in kept for words in (entry.title, entry.body)]
        room = between(*_CHARS_OF_AN_ENTRY, fair_share(sizes, self._chars_each))
        for previous, entry in zip([None, *kept], kept, strict=False):
            title = entry.title
            if entry.call and entry.call is not previous:
                title += f" ({text.fit(entry.call.title, _TITLE_CHARS)})"
            title = excerpt(title, room)
            body = excerpt(entry.body, max(room, self.room) if entry is answer else room)
            yield Entry(entry.kind, entry.at_ms, title, body, entry.depth, entry.is_error)
