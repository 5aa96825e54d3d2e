"""What a check found. One that could not run is neither a pass nor a failure."""

from typing import NamedTuple

from driver.checks.tests.asking import Run
from driver.store.rows import Proof, Verdict


class Finding(NamedTuple):
    """Its texts are whole and unmasked. `CheckRunner` masks them, and only then cuts them."""

    name: str
    verdict: Verdict
    detail: str = ""
    output: str = ""  # of a command, which is masked already
    timed_out: bool = False
    stdout: str = ""  # of a command that passed, not masked
    run: Run | None = None  # of a command that came to its end, and was asked for a report
    proof: Proof | None = None  # what a guarded command showed of the tests, masked already

    @classmethod
    def of(cls, name: str, problem: str | None) -> "Finding":
        """It passes unless there is a problem."""
        return cls(name, "fail" if problem else "pass", problem or "")
