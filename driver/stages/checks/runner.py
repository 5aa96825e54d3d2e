"""Running a stage's checks on one turn, in order, up to the first that does not pass."""

import hashlib
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from driver.config import adapter_of, row_of
from driver.record.result import TurnResult
from driver.setup.environment import without_credentials
from driver.stages import state as history
from driver.stages.checks import command as checks
from driver.stages.checks.command import Finding
from driver.stages.context import Checked, Context
from driver.stages.journal import Book
from driver.stages.ledger import Allowance
from driver.stages.model import JUDGE_SUFFIX, Check, Stage, StageResult, inherit, request_fields
from driver.stages.policy import End, Try
from driver.stages.prompts import JUDGE_SCHEMA, judge_message
from driver.userfiles import build
from engines.request import TurnRequest

RunJudge = Callable[[Stage, str], Awaitable[StageResult]]
_JUDGE_KEEPS = ("engine", "model", "cwd", "add_dirs", "billing", "base_url", "env", "settings")


def judge_stage(stage: Stage, rung: TurnRequest, check: Check, answer: str) -> Stage:
    """A judge is a stage of its own, so that it too waits out a limit and is paid for once."""
    kept = {name: value for name, value in request_fields(rung).items() if name in _JUDGE_KEEPS}
    chosen = {name: value for name in ("engine", "model") if (value := getattr(check, name))}
    fields = {
        **inherit(kept, chosen),
        "label": stage.label + JUDGE_SUFFIX,
        "message": judge_message(check.judge or "", rung.message, answer),
        "access": "read",
        "project_docs": False,  # the agent under judgment can write them
        "settings": [source for source in rung.settings if source == "user"],
        "output_schema": JUDGE_SCHEMA,
        "timeout_s": check.timeout_s,
        "attempts": 1,
        "repairs": 0,
        "backoff_s": stage.backoff_s,
        "max_wait_s": stage.max_wait_s,
    }
    return build(Stage, fields, f"the judge of stage {stage.label!r}")


class Inspection:
    def __init__(
        self,
        stage: Stage,
        rung: TurnRequest,
        context: Context,
        book: Book,
        result: TurnResult,
        run_judge: RunJudge,
    ) -> None:
        self._stage, self._rung, self._context, self._book = stage, rung, context, book
        self._result, self._run_judge = result, run_judge
        self._cwd = stage.cwd or Path()

    async def run(self, tried: Try, left: Callable[[], Allowance]) -> End | None:
        """Gives `tried` its verdict, or returns the End that came first."""
        stage = self._stage
        if stage.expect_files:
            found = checks.expected_files(self._cwd, stage.expect_files, self._book.files_before)
            if not self._note(tried, found, last=not stage.check):
                return None
        elif not stage.check:
            # The turn itself has held the answer to its schema.
            schema = Finding("output_schema", "pass") if self._rung.output_schema else None
            self._note(tried, schema or checks.some_answer(self._result), last=True)
        for number, check in enumerate(stage.check):
            began = time.monotonic()
            timeout_s = min(check.timeout_s, left().seconds or check.timeout_s)
            outcome = await self._one(check, number, timeout_s)
            if isinstance(outcome, End):
                return outcome
            wall_s = None if check.judge else round(time.monotonic() - began, 3)
            if not self._note(tried, outcome, last=number == len(stage.check) - 1, wall_s=wall_s):
                break
        return None

    async def _one(self, check: Check, number: int, timeout_s: float) -> Finding | End:
        if check.call:
            return await checks.function(check.call, self._result, timeout_s)
        if check.command:
            env = without_credentials(adapter_of(row_of(self._rung.engine)).account, self._rung.env)
            store = self._book.overlays
            return await checks.command(check, number, self._cwd, env, store, timeout_s)
        judge = judge_stage(self._stage, self._rung, check, self._result.text)
        judged = await self._run_judge(judge, f"{self._result.stream.file.name} {number}")
        if judged.outcome == "passed":
            return Finding("judge", judged.output["verdict"], judged.output["reason"][:6000])
        if judged.outcome in ("parked", "not_run") or judged.cause == "limit_reached":
            return End(judged.outcome, judged.cause, judged.detail, judged.resets_at)
        return Finding(
            "judge", "error", f"the judge gave no verdict: {judged.cause}: {judged.detail}"
        )

    def _note(self, tried: Try, found: Finding, *, last: bool, wall_s: float | None = None) -> bool:
        sameness = hashlib.sha256(found.sameness.encode()).hexdigest()[:16]
        row = self._book.write(
            "check",
            attempt=self._result.attempt,
            repair=self._result.repair,
            **found._asdict(),
            signature=sameness if found.verdict == "fail" else None,
            last=last,
            wall_s=wall_s,
        )
        history.note_check(tried, row)
        self._context.tell(Checked(self._stage.label, row["name"], found.verdict, row["detail"]))
        return found.verdict == "pass"
