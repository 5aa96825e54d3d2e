"""Which step of a script answers the next request."""

import math
import time
from dataclasses import dataclass

from driver.testing.steps import HttpError, KnownStep, UsageLimit

_NO_STEP_LEFT = "The script has no step left. If a check failed before this, look at that first."


@dataclass
class Cue:
    """A step, and how far it has been played."""

    step: KnownStep
    played: int = 0
    resets_at: int = 0  # of a usage limit, once a request has met it


def next_cue(cues: list[Cue], model: str) -> Cue:
    """The step that answers a request for `model`. One that is used up is taken off the list."""
    for index, cue in enumerate(cues):
        if isinstance(cue.step, UsageLimit):
            if _refuses(cue, cue.step, model):
                return cue
            continue
        cue.played += 1
        times = getattr(cue.step, "times", 1)
        if times is not None and cue.played >= times:
            del cues[index]
        return cue
    return Cue(HttpError(400, _NO_STEP_LEFT))


def _refuses(cue: Cue, limit: UsageLimit, model: str) -> bool:
    if limit.model and limit.model.lower() not in model.lower():
        return False
    cue.resets_at = cue.resets_at or math.ceil(time.time() + limit.resets_in_s)
    return time.time() < cue.resets_at
