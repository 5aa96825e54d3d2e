"""Gradle, which writes JUnit XML unasked, but runs no task that it takes for up to date."""

from pathlib import Path

from driver.checks.tests import junit
from driver.checks.tests.report import Report
from driver.checks.tests.runners.base import Left, Request, has_option

_RUNS_NONE = ("-x", "--exclude-task", "-m", "--dry-run")


def runs_tests(words: list[str]) -> bool:
    """See `Runner`."""
    has_the_task = not _tasks_in(words).isdisjoint(("test", "check", "build"))
    return words[0] in ("gradle", "gradlew") and has_the_task and not has_option(words, *_RUNS_NONE)


def ask(words: list[str], outbox: Path, takes_arguments: bool) -> Request | None:
    """A project with no tests may rightly be built."""
    if not takes_arguments:
        return None
    options = [option for option in ("--rerun-tasks", "--continue") if option not in words]
    files = ["**/test-results/**/TEST-*.xml"]
    return Request(options, files=files, is_sure="test" in _tasks_in(words))


def read(left: Left) -> Report | None:
    """See `Runner`."""
    return junit.report_of(left.files)


def _tasks_in(words: list[str]) -> set[str]:
    return {word.rpartition(":")[2] for word in words[1:]}
