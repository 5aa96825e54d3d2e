"""The ways in which a request's own options can widen the grant on any engine."""

import re
from collections.abc import Iterator

from engines.request import TurnRequest


def gaps_in_options(request: TurnRequest, widening: str, unconfined: str) -> Iterator[str]:
    """The patterns find the arguments that widen any grant, and those that undo `confine`."""
    for arg in request.extra_args:
        if re.search(widening, arg) or (request.confine and re.search(unconfined, arg)):
            yield f"`extra_args` has {arg.partition('=')[0]}, which can widen the grant"
    if request.settings and not request.confine:
        yield "the settings that are loaded can widen the grant"
