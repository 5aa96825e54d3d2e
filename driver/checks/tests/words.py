"""What is said of a comparison: to the agent in a repair, and to the person who must decide."""

import textwrap

from driver.checks.tests.comparison import Comparison, Outcome, Terms
from driver.words import first_of, some_of

_MOST_NAMED = 20
_MOST_WITH_ERRORS = 5
_DIFF_LINES = 40
_DIFF_WIDTH = 200
_LEAVE_THEM_ALONE = (
    "Put the code right. Do not delete, skip or weaken a test that was there before, and do not "
    "change its data or the test runner's settings: the old tests are run again as they were "
    "written. You may add tests."
)
_IF_THE_TEST_IS_WRONG = (
    "If an old test is itself wrong, keep your edit and say why. A person will then decide."
)
NOTHING_FIXED = (
    "No test fails on the old code and passes on the new, so nothing shows that the fault is "
    "fixed. Add a test that does."
)


def for_the_agent(command: str, found: Comparison, terms: Terms) -> str:
    """Why the check failed. Empty where the command's own output says all that is known."""
    parts = []
    if found.outcome is Outcome.EDITS_A_RED_TEST:
        parts.append(f"`{command}` passes only because the tests or their data were changed.")
        parts.append(_edited(found))
        parts.append(_listed("As they were written, these still do not pass:", found.errors))
        parts.append(f"Undo those edits. {_LEAVE_THEM_ALONE} {_IF_THE_TEST_IS_WRONG}")
    elif found.fault or found.errors:
        parts.append(f"`{command}` {found.fault}." if found.fault else "")
        count = len(found.errors)
        head = "1 test does not pass:" if count == 1 else f"{count:,} tests do not pass:"
        parts.append(_listed(head, found.errors))
        parts.append("" if terms.allow_test_edits else _LEAVE_THEM_ALONE)
    return "\n".join(filter(None, parts))


def for_a_person(command: str, found: Comparison) -> str:
    """Why a change whose check passes waits for approval."""
    lost = dict.fromkeys(found.tests.lost if found.tests else (), "")
    parts = [
        _listed("These tests passed before, and now fail as they were written:", found.errors),
        _listed("These old tests are now gone or skipped:", lost),
    ]
    if not any(parts):
        parts = [f"`{command}` passes, but not with the tests as they were."]
    return "\n".join(filter(None, [*parts, _edited(found)]))


def start_of_a_diff(diff: str) -> str:
    """As much of it as fits among the other reasons."""
    lines = [line for line in diff.splitlines() if not line.startswith(("diff --git ", "index "))]
    shown = [f"    {line[:_DIFF_WIDTH]}" for line in lines[:_DIFF_LINES]]
    others = len(lines) - _DIFF_LINES
    return "\n".join([*shown, *([f"    and {others:,} more lines"] if others > 0 else [])])


def _edited(found: Comparison) -> str:
    paths = found.tests.edited if found.tests else []
    return f"Tests were edited in: {some_of(paths, _MOST_NAMED)}" if paths else ""


def _listed(head: str, errors: dict[str, str]) -> str:
    if not errors:
        return ""
    lines = [head]
    for number, name in enumerate(first_of(list(errors), _MOST_NAMED)):
        lines.append(f"- {name}")
        if errors.get(name) and number < _MOST_WITH_ERRORS:
            lines.append(textwrap.indent(errors[name], "    "))
    return "\n".join(lines)
