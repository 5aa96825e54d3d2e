"""Checks that ask a model. A judge is a stage of its own, so it too waits and is paid for once."""

from driver.checks.finding import Finding
from driver.record.changes import Changes
from driver.stages.model import JUDGE_SUFFIX, Check, Stage, StageResult, inherit, request_fields
from driver.stages.policy import End
from driver.stages.prompts import JUDGE_SCHEMA, judge_message
from driver.userfiles import build
from engines.events import FailKind
from engines.fields import Json
from engines.request import TurnRequest

NAME = "judge"
_KEPT_FROM_THE_RUNG = (
    "engine",
    "model",
    "cwd",
    "add_dirs",
    "billing",
    "base_url",
    "env",
    "confine",
    "hide",
    "show",
)


def judge_stage(
    stage: Stage, rung: TurnRequest, check: Check, answer: str, changes: Changes | None = None
) -> Stage:
    """The stage that judges `answer`, which `rung` gave. Raises ConfigError."""
    asked = {
        "label": stage.label + JUDGE_SUFFIX,
        "message": judge_message(check.judge or "", rung.message, answer, changes),
        "output_schema": JUDGE_SCHEMA,
        "timeout_s": check.timeout_s,
    }
    return reading_stage(
        stage, rung, asked | check.model_dump(include={"engine", "model"}, exclude_none=True)
    )


def reading_stage(stage: Stage, rung: TurnRequest, asked: Json) -> Stage:
    """One that gives a verdict on the rung's work, with these fields. Raises ConfigError."""
    of_the_rung = request_fields(rung)
    kept = {name: of_the_rung[name] for name in _KEPT_FROM_THE_RUNG}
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


def finding_of(judged: StageResult) -> Finding | End:
    """A judge that is parked, or out of budget, ends the stage that it judges in the same way."""
    if judged.outcome == "passed":
        return Finding(NAME, judged.output["verdict"], judged.output["reason"])
    if judged.outcome in ("parked", "not_run") or judged.cause == FailKind.LIMIT_REACHED:
        return End(judged.outcome, judged.cause, judged.detail, judged.resets_at)
    return Finding(NAME, "error", f"the judge gave no verdict: {judged.cause}: {judged.detail}")
