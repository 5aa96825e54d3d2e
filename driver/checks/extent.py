"""The checks on the change itself: `expect_changes`, `only_paths` and `max_changed_lines`."""

from pathspec import GitIgnoreSpec

from driver.checks.base import Submission
from driver.checks.finding import Finding
from driver.record.changes import Changes
from driver.stages.policy import ONLY_ASKED
from driver.words import some_of

_CLOSING_CHARS = 500


def findings(work: Submission) -> list[Finding]:
    """One for each of the three that the stage has. One that only reads is within any bound."""
    checks = {"expect_changes": _unchanged}
    if work.stage.writes:
        checks |= {"only_paths": _outside_its_paths, "max_changed_lines": _too_large}
    names = [name for name in checks if getattr(work.stage.stage, name)]
    changes = work.changes() if names else None
    if changes is None:
        why = "the stage's changes were not tracked; run it again with --fresh"
        return [Finding(name, "error", why) for name in names]
    return [Finding.of(name, checks[name](work, changes)) for name in names]


def _unchanged(work: Submission, changes: Changes) -> str:
    if changes.files:
        return ""
    if "?" in work.result.text[-_CLOSING_CHARS:] and not work.rung.questions:
        return ONLY_ASKED
    return "no file was changed"


def _outside_its_paths(work: Submission, changes: Changes) -> str:
    allowed = GitIgnoreSpec.from_lines(work.stage.stage.only_paths)
    outside = [file.path for file in changes.files if not allowed.match_file(file.path)]
    if not outside:
        return ""
    patterns = ", ".join(work.stage.stage.only_paths)
    return f"You may change only {patterns}. Put these back as they were: {some_of(outside)}"


def _too_large(work: Submission, changes: Changes) -> str:
    lines, most = changes.added + changes.removed, work.stage.stage.max_changed_lines or 0
    if changes.truncated:
        return f"The change has files too large to count, and may have only {most:,} lines."
    if lines > most:
        return (
            f"The change adds and removes {lines:,} lines. Make it smaller: the most is {most:,}."
        )
    return ""
