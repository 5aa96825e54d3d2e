"""What the two vendors' dialects have in common."""

from dataclasses import dataclass, field

from engines.events import Tokens
from engines.fields import Json

WINDOW_S = {"five_hour": 5 * 3600, "seven_day": 7 * 24 * 3600}
TOKENS_PER_REPLY = Tokens(input=100, output=10, cache_read=1000, cache_write=50)


@dataclass(frozen=True)
class Reply:
    """A JSON body, or a stream of events. `tokens` is what it says that it cost."""

    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    body: Json | None = None
    events: list[Json] = field(default_factory=list)
    tokens: Tokens = field(default_factory=Tokens)
