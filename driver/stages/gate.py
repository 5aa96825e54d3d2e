"""The one place that says `passed`: every check has passed, on the very tree that is to arrive.

Stages, commands, parts, candidates, merges, approvals and reruns all end here. Each check's row
names the tree that the check started from, and the work as it is now is compared with those trees.
"""

from driver.runs.state import StageState
from driver.stages.policy import CHECK_ERROR, End
from driver.stages.prepared import PreparedStage
from driver.stages.workplaces.base import Workplace
from driver.store.rows import APPROVAL
from driver.words import some_of


def doubts(stage: PreparedStage, state: StageState) -> list[str]:
    """Why a person must approve what the checks have passed: old tests were broken or lost."""
    return [proof.doubt for proof in state.proofs_of(stage.all_checks) if proof.doubt]


def has_every_pass(stage: PreparedStage, state: StageState) -> bool:
    """Whether no check is left to run on the round's last answer."""
    has_failed = bool(state.tries) and state.tries[-1].check == "fail" and not state.accepted
    return state.passes.keys() >= _required(stage, state) and not has_failed


def decide(stage: PreparedStage, state: StageState, workplace: Workplace) -> End:
    """For a stage that `has_every_pass`. It looks at the files, so it blocks."""
    checked = {tree for check in _required(stage, state) if (tree := state.passes[check])}
    paths = workplace.differences(stage, state, checked) if checked else []
    if not paths:
        return End("passed")
    why = f"these files are no longer as they were checked: {some_of(paths)}"
    return End("blocked", CHECK_ERROR, f"{why}. Run it again to check them as they are")


def _required(stage: PreparedStage, state: StageState) -> set[str]:
    return {*stage.all_checks, *([APPROVAL] if doubts(stage, state) else [])}
