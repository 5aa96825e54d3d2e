"""What the driver needs to know of a test runner. Each runner's module is one `Runner`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from driver.checks.tests.report import Report, ReportError


class Request(NamedTuple):
    """How to get a report from one command. None of it may change whether the command passes."""

    arguments: Sequence[str] = ()  # to add, where the command can take any
    variables: dict[str, str] = {}  # to add to what each holds already
    dropped: Sequence[str] = ()  # words that would keep the report from being printed
    files: Sequence[str] = ()  # patterns of reports that go elsewhere than the outbox
    is_sure: bool = True  # if not, the command may rightly run no test


class Left(NamedTuple):
    """What a command that has ended left behind."""

    files: list[Path]  # the reports that it wrote in this run
    stdout: bytes | None  # None if it was too long to keep
    root: str  # the folder that it ran in, as it knew that folder

    def printed(self) -> str:
        """For a runner whose output is its report. Raises ReportError."""
        if self.stdout is None:
            raise ReportError("is its output, which was too long to keep")
        return self.stdout.decode(errors="replace")


class Runner(Protocol):
    """`words` begin with the bare name of a program, with whatever launches it taken off."""

    def runs_tests(self, words: list[str]) -> bool:
        """Whether this is the runner's command for running tests."""

    def ask(self, words: list[str], outbox: Path, takes_arguments: bool) -> Request | None:
        """None if no report can be had. Reports go in `outbox`, and their names begin `report`."""

    def read(self, left: Left) -> Report | None:
        """None if there is no report. Raises ReportError."""


def value_of(words: list[str], *options: str) -> str | None:
    """The last value that the words give to one of these options."""
    value = None
    for word, following in zip(words, [*words[1:], ""], strict=True):
        name, has_a_value, given = word.partition("=")
        if name in options:
            value = given if has_a_value else following
    return value


def has_option(words: list[str], *options: str) -> bool:
    """Whether one of these is among the words, with a value or without."""
    return value_of(words, *options) is not None
