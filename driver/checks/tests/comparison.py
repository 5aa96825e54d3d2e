"""From the runs of one check to its outcome. Pure.

| What the runs show                                                  | Outcome            |
|---------------------------------------------------------------------|--------------------|
| A current test fails, no test ran, or a report cannot be believed   | `FAILED`           |
| An old test that was red is not green, though no test was changed   | `FAILED`           |
| The same, and the tests were changed                                | `EDITS_A_RED_TEST` |
| An old test that was green is red as written, gone or skipped       | `NEEDS_A_PERSON`   |
| There is no report, and the command fails with the old tests        | `NEEDS_A_PERSON`   |
| None of these                                                       | `PASSED`           |

Names are not steady: one more row in a table of parameters renumbers the rest, and tests move
between files. So a test that was green is gone only if fewer tests of its function pass than
before. One that was red must pass under its own name, or another could stand in for it.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import NamedTuple

from driver.checks.tests.asking import Run
from driver.checks.tests.report import Case, Report, Status
from driver.record.tests import TestsFields

_NO_TESTS = Report()


class Outcome(Enum):
    """See the table above."""

    PASSED = auto()
    FAILED = auto()
    EDITS_A_RED_TEST = auto()
    NEEDS_A_PERSON = auto()


class Runs(NamedTuple):
    """The runs of one check."""

    current: Run
    baseline: Run | None = None  # None if it was not taken
    as_they_were: Run | None = None  # None if it would be the current run again, or was not needed
    edited: Sequence[str] = ()
    had_tests: bool = True
    flaky: Collection[str] = ()


class Terms(NamedTuple):
    """What the user has allowed."""

    allow_failing: bool = False
    allow_test_edits: bool = False


class Comparison(NamedTuple):
    """What the runs of one check come to."""

    outcome: Outcome
    tests: TestsFields | None
    fault: str = ""  # of the current run as a whole; it goes on from the command's name
    # The tests that keep it from passing, each with its error.
    errors: dict[str, str] = {}
    current_fails: bool = False  # so the tests as they were need not run


def compare(runs: Runs, terms: Terms) -> Comparison:
    """Without a run of the tests as they were, the current run stands for it."""
    now, before = _report_of(runs.current), _report_of(runs.baseline)
    excused = set(runs.flaky)
    if terms.allow_failing:
        excused.update(name for name in now.red() if _is_red(before, name))
    errors = {name: now.cases[name].error for name in now.red() if name not in excused}
    fault = _fault_of(runs)
    has_excuse = runs.current.ends_with_its_tests and bool(now.red())
    if errors or fault or not (runs.current.has_passed or has_excuse):
        broken = [name for name in errors if _has_passed(before, name)]
        return Comparison(Outcome.FAILED, _record(runs, broken=broken), fault, errors, True)

    old_tests = runs.as_they_were or runs.current
    then = _report_of(old_tests)
    still_red = [name for name in _still_red(runs, then) if name not in excused]
    accounted_for = excused.union(still_red)
    broken = [name for name in then.red() if name not in accounted_for]
    lost = [name for name in _lost(runs, then) if name not in excused]
    tests = _record(runs, broken=broken, lost=lost, still_red=still_red)
    errors = {name: _why_not_green(then, name) for name in (*still_red, *broken)}
    were_changed = runs.as_they_were is not None or bool(runs.edited)
    # Parameters may come from the code, and then the code is the test's data.
    were_changed |= bool(still_red) and _only_lack_their_rows(still_red, runs, then)
    if were_changed and terms.allow_test_edits:
        return Comparison(Outcome.PASSED, tests)
    if still_red and not were_changed:
        return Comparison(Outcome.FAILED, tests, errors=errors)
    if still_red or _never_got_to_run(runs):
        return Comparison(Outcome.EDITS_A_RED_TEST, tests, errors=errors)
    if broken or lost or _fails_for_no_test(runs):
        return Comparison(Outcome.NEEDS_A_PERSON, tests, errors=errors)
    return Comparison(Outcome.PASSED, tests)


def newly_red(baseline: Run | None, run: Run) -> list[str]:
    """The tests that passed in the baseline and fail in this run."""
    before = _report_of(baseline)
    return [name for name in _report_of(run).red() if _has_passed(before, name)]


def need_the_new_code(current: Run, on_old_code: Run, added: Collection[str]) -> list[str]:
    """The current tests that pass, and do not when they are run on the old code.

    Where a whole file cannot be loaded on the old code, only its `added` tests count.
    """
    if on_old_code.has_passed:
        return []
    old = _report_of(on_old_code)
    broken_files, added = _broken_files(old), set(added)
    found = []
    for name, case in _report_of(current).cases.items():
        could_not_load = on_old_code.report is None or case.file in broken_files
        has_failed = _is_red(old, name) or (could_not_load and name in added)
        if has_failed and case.status is Status.PASSED:
            found.append(name)
    return found


def has_run_a_test(run: Run | None) -> bool:
    """Whether its report names a test that passed or failed, or a file that is broken."""
    return any(case.status is not Status.SKIPPED for case in _report_of(run).cases.values())


def _fault_of(runs: Runs) -> str:
    current = runs.current
    if current.problem:
        return f"cannot be believed: its report {current.problem}"
    is_owed = current.owes_a_report or (current.was_asked and has_run_a_test(runs.baseline))
    if not is_owed or has_run_a_test(current):
        return ""
    if current.report is not None:
        return "ran no test"
    return "gave no report, so no test is known to have run" if current.has_passed else ""


def _still_red(runs: Runs, then: Report) -> list[str]:
    """The old tests that did not pass on the old code, and do not on the new."""
    if runs.baseline is None or (runs.baseline.has_passed and runs.baseline.report is None):
        return []
    before = runs.baseline.report
    if before is None:  # nothing could run, so each old test counts as red
        return then.red()
    found = []
    for name in before.red():
        if name in then.cases:
            found += [] if _has_passed(then, name) else [name]
        elif before.cases[name].status is Status.FAILED or not then.cases:
            found.append(name)
    broken_files = _broken_files(before)
    with_a_pass = {then.cases[name].file for name in then.named(Status.PASSED)}
    for name, case in then.cases.items():
        was_hidden = case.file in broken_files and name not in before.cases
        if was_hidden and (case.is_red or case.file not in with_a_pass):
            found.append(name)
    return found


def _lost(runs: Runs, then: Report) -> list[str]:
    now, before = _report_of(runs.current), _report_of(runs.baseline)
    lost = _no_longer_green(before, now)
    if runs.as_they_were and runs.as_they_were.report:
        # Those that cannot even be loaded as they were written count as broken.
        broken_files = _broken_files(then)
        hidden = _no_longer_green(before, then)
        lost += [name for name in hidden if before.cases[name].file not in broken_files]
        lost += _no_longer_green(then, now)
    return list(dict.fromkeys(lost))


def _no_longer_green(earlier: Report, later: Report) -> list[str]:
    """Those that are skipped or gone. One that fails is not among them."""
    skipped, gone = [], []
    for name in earlier.named(Status.PASSED):
        case = later.cases.get(name)
        if case is None:
            gone.append(name)
        elif case.status is Status.SKIPPED:
            skipped.append(name)
    if not gone:
        return skipped
    new = [name for name in later.named(Status.PASSED) if name not in earlier.cases]
    lacking = Counter(earlier.cases[name].function for name in gone)
    lacking.subtract(later.cases[name].function for name in new)
    return skipped + [name for name in gone if lacking[earlier.cases[name].function] > 0]


def _never_got_to_run(runs: Runs) -> bool:
    """Whether the old tests could not be built or loaded before, and still cannot."""
    before, then = runs.baseline, runs.as_they_were
    if before is None or then is None or not (before.was_asked and runs.edited):
        return False
    return not any((before.report, then.report, before.has_passed, then.has_passed))


def _fails_for_no_test(runs: Runs) -> bool:
    """Whether the command goes wrong with the old tests, in a way that names none of them."""
    then = runs.as_they_were
    if then is None:
        return False
    if then.problem or (then.report is None and has_run_a_test(runs.baseline)):
        return True
    if then.has_passed or then.lacks_coverage:  # the old tests cannot cover new code
        return False
    if then.report is None:
        return True
    if then.report.red():  # these are judged one by one
        return not then.ends_with_its_tests
    return has_run_a_test(then)


def _record(
    runs: Runs, broken: Sequence[str] = (), lost: Sequence[str] = (), still_red: Sequence[str] = ()
) -> TestsFields | None:
    now = runs.current.report
    if now is None:
        known = TestsFields(
            broken=list(broken), lost=list(lost), failing=list(still_red), edited=list(runs.edited)
        )
        return known if known != TestsFields() else None
    fixed, added = _fixed_and_added(runs, now)
    named_already = {*broken, *runs.flaky}
    red = dict.fromkeys([*now.red(), *still_red])
    return TestsFields(
        passed=len(now.named(Status.PASSED)),
        skipped=len(now.named(Status.SKIPPED)),
        fixed=fixed,
        added=added,
        broken=list(broken),
        lost=list(lost),
        failing=[name for name in red if name not in named_already],
        flaky=sorted(runs.flaky),
        edited=list(runs.edited),
    )


def _fixed_and_added(runs: Runs, now: Report) -> tuple[list[str], list[str]]:
    """A test is fixed only if it passes as it was written, too."""
    if runs.baseline is None:
        return [], []
    before, then = _report_of(runs.baseline), _report_of(runs.as_they_were or runs.current)
    could_not_run = runs.baseline.report is None and runs.had_tests and not runs.baseline.has_passed
    if could_not_run and not runs.baseline.is_direct:  # it hung, or a step before the tests failed
        return [], [name for name in now.cases if name not in then.cases]
    broken_files = _broken_files(before)
    # After a crash in one test, nothing is known of the tests that would have followed it.
    cut_short = {before.cases[name].file for name in before.named(Status.FAILED)} & broken_files
    fixed, added = [], []
    for name, case in now.cases.items():
        if name in before.cases:
            was_red = before.cases[name].is_red
        elif name not in then.cases or not (could_not_run or case.file in broken_files):
            added += [name] if case.status is not Status.BROKEN_FILE else []
            continue
        else:
            was_red = case.file not in cut_short
        if was_red and case.status is Status.PASSED and _has_passed(then, name):
            fixed.append(name)
    return fixed, added


def _why_not_green(report: Report, name: str) -> str:
    case = report.cases.get(name)
    if case is None:
        return "It did not run."
    return "It was skipped." if case.status is Status.SKIPPED else case.error


def _report_of(run: Run | None) -> Report:
    return run.report if run and run.report else _NO_TESTS


def _broken_files(report: Report) -> set[str]:
    return {report.cases[name].file for name in report.named(Status.BROKEN_FILE)}


def _only_lack_their_rows(names: list[str], runs: Runs, then: Report) -> bool:
    """Whether each is a case that is gone from a test which still passes with other parameters."""
    before = _report_of(runs.baseline)
    passing = {_in_its_file(then.cases[name]) for name in then.named(Status.PASSED)}
    gone = [name for name in names if name not in then.cases]
    return gone == names and all(_in_its_file(before.cases[name]) in passing for name in gone)


def _in_its_file(case: Case) -> tuple[str, str]:
    return case.file, case.function


def _is_red(report: Report, name: str) -> bool:
    return name in report.cases and report.cases[name].is_red


def _has_passed(report: Report, name: str) -> bool:
    return name in report.cases and report.cases[name].status is Status.PASSED
