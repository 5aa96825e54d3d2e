"""The check that comes before a stage's own: is there any work, and can it be kept?

It covers `expect_files`, `expect_changes`, `only_paths` and `max_changed_lines` and, in a checkout,
that the work can be committed. A stage with no check at all must at least have an answer.
"""

from driver.checks import extent, files
from driver.checks.base import BaseCheck, Submission
from driver.checks.finding import Finding
from driver.process.blocking import finish_despite_cancellation
from driver.stages.policy import ONLY_ASKED

_CLOSING_CHARS = 500


class Expectations(BaseCheck):
    """Its finding is the first of those that apply that does not pass, or else the first."""

    def __init__(self, digest: str) -> None:
        self.digest = digest

    async def run(self, work: Submission, seconds_left: float) -> Finding:
        found = await finish_despite_cancellation(_findings, work)
        return next((each for each in found if each.verdict != "pass"), found[0])


def _findings(work: Submission) -> list[Finding]:
    stage, state = work.stage, work.journal.state
    found = []
    if stage.files:
        found.append(files.check_written(stage.files, stage.cwd, state))
    if stage.stage.expect_changes:
        found.append(_changed_something(work))
    if not found and not stage.checks:
        found.append(_has_an_answer(work))
    if stage.stage.bounds_its_change:
        writes = any(rung.access != "read" for rung in stage.rungs)
        found += extent.findings(stage.stage, work.changes()) if writes else []
        found = found or [_has_an_answer(work)]
    if stage.in_checkout:
        problem = None
        if work.rung.access != "read":
            problem = work.context.workplace.cannot_keep(state, work.result.text)
        found.append(Finding("commit", "fail" if problem else "pass", problem or ""))
    return found


def _changed_something(work: Submission) -> Finding:
    changes = work.changes()
    if changes is None:
        why = "the stage's changes were not tracked; run it again with --fresh"
        return Finding("expect_changes", "error", why)
    if changes.files:
        return Finding("expect_changes", "pass")
    if "?" in work.result.text[-_CLOSING_CHARS:] and not work.rung.questions:
        return Finding("expect_changes", "fail", ONLY_ASKED)
    return Finding("expect_changes", "fail", "no file was changed")


def _has_an_answer(work: Submission) -> Finding:
    if work.journal.state.work:  # a command need not print anything
        return Finding("answer", "pass")
    if work.rung.output_schema:  # the turn itself has held the answer to it
        return Finding("output_schema", "pass")
    if work.result.text.strip() or work.result.output is not None:
        return Finding("answer", "pass")
    return Finding("answer", "fail", "the answer was empty")
