"""What one run of a test command said of each test, and reading that safely.

The code under test writes the report, so it is not trusted: it may be a pipe, a link, huge or cut
short, and a test's name may hold anything. All such faults raise `ReportError`.
"""

import os
import re
import stat
from enum import Enum
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

MAX_REPORT_BYTES = 100 * 1024**2
MAX_TESTS = 1_000_000
ERROR_CHARS = 600
_NAME_CHARS = 300
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ADDRESS = re.compile(r"0x[0-9a-f]{8,}")
_ESCAPE = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..")

Shape = TypeVar("Shape")


class ReportError(Exception):
    """The report cannot be believed. The message goes on from "its report"."""


class Status(Enum):
    """How a test ended."""

    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    # The entry stands for a whole file or package that could not be loaded, or did not finish.
    BROKEN_FILE = "broken file"


class Case(Struct, array_like=True, gc=False):
    """One test."""

    status: Status
    file: str  # or its class or package; empty if the runner does not say
    function: str  # its name, less its file and its parameters
    error: str = ""

    @property
    def is_red(self) -> bool:
        """Whether it failed, in either way."""
        return self.status is Status.FAILED or self.status is Status.BROKEN_FILE


class Report(Struct):
    """The tests of one run, by name."""

    cases: dict[str, Case] = {}
    test_files: set[str] = set()  # that hold tests and nothing else, from the runner's own root
    doctest_files: set[str] = set()  # Python code whose examples were run, likewise
    repeats: dict[str, int] = {}  # of each name that came more than once

    def add(self, name: str, case: Case) -> None:
        """A name that is taken gets a number, since several runners let names repeat."""
        if len(self.cases) >= MAX_TESTS:
            raise ReportError(f"has more than {MAX_TESTS:,} tests")
        name, case.function = _steady(name), _steady(case.function)
        if case.error:
            case.error = _as_lines(case.error)
        first = name
        while name in self.cases:
            self.repeats[first] = self.repeats.get(first, 1) + 1
            name = f"{first} #{self.repeats[first]}"
        self.cases[name] = case

    def named(self, status: Status) -> list[str]:
        """The tests that ended so."""
        return [name for name, case in self.cases.items() if case.status is status]

    def red(self) -> list[str]:
        """The tests that failed, and the files that are broken."""
        return [name for name, case in self.cases.items() if case.is_red]


def read_file(file: Path) -> bytes:
    """A report's bytes. It follows no link, and never waits on a pipe."""
    try:
        descriptor = os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        raise ReportError(f"cannot be read: {error.strerror}") from None
    try:
        found = os.fstat(descriptor)
        if not stat.S_ISREG(found.st_mode):
            raise ReportError("is not a plain file")
        if found.st_size > MAX_REPORT_BYTES:
            raise ReportError(f"is larger than {MAX_REPORT_BYTES // 1024**2} MB")
        with open(descriptor, "rb", closefd=False) as opened:
            return opened.read(found.st_size)
    finally:
        os.close(descriptor)


def read_json(file: Path, shape: type[Shape]) -> Shape:
    """A report that JavaScript wrote. Its strings may hold half of a surrogate pair."""
    data = read_file(file)
    if b"\\ud" in data:
        data = _ESCAPE.sub(lambda found: found[1] or b"?", data)
    try:
        return msgspec.json.decode(data, type=shape)
    except (ValueError, RecursionError) as error:
        raise ReportError(f"is damaged: {error}") from None


def _steady(name: str) -> str:
    """As one line of plain text, and without the addresses that differ from run to run."""
    if "0x" in name:
        name = _ADDRESS.sub("0x", name)
    return _printable(name[:_NAME_CHARS])


def _as_lines(error: str) -> str:
    lines = _COLOUR.sub("", error[: 4 * ERROR_CHARS]).strip()[:ERROR_CHARS].expandtabs(4)
    return "\n".join(map(_printable, lines.splitlines()))


def _printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
