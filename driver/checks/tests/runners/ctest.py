"""ctest, which writes JUnit XML since CMake 3.21. With no tests it exits with 0."""

import glob
import os
from pathlib import Path

from driver.checks.tests import junit
from driver.checks.tests.report import Report
from driver.checks.tests.runners.base import Left, Request, has_option, value_of

_RUNS_NONE = ("-N", "--show-only", "--version", "--help", "--print-labels", "--list-presets")
_OTHER_MODES = ("-S", "--script", "-D", "--dashboard", "--build-and-test")


def runs_tests(words: list[str]) -> bool:
    """See `Runner`."""
    return words[0] == "ctest" and not has_option(words, *_RUNS_NONE, *_OTHER_MODES)


def ask(words: list[str], outbox: Path, takes_arguments: bool) -> Request | None:
    """See `Runner`."""
    own = value_of(words, "--output-junit")
    if own:
        return Request(files=[glob.escape(os.path.join(value_of(words, "--test-dir") or "", own))])
    return Request(["--output-junit", f"{outbox}/report.xml"]) if takes_arguments else None


def read(left: Left) -> Report | None:
    """See `Runner`."""
    return junit.report_of(left.files)
