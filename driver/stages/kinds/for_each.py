"""`for_each`: one part for each item, and then their changes merged in order.

The merge is made apart from the user's files, and reaches them only once every part, every
conflict, the `merged_check` and the approval have passed.
"""

from collections.abc import Mapping
from functools import partial

from driver.process.blocking import in_a_thread
from driver.record.changes import Span
from driver.record.tests import of_several_stages
from driver.runs.answers import Answer
from driver.runs.history import StageJournal
from driver.runs.labels import CONFLICT, PART
from driver.runs.ledger import AskAllowance
from driver.runs.results import StageResult
from driver.stages.context import RunContext
from driver.stages.group import (
    MERGE_CONFLICT,
    Group,
    Part,
    StageWithParts,
    as_a_part,
    end_of,
    helper_of,
)
from driver.stages.identity import Digester, digest
from driver.stages.kinds.base import BuildStage
from driver.stages.merge_check import Contribution, check_merged
from driver.stages.model import Stage
from driver.stages.policy import End
from driver.stages.prepared import PreparedStage
from driver.stages.procedure import Procedure
from driver.stages.prompts import conflict_message
from driver.stages.workplaces.base import Arrival
from driver.stages.workplaces.conflicts import MergeOf
from driver.store.rows import WorkRow
from engines.request import ConfigError


class ForEachStage(StageWithParts):
    """Its answer is the list of its parts' answers."""

    key = "for_each"
    follows_its_schema = False

    @classmethod
    def claims(cls, fields: Mapping[str, object]) -> bool:
        return fields.get(cls.key) is not None  # an empty list has no parts, and passes

    def own_fields(self, digester: Digester) -> dict[str, object]:
        return {self.key: self.stage.for_each} | super().own_fields(digester)

    def own_stage(self) -> Stage:
        if self.writes():
            return super().own_stage()
        # There is no merge to check or approve, so the whole does that to its parts' answers.
        update = {"check": self.stage.merged_check, "approve": self.stage.approve}
        return super().own_stage().model_copy(update=update)

    def part_labels(self) -> list[str]:
        numbers = range(1, len(self.stage.for_each or ()) + 1)
        return [f"{self.stage.label}.{PART}{number}" for number in numbers]

    def parts_in_words(self) -> str:
        return f"one for each of {', '.join(map(str, self.stage.for_each or ()))}"

    def subject(self) -> str:
        return f"Merge the parts of {self.stage.label}"  # its message is only a template

    def procedure(self, stage: PreparedStage, context: RunContext, build: BuildStage) -> Procedure:
        return _RunAndMerge(self, stage, context, build)


class _RunAndMerge(Group):
    async def run(self, journal: StageJournal, allowance: AskAllowance) -> End | None:
        await self.look()
        try:
            members = await in_a_thread(self._parts)
        except ConfigError as error:  # an item lacks a key that the stage uses
            return End("blocked", "bad_reference", str(error))
        results = await self.run_all(members)
        end = end_of(results)
        if end:
            return end
        outputs = [each.text if each.output is None else each.output for each in results]
        answer = Answer("\n\n".join(each.text for each in results), outputs)
        row, arrival = WorkRow(label=self.label), None
        row.tests = of_several_stages(each.tests.fields() for each in results if each.tests)
        if self.whole.writes:
            merged = await self._merge_and_check(row, members, results, answer)
            if isinstance(merged, End):
                return merged
            arrival = merged
        names = [part.name for part in (*members, *self.helpers) if part.state.turns]
        row.name = digest([self.whole.earlier, names])
        return await self.deliver(arrival, row, answer)

    def _parts(self) -> list[Part]:
        pairs = zip(self.whole.parts, self.written.for_each or (), strict=True)
        return [
            self.part(label, partial(as_a_part, label=label), item=item) for label, item in pairs
        ]

    async def _merge_and_check(
        self, row: WorkRow, members: list[Part], results: list[StageResult], answer: Answer
    ) -> Arrival | End:
        tree, contributions = self.tree, []
        passed = zip(members, self.written.for_each or (), results, strict=True)
        for number, (part, item, result) in enumerate(passed, 1):
            change = await part.change()
            contributions.append(Contribution(part.label, item, change.after))
            merged = await self.merge(tree, change, part.label)
            if not merged.conflicts:
                tree = merged.tree
                continue
            sides = MergeOf(tree, change, merged)
            resolver = await in_a_thread(self._resolver, number, item, sides, result)
            self.helpers.append(resolver)
            resolved = await resolver.run()
            end = end_of([resolved])
            if end:
                cause = MERGE_CONFLICT if end.cause == "check_failed" else end.cause
                return End(end.outcome, cause, end.why, end.resets_at)
            tree = (await resolver.change()).after
        whole, approve = Span(self.tree, tree), self.written.approve
        cure = "Run it again to merge with them"
        return await check_merged(
            self, row, whole, contributions, answer, approve=approve, cure=cure
        )

    def _resolver(self, number: int, item: object, sides: MergeOf, result: StageResult) -> Part:
        label = f"{self.label}.{CONFLICT}{number}"

        def shape(stage: Stage) -> Stage:
            message = conflict_message(stage.message, sides.merged, result.changes)
            return helper_of(stage, label, message)

        return self.part(label, shape, item=item, start=sides.merged.tree, merge=sides)
