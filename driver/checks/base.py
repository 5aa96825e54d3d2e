"""What a kind of check is. To add one, subclass `CheckKind` and list it in `registry.py`."""

from collections.abc import Awaitable, Callable
from typing import ClassVar

from msgspec import Struct

from driver.checks.finding import Finding
from driver.checks.tests.guard import TestGuard
from driver.process.blocking import finish_despite_cancellation
from driver.record.changes import Changes
from driver.record.result import TurnResult
from driver.runs.history import StageJournal
from driver.runs.results import StageResult
from driver.stages.context import RunContext
from driver.stages.model import Check, Stage
from driver.stages.policy import End
from driver.stages.prepared import PreparedStage
from engines.fields import Json
from engines.request import TurnRequest

# Runs a judge as a stage of its own. The text names the answer that it judges.
RunJudge = Callable[[Stage, str], Awaitable[StageResult]]


class Submission(Struct, frozen=True):
    """The work that is to be checked."""

    stage: PreparedStage
    journal: StageJournal
    context: RunContext
    result: TurnResult  # of the last turn, or of what stood in its place
    run_judge: RunJudge
    guard: TestGuard

    @property
    def rung(self) -> TurnRequest:
        """The request on whose terms the work was done."""
        return self.stage.rungs[self.journal.state.tries[-1].step.rung]

    def changes(self) -> Changes | None:
        """What the stage has changed so far. None if that was not tracked. It blocks."""
        changes = self.context.workplace.changes(self.stage, self.journal.state)
        return changes.record(self.context.folder.run_dir) if changes else None


class BaseCheck:
    """Anything that gives a verdict on a submission."""

    # Such a check gets a clean checkout, may mend the work, and is free to be run again.
    runs_code: ClassVar[bool] = False
    digest = ""  # of what it is, by which its pass is known again

    async def run(self, work: Submission, seconds_left: float) -> Finding | End | None:
        """An End ends the stage with no verdict. None passes, and leaves no row."""
        return await finish_despite_cancellation(self.look, work)

    def look(self, work: Submission) -> Finding | End | None:
        """In place of `run`, for a check that only has to look at the work. It may block."""
        raise NotImplementedError


class CheckKind(BaseCheck):
    """A check that a user wrote."""

    key: ClassVar[str]  # the field that makes a check one of this kind
    model: ClassVar[type[Check]] = Check  # or a subclass, which adds the kind's own fields
    runs_code = True

    def __init__(self, check: Check) -> None:
        self.check = check

    def in_words(self, mask: Callable[[str], str]) -> str:
        """As a plan shows it. Each value is masked before it is quoted."""
        return mask(f"{self.key}: {getattr(self.check, self.key)}")

    def is_guarded(self) -> bool:
        """Whether it may run tests, and so must also hold with the tests as they were."""
        return False

    def identity(self) -> Json:
        """What decides its verdict beyond its fields, so that a change to it is noticed."""
        return {}

    def turns(self, stage: Stage, rung: TurnRequest) -> list[TurnRequest]:
        """Those that it would take on the rung's work, to be validated before anything is spent."""
        return []
