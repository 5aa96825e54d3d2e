"""What a stage says to a person who is needed in the middle of its work, and their reply.

The turn was stopped at a question, or at a call that needs approval. Its row says which, so nothing
more has to be written for the stage to wait. The reply goes to the agent in the next turn.
"""

import logging
import shlex
from pathlib import Path

from driver.runs.history import StageJournal
from driver.runs.outcomes import AWAITING_ANSWER, HAS_RUN_BEFORE
from driver.runs.state import StageState
from driver.runs.tries import Try
from driver.store.rows import ReplyRow, RulingFields
from driver.words import quoted_lines

_LAST_WORDS_CHARS = 1000
IF_IT_ASKED = (
    "If the agent needs an answer, put that in the message. With --questions, or `questions`, it "
    "can stop and ask you."
)

log = logging.getLogger("driver")


def what_to_do(waits_on: RulingFields, journal: StageJournal, run_dir: Path) -> str:
    """Each line of the agent's is quoted, so that none can pass for a command to type."""
    target = shlex.join([journal.label, "--run-dir", str(run_dir)])
    if waits_on.ruling == AWAITING_ANSWER:
        head, commands = "It asks a question.", [f"To answer:  turn-driver answer {target} 'TEXT'"]
    else:
        head = f"It waits for approval of a call to {' '.join(waits_on.name.split())}."
        earlier = [each for turn in journal.turns for each in turn.rulings]
        if any(each.ruling == "approved" and each.digest == waits_on.digest for each in earlier):
            head += f" The same call {HAS_RUN_BEFORE}."
        commands = [f"To refuse:  turn-driver reject {target} --note 'why not'"]
        commands.append(f"To go on:   turn-driver approve {target}")
    return "\n".join([head, quoted_lines(waits_on.call), *commands])


def last_words(answer: str) -> str:
    """Why a stage failed whose agent changed nothing, as its answer most often tells."""
    words = " ".join(answer.split())
    cut = "..." if len(words) > _LAST_WORDS_CHARS else ""
    return f"no file was changed. The agent said: {cut}{words[-_LAST_WORDS_CHARS:]}"


def replies(state: StageState, *, only_the_last: bool) -> list[str]:
    """For the agent. A new session needs all of them, or it would ask again."""
    replied = [tried for tried in (*state.answered_before, *state.tries) if tried.reply]
    words = [_reply_to(tried, state) for tried in (replied[-1:] if only_the_last else replied)]
    return list(filter(None, words))


def reply_for_a_rehearsal(journal: StageJournal) -> None:
    """Nobody could reply in its copy. A call is refused, since it might reach past that. Blocks."""
    state = journal.state
    assert state.asked and state.waits_on
    is_a_question = state.waits_on.ruling == AWAITING_ANSWER
    done = "answers the question itself" if is_a_question else "refuses the call"
    log.warning("%s: a rehearsal %s: %s", journal.label, done, state.waits_on.call)
    row = ReplyRow(label=journal.label, shown=state.asked.shown, approved=is_a_question)
    row.note = "This is a rehearsal. Go on as you think best."
    journal.write_now(row)


def _reply_to(tried: Try, state: StageState) -> str | None:
    """None for an approval that is used up. One CLI tells the agent only that it was aborted."""
    assert tried.reply and tried.waits_on
    asked, note = quoted_lines(tried.waits_on.call), tried.reply.note
    if tried.fail == AWAITING_ANSWER:
        return f"You asked:\n\n{asked}\n\nThe person's answer is:\n\n{note}"
    stopped = f"This call to {tried.waits_on.name} was held back for a person:\n\n{asked}\n\n"
    if not tried.reply.approved:
        return f"{stopped}They refuse it, so do not make it. They say:\n\n{note}"
    if tried.waits_on is not state.approved_call:
        return None
    return (
        f"{stopped}It has not run. They allow it once: make exactly that call again. {note}".strip()
    )
