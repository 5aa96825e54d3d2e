"""Telling whether the work of a stage that starts from a merge has resolved its conflicts."""

import re
from typing import NamedTuple

from driver.record.changes import Span
from driver.words import some_of
from driver.workspace.merge import Merged, with_markers
from driver.workspace.trees import Trees, shown


class MergeOf(NamedTuple):
    """What was merged to give a stage its first tree."""

    onto: str
    change: Span
    merged: Merged


def unresolved(trees: Trees, merge: MergeOf, tree: str, answer: str) -> str | None:
    """What the agent has still to do.

    Where no marker shows a conflict, doing nothing must not count as a decision.
    """
    marked = with_markers(trees, tree, merge.onto, merge.change)
    if marked:
        return f"These files still have conflict markers: {some_of(marked)}"
    changed = {shown(edit.path) for edit in trees.edits(merge.merged.tree, tree)}
    kept = re.findall(r"(?m)^\W*KEEP:? +`?(.+?)[`*]*\s*$", answer)
    undecided = [path for path in merge.merged.unmarked if path not in (*changed, *kept)]
    if undecided:
        return (
            f"These conflicts are not resolved: {some_of(undecided)}. Change or delete each "
            "file. If one is right as it is, write a line `KEEP <its path>` in your answer."
        )
    return None
