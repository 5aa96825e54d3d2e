"""The steps that a stage decides on, and what came of each. A round is a list of these tries."""

from msgspec import Struct
from msgspec.structs import replace

from driver.runs.outcomes import AWAITING_A_PERSON
from driver.store import rows
from driver.store.rows import Action, Verdict
from engines.events import FailKind

_MENDABLE = (FailKind.BAD_OUTPUT, FailKind.OUTPUT_LIMIT)


class Step(Struct, frozen=True):
    """What to do next."""

    action: Action
    rung: int
    why: str
    session: str | None = None  # to resume
    feedback: str | None = None  # what went wrong, to tell the agent
    wait_s: float = 0.0


class Try(Struct, frozen=True):
    """A step, and what came of it."""

    step: Step
    fail: FailKind | None = None
    detail: str = ""
    session: str | None = None
    resets_at: float | None = None
    interrupted: bool = False  # by the driver's own end or a budget, through no fault of its own
    check: Verdict | None = None
    signature: str | None = None  # equal for the same failure
    turn: rows.TurnRow | None = None  # None if the step was skipped, or was `work`
    work: rows.WorkRow | None = None  # what a procedure did in place of a turn
    reply: rows.ReplyRow | None = None  # to the question or the call at which its turn stopped
    rejected: bool = False  # by a person
    edits_a_red_test: bool = False  # and its check failed for that
    skipped: str | None = None  # why
    earlier_run: bool = False  # so what it says of a limit may no longer be true

    @property
    def waits_on(self) -> rows.RulingFields | None:
        """The question or the call at which its turn was stopped for a person, if it was."""
        return self.turn.rulings[-1] if self.turn and self.fail in AWAITING_A_PERSON else None

    @property
    def number(self) -> tuple[int, int]:
        """Its attempt and repair, by which check rows name it. Work is attempt 0."""
        return (self.turn.attempt, self.turn.repair) if self.turn else (0, 0)


def try_of(decision: rows.DecisionRow, turn: rows.TurnRow) -> Try:
    """The try that a turn is, before any check."""
    step = step_of(decision)
    session = turn.session_ref
    if turn.runs_elsewhere:  # two processes must not write to one session
        session, step = None, replace(step, session=None)
    if turn.fail is None:
        return Try(step, session=session, turn=turn)
    kind = turn.fail.known_kind
    return Try(
        step,
        fail=kind,
        detail=turn.fail.detail,
        session=session,
        resets_at=turn.fail.resets_at,
        interrupted=_was_interrupted(kind, decision, turn),
        signature=turn.fail.detail if kind in _MENDABLE else None,
        turn=turn,
    )


def _was_interrupted(kind: FailKind, decision: rows.DecisionRow, turn: rows.TurnRow) -> bool:
    if kind is FailKind.NO_RESULT:
        return turn.cut_off
    if kind is FailKind.CANCELLED:
        return bool(turn.killed)
    if kind is FailKind.TIMED_OUT:
        return decision.deadline_is_budget
    if kind is FailKind.LIMIT_REACHED and decision.cap_usd:
        return (turn.cost_usd or 0) >= decision.cap_usd - 1e-9
    return False


def step_of(row: rows.StepRow) -> Step:
    """The step that a row records."""
    return Step(row.action, row.rung, row.why, row.session, row.feedback, row.wait_s)


def question_of(tried: Try) -> rows.AskRow | None:
    """A reply names the turn too, so it never counts for the same call in a later one."""
    if tried.waits_on is None or tried.turn is None:
        return None
    shown = f"{tried.waits_on.digest} in attempt {tried.turn.attempt}.{tried.turn.repair}"
    return rows.AskRow(label=tried.turn.label, shown=shown, at=tried.turn.started_at or 0)
