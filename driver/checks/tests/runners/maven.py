"""Maven, whose test plugins write JUnit XML unasked, in each module's `target`."""

from pathlib import Path

from driver.checks.tests import junit
from driver.checks.tests.report import Report
from driver.checks.tests.runners.base import Left, Request, has_option

_LATER_PHASES = {"package", "integration-test", "verify", "install"}
_SKIPS = ("-DskipTests", "-Dmaven.test.skip")
_ON_FAILURE = ("-fae", "--fail-at-end", "-ff", "--fail-fast", "-fn", "--fail-never")
_REPORTS = ("**/surefire-reports/TEST-*.xml", "**/failsafe-reports/TEST-*.xml")


def runs_tests(words: list[str]) -> bool:
    """See `Runner`."""
    has_the_phase = "test" in words or not _LATER_PHASES.isdisjoint(words)
    return words[0] in ("mvn", "mvnw") and has_the_phase and not has_option(words, *_SKIPS)


def ask(words: list[str], outbox: Path, takes_arguments: bool) -> Request | None:
    """A project with no tests may rightly be packaged."""
    goes_on = takes_arguments and not has_option(words, *_ON_FAILURE)
    return Request(["--fail-at-end"] if goes_on else [], files=_REPORTS, is_sure="test" in words)


def read(left: Left) -> Report | None:
    """See `Runner`."""
    return junit.report_of(left.files)
