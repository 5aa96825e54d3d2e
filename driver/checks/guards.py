"""The guards: what no stage's work may do, whatever its checks are.

They look at the work before any check runs, and the first that objects fails it as a check would.
They have no digest among the stage's checks, so they are no part of what a stage is, and a pass
from an earlier run is not looked at again.
"""

from driver.checks import leaks, protected
from driver.checks.base import BaseCheck, Submission
from driver.checks.finding import Finding


class Guards(BaseCheck):
    """They get a row only if one of them objects."""

    digest = "guards"

    def look(self, work: Submission) -> Finding | None:
        stage, state, context = work.stage, work.journal.state, work.context
        if state.accepted or stage.parts:  # each part, and their merge, has been guarded by itself
            return None
        objection = protected.check(stage, state, context, work.result)
        return objection or leaks.check(stage, state, context.folder)
