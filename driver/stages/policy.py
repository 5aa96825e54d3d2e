"""From a round's tries to its next step. Pure: the caller brings the time and the dice.

The last try's failure picks a response from one table. A response either finds a step on the same
rung, or has none left, and then the stage moves on: to a rung that it has not tried, else to a wait
for one that will come back, else to its end.
"""

from collections.abc import Sequence
from enum import Enum, auto
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from driver.events import Outcome
from driver.runs.tries import Step, Try
from driver.store.rows import NOTE, SHUT_OUT, Action
from engines.events import FailKind

LONGEST_BACKOFF_S = 900.0
RESET_MARGIN_S = 1.0
OUTAGE_S = 1800.0
LONGEST_OUTAGE_WAIT_S = 120.0
CHECK_ERROR = "check_error"
CHECK_FAILED = "check_failed"
REJECTED = "rejected"
SANDBOX = "sandbox"
REPLIED = "a person has replied"
# What a check tells an agent that has asked in its answer, where no one will read that in time.
ONLY_ASKED = "no file was changed. Nobody is here to answer a question, so decide for yourself"


class Response(Enum):
    """What a failure calls for."""

    STOP = auto()
    REPAIR = auto()
    START_AFRESH = auto()
    BACK_OFF = auto()
    RETRY = auto()
    NEXT_RUNG = auto()


RESPONSES = {
    None: Response.REPAIR,  # the turn succeeded, and a check failed
    FailKind.BAD_OUTPUT: Response.REPAIR,
    FailKind.OUTPUT_LIMIT: Response.REPAIR,
    FailKind.CONTEXT_OVERFLOW: Response.START_AFRESH,
    FailKind.SESSION_LOST: Response.START_AFRESH,
    FailKind.API_ERROR: Response.BACK_OFF,
    FailKind.OVERLOADED: Response.BACK_OFF,
    FailKind.ERROR: Response.RETRY,
    FailKind.NO_RESULT: Response.RETRY,
    FailKind.STALLED: Response.RETRY,
    FailKind.TIMED_OUT: Response.RETRY,
    FailKind.BILLING: Response.NEXT_RUNG,
    FailKind.CANNOT_START: Response.NEXT_RUNG,
    FailKind.MODEL_MISMATCH: Response.NEXT_RUNG,
    FailKind.MODEL_UNAVAILABLE: Response.NEXT_RUNG,
    FailKind.RATE_LIMITED: Response.NEXT_RUNG,
    FailKind.SIGNED_OUT: Response.NEXT_RUNG,
    FailKind.AWAITING_ANSWER: Response.STOP,
    FailKind.AWAITING_APPROVAL: Response.STOP,
    FailKind.CANCELLED: Response.STOP,
    FailKind.LIMIT_REACHED: Response.STOP,
    FailKind.OVERFLOW: Response.STOP,
    FailKind.REFUSED: Response.STOP,
}
# A stage that ends on one of these has `failed`. On any other it is `blocked`.
_FAULTS_OF_THE_WORK = {
    None,
    FailKind.AWAITING_ANSWER,
    FailKind.AWAITING_APPROVAL,
    FailKind.BAD_OUTPUT,
    FailKind.CONTEXT_OVERFLOW,
    FailKind.LIMIT_REACHED,
    FailKind.OUTPUT_LIMIT,
    FailKind.OVERFLOW,
    FailKind.REFUSED,
    FailKind.TIMED_OUT,
}


class Rules(Struct, frozen=True):
    """How hard a stage tries."""

    rungs: int
    attempts: int  # on each rung
    repairs: int  # in each attempt
    backoff_s: float
    max_wait_s: float
    patient: bool = False  # the caller has set no `attempts`, so an outage is waited out
    takes_turns: bool = True


class End(Struct, frozen=True):
    """There is no next step."""

    outcome: Outcome
    cause: str | None = None
    why: str | None = None
    resets_at: float | None = None
    advice: tuple[str, ...] = ()  # for the user, and never told to the agent


def next_step(rules: Rules, tries: Sequence[Try], now: float, dice: float) -> Step | End:
    """For a round that has not passed: only the gate says that one has.

    `dice` lies between 0 and 1, and spreads out the retries of stages that failed together.
    """
    if not tries:
        return Step("attempt", 0, "the first attempt")
    last = tries[-1]
    if last.waits_on:
        return _resuming(last, "continue", REPLIED) if last.reply else End("parked", _cause(last))
    if last.interrupted:
        return _resuming(last, "continue", "the last turn was cut off")
    if last.fail is None and last.check != "fail":
        return End("blocked", CHECK_ERROR, last.detail)
    if not rules.takes_turns:
        return End("failed", REJECTED if last.rejected else _cause(last), last.detail)
    if last.rejected:  # a person asked for it, so it needs no repair to be left
        action: Action = "repair" if last.session else "continue"
        return Step(action, last.step.rung, REJECTED, last.session, last.detail)
    # One try may find a way to do without. After that, only the user can open the sandbox.
    checked = [set(shut_out_in(tried.detail)) for tried in tries if tried.check == "fail"]
    if last.check == "fail" and len(checked) > 1 and checked[-1] & checked[-2]:
        return End("blocked", SANDBOX, last.detail)
    rejections = [index for index, tried in enumerate(tries) if tried.rejected]
    if rejections:  # and what follows has its attempts and repairs anew
        first, *later = tries[rejections[-1] + 1 :]
        tries = [replace(first, step=replace(first.step, action="attempt")), *later]

    # The test itself may be wrong, so an agent that keeps its edit is not asked again.
    if last.edits_a_red_test and sum(tried.edits_a_red_test for tried in tries) > 1:
        return _given_up(last)
    if last.detail == ONLY_ASKED and sum(tried.detail == ONLY_ASKED for tried in tries) > 1:
        return _given_up(last)

    on_this_rung = [tried for tried in tries if tried.step.rung == last.step.rung]
    step = None
    match RESPONSES[last.fail]:
        case Response.STOP:
            return _given_up(last)
        case Response.REPAIR:
            step = _repair(rules, on_this_rung)
        case Response.START_AFRESH:
            step = _start_afresh(on_this_rung)
        case Response.BACK_OFF:
            step = _back_off(rules, on_this_rung, dice)
        case Response.RETRY:
            step = _retry(rules, on_this_rung)
    return step or _move_on(rules, tries, now, dice)


def shut_out_in(detail: str) -> list[str]:
    """The notes at the end of a command's output on what the sandbox kept from it."""
    notes = [line for line in detail.splitlines() if line.startswith(SHUT_OUT)]
    return [note.removeprefix(NOTE).strip() for note in notes]


def is_trouble(tried: Try) -> bool:
    """Whether the engine or the account is at fault, and not the work."""
    return tried.fail not in _FAULTS_OF_THE_WORK


def _repair(rules: Rules, tries: list[Try]) -> Step | None:
    last = tries[-1]
    starts = [index for index, tried in enumerate(tries) if tried.step.action == "attempt"]
    this_attempt = tries[max(starts, default=0) :]
    failures = [tried.signature for tried in this_attempt if tried.signature]
    if len(failures) > 1 and failures[-1] == failures[-2]:
        why = "the same failure came twice running"
    elif _count("repair", this_attempt) >= rules.repairs:
        why = "no repair is left"
    elif last.session is None:
        why = "there is no session to repair"
    else:
        return Step("repair", last.step.rung, _cause(last), last.session, last.detail)
    if _count("attempt", tries) >= rules.attempts:
        return None
    return Step("attempt", last.step.rung, f"{_cause(last)}, and {why}", feedback=last.detail)


def _start_afresh(tries: list[Try]) -> Step | None:
    last = tries[-1]
    if any(tried.fail is last.fail for tried in tries[:-1]):
        return None
    why = f"{last.fail}: one fresh attempt"
    return Step("continue", last.step.rung, why, feedback=last.step.feedback)


def _back_off(rules: Rules, tries: list[Try], dice: float) -> Step | None:
    attempts = _count("attempt", tries)
    if attempts >= rules.attempts:
        return None
    wait_s = _backoff_s(rules.backoff_s, attempts, dice)
    return _resuming(tries[-1], "attempt", f"{tries[-1].fail}: try again", wait_s)


def _retry(rules: Rules, tries: list[Try]) -> Step | None:
    last = tries[-1]
    attempts_left = rules.attempts - _count("attempt", tries)
    # By default there are two attempts, which it takes to see this, so one more is granted.
    may_start_afresh = attempts_left > 0 or (rules.patient and attempts_left == 0)
    if may_start_afresh and _failed_twice_on_one_session(tries):
        why = f"{last.fail} twice on one session: a fresh attempt"
        return Step("attempt", last.step.rung, why, feedback=last.step.feedback)
    return _resuming(last, "attempt", f"{last.fail}: try again") if attempts_left > 0 else None


def _failed_twice_on_one_session(tries: list[Try]) -> bool:
    """A deadline is no fault of the session, which holds work that was paid for."""
    if len(tries) < 2 or tries[-1].fail is FailKind.TIMED_OUT:
        return False
    before, last = tries[-2:]
    resumed = last.step.session is not None and last.step.session == before.session
    return resumed and last.fail is before.fail and not before.interrupted


def _move_on(rules: Rules, tries: Sequence[Try], now: float, dice: float) -> Step | End:
    last = tries[-1]
    latest = {tried.step.rung: tried for tried in tries}
    untried = [rung for rung in range(rules.rungs) if rung not in latest]
    if untried:
        feedback = last.detail if RESPONSES[last.fail] is Response.REPAIR else last.step.feedback
        return Step("attempt", untried[0], f"{_cause(last)}: the next rung", feedback=feedback)

    limited = [tried for tried in latest.values() if tried.fail is FailKind.RATE_LIMITED]
    down = [tried for tried in latest.values() if RESPONSES[tried.fail] is Response.BACK_OFF]
    if not rules.patient:
        down = []
    for tried in (*limited, *down):
        if tried.earlier_run:  # the key may have been changed, or the limit lifted early
            return _resuming(tried, "continue", f"{tried.fail} in an earlier run: try once")
    choices = [_wait_for_a_reset(rules, tries, limited, now, dice)] if limited else []
    if down:
        choices.append(_wait_out_an_outage(rules, tries, down, now, dice))
    return min(choices, key=_how_soon, default=_given_up(last))


def _how_soon(choice: Step | End) -> tuple[bool, float]:
    """Any wait comes before parking."""
    if isinstance(choice, Step):
        return False, choice.wait_s
    return True, choice.resets_at or 0


def _wait_for_a_reset(
    rules: Rules, tries: Sequence[Try], limited: list[Try], now: float, dice: float
) -> Step | End:
    waits = _waits_in_a_row(tries)
    unknown_s = _backoff_s(max(rules.backoff_s, 1), len(waits) + 1, dice)

    def wait_for(tried: Try) -> float:
        if tried.resets_at is None:
            return unknown_s
        if tried.resets_at <= now and tried.step.wait_s:
            return unknown_s  # it has outlived its stated reset, and must not be polled in a loop
        return max(tried.resets_at + RESET_MARGIN_S - now, 0.001)

    soonest = min(limited, key=wait_for)
    wait_s = wait_for(soonest)
    resets_at = soonest.resets_at or 0
    is_due = 0 < resets_at <= now and not waits  # worth one try, whatever `max_wait_s` is
    if sum(waits) + wait_s > rules.max_wait_s and not is_due:
        come_back_at = resets_at if resets_at > now else now + wait_s
        return End("parked", _cause(soonest), soonest.detail, come_back_at)
    return _resuming(soonest, "continue", "rate_limited: wait for the reset", wait_s)


def _wait_out_an_outage(
    rules: Rules, tries: Sequence[Try], down: list[Try], now: float, dice: float
) -> Step | End:
    waits = _waits_in_a_row(tries)
    wait_s = _backoff_s(max(rules.backoff_s, 1), len(waits) + 1, dice)
    wait_s = min(wait_s, LONGEST_OUTAGE_WAIT_S)
    longest_idle = min(down, key=tries.index)
    if sum(waits) >= OUTAGE_S or sum(waits) + wait_s > rules.max_wait_s:
        return End("parked", _cause(longest_idle), longest_idle.detail, now + wait_s)
    return _resuming(longest_idle, "continue", f"{longest_idle.fail}: wait for the service", wait_s)


def _waits_in_a_row(tries: Sequence[Try]) -> list[float]:
    """Those since a turn last got as far as the work."""
    return [tried.step.wait_s for tried in takewhile(is_trouble, tries[::-1]) if tried.step.wait_s]


def _resuming(tried: Try, action: Action, why: str, wait_s: float = 0.0) -> Step:
    session = tried.session or tried.step.session
    return Step(action, tried.step.rung, why, session, tried.step.feedback, wait_s)


def _given_up(last: Try) -> End:
    return End("blocked" if is_trouble(last) else "failed", _cause(last), last.detail)


def _cause(tried: Try) -> str:
    return tried.fail.value if tried.fail else CHECK_FAILED


def _count(action: Action, tries: list[Try]) -> int:
    return sum(tried.step.action == action for tried in tries)


def _backoff_s(first_s: float, times: int, dice: float) -> float:
    doubled = first_s * 2.0 ** min(times - 1, 20)
    capped = min(doubled, max(first_s, LONGEST_BACKOFF_S))
    return capped * (1 + dice / 4)
