"""Giving a command check its verdict from all its runs, and not from its exit code alone.

The runs are made only as they are needed. A change that touches no test costs the baseline and the
check itself. One that does costs a third run, and `must_fix` may cost a fourth. A command that
gives no report has no baseline.
"""

import os
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from driver.checks.finding import Finding
from driver.checks.tests import words
from driver.checks.tests.asking import Run
from driver.checks.tests.comparison import (
    Outcome,
    Runs,
    Terms,
    compare,
    need_the_new_code,
    newly_red,
)
from driver.checks.tests.other_trees import OtherTrees, OutOfTime
from driver.checks.tests.report import Status
from driver.checks.tests.survey import Commands, Survey, commands_of, diff_of, survey
from driver.process.blocking import finish_despite_cancellation
from driver.record.tests import TestsFields
from driver.runs.history import StageJournal
from driver.stages.context import RunContext
from driver.stages.prepared import PlannedCheck, PreparedStage
from driver.stages.workplaces.base import Tree
from driver.store.rows import BaselineRow, Proof
from driver.workspace.site import why_not_mounted

_MOST_FILES_IN_A_DIFF = 100
_NOT_TRACKED = (
    "the stage's changes were not tracked, so its tests cannot be compared with the old ones; run "
    "it again with --fresh"
)


class _Trees(NamedTuple):
    old: Tree
    new: Tree
    survey: Survey


class TestGuard:
    """For one pass through a stage's checks. Close it after use."""

    def __init__(self, stage: PreparedStage, journal: StageJournal, context: RunContext) -> None:
        self._stage, self._journal, self._context = stage, journal, context
        self._terms = Terms(stage.stage.allow_failing, stage.stage.allow_test_edits)
        self._others = OtherTrees(stage, journal, context)
        self._only_reads = all(rung.access == "read" for rung in stage.rungs)
        self._commands: Commands | None = None
        self._baselines: dict[str, Run] = {}
        self._survey: Survey | None = None
        self._test_files: set[str] = set()  # in which the checks have found tests in the work

    async def aclose(self) -> None:
        """Removes the folders that it made."""
        await self._others.aclose()

    async def take_baselines(self, seconds_left: float) -> str | None:
        """Call it before a round's first turn. Returns why the old code could not be checked."""
        if self._only_reads or not any(check.may_give_a_report for check in self._stage.checks):
            return None
        began = time.monotonic()
        self._others.allow(seconds_left)
        try:
            commands = await self._look()
            if commands is None or not commands.with_reports:
                return None
            await self._load_baselines(commands, is_first=True)
        except OutOfTime:
            pass  # as the stage's budget will say
        except OSError as error:
            return f"the checks could not be run on the code as it was: {error}"
        wall_s = round(time.monotonic() - began, 3)
        await self._journal.write(BaselineRow(label=self._journal.label, wall_s=wall_s))
        return None

    async def check(
        self, digest: str, run_it: Callable[[], Awaitable[Finding]], seconds_left: float
    ) -> Finding:
        """`run_it` runs the check on the work itself."""
        planned = next(check for check in self._stage.checks if check.digest == digest)
        accepted = self._journal.state.accepted
        has_passed_before = bool(accepted and digest in (accepted.checks or ()))
        if has_passed_before and not self._terms.allow_failing:
            return await run_it()  # others may have built on the work, and what it proved stands
        self._others.allow(seconds_left)
        commands = self._commands or await self._look()  # before the check can change a file
        found = await run_it()
        if found.run is None:  # it could not run, or did not end
            return found
        try:
            if has_passed_before:
                return await self._excuse_old_failures(planned, commands, found, found.run)
            return await self._judge(planned, commands, found, found.run)
        except OutOfTime:
            return Finding(found.name, "fail", timed_out=True)
        except OSError as error:
            return Finding(found.name, "error", f"the old tests could not be run: {error}")

    async def _judge(
        self, planned: PlannedCheck, commands: Commands | None, found: Finding, current: Run
    ) -> Finding:
        has_baseline, must_fix = self._journal.state.has_baseline, self._stage.stage.must_fix
        is_unchanged = commands and commands.compared.span.before == commands.compared.span.after
        if self._only_reads or (is_unchanged and not has_baseline):
            found = self._finding(found, Runs(current, baseline=current))
            return self._with_must_fix(planned, found, shows_a_fix=False)
        if commands is None:
            is_needed = must_fix or (has_baseline and not self._journal.state.accepted)
            if is_needed and found.verdict == "pass":
                return Finding(found.name, "error", _NOT_TRACKED)
            return self._finding(found, Runs(current))
        if planned not in commands.guarded or not (current.has_passed or current.was_asked):
            return self._with_must_fix(planned, found, shows_a_fix=False)

        await self._load_baselines(commands, is_first=False)
        trees = await self._trees_of(commands, current)
        found = self._finding(found, await self._all_runs(planned, current, trees))
        if found.proof and found.proof.doubt:
            found = found._replace(proof=await self._with_the_diff(found.proof, commands))
        if must_fix and found.verdict == "pass":
            return await self._look_for_a_fix(planned, found, current, trees)
        return found

    async def _all_runs(self, planned: PlannedCheck, current: Run, trees: _Trees) -> Runs:
        """The tests as they were run only once the current ones pass."""
        baseline, as_they_were = self._baselines.get(planned.digest), trees.survey.as_they_were
        runs = Runs(current, baseline, None, trees.survey.edited, trees.survey.had_tests)
        runs = await self._with_flaky_tests(planned, runs, trees, trees.new)
        if as_they_were is None or compare(runs, self._terms).current_fails:
            return runs
        then = await self._others.run(planned, as_they_were, "with the tests as they were")
        runs = runs._replace(as_they_were=then)
        return await self._with_flaky_tests(planned, runs, trees, as_they_were)

    async def _excuse_old_failures(
        self, planned: PlannedCheck, commands: Commands | None, found: Finding, current: Run
    ) -> Finding:
        """For a check with `allow_failing` that has passed before, and is only run again."""
        if found.verdict == "pass" or commands is None:
            return found
        await self._load_baselines(commands, is_first=False)
        runs = Runs(current, self._baselines.get(planned.digest))
        return found if compare(runs, self._terms).current_fails else Finding(found.name, "pass")

    async def _with_flaky_tests(
        self, planned: PlannedCheck, runs: Runs, trees: _Trees, tree: Tree
    ) -> Runs:
        """A test that broke on `tree` is flaky if it then fails on the old code and passes there.

        No run is spent where excusing them all would not help.
        """
        run = runs.as_they_were or runs.current
        broken = set(newly_red(runs.baseline, run)).difference(runs.flaky)
        excused = runs._replace(flaky=broken.union(runs.flaky))
        # A copy that is not mounted can lead back to the new code, through an installed package.
        is_sound = self._stage.in_checkout or why_not_mounted(self._context.workspace) is None
        if not broken or not is_sound:
            return runs
        now, at_best = compare(runs, self._terms), compare(excused, self._terms)
        if (now.outcome, now.current_fails) == (at_best.outcome, at_best.current_fails):
            return runs
        on_old = await self._others.run(planned, trees.old, "again, on the old code", again=True)
        if on_old.report is None or not broken.issubset(on_old.report.red()):
            return runs
        on_new = await self._others.run(planned, tree, "again, on the new code", again=True)
        if on_new.report is None or not broken.issubset(on_new.report.named(Status.PASSED)):
            return runs
        return excused

    async def _with_the_diff(self, proof: Proof, commands: Commands) -> Proof:
        """That of the files which hold the tests in doubt, or else of all that were edited."""
        tests = proof.tests or TestsFields()
        names = "\n".join([*tests.broken, *tests.lost])
        edited = tests.edited[:_MOST_FILES_IN_A_DIFF]
        paths = [path for path in edited if os.path.basename(path) in names] or edited
        diff = await finish_despite_cancellation(diff_of, paths, commands, self._context)
        shown = words.start_of_a_diff(self._stage.secrets.mask(diff))
        return replace(proof, doubt=f"{proof.doubt}\n{shown}".rstrip())

    async def _look_for_a_fix(
        self, planned: PlannedCheck, found: Finding, current: Run, trees: _Trees
    ) -> Finding:
        proof = found.proof or Proof()
        shows_a_fix = bool(proof.tests and proof.tests.fixed)
        if shows_a_fix or self._has_shown_a_fix():
            return self._with_must_fix(planned, found, shows_a_fix=shows_a_fix)
        mixed = trees.survey.with_new_tests
        if current.report is None:
            tree = mixed or trees.old
            on_old = await self._others.run(planned, tree, "on the old code")
            return self._with_must_fix(planned, found, shows_a_fix=not on_old.has_passed)
        fixed = []
        if mixed:
            on_old = await self._others.run(planned, mixed, "with the new tests on the old code")
            fixed = need_the_new_code(current, on_old, proof.tests.added if proof.tests else [])
        tests = replace(
            proof.tests or TestsFields(), fixed=list(map(self._stage.secrets.mask, fixed))
        )
        found = found._replace(proof=replace(proof, tests=tests))
        return self._with_must_fix(planned, found, shows_a_fix=bool(fixed))

    def _with_must_fix(
        self, planned: PlannedCheck, found: Finding, *, shows_a_fix: bool
    ) -> Finding:
        """One check that shows a fix is enough, so only the last can fail for want of one."""
        if not self._stage.stage.must_fix or found.verdict != "pass":
            return found
        proof = replace(found.proof or Proof(), shows_a_fix=shows_a_fix)
        is_last = planned is [check for check in self._stage.checks if check.is_guarded][-1]
        if is_last and not (shows_a_fix or self._has_shown_a_fix()):
            return Finding(found.name, "fail", words.NOTHING_FIXED, proof=proof)
        return found._replace(proof=proof)

    def _has_shown_a_fix(self) -> bool:
        return any(map(self._journal.state.has_shown_a_fix, self._stage.all_checks))

    def _finding(self, found: Finding, runs: Runs) -> Finding:
        mask, comparison = self._stage.secrets.mask, compare(runs, self._terms)
        proof = Proof(tests=comparison.tests and _masked(comparison.tests, mask))
        if comparison.outcome is Outcome.NEEDS_A_PERSON:
            proof = replace(proof, doubt=mask(words.for_a_person(found.name, comparison)))
        if comparison.outcome in (Outcome.PASSED, Outcome.NEEDS_A_PERSON):
            return found._replace(verdict="pass", detail="", proof=proof)
        said = words.for_the_agent(found.name, comparison, self._terms)
        if comparison.outcome is Outcome.EDITS_A_RED_TEST:  # the output would show only passes
            return Finding(found.name, "fail", said, proof=replace(proof, edits_a_red_test=True))
        if comparison.current_fails and not self._terms.allow_failing:
            if_allowed = compare(runs, self._terms._replace(allow_failing=True))
            proof = replace(proof, was_failing=not if_allowed.current_fails)
        # Where the command itself passed, its output would only hide the reason.
        output = found.detail if comparison.current_fails else ""
        detail = "\n\n".join(filter(None, [said, output]))
        return found._replace(verdict="fail", detail=detail, proof=proof)

    async def _look(self) -> Commands | None:
        args = (self._stage, self._journal, self._context)
        try:
            self._commands = await finish_despite_cancellation(commands_of, *args)
        except OSError:
            # Work that passed long ago may have lost its trees, and is then checked as it is.
            if self._journal.state.accepted is None:
                raise
        return self._commands

    async def _load_baselines(self, commands: Commands, *, is_first: bool) -> None:
        old = Tree(commands.compared.span.before)
        for check in commands.with_reports:
            if check.digest not in self._baselines:
                run = await self._others.baseline(check, old, is_first=is_first)
                self._baselines[check.digest] = run

    async def _trees_of(self, commands: Commands, current: Run) -> _Trees:
        """The survey is made again where this run has found tests in more files."""
        test_files = current.report.test_files if current.report else set()
        if self._survey is None or not test_files <= self._test_files:
            self._test_files |= test_files
            args = (self._stage, self._journal, self._context, commands, self._test_files)
            baselines = list(self._baselines.values())
            self._survey = await finish_despite_cancellation(survey, *args, baselines)
        span = commands.compared.span
        return _Trees(Tree(span.before), Tree(span.after), self._survey)


def _masked(tests: TestsFields, mask: Callable[[str], str]) -> TestsFields:
    """A test's parameters are in its name, and one may be a secret."""
    fields = msgspec.structs.asdict(tests)
    lists = {name: list(map(mask, each)) for name, each in fields.items() if isinstance(each, list)}
    return replace(tests, **lists)
