"""`cargo test`, whose output is its report, since stable cargo writes no other.

What a test prints can come between its name and its `ok`. So a test has passed if its program came
to its summary, and did not list it among the failures.
"""

import re
from pathlib import Path

from driver.checks.tests.report import Case, Report, ReportError, Status
from driver.checks.tests.runners.base import Left, Request, has_option

_RUNS_NONE = ("--no-run", "--list", "--help", "-h")
_QUIET = ("-q", "--quiet")
_COLOUR = re.compile(r"\x1b(\[[0-9;]*m|\(B)")
_PROGRAM = re.compile(r"(?m)^running (\d+) tests?$")
_TEST = re.compile(r"test (\S+|\S+ - [^\n]*?\(line \d+\))(?: - [a-z ]+)? \.\.\. (ignored|FAILED)?")
_SUMMARY = re.compile(r"(?m)^test result: \w+\. \d+ passed; (\d+) failed")
_OUTPUT = re.compile(r"(?ms)^---- ([^\n]+) stdout ----\n(.*?)(?=^---- |^failures:$|^note: run)")
_LINE = re.compile(r" ?\(line (\d+)\)$")
_THREAD = re.compile(r"thread '[^\n]*?' (\(\d+\) )?")


def runs_tests(words: list[str]) -> bool:
    """See `Runner`."""
    commands = [word for word in words[1:] if not word.startswith(("+", "-"))]
    is_test = words[0] == "cargo" and commands[:1] in (["test"], ["t"])
    return is_test and not has_option(words, *_RUNS_NONE)


def ask(words: list[str], outbox: Path, takes_arguments: bool) -> Request | None:
    """When it is quiet it prints dots in place of names."""
    if has_option(words, "--format") or (has_option(words, *_QUIET) and not takes_arguments):
        return None
    to_the_end = [] if "--no-fail-fast" in words or not takes_arguments else ["--no-fail-fast"]
    return Request(to_the_end, dropped=_QUIET)


def read(left: Left) -> Report | None:
    """See `Runner`."""
    _, *pieces = _PROGRAM.split(_COLOUR.sub("", left.printed()))
    report = Report()
    for count, output in zip(pieces[::2], pieces[1::2], strict=True):
        _add_program(report, int(count[:9]), output)
    return report if pieces else None


def _add_program(report: Report, count: int, output: str) -> None:
    summary = _SUMMARY.search(output)
    progress, _, failures = output.partition("\nfailures:\n")
    said = dict(_TEST.findall(progress))
    listed = {line.strip() for line in failures.rpartition("\nfailures:\n")[2].splitlines()}
    errors = dict(_OUTPUT.findall(failures))
    if summary and len(said) < count:
        raise ReportError(f"names only {len(said)} of {count} tests")
    for name in sorted(said, key=_in_order):
        status = Status.SKIPPED if said[name] == "ignored" else Status.PASSED
        if said[name] == "FAILED" or name in listed:
            status = Status.FAILED
        elif not summary:
            continue
        steady = _LINE.sub("", name)
        holder, _, function = steady.rpartition(" - " if " - " in steady else "::")
        error = _THREAD.sub("", errors.get(name, ""))
        report.add(steady, Case(status, holder, function, error))
    if not summary:
        name = "a test program"
        report.add(name, Case(Status.BROKEN_FILE, "", name, "It ended before its summary."))


def _in_order(name: str) -> tuple[str, int]:
    """Tests end in any order, and the doctests of one item differ only in their lines."""
    line = _LINE.search(name)
    return _LINE.sub("", name), int(line[1][:9]) if line else 0
