"""The guards: what no stage's work may do, whatever its checks are.

They look at the work before any check runs, and the first that objects fails it as a check would.
They have no digest among the stage's checks, so they are no part of what a stage is, and a pass
from an earlier run is not looked at again. Everything here blocks.
"""

from driver.checks import leaks, protected
from driver.checks.finding import Finding
from driver.record.result import TurnResult
from driver.runs.state import StageState
from driver.stages.context import RunContext
from driver.stages.prepared import PreparedStage

GUARDS = "guards"  # stands for a check's digest in the row of one that objects


def first_objection(
    stage: PreparedStage, state: StageState, context: RunContext, turn: TurnResult
) -> Finding | None:
    """None if the work may go on to its checks."""
    if state.accepted or stage.parts:  # each part, and their merge, has been guarded by itself
        return None
    objection = protected.check(stage, state, context, turn)
    return objection or leaks.check(stage, state, context.folder)
