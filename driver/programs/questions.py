"""Asking a CLI a short question once, however many turns and commands want the answer."""

import asyncio
import errno
import time
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from driver import shortage
from driver.process.capture import Captured, capture
from driver.process.supervisor import Program
from driver.programs import answer_cache, trusted
from engines.request import ConfigError

Answer = TypeVar("Answer")
TIMEOUT_S = 10.0
# A version manager's shim stays the same file when the program behind it changes.
FRESH_S = 300.0
_MOST_KEPT = 256

_answers: dict[object, tuple[float, Any]] = {}
_asking: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()


class Question(NamedTuple, Generic[Answer]):
    """A command to run, and how to tell a good answer from what it says."""

    argv: tuple[str, ...]
    env: Mapping[str, str]
    depends_on: object  # all that could change the answer, in plain values
    kind: type[Answer]
    good_answer_in: Callable[[Captured], Answer | None]
    on_disk_s: float = FRESH_S  # how long other commands may use a good answer
    failure_stands_s: float = 0  # how long this process goes by a failing exit code


async def ask(question: Question[Answer]) -> Answer | Captured:
    """The good answer, which may be a remembered one, or else all that the command said.

    Only good answers are written to disk, since a command's own words can name an account.
    """
    key = question.depends_on
    async with _asking.setdefault((key, id(asyncio.get_running_loop())), asyncio.Lock()):
        answer: Answer | Captured | None
        stale_at, answer = _answers.get(key, (0.0, None))
        if answer is None or time.monotonic() >= stale_at:
            answer = answer_cache.recall(key, question.kind) or await _run(question)
            if len(_answers) > _MOST_KEPT:
                _answers.clear()
            _answers[key] = (time.monotonic() + _stands_s(answer, question), answer)
        return answer


async def _run(question: Question[Answer]) -> Answer | Captured:
    env = trusted.trusted_environment(question.env)  # a CLI that is a script finds `node` there
    said = await capture(Program(question.argv, env, "/"), TIMEOUT_S)
    answer = None if said.stop else question.good_answer_in(said)
    if answer is None:
        _refuse_if_it_was_starved(said)
        return said
    answer_cache.keep(question.depends_on, answer, question.on_disk_s)
    return answer


def _refuse_if_it_was_starved(said: Captured) -> None:
    """A CLI that could not start its threads has not said that it is old, or signed out."""
    if said.shortage:
        raise ConfigError(f"the CLI cannot start: {said.shortage}")
    if said.code != 0 and not shortage.has_room_for_a_cli():
        raise ConfigError(f"the CLI cannot start: {shortage.describe(errno.EAGAIN)}")


def _stands_s(answer: object, question: Question[Answer]) -> float:
    if isinstance(answer, Captured) and answer.stop:
        return 0
    if isinstance(answer, Captured) and answer.code:
        return question.failure_stands_s
    return FRESH_S
