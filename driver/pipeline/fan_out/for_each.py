"""`for_each`: one part for each item, and then their changes merged in order.

The merge is made apart from the user's files, and reaches them only once every part, every
conflict, the `merged_check` and the approval have passed.
"""

import asyncio
from functools import partial

from driver.errors import ConfigError
from driver.pipeline.fan_out.group import MERGE_CONFLICT, Group, Part, end_of
from driver.process.blocking import finish_despite_cancellation
from driver.record.changes import Span
from driver.stages import parts
from driver.stages.answers import Answer
from driver.stages.identity import digest
from driver.stages.journal import StageJournal
from driver.stages.model import Stage, StageResult
from driver.stages.policy import End
from driver.stages.procedure import AskAllowance, record_work
from driver.stages.prompts import conflict_message, merged_message
from driver.stages.work.in_part import MergeOf
from driver.store.folder import RunFolder
from driver.store.rows import WorkRow
from driver.workspace.merge import Merged, merge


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
        row, change = WorkRow(label=self._label), None
        if group.writes:
            tree = await self._merge(members, results)
            if isinstance(tree, str):
                tree = await self._check_the_merge(tree, answer, row)
            if isinstance(tree, End):
                return tree
            change = Span(group.tree, tree)
        names = [part.name for part in (*members, *self._helpers) if part.state.turns]
        row.name = digest([group.whole.earlier.answer, names])
        return await group.deliver(journal, change, row, answer)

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

    async def _merge(self, members: list[Part], results: list[StageResult]) -> str | End:
        tree = self._group.tree
        for number, (part, result) in enumerate(zip(members, results, strict=True), 1):
            change = await part.change()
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
        return tree

    def _merge_one(self, onto: str, change: Span, label: str) -> Merged:
        with self._group.trees() as trees:
            return merge(trees, onto, change, label)

    def _resolver(
        self, number: int, merged: Merged, onto: str, change: Span, result: StageResult
    ) -> Part:
        label = f"{self._label}.{parts.CONFLICT}{number}"
        assert isinstance(self._group.written.for_each, list)

        def shape(stage: Stage) -> Stage:
            message = conflict_message(stage.message, merged.conflicts, result.changes)
            return parts.helper_of(stage, label, message)

        item, sides = self._group.written.for_each[number - 1], MergeOf(onto, change)
        return self._group.part(label, shape, item=item, start=merged.tree, merge=sides)

    async def _check_the_merge(self, tree: str, answer: Answer, row: WorkRow) -> str | End:
        """Gives the tree as it is after any repair."""
        group, label = self._group, f"{self._label}.{parts.MERGE}"
        if not group.written.merged_check and not group.written.approve:
            return tree

        def shape(stage: Stage) -> Stage:
            helper = parts.helper_of(stage, label, merged_message(stage.message))
            # Its first turn is a repair already, though there is no session to resume.
            effort = {"attempts": min(stage.repairs, 1), "repairs": max(stage.repairs - 1, 0)}
            rungs = {"fallback": helper.fallback if stage.repairs else []}
            checks = {"check": stage.merged_check, "approve": stage.approve}
            return helper.model_copy(update=effort | rungs | checks)

        whole_change = Span(group.tree, tree)
        given = _AlreadyDone(group.context.folder, answer, whole_change)
        make = partial(group.part, label, shape, start=tree, builds_on=answer, procedure=given)
        checker = await asyncio.to_thread(make, merge=MergeOf(group.tree, whole_change))
        self._helpers.append(checker)
        result = await checker.run()
        row.note = result.note
        return end_of([result]) or (await checker.change()).after


class _AlreadyDone:
    """A `Procedure` for the part that checks the merge, which starts from the merged tree."""

    turns_may_follow = True

    def __init__(self, folder: RunFolder, answer: Answer, change: Span) -> None:
        self._folder, self._answer, self._change = folder, answer, change

    async def run(self, journal: StageJournal, allowance: AskAllowance) -> End | None:
        row = WorkRow(label=journal.label, ok=True, span=self._change)
        await finish_despite_cancellation(record_work, journal, self._folder, row, self._answer)
        return None
