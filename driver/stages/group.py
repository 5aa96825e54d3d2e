"""What `for_each` and `best_of` share: giving each part a place to work, and applying the result.

The stage that the user wrote is the *whole*. It gives its message and its checks to its parts, and
keeps the budget, the merged answer and the commit.

A part is an ordinary stage with a journal of its own, so it is repaired, resumed and kept like any
other. The whole has nothing to remember: after a crash it runs its parts again, which costs nothing
for those that had passed.
"""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from driver.checks.registry import check_digest
from driver.process.blocking import finish_despite_cancellation, in_a_thread
from driver.record.changes import Span
from driver.runs.answers import Answer
from driver.runs.outcomes import gravity
from driver.runs.results import StageResult
from driver.runs.state import StageState
from driver.stages.budget_shares import Sharing
from driver.stages.context import RunContext
from driver.stages.identity import Digester, digest
from driver.stages.kinds.base import NO_ITEM, BuildStage, StageKind
from driver.stages.model import Stage
from driver.stages.policy import End
from driver.stages.prepare import prepare_stage
from driver.stages.prepared import PreparedStage
from driver.stages.procedure import Procedure, record_work
from driver.stages.runner import StageRunner
from driver.stages.workplaces.base import Arrival, Present
from driver.stages.workplaces.conflicts import MergeOf
from driver.stages.workplaces.in_part import InPart, Origin
from driver.stages.workplaces.in_place import InPlace
from driver.store.rows import BeginRow, WorkRow
from driver.workspace.merge import Merged, merge
from driver.workspace.site import Site, site_of
from driver.workspace.trees import open_trees
from engines.traits import Trait, defaults_of

MERGE_CONFLICT = "merge_conflict"


class StageWithParts(StageKind):
    """The base of `for_each` and `best_of`."""

    has_parts = True

    def own_fields(self, digester: Digester) -> dict[str, object]:
        """Its parts' checks count too. That costs nothing, as each part is kept on its own."""
        stage = self.stage
        checks = [check_digest(c, stage, list(c.overlay), digester) for c in stage.every_check]
        expectations = [stage.expect_files, stage.expect_changes, stage.approve]
        return {"checks": checks, "expectations": expectations, "choose": stage.choose}

    def own_stage(self) -> Stage:
        update = defaults_of(Stage, Trait.OF_THE_PARTS) | {"approve": False}
        return self.stage.model_copy(update=update)


def as_a_part(stage: Stage, label: str) -> Stage:
    """The stage, which has one item filled in, as the part for that item."""
    return stage.model_copy(update=defaults_of(Stage, Trait.OF_THE_WHOLE) | {"label": label})


def helper_of(stage: Stage, label: str, message: str) -> Stage:
    """A part that works on the others' results, on the stage's own engine and terms."""
    task = {"message": message, "output_schema": None}
    fallback = [{key: rung[key] for key in rung.keys() - task} for rung in stage.fallback]
    update = defaults_of(Stage, Trait.OF_THE_PARTS) | task | {"fallback": fallback}
    return as_a_part(stage, label).model_copy(update=update)


class Part:
    """One part, ready to run."""

    def __init__(
        self, stage: PreparedStage, context: RunContext, whole: Stage, procedure: Procedure | None
    ) -> None:
        self.label = stage.stage.label
        self.runner = StageRunner(stage, context, whole, procedure)
        self._journal, self._workplace = context.history.journal(self.label), context.workplace

    @property
    def state(self) -> StageState:
        """As its journal has it now."""
        return self._journal.state

    @property
    def name(self) -> str | None:
        """Changes whenever it gives a new answer."""
        passed = self.state.accepted
        return passed.stream or passed.work if passed else None

    async def run(self) -> StageResult:
        """Runs it, or keeps its pass. A checkout that has passed is freed."""
        await finish_despite_cancellation(self._workplace.follow_a_move)
        await finish_despite_cancellation(self._workplace.save_cut_off_work, [self._journal])
        result = (await self.runner.run()).result
        if result.outcome == "passed":
            await self.free()
        return result

    async def free(self) -> None:
        """Removes its checkout, if it has one."""
        if isinstance(self._workplace, InPart):
            await finish_despite_cancellation(self._workplace.free)

    async def change(self) -> Span:
        """What a part that writes has changed."""
        assert isinstance(self._workplace, InPart)
        return await in_a_thread(self._workplace.change_of, self.state)


class Group:
    """The parts of one stage, in one run. Each kind adds the `run` that makes it a `Procedure`."""

    turns_may_follow = False
    _present: Present  # known after `look`, where the parts write

    def __init__(
        self, kind: StageKind, whole: PreparedStage, context: RunContext, build: BuildStage
    ) -> None:
        self.written, self.whole, self.context = kind.stage, whole, context
        self.label, self.build = kind.stage.label, build
        self.helpers: list[Part] = []  # that resolved conflicts, or checked the merge
        self._journal = context.history.journal(self.label)
        self._sharing = Sharing()

    @property
    def tree(self) -> str:
        """The one that the parts start from."""
        return self._present.tree

    async def look(self) -> None:
        """Call it first. A merge that a crash cut short is made again from the same tree."""
        if self.whole.writes:
            state = self._journal.state
            look = self.context.workplace.present_state
            present = await finish_despite_cancellation(look, self.whole, state)
            onto = state.begun.onto if state.begun else None
            self._present = present._replace(tree=onto or present.tree)

    async def merge(self, onto: str, change: Span, name: str) -> Merged:
        """Makes the change in that tree. Conflict markers call it by `name`."""

        def merged() -> Merged:
            with open_trees(self._present.repository, self.context.folder) as trees:
                return merge(trees, onto, change, name)

        return await in_a_thread(merged)

    def part(
        self,
        label: str,
        shape: Callable[[Stage], Stage],
        *,
        item: object = NO_ITEM,
        start: str | None = None,
        builds_on: object = None,
        merge: MergeOf | None = None,
        procedure: Procedure | None = None,
        expected: Sequence[Path] = (),
        in_place: bool = False,
    ) -> Part:
        """Raises ConfigError. It blocks.

        Args:
            label: The part's own.
            shape: Makes the part from the stage as it was written.
            item: What `${item}` stands for.
            start: Its first tree, if that is not the whole's. With another one it is redone.
            builds_on: Anything else with whose change it is redone.
            merge: What gave it that tree.
            procedure: What it does before any turn.
            expected: Folders of other parts' expected files, which git ignores and it needs.
            in_place: It only reads, so it needs no checkout.
        """
        context = self.context
        # It is the whole that may take other stages' files away, so a part watches none.
        own = replace(context, dropped=[], set_ups=[], sharing=self._sharing, file_watch=None)
        is_guest = in_place or not self.whole.writes
        if is_guest:
            own.workplace = InPlace(context.folder)
        else:
            own.site = self.site_of(label)
            own.workplace = InPart(context.folder, own.site, self._origin(start), merge)
            own.checkout = own.workplace.checkout
            own.checkout.supplies.expected[:0] = reversed(expected)
        earlier = digest([self.whole.earlier, start, builds_on])
        stage = StageKind(shape(self.build(own.site, item)))
        args = (stage, earlier, context.folder, context.pipeline, own.site)
        prepared = prepare_stage(*args, is_guest=is_guest)
        prepared.identity = replace(prepared.identity, is_part=True)
        prepared.keys = self.whole.keys
        return Part(prepared, own, self.written, procedure)

    def site_of(self, label: str) -> Site:
        """Where the part with this label works, if it writes."""
        context = self.context
        path = context.folder.part_checkout(context.pipeline, label)
        if context.site:
            return context.site._replace(checkout=path)
        workspace = context.workspace.model_copy(update={"branch": "part", "reset": None})
        return site_of(workspace, self._present.repository, path)

    async def run_all(
        self, members: list[Part], *, until_one_passes: bool = False
    ) -> list[StageResult]:
        """The results of those that ended, in order. One that fails stops no other."""
        slots = asyncio.Semaphore(self.written.parallel)
        running: list[asyncio.Task[StageResult]] = []

        async def in_its_turn(part: Part) -> StageResult:
            async with slots:
                with self._sharing.member():
                    result = await part.run()
                if until_one_passes and result.outcome == "passed":
                    for other in set(running) - {asyncio.current_task()}:
                        other.cancel()
                return result

        try:
            async with asyncio.TaskGroup() as tasks:
                running += [tasks.create_task(in_its_turn(part)) for part in members]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [task.result() for task in running if not task.cancelled()]

    async def deliver(self, arrival: Arrival | None, row: WorkRow, answer: Answer) -> End | None:
        """Makes the change in the whole's own files, and journals its work."""
        journal, workplace, folder = self._journal, self.context.workplace, self.context.folder
        if arrival:
            begun = BeginRow(label=journal.label, onto=arrival.change.before, chosen=row.chosen)
            await journal.write(begun)
            problem = await finish_despite_cancellation(
                workplace.apply, self.whole, journal.state, arrival
            )
            if problem:
                return End("blocked", MERGE_CONFLICT, f"{problem}. The parts are kept for a rerun")
        row.ok, row.span = True, arrival.change if arrival else None
        await finish_despite_cancellation(record_work, journal, folder, row, answer)
        return None

    def _origin(self, start: str | None) -> Origin:
        checkout = self.context.checkout
        is_the_users_own = start is None and not self.whole.earlier
        supplies = checkout.supplies if checkout else None
        return Origin(start or self.tree, self._present.head, supplies, is_the_users_own)


def end_of(results: Sequence[StageResult]) -> End | None:
    """How the whole ends because of its parts. None if they all passed."""
    failed = [result for result in results if result.outcome != "passed"]
    if not failed:
        return None
    first = min(failed, key=lambda result: gravity(result.outcome))
    others = [result.label for result in failed if result is not first]
    also = f" (and {len(others)} more did not pass)" if others else ""
    why = f"{first.label}{also}: {first.detail}"
    return End(first.outcome, first.cause, why, first.resets_at, tuple(first.advice))
