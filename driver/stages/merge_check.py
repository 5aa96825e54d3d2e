"""Checking what parts have made as the one tree that is to arrive.

A part's checks passed on that part's own tree. Once it is merged with other parts, or with edits
that a person made meanwhile, it is another tree. So one more part starts from the merged tree, and
runs their commands and functions again, with the stage's `merged_check` and its approval.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from driver.checks.registry import kind_of_check
from driver.process.blocking import in_a_thread
from driver.record.changes import Span
from driver.runs.answers import Answer
from driver.runs.labels import MERGE
from driver.stages.group import MERGE_CONFLICT, Group, end_of, helper_of
from driver.stages.model import Check, Stage
from driver.stages.policy import End
from driver.stages.procedure import GivenAnswer
from driver.stages.prompts import merged_message
from driver.stages.workplaces.base import Arrival
from driver.stages.workplaces.conflicts import MergeOf
from driver.store.rows import WorkRow
from driver.words import some_of
from driver.workspace.merge import Merged


class Contribution(NamedTuple):
    """A part that has passed, and whose work is in the merged tree."""

    label: str
    item: object
    tree: str  # on which its checks passed


async def check_merged(
    group: Group,
    row: WorkRow,
    change: Span,
    contributions: Sequence[Contribution],
    answer: Answer,
    *,
    approve: bool,
    cure: str,
) -> Arrival | End:
    """Brings the change up to the whole's present files, and has the result checked.

    The whole's `row` gets the tests and the approver's note from that. `cure` says what to do if a
    person's edits conflict with the change.
    """
    await group.look()
    merged = await group.merge(group.tree, change, group.label)
    if merged.conflicts:
        why = "these files changed in your folder while the parts ran: "
        why += f"{some_of(list(merged.conflicts))}. {cure}"
        return End("blocked", MERGE_CONFLICT, why)
    label, folder = f"{group.label}.{MERGE}", group.context.folder
    # A repair or a person may yet change the tree, and a part's own pass would then say nothing.
    may_change = approve or bool(group.written.merged_check)
    others = [each for each in contributions if may_change or each.tree != merged.tree]
    repeated = await in_a_thread(_checks_of, group, label, others)
    ignored = [folder.ignored_files(each.label) for each in contributions]
    has_checks = bool(group.written.check or group.written.merged_check or group.written.approve)
    whole_change = Span(group.tree, merged.tree)
    if not (repeated or may_change):
        return Arrival(whole_change, ignored, has_checks)

    def shape(stage: Stage) -> Stage:
        helper = helper_of(stage, label, merged_message(stage.message))
        # Its first turn is a repair already, though there is no session to resume.
        effort = {"attempts": min(stage.repairs, 1), "repairs": max(stage.repairs - 1, 0)}
        rungs = {"fallback": helper.fallback if stage.repairs else []}
        checks = {"check": [*repeated, *stage.merged_check], "approve": approve}
        return helper.model_copy(update=effort | rungs | checks)

    given = GivenAnswer(folder, answer, whole_change, turns_may_follow=True)
    sides = MergeOf(group.tree, whole_change, Merged(merged.tree, {}, []))
    make = partial(group.part, label, shape, start=merged.tree, builds_on=answer, procedure=given)
    checker = await in_a_thread(make, merge=sides, expected=ignored)
    result = await checker.run()
    end = end_of([result])
    if end:
        return end
    group.helpers.append(checker)
    row.note, row.tests = result.note, result.tests.fields() if result.tests else row.tests
    return Arrival(Span(group.tree, (await checker.change()).after), ignored, has_checks)


def _checks_of(group: Group, label: str, contributions: list[Contribution]) -> list[Check]:
    """Each once. A judge was asked about one part's answer, and is not paid again."""
    site, checks = group.site_of(label), []
    for each in contributions:
        for check in group.build(site, each.item).check:
            if kind_of_check(check).runs_code and check not in checks:
                checks.append(check)
    return checks
