"""The record of one turn. CONTRACT.md describes each field. What was not observed is None."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from engines.events import FailKind, Tokens

Basis = Literal["turn", "streamed", "session"]


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Failure(Record):
    kind: FailKind
    detail: str
    resets_at: float | None = None
    scope: Literal["account", "model"] | None = None
    model: str | None = None


class Usage(Record):
    input: int
    output: int
    cache_read: int
    cache_write: int
    total: int
    basis: Basis

    @classmethod
    def of(cls, tokens: Tokens, basis: Basis) -> "Usage":
        return cls(
            input=tokens.input,
            output=tokens.output,
            cache_read=tokens.cache_read,
            cache_write=tokens.cache_write,
            total=tokens.total,
            basis=basis,
        )


class ResultEntry(Record):
    at_ms: int | None
    index: int
    subtype: str | None
    is_error: bool
    stop_reason: str | None
    terminal_reason: str | None
    origin: str | None


class CutEntry(Record):
    at_ms: int | None
    synthetic: bool


class RefusalEntry(Record):
    at_ms: int | None
    category: str | None
    model: str | None


class SwapEntry(Record):
    at_ms: int | None
    from_model: str | None
    to_model: str | None
    cause: str | None


class Session(Record):
    interrupted: bool
    starts: int
    results: list[ResultEntry]
    classifier_cuts: list[CutEntry]
    safety_stops: int | None
    refusals: list[RefusalEntry]
    refusal_stops: int
    model_swaps: list[SwapEntry]
    api_retries: int
    dropped: dict[str, int]


class Stream(Record):
    file: Path
    present: bool
    bytes: int
    reason: str | None
    bad_lines: int
    unknown_events: int


class Cli(Record):
    path: str
    version: str
    floor: str


class TurnResult(Record):
    fail: Failure | None
    text: str = ""
    output: Any = None
    engine: str | None = None
    label: str | None = None
    attempt: int | None = None
    repair: int | None = None
    session_ref: str | None = None
    code: int | None = None
    killed: bool | None = None
    wall_s: float | None = None
    first_byte_ms: int | None = None
    tool_wait_ms: int | None = None
    leaked_processes: int | None = None
    stderr_tail: str | None = None
    usage: Usage | None = None
    cost_usd: float | None = None
    cost_basis: Literal["cli", "table"] | None = None
    model_wire: str | None = None
    provider_wire: str | None = None
    stop_reason: str | None = None
    terminal_reason: str | None = None
    api_error_status: int | None = None
    error_text: str | None = None
    tool_calls: int | None = None
    tool_calls_by_name: dict[str, int] = {}
    tool_calls_errored_by_name: dict[str, int] = {}
    tool_calls_refused: int | None = None
    command_tool_calls: int | None = None
    writes_failed: int | None = None
    reads: list[str] | None = None
    reads_truncated: bool | None = None
    session: Session | None = None
    stream: Stream
    cli: Cli | None = None
    billing: str | None = None
    write_boundary: Literal["enforced", "partial"] | None = None
