"""The record of one turn. What was not observed is None, and never zero."""

from pathlib import Path
from typing import Any, Literal

from msgspec.structs import asdict

from driver.record.base import Record, WithOutput
from driver.record.changes import Changes
from engines.events import FailKind, Tokens

Basis = Literal["turn", "streamed", "session"]


class Failure(Record):
    """Why a turn failed."""

    kind: FailKind
    """One of the failure kinds."""
    detail: str
    """The cause in words."""
    resets_at: float | None = None
    """When a usage limit lifts, in epoch seconds, where that is known."""
    scope: Literal["account", "model"] | None = None
    """What a usage limit covers: the `account` or one `model`. `null` where the CLI does not
    say."""
    model: str | None = None
    """The model that such a limit covers, where the vendor names it."""


class Usage(Record):
    """Token counts, subagents included. No token is in two of them."""

    input: int
    """Input that was neither read from the cache nor written to it."""
    output: int
    """Output, reasoning included."""
    cache_read: int
    """Input that was read from the cache."""
    cache_write: int
    """Input that was written to the cache."""
    total: int
    """The sum of those four."""
    basis: Basis
    """`turn`: this turn's own, also on a resume. `streamed`: a lower bound, from a turn that was
    stopped. `session`: only a running total is known."""

    @classmethod
    def of(cls, tokens: Tokens, basis: Basis) -> "Usage":
        """The record of these counts."""
        return cls(**asdict(tokens), total=tokens.total, basis=basis)


class ResultEntry(Record):
    """One ending that the CLI reported."""

    at_ms: int | None
    """When it came, since the spawn."""
    index: int
    """Its place among all the turn's results, from 0."""
    subtype: str | None
    """The CLI's name for it."""
    is_error: bool
    """Whether it reported a failure."""
    stop_reason: str | None
    """Why the model stopped."""
    terminal_reason: str | None
    """Why the CLI stopped."""
    origin: str | None
    """What prompted it, if not the message."""


class CutEntry(Record):
    """A safety classifier stopped a reply, and the CLI tried again."""

    at_ms: int | None
    """When it came, since the spawn."""
    synthetic: bool
    """Whether the CLI marked the notice as its own."""


class RefusalEntry(Record):
    """A request that was refused for good."""

    at_ms: int | None
    """When it came, since the spawn."""
    category: str | None
    """The vendor's word for why."""
    model: str | None
    """The model that refused."""


class SwapEntry(Record):
    """A change of models within the turn."""

    at_ms: int | None
    """When it came, since the spawn."""
    from_model: str | None
    """The model before."""
    to_model: str | None
    """The model after."""
    cause: str | None
    """The CLI's word for why."""


class Session(Record):
    """What happened on the way to the ending, in kinds, codes and times, and never in words."""

    interrupted: bool
    """Whether there was a cut, safety stop, refusal, swap or error result."""
    starts: int
    """How often the CLI began. More than one is a restart."""
    results: list[ResultEntry]
    """Each ending that it reported. Codex gives one for each `turn.completed`, `turn.failed` and
    `error`."""
    classifier_cuts: list[CutEntry]
    """The replies that a safety classifier stopped, after which the CLI tried again."""
    safety_stops: int | None
    """Claude Code's own count of stopped replies, which sees subagents too."""
    refusals: list[RefusalEntry]
    """The requests that were refused for good."""
    refusal_stops: int
    """How many messages ended in a refusal."""
    model_swaps: list[SwapEntry]
    """The changes of model."""
    api_retries: int
    """How many retries the CLI announced."""
    dropped: dict[str, int]
    """Each list holds 100 entries, and this counts the rest by list. The last result and an error
    are always kept."""


class Ruling(Record):
    """What became of a tool call that the driver did not simply leave to the grant."""

    ruling: Literal["denied", "approved", "awaiting_answer", "awaiting_approval"]
    """`denied` by `on_tool`; `approved` by a person, and so let through; or `awaiting_answer` or
    `awaiting_approval`, with which the turn ended."""
    name: str
    """The tool's name, as the CLI's hook gives it."""
    call: str
    """The command, the question, or else the tool's input as JSON. Secrets are masked."""
    reason: str | None = None
    """What the agent was told of a denial."""
    at_ms: int
    """When it came, since the spawn."""
    digest: str
    """The same for the very same call."""


class QuotaWindow(Record):
    """A span of time over which a plan's use is limited."""

    name: str
    """Such as `five_hour` or `seven_day`."""
    used: float
    """The share that is used, from 0 to 1."""
    resets_at: float | None
    """When it begins anew, in epoch seconds."""


class Stream(Record):
    """The CLI's raw stdout on disk."""

    file: Path
    """Where it is. `replay` takes it."""
    present: bool
    """Whether the file is there."""
    bytes: int
    """Its size."""
    reason: str | None
    """What was not kept and why, or that nothing in the file was recognised."""
    bad_lines: int
    """How many lines are no JSON object, or are too long."""
    unknown_events: int
    """How many events are of a type that is not known."""


class Cli(Record):
    """The copy of the CLI that ran."""

    path: str
    """The program."""
    version: str
    """The version that it gave."""
    floor: str
    """The oldest version that would have been accepted."""


class TurnResult(WithOutput):
    """The record of one turn. Ask `fail` whether it failed.

    What was not observed is None, and never zero. `replay(result.stream.file)` gives it again.
    """

    fail: Failure | None
    """`null`, or why the turn failed. The exit code never decides, and a turn with no terminal
    event is never a success."""
    text: str = ""
    """The final answer, or `""` if there is none. It is never the CLI's error text. An invalid
    byte or a lone surrogate reads as U+FFFD."""
    output: Any = None
    """The validated structured answer, as plain JSON."""
    engine: str | None = None
    """The engine that ran."""
    label: str | None = None
    """The request's label."""
    attempt: int | None = None
    """The attempt's number."""
    repair: int | None = None
    """The repair's number, or 0."""
    session_ref: str | None = None
    """The id to resume by, from the first event that names it."""
    code: int | None = None
    """The process's exit code. A negative one is a signal."""
    killed: bool | None = None
    """Whether the driver stopped the process."""
    wall_s: float | None = None
    """Seconds from the spawn until the last process was gone."""
    first_byte_ms: int | None = None
    """Time from the spawn to the first output."""
    tool_wait_ms: int | None = None
    """Time with at least one tool call open."""
    leaked_processes: int | None = None
    """How many processes outlived the CLI and were swept. `null` if the CLI ignored the interrupt
    and was swept with them."""
    stderr_tail: str | None = None
    """The end of the CLI's stderr."""
    usage: Usage | None = None
    """The tokens that were used."""
    cost_usd: float | None = None
    """This turn's list price. `null` where only a lower bound is known, or the model has no price.
    In a lone foreign file it follows `usage.basis`."""
    cost_basis: Literal["cli", "table"] | None = None
    """Whether the cost comes from the `cli` or from your price `table`."""
    model_wire: str | None = None
    """The model that was seen to serve, never the requested name. Codex shows one only on a
    reroute."""
    provider_wire: str | None = None
    """The provider that was seen to serve."""
    stop_reason: str | None = None
    """Why the model stopped, as the program said."""
    terminal_reason: str | None = None
    """Why the CLI stopped, as it said."""
    api_error_status: int | None = None
    """The HTTP status of a failure."""
    error_text: str | None = None
    """The program's words for a failure, with secrets masked, cut to 300 characters."""
    tool_calls: int | None = None
    """How many calls there were, each counted once."""
    tool_calls_by_name: dict[str, int] = {}
    """The same by tool. MCP calls are `mcp__<server>__<tool>`, and Codex's others go by item
    type."""
    tool_calls_errored_by_name: dict[str, int] = {}
    """The MCP calls that came back as errors, less those that were refused."""
    tool_errors: int | None = None
    """The calls of any tool that failed, were refused or never came back, as in `show --errors`."""
    tool_calls_refused: int | None = None
    """The calls that the program itself refused. It is a lower bound on Codex."""
    command_tool_calls: int | None = None
    """How many of the calls were shell commands."""
    writes_failed: int | None = None
    """The file edits that failed. It is a lower bound on Codex, which prints nothing for a
    rejected patch."""
    reads: list[str] | None = None
    """Up to 500 paths that were given to the read tool. `null` on Codex."""
    reads_truncated: bool | None = None
    """Whether there were more."""
    changes: Changes | None = None
    """What changed in the files while the turn ran, also if it failed. `null` if that was not
    tracked."""
    overwritten: list[str] | None = None
    """Your files that git does not keep, and that the turn overwrote or removed in place. Their old
    bytes are in `_driver/kept/<stem>`."""
    refused_hosts: list[str] | None = None
    """The hosts that its commands asked for in vain. `null` without `hosts`."""
    rulings: list[Ruling] = []
    """The calls that were denied or approved, and the one that waits for a person. Of the denials,
    the first 100 are kept."""
    quota: list[QuotaWindow] | None = None
    """The plan's windows, as the vendor last gave them in this turn. `null` if it gave none."""
    session: Session | None = None
    """What happened on the way. `null` if no process ran."""
    stream: Stream
    """The raw output."""
    cli: Cli | None = None
    """The `path`, `version` and `floor` of the CLI that ran."""
    billing: str | None = None
    """The mode that paid. `null` if none was named and the CLI had no credential."""
    write_boundary: Literal["enforced", "partial"] | None = None
    """`enforced` if the agent's commands and file tools could not write outside the grant,
    else `partial`."""
    write_boundary_reason: str | None = None
    """Why it is `partial`."""
