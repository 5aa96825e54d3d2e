"""`for_each`: one part for each item, and then their changes merged in order.

The merge is made apart from the user's files, and reaches them only once every part, every
conflict, the `merged_check` and the approval have passed.
"""

import asyncio
from functools import partial

from driver.record.changes import Span
from driver.runs.answers import Answer
from driver.runs.history import StageJournal
from driver.stages import parts
from driver.stages.identity import digest
from driver.stages.kinds.group import MERGE_CONFLICT, Group, Part, end_of
from driver.stages.kinds.merged import CheckedMerge, Contribution, check_merged
from driver.stages.model import Stage, StageResult
from driver.stages.policy import End
from driver.stages.procedure import AskAllowance
from driver.stages.prompts import conflict_message
from driver.stages.workplaces.in_part import MergeOf
from driver.store.rows import WorkRow
from driver.workspace.merge import Merged, merge
from engines.request import ConfigError


class ForEach:
    """A `Procedure`."""

    turns_may_follow = False

    def __init__(self, group: Group) -> None:
        self._group, self._label = group, group.written.label
        self._helpers: list[Part] = []  # that resolved conflicts, or checked the merge

    async def run(self, journal: StageJournal, allowance: AskAllowance) -> End | None:
        group = self._group
        await group.look(journal)
        try:
            members = await asyncio.to_thread(self._parts)
        except ConfigError as error:  # an item lacks a key that the stage uses
            return End("blocked", "bad_reference", str(error))
        results = await self._run_all(members)
        end = end_of(results)
        if end:
            return end
        outputs = [each.text if each.output is None else each.output for each in results]
        answer = Answer("\n\n".join(each.text for each in results), outputs)
        row, arrival = WorkRow(label=self._label), None
        if group.writes:
            merged = await self._merge_and_check(journal, members, results, answer)
            if isinstance(merged, End):
                return merged
            arrival, row.note = merged.arrival, merged.note
            self._helpers += [merged.checker] if merged.checker else []
        names = [part.name for part in (*members, *self._helpers) if part.state.turns]
        row.name = digest([group.whole.earlier.answer, names])
        return await group.deliver(journal, arrival, row, answer)

    def _parts(self) -> list[Part]:
        group = self._group
        assert isinstance(group.written.for_each, list)
        pairs = zip(group.whole.parts, group.written.for_each, strict=True)
        return [
            group.part(label, partial(parts.as_a_part, label=label), item=item)
            for label, item in pairs
        ]

    async def _run_all(self, members: list[Part]) -> list[StageResult]:
        """One that fails stops no other, so that a rerun has only that one to do."""
        slots = asyncio.Semaphore(self._group.written.parallel)

        async def in_its_turn(part: Part) -> StageResult:
            async with slots:
                with self._group.sharing.member():
                    return await part.run()

        try:
            async with asyncio.TaskGroup() as tasks:
                running = [tasks.create_task(in_its_turn(part)) for part in members]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [task.result() for task in running]

    async def _merge_and_check(
        self, journal: StageJournal, members: list[Part], results: list[StageResult], answer: Answer
    ) -> CheckedMerge | End:
        group = self._group
        assert isinstance(group.written.for_each, list)
        tree, contributions = group.tree, []
        for number, (part, result) in enumerate(zip(members, results, strict=True), 1):
            change = await part.change()
            item = group.written.for_each[number - 1]
            contributions.append(Contribution(part.label, item, change.after))
            merged = await asyncio.to_thread(self._merge_one, tree, change, part.label)
            if not merged.conflicts:
                tree = merged.tree
                continue
            resolver = await asyncio.to_thread(self._resolver, number, merged, tree, change, result)
            self._helpers.append(resolver)
            resolved = await resolver.run()
            end = end_of([resolved])
            if end:
                cause = MERGE_CONFLICT if end.cause == "check_failed" else end.cause
                return End(end.outcome, cause, end.why, end.resets_at)
            tree = (await resolver.change()).after
        whole, approve = Span(group.tree, tree), group.written.approve
        return await check_merged(group, journal, whole, contributions, answer, approve=approve)

    def _merge_one(self, onto: str, change: Span, label: str) -> Merged:
        with self._group.trees() as trees:
            return merge(trees, onto, change, label)

    def _resolver(
        self, number: int, merged: Merged, onto: str, change: Span, result: StageResult
    ) -> Part:
        label = f"{self._label}.{parts.CONFLICT}{number}"
        assert isinstance(self._group.written.for_each, list)

        def shape(stage: Stage) -> Stage:
            message = conflict_message(stage.message, merged, result.changes)
            return parts.helper_of(stage, label, message)

        item, sides = self._group.written.for_each[number - 1], MergeOf(onto, change, merged)
        return self._group.part(label, shape, item=item, start=merged.tree, merge=sides)
