"""The check that comes before a stage's own: is there any work, and can it be kept?

It covers `expect_files`, `expect_changes`, `only_paths` and `max_changed_lines` and, in a checkout,
that the work can be committed. A stage with no check at all must at least have an answer.
"""

from driver.checks import extent, files
from driver.checks.base import BaseCheck, Submission
from driver.checks.finding import Finding


class Expectations(BaseCheck):
    """Its finding is the first of those that apply that does not pass, or else the first."""

    def __init__(self, digest: str) -> None:
        self.digest = digest

    def look(self, work: Submission) -> Finding:
        found = _findings(work)
        return next((each for each in found if each.verdict != "pass"), found[0])


def _findings(work: Submission) -> list[Finding]:
    stage, state = work.stage, work.journal.state
    found = []
    if stage.files:
        found.append(files.check_written(stage.files, stage.cwd, state))
    if not (found or stage.stage.expect_changes or stage.checks):
        found.append(_has_an_answer(work))
    found += extent.findings(work)
    if not found and stage.stage.bounds_its_change:
        found.append(_has_an_answer(work))
    if stage.in_checkout:
        problem = None
        if work.rung.access != "read":
            problem = work.context.workplace.cannot_keep(state, work.result.text)
        found.append(Finding.of("commit", problem))
    return found


def _has_an_answer(work: Submission) -> Finding:
    if work.journal.state.work:  # a command need not print anything
        return Finding("answer", "pass")
    if work.rung.output_schema:  # the turn itself has held the answer to it
        return Finding("output_schema", "pass")
    if work.result.text.strip() or work.result.output is not None:
        return Finding("answer", "pass")
    return Finding("answer", "fail", "the answer was empty")
