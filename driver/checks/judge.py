"""Checks that ask a model. A judge is a stage of its own, so it too waits and is paid for once."""

from driver.checks.base import CheckKind, Submission
from driver.checks.finding import Finding
from driver.process.blocking import finish_despite_cancellation
from driver.record.changes import Changes
from driver.runs.labels import JUDGE_SUFFIX
from driver.runs.results import StageResult
from driver.stages.model import Stage, inherit
from driver.stages.policy import End
from driver.stages.prompts import JUDGE_SCHEMA, judge_message
from driver.userfiles import build
from engines.events import FailKind
from engines.fields import Json
from engines.request import TurnRequest
from engines.traits import Trait, fields_with


class JudgeCheck(CheckKind):
    """A turn that only reads answers `pass` or `fail`, with a reason."""

    key = "judge"
    runs_code = False

    def turns(self, stage: Stage, rung: TurnRequest) -> list[TurnRequest]:
        return [self.stage_for(stage, rung, "", None)]

    def stage_for(
        self, stage: Stage, rung: TurnRequest, answer: str, changes: Changes | None
    ) -> Stage:
        """The stage that judges `answer`, which `rung` gave. Raises ConfigError."""
        asked = self.check.model_dump(include={"engine", "model", "timeout_s"}, exclude_none=True)
        asked["label"] = stage.label + JUDGE_SUFFIX
        asked["message"] = judge_message(self.check.judge or "", rung.message, answer, changes)
        asked["output_schema"] = JUDGE_SCHEMA
        return reading_stage(stage, rung, asked)

    async def run(self, work: Submission, seconds_left: float) -> Finding | End:
        def make() -> Stage:
            return self.stage_for(work.stage.stage, work.rung, work.result.text, work.changes())

        judge = await finish_despite_cancellation(make)
        judged = await work.run_judge(judge, f"{work.result.stream.file.name} {self.digest}")
        if judged.outcome == "passed":
            return Finding(self.key, judged.output["verdict"], judged.output["reason"])
        why = f"the judge gave no verdict: {judged.cause}: {judged.detail}"
        return end_while_judging(judged) or Finding(self.key, "error", why)


def reading_stage(stage: Stage, rung: TurnRequest, asked: Json) -> Stage:
    """One that gives a verdict on the rung's work, with these fields. Raises ConfigError."""
    kept = {name: getattr(rung, name) for name in fields_with(TurnRequest, Trait.FOR_JUDGES)}
    fields = {
        **inherit(kept, asked),
        "access": "read",
        "project_docs": False,  # the agent under judgment can write them
        "settings": [source for source in rung.settings if source == "user"],
        "attempts": 1,
        "repairs": 0,
        "backoff_s": stage.backoff_s,
        "max_wait_s": stage.max_wait_s,
    }
    return build(Stage, fields, f"the judge of stage {stage.label!r}")


def end_while_judging(judged: StageResult) -> End | None:
    """A judge that is parked, or out of budget, ends the stage that it judges in the same way."""
    if judged.outcome in ("parked", "not_run") or judged.cause == FailKind.LIMIT_REACHED:
        return End(judged.outcome, judged.cause, judged.detail, judged.resets_at)
    return None
