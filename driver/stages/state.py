"""A stage's journal, read back as the history that the policy decides on.

A round runs from a `stage_start` row to a `stage` row that is not `open`.
"""

from typing import Any

import msgspec
from msgspec import Struct

from driver.stages.policy import Step, Try
from engines.events import FailKind
from engines.fields import Json, amount, mapping, string


class Round(Struct):
    start: Json | None = None
    end: Json | None = None  # the last `stage` row, if nothing has happened since
    tries: list[Try] = []
    turns: list[Json] = []  # the row of each try that had a turn


def latest_round(rows: list[Json]) -> Round:
    round_, decision = Round(), None
    for row in rows:
        match row.get("type"):
            case "stage_start":
                round_, decision = Round(start=row), None
            case "decision":
                round_.end, decision = None, row
            case "turn" if decision and _stem(row) == _stem(decision):
                round_.tries.append(tried(_step(decision), row, amount(decision.get("cap_usd"))))
                round_.turns.append(row)
                decision = None
            case "check" if round_.turns and _stem(row) == _stem(round_.turns[-1]):
                note_check(round_.tries[-1], row)
            case "stage":
                round_.end = row
                _forget_waits(round_)
    return round_


def tried(step: Step, row: Json, cap_usd: float | None) -> Try:
    session = string(row.get("session_ref"))
    if not (fail := mapping(row.get("fail"))):
        return Try(step, session=session)
    kind = next((kind for kind in FailKind if kind == fail.get("kind")), FailKind.ERROR)
    detail = string(fail.get("detail")) or ""
    interrupted = {
        FailKind.NO_RESULT: row.get("cut_off"),
        FailKind.CANCELLED: row.get("killed"),
        FailKind.LIMIT_REACHED: cap_usd and (amount(row.get("cost_usd")) or 0) >= cap_usd - 1e-9,
    }.get(kind)
    mendable = kind in (FailKind.BAD_OUTPUT, FailKind.OUTPUT_LIMIT)
    resets_at, signature = amount(fail.get("resets_at")), detail if mendable else None
    return Try(step, kind, detail, session, resets_at, bool(interrupted), signature=signature)


def note_check(attempt: Try, row: Json) -> None:
    """A try has its verdict at the first check that does not pass, or at the last."""
    if row.get("verdict") != "pass" or row.get("last"):
        attempt.check, attempt.detail = row.get("verdict"), string(row.get("detail")) or ""
        attempt.signature = string(row.get("signature"))


def passed_after(round_: Round) -> list[str]:
    """What it took, beyond one clean turn."""
    steps = [attempt.step for attempt in round_.tries]
    sessions = [mapping(row.get("session")) for row in round_.turns]
    took = {
        "cut": any(s.get("classifier_cuts") or s.get("safety_stops") for s in sessions),
        "swap": any(s.get("model_swaps") for s in sessions),
        "repair": any(step.action == "repair" for step in steps),
        "retry": sum(s.action == "attempt" and s.rung == steps[-1].rung for s in steps) > 1,
        "wait": any(
            t.fail is FailKind.RATE_LIMITED and t.step.rung == steps[-1].rung for t in round_.tries
        ),
        "resume": any(attempt.interrupted for attempt in round_.tries),
        "fallback": steps[-1].rung > 0,
    }
    return [name for name, happened in took.items() if happened]


def _forget_waits(round_: Round) -> None:
    """Each run may wait its own `max_wait_s`, and a limit with no known end is tried again."""
    for attempt in round_.tries:
        attempt.step = msgspec.structs.replace(attempt.step, wait_s=0.0)
        if attempt.fail is FailKind.RATE_LIMITED and not attempt.resets_at:
            attempt.resets_at = 1.0


def _step(decision: Json) -> Step:
    return msgspec.convert(decision, Step)


def _stem(row: Json) -> tuple[Any, Any]:
    return row.get("attempt"), row.get("repair")
