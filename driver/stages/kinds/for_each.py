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
from driver.stages import parts
from driver.stages.context import RunContext
from driver.stages.group import MERGE_CONFLICT, Group, Part, end_of
from driver.stages.identity import Digester, digest
from driver.stages.kinds.base import BuildStage
from driver.stages.merge_check import CheckedMerge, Contribution, check_merged
from driver.stages.model import Stage
from driver.stages.policy import End
from driver.stages.prepared import PreparedStage
from driver.stages.procedure import Procedure
from driver.stages.prompts import conflict_message
from driver.stages.workplaces.conflicts import MergeOf
from driver.store.rows import WorkRow
from driver.workspace.merge import Merged, merge
from engines.request import ConfigError


class ForEachStage(parts.StageWithParts):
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
        return _RunAndMerge(Group(self, stage, context, build))


class _RunAndMerge:
    turns_may_follow = False

    def __init__(self, group: Group) -> None:
        self._group, self._label = group, group.written.label
        self._items = list(group.written.for_each or ())
        self._helpers: list[Part] = []  # that resolved conflicts, or checked the merge

    async def run(self, journal: StageJournal, allowance: AskAllowance) -> End | None:
        group = self._group
        await group.look(journal)
        try:
            members = await in_a_thread(self._parts)
        except ConfigError as error:  # an item lacks a key that the stage uses
            return End("blocked", "bad_reference", str(error))
        results = await group.run_all(members)
        end = end_of(results)
        if end:
            return end
        outputs = [each.text if each.output is None else each.output for each in results]
        answer = Answer("\n\n".join(each.text for each in results), outputs)
        row, arrival = WorkRow(label=self._label), None
        row.tests = of_several_stages(each.tests.fields() for each in results if each.tests)
        if group.writes:
            merged = await self._merge_and_check(journal, members, results, answer)
            if isinstance(merged, End):
                return merged
            arrival, row.note = merged.arrival, merged.note
            row.tests = merged.tests.fields() if merged.tests else row.tests
            self._helpers += [merged.checker] if merged.checker else []
        names = [part.name for part in (*members, *self._helpers) if part.state.turns]
        row.name = digest([group.whole.earlier, names])
        return await group.deliver(journal, arrival, row, answer)

    def _parts(self) -> list[Part]:
        group = self._group
        pairs = zip(group.whole.parts, self._items, strict=True)
        return [
            group.part(label, partial(parts.as_a_part, label=label), item=item)
            for label, item in pairs
        ]

    async def _merge_and_check(
        self, journal: StageJournal, members: list[Part], results: list[StageResult], answer: Answer
    ) -> CheckedMerge | End:
        group = self._group
        tree, contributions = group.tree, []
        for number, (part, result) in enumerate(zip(members, results, strict=True), 1):
            change = await part.change()
            item = self._items[number - 1]
            contributions.append(Contribution(part.label, item, change.after))
            merged = await in_a_thread(self._merge_one, tree, change, part.label)
            if not merged.conflicts:
                tree = merged.tree
                continue
            resolver = await in_a_thread(self._resolver, number, merged, tree, change, result)
            self._helpers.append(resolver)
            resolved = await resolver.run()
            end = end_of([resolved])
            if end:
                cause = MERGE_CONFLICT if end.cause == "check_failed" else end.cause
                return End(end.outcome, cause, end.why, end.resets_at)
            tree = (await resolver.change()).after
        whole, approve = Span(group.tree, tree), group.written.approve
        cure = "Run it again to merge with them"
        return await check_merged(
            group, journal, whole, contributions, answer, approve=approve, cure=cure
        )

    def _merge_one(self, onto: str, change: Span, label: str) -> Merged:
        with self._group.trees() as trees:
            return merge(trees, onto, change, label)

    def _resolver(
        self, number: int, merged: Merged, onto: str, change: Span, result: StageResult
    ) -> Part:
        label = f"{self._label}.{CONFLICT}{number}"

        def shape(stage: Stage) -> Stage:
            message = conflict_message(stage.message, merged, result.changes)
            return parts.helper_of(stage, label, message)

        item, sides = self._items[number - 1], MergeOf(onto, change, merged)
        return self._group.part(label, shape, item=item, start=merged.tree, merge=sides)
