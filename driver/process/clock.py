"""A clock for timers, which leaves out the time in which the driver stood still.

`docker pause` and a suspended job freeze the driver together with its CLI, while the system's clock
goes on. Nothing announces that. It shows only as a wake-up that comes much later than was asked.
"""

import time

_LATE_S = 0.25
_LEAST_S = 0.05


class AwakeClock:
    """Seconds since it was made. Tell it of each sleep with `expect`."""

    def __init__(self) -> None:
        self._began = self._read_at = time.monotonic()
        self._expected_s = 0.0
        self._frozen_s = 0.0

    def wall(self) -> float:
        """With the frozen time."""
        return time.monotonic() - self._began

    def awake(self) -> float:
        """Without it."""
        now = time.monotonic()
        gap_s, self._read_at = now - self._read_at, now
        if gap_s > self._expected_s + _LATE_S:
            # A host that keeps blocking its loop looks the same, and its turns must still end.
            self._frozen_s += gap_s - max(self._expected_s / 2, _LEAST_S)
        return now - self._began - self._frozen_s

    def expect(self, seconds: float) -> None:
        """The next reading is due within this time."""
        self.awake()
        self._expected_s = seconds
