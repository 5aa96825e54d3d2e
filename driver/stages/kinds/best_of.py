"""`best_of`: several candidates do the same task, and one's work is kept.

The choice is journalled as soon as it is made, so that neither a crash nor a repair that a person
asks for can change it.
"""

import asyncio
from functools import partial

from driver.checks.judge import reading_stage
from driver.pipeline.references import NO_ITEM
from driver.runs.answers import Answer
from driver.runs.history import StageJournal
from driver.stages import parts
from driver.stages.identity import digest
from driver.stages.kinds.group import Group, Part, end_of
from driver.stages.kinds.merged import Contribution, check_merged
from driver.stages.model import Stage, StageResult, rungs_of
from driver.stages.policy import CHECK_ERROR, End
from driver.stages.procedure import AskAllowance
from driver.stages.prompts import choice_message, choice_schema
from driver.store.rows import BeginRow, WorkRow
from engines.events import FailKind

ANOTHER_WON = "another_won"


class BestOf:
    """A `Procedure`."""

    turns_may_follow = False

    def __init__(self, group: Group) -> None:
        self._group, self._label = group, group.written.label
        self._labels = group.whole.parts

    async def run(self, journal: StageJournal, allowance: AskAllowance) -> End | None:
        group = self._group
        await group.look(journal)
        candidates = [await asyncio.to_thread(self._candidate, label) for label in self._labels]
        chosen = journal.state.begun.chosen if journal.state.begun else None
        if chosen not in self._labels:
            choice = await (self._judged if group.written.choose else self._first)(candidates)
            if isinstance(choice, End):
                return choice
            chosen = choice
            await journal.write(BeginRow(label=self._label, chosen=chosen))
        assert chosen
        for loser in (each for each in candidates if each.label != chosen):
            await loser.runner.give_up(End("not_run", ANOTHER_WON, f"{chosen} won"))
            await loser.free()
        winner = await asyncio.to_thread(self._candidate, chosen, group.written.approve)
        result = await winner.run()
        return end_of([result]) or await self._keep(journal, winner, result)

    def _candidate(self, label: str, approve: bool = False) -> Part:
        def shape(stage: Stage) -> Stage:
            candidate = parts.candidates_of(stage)[self._labels.index(label)]
            return candidate.model_copy(update={"approve": approve})

        return self._group.part(label, shape)

    async def _first(self, candidates: list[Part]) -> str | End:
        """One that passed in an earlier run is looked at before any other is paid for."""
        passed_before = [each for each in candidates if each.state.accepted]
        for candidate in sorted(passed_before, key=_passed_at):
            if await candidate.runner.would_be_kept():
                return candidate.label
        results = await self._run_all(candidates, until_one_passes=True)
        passed = [each for each in candidates if each.label in _passed_in(results)]
        return min(passed, key=_passed_at).label if passed else _end_of_all(results)

    async def _judged(self, candidates: list[Part]) -> str | End:
        results = await self._run_all(candidates, until_one_passes=False)
        passed = [result for result in results if result.outcome == "passed"]
        if len(passed) < 2:
            return passed[0].label if passed else _end_of_all(results)
        label, stage = f"{self._label}.{parts.CHOICE}", self._group.written

        def shape(written: Stage) -> Stage:
            message = choice_message(str(stage.choose), written.message, passed)
            asked = {
                "label": label,
                "message": message,
                "output_schema": choice_schema(len(passed)),
            }
            return reading_stage(written, rungs_of(written)[0], asked)

        names = [each.name for each in candidates if each.label in _passed_in(passed)]
        make = partial(self._group.part, label, shape, builds_on=names, in_place=True)
        verdict = await (await asyncio.to_thread(make)).run()
        if verdict.outcome == "passed":
            return passed[int(verdict.output["best"]) - 1].label
        if verdict.outcome in ("parked", "not_run") or verdict.cause == FailKind.LIMIT_REACHED:
            return _end_of_all([verdict])
        why = f"the judge chose no candidate: {verdict.cause}: {verdict.detail}"
        return End("blocked", CHECK_ERROR, why)

    async def _run_all(
        self, candidates: list[Part], *, until_one_passes: bool
    ) -> list[StageResult]:
        """The results of those that ended, in the order of the candidates."""
        slots = asyncio.Semaphore(self._group.written.parallel)
        running: list[asyncio.Task[StageResult]] = []

        async def in_its_turn(candidate: Part) -> StageResult:
            async with slots:
                with self._group.sharing.member():
                    result = await candidate.run()
                if until_one_passes and result.outcome == "passed":
                    for other in set(running) - {asyncio.current_task()}:
                        other.cancel()
                return result

        try:
            async with asyncio.TaskGroup() as tasks:
                running += [tasks.create_task(in_its_turn(each)) for each in candidates]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [task.result() for task in running if not task.cancelled()]

    async def _keep(self, journal: StageJournal, winner: Part, result: StageResult) -> End | None:
        group = self._group
        row = WorkRow(label=self._label, chosen=winner.label, note=result.note)
        row.engine, row.session_ref, row.stream = result.engine, result.session_ref, result.stream
        row.name = digest([group.whole.earlier.answer, winner.name])
        answer, arrival = Answer(result.text, result.output), None
        if group.writes:
            change = await winner.change()
            own = [Contribution(winner.label, NO_ITEM, change.after)]
            # The person approved the winner's files, and not an edit of the whole's since then.
            ask_again = group.written.approve and group.tree != change.before
            merged = await check_merged(group, journal, change, own, answer, approve=ask_again)
            if isinstance(merged, End):
                return merged
            arrival, row.note = merged.arrival, merged.note or row.note
            if merged.checker and merged.checker.state.turns:
                row.name = digest([row.name, merged.checker.name])
        return await group.deliver(journal, arrival, row, answer)


def _passed_at(candidate: Part) -> float:
    return candidate.state.accepted.at if candidate.state.accepted else 0.0


def _passed_in(results: list[StageResult]) -> set[str]:
    return {result.label for result in results if result.outcome == "passed"}


def _end_of_all(results: list[StageResult]) -> End:
    end = end_of(results)
    assert end
    return end
