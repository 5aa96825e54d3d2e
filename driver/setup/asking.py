"""Asking a CLI a short question once, however many turns want the answer."""

import asyncio
import time
from collections.abc import Mapping
from weakref import WeakValueDictionary

from driver.process.capture import Captured, capture
from driver.process.supervisor import Program

TIMEOUT_S = 10.0
# A version manager's shim stays the same file when the program behind it changes.
FRESH_S = 300.0
_MOST_KEPT = 256

_answers: dict[object, tuple[float, Captured]] = {}
_asking: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()


async def ask(
    argv: tuple[str, ...],
    env: Mapping[str, str],
    depends_on: object,
    *,
    no_for_s: float = 0,
) -> Captured:
    """Runs a command, unless it has lately answered while `depends_on` was the same.

    `no_for_s` is how long an answer with a failing exit code stands.
    """
    key = (argv, depends_on)
    async with _asking.setdefault((key, id(asyncio.get_running_loop())), asyncio.Lock()):
        stale_at, answer = _answers.get(key, (0.0, None))
        if answer is None or time.monotonic() >= stale_at:
            answer = await capture(Program(argv, env, "/"), TIMEOUT_S)
            if len(_answers) > _MOST_KEPT:
                _answers.clear()
            if answer.stop is None:
                _answers[key] = (time.monotonic() + (no_for_s if answer.code else FRESH_S), answer)
        return answer
