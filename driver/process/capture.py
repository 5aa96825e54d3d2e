"""Running a plain command under the supervisor, for its exit code and its output."""

from typing import NamedTuple

from msgspec.structs import replace

from driver.process.leftovers import Leftovers
from driver.process.supervisor import Program, Watcher, guarded, supervise
from driver.process.table import new_marker
from driver.process.watchdog import Alarm
from engines.events import FailKind


class Captured(NamedTuple):
    """How a command ended. Its stdout and stderr are kept together, as they came."""

    code: int | None
    stop: Alarm | None  # why it never started, or was stopped
    start: bytes
    end: bytes
    bytes_dropped: int  # between the start and the end
    stdout: bytes  # alone, and only its start if it is over the limit
    shortage: str | None = None  # the limit that kept it from starting

    @property
    def output(self) -> str:
        """All that was kept."""
        return (self.start + self.end).decode(errors="replace")

    def start_and_end(self) -> tuple[str, str]:
        """What was kept before the gap, and after it."""
        return self.start.decode(errors="replace"), self.end.decode(errors="replace")


async def capture(
    program: Program, timeout_s: float, kept_bytes: int = 128 * 1024, marker: str | None = None
) -> Captured:
    """Of more than `kept_bytes` it keeps the start and the end. A cancellation ends the command."""
    collector = _Collector(timeout_s, kept_bytes // 2)
    marker = marker or new_marker()
    with guarded(marker, Leftovers()):
        ended = await supervise(replace(program, needs_code=True), collector, marker)
    if ended.cancellation:
        raise ended.cancellation
    start, end = bytes(collector.start), bytes(collector.end)
    stdout = bytes(collector.out)
    return Captured(ended.code, ended.stop, start, end, collector.dropped, stdout, ended.shortage)


class _Collector(Watcher):
    def __init__(self, timeout_s: float, half: int) -> None:
        self.start, self.end = bytearray(), bytearray()
        self.out = bytearray()
        self.dropped = 0
        self._half = half
        self._alarm = Alarm(timeout_s, FailKind.TIMED_OUT, f"still running after {timeout_s:g} s")

    def stdout(self, chunk: bytes, now: float, awake: float) -> None:
        self.out += chunk[: 2 * self._half - len(self.out)]
        self.stderr(chunk)

    def stderr(self, chunk: bytes) -> None:
        room = self._half - len(self.start)
        self.start += chunk[:room]
        self.end += chunk[room:]
        over = len(self.end) - self._half
        if over > 0:
            del self.end[:over]
            self.dropped += over

    def alarm(self) -> Alarm:
        return self._alarm
