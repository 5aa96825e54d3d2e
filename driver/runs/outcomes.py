"""How outcomes add up, and the word that the views have for each."""

from collections.abc import Iterable
from typing import Literal, Protocol, TypeVar

from driver.events import Outcome

AWAITING_APPROVAL, AWAITING_ANSWER = "awaiting_approval", "awaiting_answer"
AWAITING_A_PERSON = (AWAITING_APPROVAL, AWAITING_ANSWER)
# What a person must be told of a call that they are asked to approve once more.
HAS_RUN_BEFORE = "was approved before, and may have run"
# The causes of a run that has not ended, and so is `not_run`.
RUNNING, STOPPED, CUT_OFF = "running", "stopped", "cut_off"

# What the views say. It is the outcome, unless the cause says more.
State = Outcome | Literal["waiting", "cut off", "stopped", "running", "queued"]
AnyState = TypeVar("AnyState", bound=State)
NEED_A_PERSON: tuple[State, ...] = ("waiting", "failed", "blocked", "cut off", "stopped")
# The order in which the views list them.
LISTED: tuple[State, ...]
LISTED = (*NEED_A_PERSON, "parked", "running", "queued", "not_run", "passed", "skipped")

# What can still go on comes first, since it says what the caller should do next.
_GRAVEST_FIRST: tuple[State, ...] = (
    *("running", "waiting", "parked", "blocked", "cut off", "stopped", "not_run", "queued"),
    *("failed", "passed", "skipped"),
)
_STATE_OF_A_CAUSE: dict[str | None, State] = {
    AWAITING_APPROVAL: "waiting",
    AWAITING_ANSWER: "waiting",
    RUNNING: "running",
    STOPPED: "stopped",
    CUT_OFF: "cut off",
}


def gravity(state: State) -> int:
    """The lowest stands for a whole stage or batch, and decides the exit code."""
    return _GRAVEST_FIRST.index(state)


def gravest(states: Iterable[AnyState]) -> AnyState | None:
    """The one that stands for them all, if there are any."""
    return min(states, key=gravity, default=None)


def state_of(outcome: Outcome, cause: str | None) -> State:
    """The views' word for how a stage, a job or a run stands."""
    return _STATE_OF_A_CAUSE.get(cause, outcome)


class _Ended(Protocol):
    @property
    def outcome(self) -> str: ...


Ended = TypeVar("Ended", bound=_Ended)


def first_not_passed(stages: Iterable[Ended]) -> Ended | None:
    """The stage at which a run stopped, if it did at one. A skipped stage stops nothing."""
    return next((each for each in stages if each.outcome not in ("passed", "skipped")), None)
