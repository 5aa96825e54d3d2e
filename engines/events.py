"""The neutral events: the one vocabulary above this folder. Knows no vendor's format."""

from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct


class FailKind(StrEnum):
    """Why a turn failed. Later releases may add kinds."""

    CANNOT_START = "cannot_start"
    SIGNED_OUT = "signed_out"
    BILLING = "billing"
    MODEL_UNAVAILABLE = "model_unavailable"
    RATE_LIMITED = "rate_limited"
    OVERLOADED = "overloaded"
    API_ERROR = "api_error"
    STALLED = "stalled"
    TIMED_OUT = "timed_out"
    NO_RESULT = "no_result"
    CONTEXT_OVERFLOW = "context_overflow"
    SESSION_LOST = "session_lost"
    OUTPUT_LIMIT = "output_limit"
    BAD_OUTPUT = "bad_output"
    REFUSED = "refused"
    MODEL_MISMATCH = "model_mismatch"
    LIMIT_REACHED = "limit_reached"
    CANCELLED = "cancelled"
    OVERFLOW = "overflow"
    ERROR = "error"


class Tokens(Struct, frozen=True):
    """Disjoint token counts."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
        )

    def __sub__(self, other: "Tokens") -> "Tokens":
        return self + Tokens(-other.input, -other.output, -other.cache_read, -other.cache_write)


class Spend(Struct, frozen=True):
    tokens: Tokens = Tokens()
    usd: float | None = None

    def __add__(self, other: "Spend") -> "Spend":
        if self.usd is None or other.usd is None:
            return Spend(self.tokens + other.tokens)
        return Spend(self.tokens + other.tokens, self.usd + other.usd)


class Limit(Struct, frozen=True):
    """What a usage limit covers: the whole account, or one model, which the vendor may name."""

    scope: Literal["account", "model"]
    model: str | None = None


class Event(Struct, tag_field="kind", gc=False):
    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class Progress(Event, tag="progress"):
    """Work went on, with nothing to record. Heartbeats and pings are not progress."""


class Drafting(Progress, tag="drafting"):
    """The model has begun a tool call. The API can hold a large input back for minutes."""


class Unknown(Event, tag="unknown"):
    type: str | None = None


class SessionNamed(Event, tag="session"):
    ref: str


class Started(Event, tag="started"):
    servers_down: tuple[str, ...] = ()


class Served(Event, tag="served"):
    """The model that answers the main thread, whenever it changes."""

    model: str


class Text(Event, tag="text"):
    text: str
    parent: str | None = None  # the call that started this subagent


class Thinking(Event, tag="thinking"):
    text: str
    parent: str | None = None


class ToolCall(Event, tag="tool_call"):
    id: str
    name: str
    input: Any = None
    action: Literal["command", "read", "write"] | None = None
    subject: str | None = None  # the command, path or query
    parent: str | None = None


class ToolResult(Event, tag="tool_result"):
    id: str
    output: str = ""
    is_error: bool = False


class Denied(Event, tag="denied"):
    """The program itself refused a call. It may say so more than once."""

    id: str
    name: str | None = None


class Task(Event, tag="task"):
    """Work that can outlive a result."""

    id: str
    open: bool


class Compaction(Event, tag="compaction"):
    open: bool


class Cut(Event, tag="cut"):
    synthetic: bool = False


class Refusal(Event, tag="refusal"):
    category: str | None = None
    model: str | None = None


class RefusalStop(Event, tag="refusal_stop"):
    pass


class Swap(Event, tag="swap"):
    from_model: str | None
    to_model: str | None
    cause: str | None
    for_policy: bool = False


class Retry(Event, tag="retry"):
    reason: str


class Notice(Event, tag="notice"):
    text: str


class Streamed(Event, tag="usage"):
    """The tokens seen so far in this process: a lower bound."""

    tokens: Tokens


class Result(Event, tag="result"):
    final: bool = True  # false where the program goes on after it
    fail: FailKind | None = None
    subtype: str | None = None
    stop_reason: str | None = None
    terminal_reason: str | None = None
    origin: str | None = None
    status: int | None = None
    error: str | None = None
    resets_at: float | None = None
    text: str = ""
    output: Any = None
    own: Spend | None = None  # by this process
    running: Spend | None = None  # by the session, earlier turns included
    provider: str | None = None
    safety_stops: int | None = None
    limit: Limit | None = None


PROGRESS = Progress()
