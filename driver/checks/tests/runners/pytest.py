"""pytest, which writes JUnit XML.

It lists a test twice if its teardown fails too, and `pytest.exit` leaves a test with no name.
"""

import glob
import os
import re
import shlex
from functools import lru_cache
from pathlib import Path

from driver.checks.tests import junit
from driver.checks.tests.report import Case, Report, Status
from driver.checks.tests.runners.base import Left, Request, has_option, value_of

_RUNS_NONE = (
    *("--collect-only", "--co", "--version", "-V", "--help", "-h", "--fixtures", "--markers"),
    *("--setup-plan", "--setup-only"),
)
_ERROR_LINE = re.compile(r"(?m)^E +(.*)$")
_TEMPORARY_PATH = re.compile(r"/(tmp|var/folders)/[^\s\]]*")


def runs_tests(words: list[str]) -> bool:
    """See `Runner`."""
    is_pytest = words[0] in ("pytest", "py.test", "pytest-3")
    return is_pytest and not has_option(words, *_RUNS_NONE)


def ask(words: list[str], outbox: Path, takes_arguments: bool) -> Request | None:
    """The older family of the format is the one that names each test's file."""
    if any(word.endswith("no:junitxml") for word in words):
        return None
    options = ["--continue-on-collection-errors", "--maxfail=0"]
    own = value_of(words, "--junitxml", "--junit-xml")
    if own and "$" in own:
        return None
    if not own:
        options += [f"--junitxml={outbox}/report.xml", "--override-ini=junit_family=xunit1"]
    files = [glob.escape(own)] if own else []
    if takes_arguments:
        return Request(arguments=options, files=files)
    return Request(variables={"PYTEST_ADDOPTS": shlex.join(options)}, files=files)


def read(left: Left) -> Report | None:
    """See `Runner`."""
    report = Report()

    def take(test: junit.TestCase) -> None:
        if not test.name:
            return
        name, case = _case_of(test, left.root)
        if test.classname and test.file and test.file not in report.test_files:
            _note_the_file(report, test.file, case.function)
        earlier = report.cases.get(name)
        if not (earlier and earlier.is_red and case.is_red):
            report.add(name, case)

    for file in left.files:
        junit.read(file, take)
    return report if left.files else None


def _case_of(test: junit.TestCase, root: str) -> tuple[str, Case]:
    """An entry with no class stands for a whole file."""
    if not test.classname:
        name = test.file or test.name
        if test.status is not Status.FAILED:
            return name, Case(test.status, name, test.name)
        error = "\n".join(_ERROR_LINE.findall(test.text)) or test.message
        return name, Case(Status.BROKEN_FILE, name, test.name, error)
    function, bracket, parameters = test.name.partition("[")
    if "/" in parameters:
        parameters = _TEMPORARY_PATH.sub("/tmp", parameters.replace(root, "."))
    file, holder = _file_and_holder(test.file, test.classname)
    name = f"{holder}::{function}{bracket}{parameters}"
    return name, Case(test.status, file, function, test.message)


def _note_the_file(report: Report, file: str, function: str) -> None:
    """A doctest is named for the module or function that it describes, or for its text file."""
    is_a_text_with_examples = function == os.path.basename(file) and not file.endswith(".py")
    if is_a_text_with_examples or (function.startswith("test") and "." not in function):
        report.test_files.add(file)
    elif file.endswith(".py"):
        report.doctest_files.add(file)


@lru_cache(maxsize=64)
def _file_and_holder(file: str, classname: str) -> tuple[str, str]:
    """The second has the class too, as pytest's own ids have it where that can be told."""
    module = file.removesuffix(".py").replace("/", ".")
    if file and f"{classname}.".startswith(f"{module}."):
        return file, file + classname[len(module) :].replace(".", "::")
    return classname, classname
