"""Reading JUnit XML as a stream, so that a report of any allowed size takes little memory."""

from collections.abc import Callable
from pathlib import Path
from xml.parsers import expat

from msgspec import Struct

from driver.checks.tests.report import ERROR_CHARS, Case, Report, ReportError, Status, read_file

_ROOTS = ("testsuites", "testsuite")
_NOT_RUN = ("disabled", "notrun", "skipped")


class TestCase(Struct):
    """One `<testcase>`, as it was written."""

    name: str
    classname: str
    file: str
    status: Status = Status.PASSED
    message: str = ""
    text: str = ""  # the start of what its failure holds, or else of what it printed


def read(file: Path, take: Callable[[TestCase], None]) -> None:
    """Calls `take` with each test. Raises ReportError."""
    reader = _Reader(take)
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = _refuse_a_doctype
    parser.StartElementHandler = reader.start
    parser.EndElementHandler = reader.end
    parser.CharacterDataHandler = reader.text
    try:
        parser.Parse(read_file(file), True)
    except (expat.ExpatError, LookupError, ValueError) as error:  # the last two are of encodings
        raise ReportError(f"is damaged: {error}") from None


def report_of(files: list[Path]) -> Report | None:
    """For runners that name a test by its class. None if there is no file."""
    report = Report()

    def take(test: TestCase) -> None:
        if not test.name and test.status is not Status.FAILED:
            return
        holder = "" if test.classname == test.name else test.classname
        function = test.name.partition("[")[0].partition("(")[0]
        case = Case(test.status, holder, function or test.name)
        if test.status is Status.FAILED:
            case.error = test.text.strip() or test.message
        report.add(".".join(filter(None, [holder, test.name])), case)

    for file in files:
        read(file, take)
    return report if files else None


class _Reader:
    def __init__(self, take: Callable[[TestCase], None]) -> None:
        self._take = take
        self._has_a_root = False
        self._test: TestCase | None = None

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._has_a_root and tag not in _ROOTS:
            raise ReportError("is not JUnit XML")
        self._has_a_root = True
        test, given = self._test, attributes.get
        if tag == "testcase":
            if test:
                raise ReportError("is damaged: one test lies inside another")
            self._test = TestCase(given("name", ""), given("classname", ""), given("file", ""))
            if given("status") in _NOT_RUN:
                self._test.status = Status.SKIPPED
        elif test and tag in ("failure", "error"):
            test.status = Status.FAILED
            test.message = test.message or given("message", "")
        elif test and tag == "skipped" and test.status is Status.PASSED:
            test.status = Status.SKIPPED

    def end(self, tag: str) -> None:
        if tag == "testcase" and self._test:
            self._take(self._test)
            self._test = None

    def text(self, text: str) -> None:
        test = self._test
        if test and test.status is Status.FAILED and len(test.text) < 8 * ERROR_CHARS:
            test.text += text[: 8 * ERROR_CHARS]


def _refuse_a_doctype(*_: object) -> None:
    """Its entities could unfold to any size."""
    raise ReportError("has a DOCTYPE, which no test runner writes")
