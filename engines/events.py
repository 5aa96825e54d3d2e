"""The neutral events: the one vocabulary above this folder. Knows no vendor's format.

An adapter turns each line of a CLI's output into these. The record, the watchdog and every view
are made from them alone, which is why one contract holds for every engine.
"""

from enum import StrEnum
from typing import Any, ClassVar, Literal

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
    AWAITING_ANSWER = "awaiting_answer"
    AWAITING_APPROVAL = "awaiting_approval"
    ERROR = "error"


class Tokens(Struct, frozen=True):
    """Disjoint token counts."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def total(self) -> int:
        """The sum of the four counts."""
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
    """Tokens, and their price where it is known."""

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


class Window(Struct, frozen=True):
    """One of the spans of time over which a plan's use is limited."""

    name: str
    used: float  # as a share, from 0 to 1
    resets_at: float | None = None


class Event(Struct, tag_field="kind", gc=False):
    """The base of all events. Each has a `kind`, by which a type checker tells them apart."""


class Progress(Event, tag="progress"):
    """Work went on, with nothing to record. Heartbeats and pings are not progress."""

    kind: ClassVar[Literal["progress"]] = "progress"


class Drafting(Progress):
    """The model has begun a tool call. The API can hold a large input back for minutes."""


class QuotaSeen(Progress):
    """The vendor said how much of the plan is used."""

    windows: tuple[Window, ...]


class HookSet(Progress):
    """The CLI answered the request for a hook, and waits for the message."""

    problem: str | None  # why the hook cannot be relied on


class CallAsked(Progress):
    """The CLI holds a tool call back until the driver has ruled on it."""

    request: str  # which the ruling names
    id: str  # the call's own
    name: str
    input: dict[str, Any]
    command: str | None  # where the tool is a shell
    cwd: str | None
    is_the_answer: bool = False  # the CLI takes a structured answer as a call


class Unknown(Event, tag="unknown"):
    """A line of a type that the adapter does not know."""

    kind: ClassVar[Literal["unknown"]] = "unknown"
    type: str | None = None
    """The type, as the CLI wrote it."""


class SessionNamed(Event, tag="session"):
    """The CLI named its session."""

    kind: ClassVar[Literal["session"]] = "session"
    ref: str
    """The id to resume it by."""


class Started(Event, tag="started"):
    """The CLI began to work. A second one in a turn is a restart."""

    kind: ClassVar[Literal["started"]] = "started"
    servers_down: tuple[str, ...] = ()
    """The MCP servers that are not connected."""


class Served(Event, tag="served"):
    """The model that answers the main thread, whenever it changes."""

    kind: ClassVar[Literal["served"]] = "served"
    model: str
    """The vendor's id for it."""


class Text(Event, tag="text"):
    """The model said something."""

    kind: ClassVar[Literal["text"]] = "text"
    text: str
    """A whole block. Deltas are not passed on."""
    parent: str | None = None
    """The call that started this subagent, or None on the main thread."""


class Thinking(Event, tag="thinking"):
    """The model reasoned."""

    kind: ClassVar[Literal["thinking"]] = "thinking"
    text: str
    """What the CLI shows of it, which may be nothing."""
    parent: str | None = None
    """The call that started this subagent, or None on the main thread."""


class ToolCall(Event, tag="tool_call"):
    """The model called a tool."""

    kind: ClassVar[Literal["tool_call"]] = "tool_call"
    id: str
    """Pairs the call with its result."""
    name: str
    """The tool's name; `mcp__<server>__<tool>` for an MCP tool."""
    input: Any = None
    """Its arguments, as JSON."""
    action: Literal["command", "read", "write"] | None = None
    """What a built-in tool does."""
    subject: str | None = None
    """The command, path or query."""
    parent: str | None = None
    """The call that started this subagent, or None on the main thread."""


class ToolResult(Event, tag="tool_result"):
    """A tool call came back."""

    kind: ClassVar[Literal["tool_result"]] = "tool_result"
    id: str
    """That of the call."""
    output: str = ""
    """The text that the model got."""
    is_error: bool = False
    """Whether the call failed."""


class Denied(Event, tag="denied"):
    """The program itself refused a call."""

    kind: ClassVar[Literal["denied"]] = "denied"
    id: str
    """That of the call."""
    name: str | None = None
    """The tool's name."""


class Task(Event, tag="task"):
    """Work that can outlive a result began or ended."""

    kind: ClassVar[Literal["task"]] = "task"
    id: str
    """The CLI's name for it."""
    open: bool
    """True when it begins."""


class Compaction(Event, tag="compaction"):
    """The CLI began or finished shortening the conversation."""

    kind: ClassVar[Literal["compaction"]] = "compaction"
    open: bool
    """True when it begins."""


class Cut(Event, tag="cut"):
    """A safety classifier stopped a reply, and the CLI tries again."""

    kind: ClassVar[Literal["cut"]] = "cut"
    synthetic: bool = False
    """Whether the CLI marked the notice as its own."""


class Refusal(Event, tag="refusal"):
    """The request was refused for good."""

    kind: ClassVar[Literal["refusal"]] = "refusal"
    category: str | None = None
    """The vendor's word for why."""
    model: str | None = None
    """The model that refused."""


class RefusalStop(Event, tag="refusal_stop"):
    """A message ended in a refusal."""

    kind: ClassVar[Literal["refusal_stop"]] = "refusal_stop"


class Swap(Event, tag="swap"):
    """The CLI or the vendor changed models."""

    kind: ClassVar[Literal["swap"]] = "swap"
    from_model: str | None
    """The model before."""
    to_model: str | None
    """The model after."""
    cause: str | None
    """The CLI's word for why."""
    for_policy: bool = False
    """Whether a safety policy caused it."""


class Retry(Event, tag="retry"):
    """The CLI sends a request again."""

    kind: ClassVar[Literal["retry"]] = "retry"
    reason: str
    """What went wrong, as the CLI put it."""


class Notice(Event, tag="notice"):
    """The CLI itself said something."""

    kind: ClassVar[Literal["notice"]] = "notice"
    text: str
    """Its words."""


class GrantReplaced(Notice):
    """The CLI says that it does not run on the permissions that it was given."""


class NextRun(Notice):
    """A saved file goes on with another run."""


class Streamed(Event, tag="usage"):
    """More tokens were seen."""

    kind: ClassVar[Literal["usage"]] = "usage"
    tokens: Tokens
    """All that this process has shown so far, which is a lower bound."""


class Result(Event, tag="result"):
    """The CLI reported an ending. The TurnResult says whether the turn as a whole failed."""

    kind: ClassVar[Literal["result"]] = "result"
    final: bool = True
    """False where the program goes on after it."""
    fail: FailKind | None = None
    """The kind of failure, or None for a success."""
    subtype: str | None = None
    """The CLI's name for this ending."""
    stop_reason: str | None = None
    """Why the model stopped."""
    terminal_reason: str | None = None
    """Why the CLI stopped."""
    origin: str | None = None
    """What prompted it, if not the message."""
    status: int | None = None
    """The HTTP status of a failure."""
    error: str | None = None
    """The words of a failure."""
    resets_at: float | None = None
    """When a usage limit lifts, in epoch seconds."""
    text: str = ""
    """The answer."""
    output: Any = None
    """The structured answer, not yet validated."""
    own: Spend | None = None
    """What this process has spent."""
    running: Spend | None = None
    """What the session has spent, earlier turns included."""
    provider: str | None = None
    """Who served it."""
    safety_stops: int | None = None
    """The CLI's own count of stopped replies."""
    limit: Limit | None = None
    """What a usage limit covers."""


PROGRESS = Progress()
