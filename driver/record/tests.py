"""What a stage's checks proved about its tests: the record that callers get, and a row's form."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct

from driver.record.base import Record

_LISTS = ("fixed", "added", "broken", "lost", "failing", "flaky", "edited")


class Tests(Record):
    """What the checks showed, test by test, against the code and the tests as they were."""

    __test__ = False  # so that pytest does not collect it from a caller's test file

    passed: int | None = None
    """How many tests pass, added up over the checks. `null` if no runner gave a report."""
    skipped: int | None = None
    """How many were skipped, or are expected to fail. `null` likewise."""
    fixed: list[str] = []
    """The tests that failed on the old code, and pass now."""
    added: list[str] = []
    """The tests that are new."""
    broken: list[str] = []
    """The old tests that passed, and now fail as they were written."""
    lost: list[str] = []
    """The old tests that passed, and are now gone or skipped."""
    failing: list[str] = []
    """The tests that fail now, and the old ones that still do not pass as they were written."""
    flaky: list[str] = []
    """The tests that failed once on each of the old and the new code, and were excused."""
    edited: list[str] = []
    """The files in which old tests, their data or the runner's settings were changed."""

    def fields(self) -> "TestsFields":
        """As a row holds it."""
        return msgspec.convert(self.model_dump(), TestsFields)


class TestsFields(Struct, frozen=True):
    """`Tests` in a row."""

    passed: int | None = None
    skipped: int | None = None
    fixed: list[str] = []
    added: list[str] = []
    broken: list[str] = []
    lost: list[str] = []
    failing: list[str] = []
    flaky: list[str] = []
    edited: list[str] = []

    def record(self) -> Tests:
        """As callers get it."""
        return Tests.model_validate(msgspec.to_builtins(self))

    def summary(self) -> str:
        """Such as "2 fixed, 1 added, 214 pass, 3 skipped". What a reader must know comes first."""
        files = "test file edited" if len(self.edited) == 1 else "test files edited"
        counts = {
            files: len(self.edited),
            "broken": len(self.broken),
            "lost": len(self.lost),
            "failing": len(self.failing),
            "flaky": len(self.flaky),
            "fixed": len(self.fixed),
            "added": len(self.added),
            "pass": self.passed,
            "skipped": self.skipped,
        }
        said = [f"{count:,} {words}" for words, count in counts.items() if count]
        return ", ".join(said) or "no test ran"


def of_several_checks(records: Iterable[TestsFields | None]) -> TestsFields | None:
    """For checks of one tree, each of which is taken to run tests of its own."""
    given = [record for record in records if record]
    if not given:
        return None
    passed = [record.passed for record in given if record.passed is not None]
    skipped = [record.skipped for record in given if record.skipped is not None]
    return _joined(given, sum(passed) if passed else None, sum(skipped) if skipped else None)


def of_several_stages(records: Iterable[TestsFields | None]) -> TestsFields | None:
    """For stages that built on each other. The counts, and what fails, are the last one's."""
    given = [record for record in records if record]
    if not given:
        return None
    last = next((record for record in reversed(given) if record.passed is not None), given[-1])
    return msgspec.structs.replace(_joined(given, last.passed, last.skipped), failing=last.failing)


def _joined(records: list[TestsFields], passed: int | None, skipped: int | None) -> TestsFields:
    lists = {
        field: list(dict.fromkeys(name for record in records for name in getattr(record, field)))
        for field in _LISTS
    }
    return TestsFields(passed, skipped, **lists)
