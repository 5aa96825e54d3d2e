"""A stage's state, and the one function that changes it: `apply(state, row)`.

A live run appends a row and applies it. A rerun applies the same rows, read from the journal. So
there is one history, and nothing is known that a crash could lose.

A *round* runs from a `stage_start` row to a `stage` row that is not `open`. It is a list of
*tries*: each a step that was decided, the turn that it got, and what the checks then said.
"""

from msgspec import Struct
from msgspec.structs import replace

from driver.record.changes import Span
from driver.runs.ledger import NOTHING, Spent, cost_of_turn
from driver.runs.outcomes import AWAITING_ANSWER, AWAITING_APPROVAL
from driver.runs.tries import Step, Try, question_of, step_of, try_of
from driver.store import rows
from driver.store.rows import Checkpoint, Identity
from engines.events import FailKind


class Stretch(Struct, frozen=True):
    """What one turn, command or mend changed."""

    span: Span | None  # None where it was not tracked
    ended_at: float
    # Its driver died, and a later one took the diff. That has all that anyone did in between.
    is_late: bool = False


class StageState(Struct, frozen=True):
    """All that a stage's rows add up to."""

    spent: Spent = NOTHING  # over all rounds, and under former labels too
    undecided: tuple[rows.DecisionRow, ...] = ()  # turns that were ordered, and have no row yet
    changed_at: float = 0.0

    start: rows.StartRow | None = None
    identity: Identity | None = None
    tries: tuple[Try, ...] = ()
    answered_before: tuple[Try, ...] = ()  # the questions of earlier rounds, since it last passed
    end: rows.EndRow | None = None  # the last `stage` row, if nothing has happened since

    stretches: tuple[Stretch, ...] = ()  # since the round began or was reset
    checkpoint: Checkpoint | None = None  # where a private checkout belongs
    turn_since_checkpoint: bool = False
    has_baseline: bool = False  # so its changes are to be tracked
    begun: rows.BeginRow | None = None  # work that has no `work` row yet

    # These are about the round's last turn, and start again with the next.
    # By each check's digest, the tree that it passed on. None where that is no concern: the stage
    # changed no file, or a later run has looked and kept the pass.
    passes: dict[str, str | None] = {}
    proofs: dict[str, rows.Proof] = {}  # by digest too, until the stage has passed
    fixes_shown: frozenset[str] = frozenset()  # by these checks, when it passed as `accepted`
    mends: tuple[rows.MendRow, ...] = ()
    checked_again: bool = False  # after it had failed in other surroundings
    accepted: rows.EndRow | None = None  # with which it passed, even if it is being checked again
    asked: rows.AskRow | None = None
    reply: rows.ReplyRow | None = None  # to that
    released: frozenset[str] = frozenset()  # expected files that a later stage took away
    folder_replaced: bool = False
    undone: bool = False  # by a reset, though it had passed or had yet to be checked

    @property
    def base(self) -> str:
        """The commit that the round starts from. Ask only of a round in a checkout."""
        assert self.start and self.start.base
        return self.start.base

    @property
    def spans(self) -> tuple[Span | None, ...]:
        """What each stretch changed."""
        return tuple(stretch.span for stretch in self.stretches)

    @property
    def turns(self) -> list[rows.TurnRow]:
        """The round's turns."""
        return [tried.turn for tried in self.tries if tried.turn]

    @property
    def work(self) -> rows.WorkRow | None:
        """What gave the round's present answer, if no turn did."""
        return self.tries[-1].work if self.tries else None

    @property
    def mends_given_up(self) -> str | None:
        """Why the checks run on the turn's own tree again, if they do."""
        return self.mends[-1].given_up if self.mends else None

    def has_shown_a_fix(self, check: str) -> bool:
        """For `must_fix`. What a check showed of work that has passed still holds."""
        if self.accepted and check in self.fixes_shown:
            return True
        return check in self.proofs and self.proofs[check].shows_a_fix

    def proofs_of(self, checks: list[str]) -> list[rows.Proof]:
        """What these checks have shown of the tests."""
        return [self.proofs[check] for check in checks if check in self.proofs]

    @property
    def awaits_reply(self) -> bool:
        """Whether a person has been asked, and has not answered."""
        is_open = self.awaits_checks or self.waits_on is not None
        return self.asked is not None and self.reply is None and is_open

    @property
    def waits_on(self) -> rows.RulingFields | None:
        """What the last turn was stopped at, in the middle of its work."""
        return self.tries[-1].waits_on if self.tries else None

    @property
    def approved_call(self) -> rows.RulingFields | None:
        """The call that the next turn may make once.

        The approval outlives a turn that was cut short before it made the call, and no other.
        """
        for tried in reversed(self.tries):
            if tried.waits_on:
                is_approved = (
                    tried.fail == AWAITING_APPROVAL and tried.reply and tried.reply.approved
                )
                return tried.waits_on if is_approved else None
            rulings = tried.turn.rulings if tried.turn else []
            if tried.fail is None or any(each.ruling == "approved" for each in rulings):
                break
        return None

    @property
    def awaits_checks(self) -> bool:
        """Whether the last turn succeeded, and has no verdict."""
        return bool(self.tries) and self.tries[-1].fail is None and self.tries[-1].check is None


def apply(state: StageState, row: rows.JournalRow) -> StageState:
    """The state after one more row. It reads no clock and no file."""
    cost = cost_of(state, row)
    if cost is not NOTHING:
        state = replace(state, spent=state.spent + cost)
    if isinstance(row, rows.StageRow):
        state = replace(state, changed_at=row.at)
    match row:
        case rows.StartRow():
            return _started(state, row)
        case rows.ResumeRow():
            return _resumed(state, row)
        case rows.DecisionRow():
            undecided = (*state.undecided, row)
            return replace(state, undecided=undecided, end=None, turn_since_checkpoint=True)
        case rows.CheckpointRow() if row.by_a_person:
            unchecked = replace(state, passes={}, proofs={}, mends=(), accepted=None)
            return replace(unchecked, checkpoint=row.checkpoint)
        case rows.CheckpointRow():
            return replace(state, checkpoint=row.checkpoint, turn_since_checkpoint=False)
        case rows.ResetRow():
            return _reset(state, row)
        case rows.TurnRow():
            return _turn_ended(state, row)
        case rows.SkipRow() if row.cause:
            return _skipped(state, row)
        case rows.CheckRow() if not row.superseded:
            return _checked(state, row)
        case rows.BaselineRow():
            return replace(state, has_baseline=True)
        case rows.MendRow():
            return _mended(state, row)
        case rows.BeginRow():
            return replace(state, begun=row, end=None)
        case rows.WorkRow():
            return _worked(state, row)
        case rows.AskRow():
            return replace(state, asked=row, reply=None)
        case rows.ReplyRow() if state.asked and state.asked.shown == row.shown:
            tries = (
                (*state.tries[:-1], replace(state.tries[-1], reply=row))
                if state.waits_on
                else state.tries
            )
            return replace(state, reply=row, tries=tries)
        case rows.EndRow():
            return _ended(state, row)
        case rows.ReleaseRow():
            return replace(state, released=state.released.union(row.files))
        case rows.UpgradeRow():
            return _upgraded(state, row)
        case rows.FreshRow():
            return StageState(changed_at=row.at)
    return state


def cost_of(state: StageState, row: rows.JournalRow) -> Spent:
    """What a row charges the stage. A plain turn that shares its label charges nothing."""
    if isinstance(row, rows.TurnRow) and _decision_for(state, row):
        return cost_of_turn(row)
    if isinstance(row, rows.CheckRow | rows.WorkRow | rows.BaselineRow) and row.wall_s:
        return Spent(seconds=row.wall_s)
    return NOTHING


def passed_after(state: StageState) -> list[str]:
    """What the round took, beyond one clean turn."""
    if state.accepted:
        return state.accepted.passed_after
    last_rung = state.tries[-1].step.rung
    on_last_rung = [tried for tried in state.tries if tried.step.rung == last_rung]
    sessions = [turn.session for turn in state.turns if turn.session]
    took = {
        "cut": any(session.classifier_cuts or session.safety_stops for session in sessions),
        "swap": any(session.model_swaps for session in sessions),
        "repair": any(tried.step.action == "repair" for tried in state.tries),
        "mend": bool(state.mends) and state.mends_given_up is None,
        "retry": sum(tried.step.action == "attempt" for tried in on_last_rung) > 1,
        "wait": any(tried.fail is FailKind.RATE_LIMITED for tried in on_last_rung),
        "resume": any(tried.interrupted for tried in state.tries),
        "fallback": last_rung > 0,
    }
    return [name for name, happened in took.items() if happened]


def _started(state: StageState, row: rows.StartRow) -> StageState:
    answered = [tried for tried in state.tries if tried.reply and tried.fail == AWAITING_ANSWER]
    return StageState(
        answered_before=() if state.accepted else (*state.answered_before, *answered),
        spent=state.spent,
        undecided=state.undecided,
        changed_at=row.at,
        start=row,
        identity=row.identity,
        stretches=state.stretches if row.same_work else (),
        checkpoint=row.checkpoint,
    )


def _reset(state: StageState, row: rows.ResetRow) -> StageState:
    """A stage that had passed has then lost its work, and its pass with it."""
    start = state.start and replace(state.start, files=row.files, contents=row.contents)
    return replace(
        state,
        start=start,
        stretches=(),
        checkpoint=row.checkpoint,
        turn_since_checkpoint=False,
        undone=state.accepted is not None or state.awaits_checks,
    )


def _resumed(state: StageState, row: rows.ResumeRow) -> StageState:
    """Each run may wait its own `max_wait_s`, and finds out for itself what a batch holds back."""
    tries = [
        replace(tried, step=replace(tried.step, wait_s=0.0), earlier_run=True)
        for tried in state.tries
        if not tried.skipped
    ]
    if tries and tries[-1].fail is None and (tries[-1].check != "fail" or row.check_again):
        tries[-1] = replace(tries[-1], check=None)
    if tries and state.accepted:
        # If a new check fails it, that is the first failure, and not the last of the old ones.
        tries = [replace(tries[-1], step=replace(tries[-1].step, action="attempt"))]
    return replace(
        state,
        identity=row.identity,
        tries=tuple(tries),
        end=None,
        passes=dict.fromkeys(row.checks_kept),
        proofs={check: proof for check, proof in state.proofs.items() if check in row.checks_kept},
        mends=() if row.check_again else state.mends,
        checked_again=state.checked_again or row.check_again,
        folder_replaced=state.folder_replaced or row.folder_replaced,
    )


def _decision_for(state: StageState, turn: rows.TurnRow) -> rows.DecisionRow | None:
    for decision in reversed(state.undecided):
        same_number = (decision.attempt, decision.repair) == (turn.attempt, turn.repair)
        # After a crash before the spawn, a plain turn can take the number.
        if same_number and decision.message_sha256 in (None, turn.message_sha256):
            return decision
    return None


def _turn_ended(state: StageState, turn: rows.TurnRow) -> StageState:
    decision = _decision_for(state, turn)
    if decision is None:
        return state
    is_latest = decision is state.undecided[-1] and _follows_last_try(state, turn)
    others = tuple(other for other in state.undecided if other is not decision)
    state = replace(state, undecided=others)
    if not is_latest or (state.start and decision.at < state.start.at):
        return state  # a row that was damaged and made again: it is paid for, and no news
    tries = (*state.tries, try_of(decision, turn))
    if not turn.never_spawned:
        ended_at = (turn.started_at or 0) + (turn.wall_s or 0)
        stretch = Stretch(turn.span, ended_at, is_late=turn.cut_off)
        state = replace(state, stretches=(*state.stretches, stretch))
    if state.end:  # likewise, but it is the turn that the stage ended on
        return replace(state, tries=tries, asked=question_of(tries[-1]) or state.asked)
    return replace(
        state,
        tries=tries,
        passes={},
        proofs={},
        mends=(),
        checked_again=False,
        accepted=None,
        asked=question_of(tries[-1]),
        reply=None,
        released=frozenset(),
        folder_replaced=False,
        undone=False,
    )


def _worked(state: StageState, row: rows.WorkRow) -> StageState:
    """Work that failed is no try: the stage ends on it, or it was cut off and runs again."""
    stretch = Stretch(row.span, row.at, is_late=not row.ok and row.wall_s is None)
    state = replace(state, stretches=(*state.stretches, stretch), begun=None, end=None)
    if row.ok:
        tried = Try(Step("continue", 0, "its own work"), work=row)
        state = replace(state, tries=(*state.tries, tried))
    return replace(state, turn_since_checkpoint=True)


def _follows_last_try(state: StageState, turn: rows.TurnRow) -> bool:
    earlier = [other for other in state.turns if other.label == turn.label]
    return not earlier or (earlier[-1].attempt, earlier[-1].repair) < (turn.attempt, turn.repair)


def _skipped(state: StageState, row: rows.SkipRow) -> StageState:
    kind = FailKind.RATE_LIMITED if row.cause == "paused" else FailKind.CANNOT_START
    tried = Try(step_of(row), kind, row.why, resets_at=row.until, skipped=row.cause)
    undecided = state.undecided[:-1] if row.cause == "refused" else state.undecided
    return replace(state, tries=(*state.tries, tried), undecided=undecided, end=None)


def _checked(state: StageState, row: rows.CheckRow) -> StageState:
    """A try has its verdict at the first check that does not pass, or at the last."""
    last = state.tries[-1] if state.tries else None
    if last is None or last.skipped or (row.attempt, row.repair) != last.number:
        return state
    state = replace(state, end=None)
    if row.digest:
        others = {digest: tree for digest, tree in state.passes.items() if digest != row.digest}
        own = {row.digest: row.tree} if row.verdict == "pass" else {}
        proofs = state.proofs | {row.digest: row.proof or rows.Proof()}
        state = replace(state, passes=others | own, proofs=proofs)
    if row.verdict == "pass" and not row.last:
        return state
    judged = replace(last, check=row.verdict, detail=row.detail, signature=row.signature)
    judged = replace(judged, edits_a_red_test=bool(row.proof and row.proof.edits_a_red_test))
    if row.digest == rows.APPROVAL and row.verdict == "fail":
        judged = replace(judged, rejected=True, signature=None)
    accepted = None if row.verdict == "fail" else state.accepted
    return replace(state, tries=(*state.tries[:-1], judged), accepted=accepted)


def _mended(state: StageState, row: rows.MendRow) -> StageState:
    """The work is now another tree, of which no check has said anything."""
    return replace(
        state,
        mends=(*state.mends, row),
        stretches=(*state.stretches, Stretch(row.span, row.at)),
        checkpoint=state.checkpoint and replace(state.checkpoint, tree=row.span.after),
        passes={},
        proofs={},
        end=None,
    )


def _ended(state: StageState, row: rows.EndRow) -> StageState:
    state = replace(state, end=row, identity=row.identity or state.identity)
    if row.outcome != "passed":
        return state
    shown = frozenset(filter(state.has_shown_a_fix, [*state.proofs, *state.fixes_shown]))
    return replace(state, accepted=row, proofs={}, fixes_shown=shown, folder_replaced=False)


def _upgraded(state: StageState, row: rows.UpgradeRow) -> StageState:
    """The round is then as if this release had written it."""
    state = replace(state, identity=row.identity)
    if row.checks_kept is None:
        return state
    files = dict.fromkeys(row.files, rows.FileState(0, 0))
    end = state.end and replace(state.end, checks=row.checks_kept, files=files)
    return replace(
        state,
        start=state.start and replace(state.start, files=row.files),
        end=end,
        accepted=end if state.accepted else None,
        passes=dict.fromkeys(row.checks_kept),
        released=state.released.union(row.released),
    )
