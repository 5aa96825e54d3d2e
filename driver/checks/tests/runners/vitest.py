"""Vitest, which writes Jest's JSON. An unhandled rejection shows only in its exit code."""

from pathlib import Path

from driver.checks.tests.report import Report
from driver.checks.tests.runners import jest
from driver.checks.tests.runners.base import Left, Request, has_option

_OTHER_COMMANDS = ("bench", "list", "init", "typecheck")


def runs_tests(words: list[str]) -> bool:
    """See `Runner`."""
    if words[0] not in ("vitest", "vitest.mjs") or has_option(words, "--version", "--help"):
        return False
    return not any(word in _OTHER_COMMANDS for word in words[1:2])


def ask(words: list[str], outbox: Path, takes_arguments: bool) -> Request | None:
    """A command that names its own file of JSON, or one file for all reporters, is left alone."""
    if not takes_arguments or has_option(words, "--outputFile", "--outputFile.json"):
        return None
    usual = [] if has_option(words, "--reporter") else ["--reporter=default"]
    return Request([*usual, "--reporter=json", f"--outputFile.json={outbox}/report.json"])


def read(left: Left) -> Report | None:
    """Vitest can run tests that lie in source files, so a file in its report may be code."""
    report = jest.read(left)
    if report:
        report.test_files.clear()
    return report
