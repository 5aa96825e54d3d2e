"""From a stage's history to its next step. Pure: the caller brings the time and the dice."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from driver.stages.model import Outcome
from engines.events import FailKind

Action = Literal["attempt", "repair", "continue"]  # only the first costs an attempt
Verdict = Literal["pass", "fail", "error"]

LONGEST_BACKOFF_S = 900.0
RESET_MARGIN_S = 1.0
OUTAGE_S = 1800.0
LONGEST_OUTAGE_WAIT_S = 120.0
_STOP = {FailKind.REFUSED, FailKind.LIMIT_REACHED, FailKind.OVERFLOW, FailKind.CANCELLED}
_MEND = {None, FailKind.OUTPUT_LIMIT, FailKind.BAD_OUTPUT}  # None: a check failed
AFRESH = {FailKind.CONTEXT_OVERFLOW, FailKind.SESSION_LOST}
_BACK_OFF = {FailKind.OVERLOADED, FailKind.API_ERROR}
_NEXT_RUNG = {
    FailKind.CANNOT_START,
    FailKind.SIGNED_OUT,
    FailKind.BILLING,
    FailKind.MODEL_UNAVAILABLE,
    FailKind.MODEL_MISMATCH,
    FailKind.RATE_LIMITED,
}
_THE_WORK = (_STOP - {FailKind.CANCELLED}) | _MEND | {FailKind.TIMED_OUT, FailKind.CONTEXT_OVERFLOW}


class Rules(Struct, frozen=True):
    rungs: int
    attempts: int  # on each rung
    repairs: int  # in each attempt
    backoff_s: float
    max_wait_s: float
    patient: bool = False  # the caller has set no `attempts`, so an outage is waited out


class Step(Struct, frozen=True):
    action: Action
    rung: int
    why: str
    session: str | None = None  # to resume
    feedback: str | None = None  # what went wrong, to tell the agent
    wait_s: float = 0.0


class End(Struct, frozen=True):
    outcome: Outcome
    cause: str | None = None
    why: str | None = None
    resets_at: float | None = None


class Try(Struct):
    """A step, and what came of it."""

    step: Step
    fail: FailKind | None = None
    detail: str = ""
    session: str | None = None
    resets_at: float | None = None
    interrupted: bool = False  # by the driver's own end or a budget, through no fault of its own
    check: Verdict | None = None
    signature: str | None = None  # equal for the same failure


def next_step(rules: Rules, history: Sequence[Try], now: float, dice: float) -> Step | End:
    """`dice` lies between 0 and 1, and spreads out the retries of stages that failed together."""
    if not history:
        return Step("attempt", 0, "the first attempt")
    last = history[-1]
    rung = [tried for tried in history if tried.step.rung == last.step.rung]
    if last.interrupted:
        return _resuming(last, "continue", "the last turn was cut off")
    if last.fail is None and last.check == "pass":
        return End("passed")
    if last.fail is None and last.check != "fail":
        return End("blocked", "check_error", last.detail)
    if last.fail in _STOP:
        return _given_up(last)
    if last.fail in _MEND:
        step = _mend(rules, rung)
    elif last.fail in AFRESH:
        once = sum(tried.fail is last.fail for tried in rung) == 1
        fresh = Step("continue", last.step.rung, f"{last.fail}: one fresh attempt")
        step = replace(fresh, feedback=last.step.feedback) if once else None
    else:
        step = None if last.fail in _NEXT_RUNG else _retry(rules, rung, dice)
    return step or _onward(rules, history, now, dice)


def _mend(rules: Rules, rung: list[Try]) -> Step | None:
    last = rung[-1]
    began = max((i for i, tried in enumerate(rung) if tried.step.action == "attempt"), default=0)
    failures = [tried.signature for tried in rung[began:] if tried.signature]
    repairs = sum(tried.step.action == "repair" for tried in rung[began:])
    if len(failures) > 1 and failures[-1] == failures[-2]:
        why = "the same failure came twice running"
    elif repairs >= rules.repairs:
        why = "no repair is left"
    elif last.session is None:
        why = "there is no session to repair"
    else:
        return Step("repair", last.step.rung, _cause(last), last.session, last.detail)
    if _attempts(rung) >= rules.attempts:
        return None
    return Step("attempt", last.step.rung, f"{_cause(last)}, and {why}", feedback=last.detail)


def _retry(rules: Rules, rung: list[Try], dice: float) -> Step | None:
    last = rung[-1]
    if _failed_twice_on_one_session(rung):
        spare = 1 if rules.patient else 0
        if _attempts(rung) < rules.attempts + spare:
            why = f"{last.fail} twice on one session: a fresh attempt"
            return Step("attempt", last.step.rung, why, feedback=last.step.feedback)
    if _attempts(rung) >= rules.attempts:
        return None
    wait_s = _backoff(rules.backoff_s, _attempts(rung), dice) if last.fail in _BACK_OFF else 0.0
    return replace(_resuming(last, "attempt", f"{last.fail}: try again"), wait_s=wait_s)


def _onward(rules: Rules, history: Sequence[Try], now: float, dice: float) -> Step | End:
    """This rung can do no more: a new rung, else one whose limit will lift, else the end."""
    last = history[-1]
    latest = {tried.step.rung: tried for tried in history}
    for number in range(rules.rungs):
        if number not in latest:
            feedback = last.detail if last.fail in _MEND else last.step.feedback
            return Step("attempt", number, f"{_cause(last)}: the next rung", feedback=feedback)
    limited = [tried for tried in latest.values() if tried.fail is FailKind.RATE_LIMITED]
    down = [tried for tried in latest.values() if tried.fail in _BACK_OFF]
    if down and rules.patient and not limited:
        return _ride_out(rules, history, down, now, dice)
    if not limited:
        return _given_up(last)
    streak = 0
    while streak < len(history) and history[-1 - streak].fail is FailKind.RATE_LIMITED:
        streak += 1
    waits = [tried.step.wait_s for tried in history[len(history) - streak :]]
    floor_s = _backoff(max(rules.backoff_s, 1), sum(map(bool, waits)) + 1, dice)

    def wait_for(tried: Try) -> float:
        # A limit that outlives its stated reset must not be polled in a tight loop.
        if tried.resets_at and (tried.resets_at > now or not tried.step.wait_s):
            return max(tried.resets_at + RESET_MARGIN_S - now, 0.001)
        return floor_s

    soonest = min(limited, key=wait_for)
    wait_s = wait_for(soonest)
    if sum(waits) + wait_s > rules.max_wait_s:
        known = soonest.resets_at if soonest.resets_at and soonest.resets_at > now else None
        if known or sum(waits) or not soonest.resets_at:
            return End("parked", "rate_limited", soonest.detail, known or now + wait_s)
    return replace(
        _resuming(soonest, "continue", "rate_limited: wait for the reset"), wait_s=wait_s
    )


def _failed_twice_on_one_session(rung: list[Try]) -> bool:
    """An outage or a deadline is no fault of the session, which holds work that was paid for."""
    if len(rung) < 2 or rung[-1].fail in (*_BACK_OFF, FailKind.TIMED_OUT):
        return False
    before, last = rung[-2:]
    resumed = last.step.session is not None and last.step.session == before.session
    return resumed and last.fail is before.fail and not before.interrupted


def _ride_out(
    rules: Rules, history: Sequence[Try], down: list[Try], now: float, dice: float
) -> Step | End:
    outage = list(takewhile(is_trouble, reversed(history)))
    waits = [tried.step.wait_s for tried in outage if tried.step.wait_s]
    wait_s = min(_backoff(max(rules.backoff_s, 1), len(waits) + 1, dice), LONGEST_OUTAGE_WAIT_S)
    longest_idle = min(down, key=history.index)
    if sum(waits) >= OUTAGE_S or sum(waits) + wait_s > rules.max_wait_s:
        return End("parked", _cause(longest_idle), longest_idle.detail, now + wait_s)
    step = _resuming(longest_idle, "continue", f"{longest_idle.fail}: wait for the service")
    return replace(step, wait_s=wait_s)


def _resuming(tried: Try, action: Action, why: str) -> Step:
    session = tried.session or tried.step.session
    return Step(action, tried.step.rung, why, session, tried.step.feedback)


def is_trouble(tried: Try) -> bool:
    """The engine or the account is at fault, and not the work."""
    return tried.fail not in _THE_WORK


def _given_up(last: Try) -> End:
    return End("blocked" if is_trouble(last) else "failed", _cause(last), last.detail)


def _cause(tried: Try) -> str:
    return tried.fail.value if tried.fail else "check_failed"


def _attempts(rung: list[Try]) -> int:
    return sum(tried.step.action == "attempt" for tried in rung)


def _backoff(base_s: float, times: int, dice: float) -> float:
    return min(base_s * 2.0 ** min(times - 1, 20), max(base_s, LONGEST_BACKOFF_S)) * (1 + dice / 4)
