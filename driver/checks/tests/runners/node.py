"""`node --test`, with a small reporter of our own.

Node's JUnit has no file names, and leaves out a parent test's own failure. Node also wants as many
destinations as reporters, once either is named twice.
"""

from pathlib import Path

from msgspec import Struct

from driver.checks.tests.report import Case, Report, Status, read_json
from driver.checks.tests.runners.base import Left, Request, has_option

_REPORTER = Path(__file__).with_name("node_reporter.mjs")


class _Test(Struct):
    file: str
    titles: list[str]  # of its suites, and then its own; none if the file is the test
    status: Status
    error: str


def runs_tests(words: list[str]) -> bool:
    """See `Runner`."""
    return words[0] in ("node", "nodejs", "tsx") and "--test" in words


def ask(words: list[str], outbox: Path, takes_arguments: bool) -> Request | None:
    """Options must come before any path, so they always go by the variable."""
    reporter = outbox / "node_reporter.mjs"
    reporter.write_bytes(_REPORTER.read_bytes())
    to_stdout = "--test-reporter-destination=stdout"
    options = [f"--test-reporter={reporter.as_uri()}", to_stdout]
    if not has_option(words, "--test-reporter"):
        options += ["--test-reporter=spec", to_stdout]
    elif not has_option(words, "--test-reporter-destination"):
        options.append(to_stdout)
    return Request(variables={"NODE_OPTIONS": " ".join(options)})


def read(left: Left) -> Report | None:
    """See `Runner`."""
    report = Report()
    for file in left.files:
        for test in read_json(file, list[_Test]):
            path = test.file.removeprefix(f"{left.root}/")
            title = " > ".join(test.titles).replace(left.root, ".")
            name = f"{path} > {title}" if title else path
            report.add(name, Case(test.status, path, title or path, test.error))
            report.test_files.add(path)
    return report if left.files else None
