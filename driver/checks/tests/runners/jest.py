"""Jest, which writes JSON. A file that cannot be loaded is `failed`, and has no tests."""

import glob
from pathlib import Path

from msgspec import Struct

from driver.checks.tests.report import Case, Report, Status, read_json
from driver.checks.tests.runners.base import Left, Request, has_option, value_of

_RUNS_NONE = ("--listTests", "--showConfig", "--version", "--help", "--clearCache", "--init")
_STATUSES = {"passed": Status.PASSED, "failed": Status.FAILED}


class _Test(Struct, rename="camel", gc=False):
    title: str
    status: str
    ancestor_titles: list[str] = []
    failure_messages: list[str] | None = None


class _File(Struct, rename="camel"):
    name: str
    status: str
    assertion_results: list[_Test]
    message: str = ""


class _Results(Struct, rename="camel"):
    test_results: list[_File]


def runs_tests(words: list[str]) -> bool:
    """See `Runner`."""
    return words[0] in ("jest", "jest.js") and not has_option(words, *_RUNS_NONE)


def ask(words: list[str], outbox: Path, takes_arguments: bool) -> Request | None:
    """Jest takes an option that is given twice for a list, so none is repeated."""
    if not takes_arguments:
        return None
    own = value_of(words, "--outputFile")
    options = [option for option in ("--ci", "--json") if not has_option(words, option)]
    if own:
        return Request(options, files=[glob.escape(own)])
    return Request([*options, f"--outputFile={outbox}/report.json"])


def read(left: Left) -> Report | None:
    """See `Runner`."""
    report = Report()
    for file in left.files:
        for each in read_json(file, _Results).test_results:
            _add_file(report, each, left.root)
    return report if left.files else None


def _add_file(report: Report, file: _File, root: str) -> None:
    path = file.name.removeprefix(f"{root}/")
    report.test_files.add(path)
    for test in file.assertion_results:
        title = " > ".join([*test.ancestor_titles, test.title]).replace(root, ".")
        status = _STATUSES.get(test.status, Status.SKIPPED)
        error = _without_the_stack("\n".join(test.failure_messages or ()))
        report.add(f"{path} > {title}", Case(status, path, title, error))
    has_a_red_test = any(test.status == "failed" for test in file.assertion_results)
    if file.status == "failed" and not has_a_red_test:
        report.add(path, Case(Status.BROKEN_FILE, path, path, _without_the_stack(file.message)))


def _without_the_stack(error: str) -> str:
    return error.partition("\n    at ")[0]
