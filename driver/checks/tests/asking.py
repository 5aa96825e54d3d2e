"""Asking one run of a command for its report, and reading what it left. Everything here blocks.

A report is asked for in an *outbox*, a folder that is made for the one run. Some runners write
theirs in the project, where an earlier run's may lie, so those count only if this run changed them.
"""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from driver.checks.tests import junit
from driver.checks.tests.commands import Call, ReadFile, meaning_of
from driver.checks.tests.report import Report, ReportError, read_file
from driver.checks.tests.runners.base import Left, Request

_TOO_LITTLE_COVERAGE = re.compile(
    r"Required test coverage of .* not reached|is less than fail-under"
    r"|coverage threshold for .* not met|does not meet (global )?threshold"
)


class Run(Struct, frozen=True):
    """What one run of a check's command showed."""

    has_passed: bool  # by its exit code
    report: Report | None = None
    problem: str | None = None  # why a report that it gave cannot be believed
    was_asked: bool = False  # for a report
    owes_a_report: bool = False  # it is surely a known runner's test command
    ends_with_its_tests: bool = False  # so a test that fails keeps nothing else from running
    is_direct: bool = False  # so if it fails, that is the runner's own doing
    lacks_coverage: bool = False  # it says that it failed for that


class _Asked(NamedTuple):
    call: Call
    request: Request


class Asking:
    """One run. Make it just before the command starts."""

    def __init__(self, command: list[str], cwd: Path, outbox: Path, reports: Sequence[str]) -> None:
        """`reports` are the check's own `junit` patterns, which stand for any runner."""
        self._command, self._cwd, self._outbox = command, cwd, outbox
        self._is_named = bool(reports)
        self._asked = None if reports else self._ask()
        self._patterns = self._asked.request.files if self._asked else reports
        self._before = self._stamps()

    def argv(self) -> list[str]:
        """The command, with the request in it."""
        if self._asked is None or self._asked.call.separators is None:
            return self._command
        call, request = self._asked
        if not call.is_direct:
            added = [*(call.separators or ()), *request.arguments] if request.arguments else []
            return [*self._command, *added]
        start = len(self._command) - len(call.words) + 1
        own = [word for word in self._command[start:] if word not in request.dropped]
        end = own.index("--") if "--" in own else len(own)
        return [*self._command[:start], *own[:end], *request.arguments, *own[end:]]

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """The variables, with the request in them."""
        added = self._asked.request.variables if self._asked else {}
        return {**env, **{name: f"{env.get(name, '')} {added[name]}".strip() for name in added}}

    def result(self, has_passed: bool, stdout: bytes | None, output: str, seen_cwd: Path) -> Run:
        """Call it when the command's processes are gone."""
        if self._asked is None and not self._is_named:
            return Run(has_passed)
        files = [file for file, stamp in self._stamps().items() if self._before.get(file) != stamp]
        files += sorted(self._outbox.glob("report*"))
        report, problem = None, None
        try:
            if self._asked:
                report = self._asked.call.runner.read(Left(files, stdout, str(seen_cwd)))
            else:
                report = junit.report_of(files)
        except ReportError as error:
            problem = str(error)
        is_last = self._asked is None or self._asked.call.separators is not None
        is_sure = self._asked is None or self._asked.request.is_sure
        return Run(
            has_passed,
            report,
            problem,
            was_asked=True,
            owes_a_report=is_last and is_sure,
            ends_with_its_tests=is_last,
            is_direct=self._asked is not None and self._asked.call.is_direct,
            lacks_coverage=not has_passed and bool(_TOO_LITTLE_COVERAGE.search(output)),
        )

    def _ask(self) -> _Asked | None:
        """A command that calls runners twice is not asked: one report could replace the other."""
        calls = meaning_of(self._command, reader_in(self._cwd)).calls
        if len(calls) != 1:
            return None
        (call,) = calls
        request = call.runner.ask(call.words, self._outbox, call.separators is not None)
        if request is None:
            return None
        is_overridden = any(word.partition("=")[0] in request.variables for word in call.prefix)
        stays_quiet = not call.is_direct and not set(request.dropped).isdisjoint(call.words)
        return None if is_overridden or stays_quiet else _Asked(call, request)

    def _stamps(self) -> dict[Path, tuple[int, int]]:
        """By the time of each file's last change, which no program can set."""
        stamps = {}
        for pattern in self._patterns:
            for file in _files_matching(self._cwd, pattern):
                with suppress(OSError):
                    found = file.lstat()
                    stamps[file] = found.st_ino, found.st_ctime_ns
        return stamps


def reader_in(folder: Path) -> ReadFile:
    """Reads the files that say what a command does."""

    def read(name: str) -> str | None:
        with suppress(ReportError, ValueError):
            return read_file(Path(os.path.realpath(folder / name))).decode(errors="replace")
        return None

    return read


def _files_matching(folder: Path, pattern: str) -> list[Path]:
    """`Path.glob` takes no absolute pattern, but its `**` follows no link into a circle."""
    if os.path.isabs(pattern):
        return sorted(map(Path, glob.glob(pattern)))
    return sorted(folder.glob(pattern))
