"""`go test`, whose verbose output is its report.

`-v` is asked for and not `-json`, since `GOFLAGS` reaches every `go` command of a Makefile or a
test: `go list -json` prints something else, and `go vet -json` never fails. A package's lines come
together, and its name comes last.
"""

import re
from contextlib import suppress
from pathlib import Path

import msgspec

from driver.checks.tests.report import ERROR_CHARS, Case, Report, ReportError, Status
from driver.checks.tests.runners.base import Left, Request, has_option

_RUNS_NONE = ("-c", "-n", "-list", "-bench", "-fuzz", "-h")
# What a test prints may lack its newline. What it logs is indented, and is no line of the runner's.
_BEGAN = re.compile(r"(?:\S.*)?=== (RUN|CONT|NAME) +(\S+)$")
_ENDED = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$")
_PACKAGE = re.compile(r"(ok  |FAIL)\t(\S+)(.*)")
_STATUSES = {"PASS": Status.PASSED, "FAIL": Status.FAILED, "SKIP": Status.SKIPPED}


class _Event(msgspec.Struct, rename="pascal"):
    package: str = ""
    output: str = ""


def runs_tests(words: list[str]) -> bool:
    """See `Runner`."""
    if words[:2] != ["go", "test"] or has_option(words, *_RUNS_NONE):
        return False
    return not any(word.endswith("^$") for word in words)  # the usual way only to compile them


def ask(words: list[str], outbox: Path, takes_arguments: bool) -> Request | None:
    """See `Runner`."""
    return Request(variables={"GOFLAGS": "-v"})


def read(left: Left) -> Report | None:
    """A test that began and never ended has failed: it panicked, or ended the process."""
    report, has_a_package = Report(), False
    tests: dict[str, Case] = {}
    running: Case | None = None
    for line in _lines_of(left.printed()):
        if began := "=== " in line and _BEGAN.match(line):
            if began[1] == "RUN":
                function = began[2].partition("/")[0]
                tests.setdefault(began[2], Case(Status.BROKEN_FILE, "", function))
            running = tests.get(began[2])
        elif (ended := "--- " in line and _ENDED.search(line)) and ended[2] in tests:
            running = tests[ended[2]]
            if running.status is not Status.FAILED:  # with `-count` it runs several times
                running.status = _STATUSES[ended[1]]
        elif package := _PACKAGE.match(line):
            _add_package(report, package, tests)
            tests, running, has_a_package = {}, None, True
        elif running and len(running.error) < ERROR_CHARS and line not in ("FAIL", "PASS"):
            running.error += f"{line.strip()}\n"
    if tests:
        raise ReportError("ends in the middle of a package")
    return report if has_a_package else None


def _add_package(report: Report, line: re.Match[str], tests: dict[str, Case]) -> None:
    has_failed, package, note = line[1] == "FAIL", line[2], line[3]
    has_panicked = any("\npanic: " in f"\n{case.error}" for case in tests.values() if case.is_red)
    for name, case in tests.items():
        case.file = package
        if case.status is Status.BROKEN_FILE:
            case.status = Status.FAILED
        if not case.is_red:
            case.error = ""
        report.add(f"{package}.{name}", case)
    if has_failed and (has_panicked or not any(case.is_red for case in tests.values())):
        why = "A panic kept its later tests from running." if has_panicked else note
        report.add(package, Case(Status.BROKEN_FILE, package, package, why))
    elif not tests and "no tests to run" not in note:  # it ended before its first test
        report.add(package, Case(Status.SKIPPED, package, package))


def _lines_of(output: str) -> list[str]:
    """If the command itself asks for JSON, the same lines are wrapped in events."""
    by_package: dict[str, list[str]] = {"": []}
    for line in output.split("\n"):
        event = _Event(output=f"{line}\n")
        if line.startswith(('{"Time":', '{"Action":', '{"ImportPath":')):
            with suppress(ValueError):
                event = msgspec.json.decode(line, type=_Event)
        by_package.setdefault(event.package, []).append(event.output)
    return "".join(piece for pieces in by_package.values() for piece in pieces).split("\n")
