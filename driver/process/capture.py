"""Running a plain command under the supervisor, for its exit code and the end of its output."""

from typing import NamedTuple

from driver.process.supervisor import Program, guarded, supervise
from driver.process.table import Identity, new_marker
from driver.process.watchdog import Alarm
from engines.events import FailKind

_KEPT_BYTES = 64 * 1024


class Captured(NamedTuple):
    code: int | None
    output: str  # stdout and stderr, as they came
    stop: Alarm | None  # why it never started, or was stopped


class _Tail:
    def __init__(self, timeout_s: float) -> None:
        self.kept = b""
        self._alarm = Alarm(timeout_s, FailKind.TIMED_OUT, f"still running after {timeout_s:g} s")

    def spawned(self, leader: Identity) -> None:
        pass

    def stdout(self, chunk: bytes, now: float) -> None:
        self.stderr(chunk)

    def stderr(self, chunk: bytes) -> None:
        self.kept = (self.kept + chunk)[-_KEPT_BYTES:]

    def alarm(self) -> Alarm:
        return self._alarm


async def capture(program: Program, timeout_s: float) -> Captured:
    tail, marker = _Tail(timeout_s), new_marker()
    with guarded(marker, program.private):
        ended = await supervise(program, tail, marker)
    if ended.cancellation:
        raise ended.cancellation
    return Captured(ended.code, tail.kept.decode(errors="replace"), ended.stop)
