"""The checks on the change itself: `only_paths` and `max_changed_lines`."""

from pathspec import GitIgnoreSpec

from driver.checks.finding import Finding
from driver.record.changes import Changes
from driver.stages.model import Stage
from driver.stages.workplaces.base import some_of


def findings(stage: Stage, changes: Changes | None) -> list[Finding]:
    """One for each of the two that the stage has."""
    found = []
    for name, check in (("only_paths", _outside_its_paths), ("max_changed_lines", _too_large)):
        if getattr(stage, name) in (None, []):
            continue
        if changes is None:
            why = "the stage's changes were not tracked; run it again with --fresh"
            found.append(Finding(name, "error", why))
        else:
            problem = check(stage, changes)
            found.append(Finding(name, "fail" if problem else "pass", problem))
    return found


def _outside_its_paths(stage: Stage, changes: Changes) -> str:
    allowed = GitIgnoreSpec.from_lines(stage.only_paths)
    outside = [file.path for file in changes.files if not allowed.match_file(file.path)]
    if not outside:
        return ""
    patterns = ", ".join(stage.only_paths)
    return f"You may change only {patterns}. Put these back as they were: {some_of(outside)}"


def _too_large(stage: Stage, changes: Changes) -> str:
    lines, most = changes.added + changes.removed, stage.max_changed_lines or 0
    if changes.truncated:
        return f"The change has files too large to count, and may have only {most:,} lines."
    if lines > most:
        return (
            f"The change adds and removes {lines:,} lines. Make it smaller: the most is {most:,}."
        )
    return ""
