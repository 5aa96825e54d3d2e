"""`best_of`: several candidates do the same task, and one's work is kept.

The choice is journalled as soon as it is made, so that neither a crash nor a repair that a person
asks for can change it.
"""

from functools import partial

from driver.checks.judge import end_while_judging, reading_stage
from driver.process.blocking import in_a_thread
from driver.runs.answers import Answer
from driver.runs.history import StageJournal
from driver.runs.labels import CANDIDATE, CHOICE
from driver.runs.ledger import AskAllowance
from driver.runs.results import StageResult
from driver.stages.context import RunContext
from driver.stages.group import Group, Part, StageWithParts, as_a_part, end_of
from driver.stages.identity import Digester, Task, digest
from driver.stages.kinds.base import NO_ITEM, BuildStage
from driver.stages.merge_check import Contribution, check_merged
from driver.stages.model import Stage, inherit, request_fields, rungs_of
from driver.stages.policy import CHECK_ERROR, End
from driver.stages.prepared import PreparedStage
from driver.stages.procedure import Procedure
from driver.stages.prompts import choice_message, choice_schema
from driver.store.rows import BeginRow, WorkRow
from driver.userfiles import build as build_model
from engines.request import TurnRequest

ANOTHER_WON = "another_won"


class BestOfStage(StageWithParts):
    """Its answer is the winner's."""

    key = "best_of"

    def candidates(self) -> list[Stage]:
        """Each as the plain stage that it is run as."""
        found = []
        for label, table in zip(self.part_labels(), self.stage.best_of, strict=True):
            fields = inherit(request_fields(self.stage), table)
            request = build_model(TurnRequest, fields, f"stage {label!r}")
            update = request_fields(request) | {"label": label}
            found.append(as_a_part(self.stage, label).model_copy(update=update))
        return found

    def rungs(self) -> list[TurnRequest]:
        return [rung for candidate in self.candidates() for rung in rungs_of(candidate)]

    def turns(self) -> list[TurnRequest]:
        choice = [_choosing_stage(self.stage, [])] if self.stage.choose else []
        return [*super().turns(), *choice]

    def task(self, earlier: str, digester: Digester) -> Task:
        task = super().task(earlier, digester)
        for number, candidate in enumerate(self.candidates(), 1):
            for name, digests in digester.task_of(rungs_of(candidate), "").items():
                task[f"best_of {number}: {name}"] = digests
        return task

    def part_labels(self) -> list[str]:
        numbers = range(1, len(self.stage.best_of) + 1)
        return [f"{self.stage.label}.{CANDIDATE}{number}" for number in numbers]

    def parts_in_words(self) -> str:
        engines = ", ".join(candidate.engine for candidate in self.candidates())
        return f"the {'best' if self.stage.choose else 'first to pass'} of {engines}"

    def procedure(self, stage: PreparedStage, context: RunContext, build: BuildStage) -> Procedure:
        return _RunAndChoose(self, stage, context, build)


class _RunAndChoose(Group):
    async def run(self, journal: StageJournal, allowance: AskAllowance) -> End | None:
        await self.look()
        candidates = [await in_a_thread(self._candidate, label) for label in self.whole.parts]
        chosen = journal.state.begun.chosen if journal.state.begun else None
        if chosen not in self.whole.parts:
            choice = await (self._judged if self.written.choose else self._first)(candidates)
            if isinstance(choice, End):
                return choice
            chosen = choice
            await journal.write(BeginRow(label=self.label, chosen=chosen))
        assert chosen
        for loser in (each for each in candidates if each.label != chosen):
            await loser.runner.give_up(End("not_run", ANOTHER_WON, f"{chosen} won"))
            await loser.free()
        winner = await in_a_thread(self._candidate, chosen, self.written.approve)
        result = await winner.run()
        return end_of([result]) or await self._keep(winner, result)

    def _candidate(self, label: str, approve: bool = False) -> Part:
        def shape(stage: Stage) -> Stage:
            candidate = BestOfStage(stage).candidates()[self.whole.parts.index(label)]
            return candidate.model_copy(update={"approve": approve})

        return self.part(label, shape)

    async def _first(self, candidates: list[Part]) -> str | End:
        """One that passed in an earlier run is looked at before any other is paid for."""
        passed_before = [each for each in candidates if each.state.accepted]
        for candidate in sorted(passed_before, key=_passed_at):
            if await candidate.runner.would_be_kept():
                return candidate.label
        results = await self.run_all(candidates, until_one_passes=True)
        passed = [each for each in candidates if each.label in _passed_in(results)]
        return min(passed, key=_passed_at).label if passed else _end_of_all(results)

    async def _judged(self, candidates: list[Part]) -> str | End:
        results = await self.run_all(candidates)
        passed = [result for result in results if result.outcome == "passed"]
        if len(passed) < 2:
            return passed[0].label if passed else _end_of_all(results)
        label, shape = f"{self.label}.{CHOICE}", partial(_choosing_stage, passed=passed)
        names = [each.name for each in candidates if each.label in _passed_in(passed)]
        make = partial(self.part, label, shape, builds_on=names, in_place=True)
        verdict = await (await in_a_thread(make)).run()
        if verdict.outcome == "passed":
            return passed[int(verdict.output["best"]) - 1].label
        if end_while_judging(verdict):
            return _end_of_all([verdict])
        why = f"the judge chose no candidate: {verdict.cause}: {verdict.detail}"
        return End("blocked", CHECK_ERROR, why)

    async def _keep(self, winner: Part, result: StageResult) -> End | None:
        row = WorkRow(label=self.label, chosen=winner.label)
        row.engine, row.session_ref, row.stream = result.engine, result.session_ref, result.stream
        row.tests = result.tests.fields() if result.tests else None
        answer, arrival = Answer(result.text, result.output), None
        if self.whole.writes:
            change = await winner.change()
            own = [Contribution(winner.label, NO_ITEM, change.after)]
            # The person approved the winner's files, and not an edit of the whole's since then.
            ask_again = self.written.approve and self.tree != change.before
            cure = "Put them back, or run it with --fresh"
            merged = await check_merged(
                self, row, change, own, answer, approve=ask_again, cure=cure
            )
            if isinstance(merged, End):
                return merged
            arrival = merged
        row.note = row.note or result.note
        row.name = digest([self.whole.earlier, winner.name])
        for checker in (each for each in self.helpers if each.state.turns):
            row.name = digest([row.name, checker.name])
        return await self.deliver(arrival, row, answer)


def _choosing_stage(stage: Stage, passed: list[StageResult]) -> Stage:
    """The judge that picks among them. With none, it stands in for one that is to be validated."""
    asked = {
        "label": f"{stage.label}.{CHOICE}",
        "message": choice_message(str(stage.choose), stage.message, passed),
        "output_schema": choice_schema(len(passed or stage.best_of)),
    }
    return reading_stage(stage, rungs_of(stage)[0], asked)


def _passed_at(candidate: Part) -> float:
    return candidate.state.accepted.at if candidate.state.accepted else 0.0


def _passed_in(results: list[StageResult]) -> set[str]:
    return {result.label for result in results if result.outcome == "passed"}


def _end_of_all(results: list[StageResult]) -> End:
    end = end_of(results)
    assert end
    return end
