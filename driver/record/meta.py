"""The rows of a `.meta` file: what stdout lacks. Readers skip rows and keys they do not know."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from driver.process.table import Identity
from driver.process.view import View
from driver.record.changes import ChangesFields, Span
from driver.secrets import Fingerprint
from driver.shortage import unless_short
from engines.contract import Facts
from engines.events import FailKind, Spend, Tokens

FORMAT = 1


class Price(Struct, frozen=True):
    """Dollars for a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    def of(self, tokens: Tokens) -> float:
        """What these tokens cost."""
        millionths = (
            tokens.input * self.input
            + tokens.output * self.output
            + tokens.cache_read * self.cache_read
            + tokens.cache_write * self.cache_write
        )
        return millionths / 1e6


class Header(Struct, tag="header", kw_only=True):
    """All that was known before the spawn."""

    format: int = FORMAT
    engine: str
    label: str
    attempt: int
    repair: int
    started_at: float
    zone: str | int  # the child's: a name, or else seconds east of UTC
    request: dict[str, Any]
    cli: dict[str, str]
    billing: str | None
    write_boundary: Literal["enforced", "partial"]
    write_boundary_reason: str | None = None
    model: str | None  # as given to the CLI
    model_behind: str | None = None  # what the environment makes that stand for
    required_servers: list[str]
    baseline: Spend | None  # the session's running total before this turn; None if unknown
    price: Price | None
    cli_home: str
    cwd: str | None = None
    view: View | None = None  # how the CLI saw that folder, if it is a private checkout
    message_sha256: str
    system_prompt_sha256: str | None  # that the session began with
    secrets: list[Fingerprint]
    machine: str
    driver: Identity
    marker: str
    readable_times: bool = False  # Earlier releases' details keep their epochs in a replay too.


class Spawned(Struct, tag="process"):
    """The process has started."""

    leader: Identity


class Mark(Struct, tag="mark"):
    """The stream had reached `offset` at `at_ms`. Reads that held only deltas leave no mark."""

    offset: int
    at_ms: int


class SideFacts(Struct, tag="facts"):
    """What the CLI's own files said when the turn was over."""

    facts: Facts


class Ruled(Struct, tag="ruling", kw_only=True):
    """The driver ruled on a tool call. The row is written before the CLI is told."""

    ruling: Literal["denied", "approved", "awaiting_answer", "awaiting_approval"]
    name: str
    call: str  # the command, the question or else the input, masked
    reason: str | None = None
    at_ms: int
    id: str  # the call's own
    digest: str  # of the exact call, by which an approval names it


class SchemaVerdict(Struct, tag="schema"):
    """Whether the answer met its schema. Kept, since finding out can take seconds."""

    violation: str | None


class Tracking(Struct, tag="tracking"):
    """A snapshot of the files was taken before the spawn."""

    cwd: str
    cwd_from_run: str
    also_outside_git: bool


class Changed(Struct, tag="changes"):
    """What had changed in the files when the last process was gone."""

    changes: ChangesFields
    span: Span


class Footer(Struct, tag="footer", kw_only=True):
    """How the process ended, and why it was stopped."""

    spawned: bool = True
    code: int | None = None
    killed: bool | None = None
    wall_s: float | None = None
    leaked: int | None = None
    stop: FailKind | None = None
    stop_detail: str | None = None  # alone, a stop that is no failure of its own
    not_kept: str | None = None
    cut_off: bool = False  # written by a later driver
    refused_hosts: list[str] | None = None
    overwritten: list[str] | None = None


Row = Header | Spawned | Mark | SideFacts | Ruled | SchemaVerdict | Tracking | Changed | Footer
_decode = msgspec.json.Decoder(Row).decode


class Meta(Struct):
    """The rows of one `.meta` file, less its marks."""

    header: Header | None = None
    leader: Identity | None = None
    facts: Facts = Facts()
    rulings: list[Ruled] = []
    schema: SchemaVerdict | None = None
    tracking: Tracking | None = None
    changed: Changed | None = None
    footer: Footer | None = None

    @property
    def waits_on(self) -> Ruled | None:
        """The call at which the turn was stopped for a person. No ruling can follow it."""
        return next((row for row in self.rulings[-1:] if row.ruling.startswith("awaiting")), None)

    @property
    def secrets(self) -> list[Fingerprint]:
        """Those to mask in this turn's words."""
        return self.header.secrets if self.header else []


def parse_row(line: bytes) -> Row | None:
    """None for a row that is torn, or of a type that is not known."""
    with suppress(ValueError, RecursionError):
        row: Row = _decode(line)
        return row
    return None


def rows_of(stream: Path) -> Iterator[Row]:
    """The rows beside a stream. Another program's stream has none."""
    with unless_short(OSError), stream.with_suffix(".meta").open("rb") as file:
        yield from filter(None, map(parse_row, file))


def read_meta(stream: Path) -> Meta:
    """The rows beside a stream, gathered."""
    meta = Meta()
    for row in rows_of(stream):
        match row:
            case Header():
                meta.header = row
            case Spawned():
                meta.leader = row.leader
            case SideFacts():
                meta.facts = row.facts
            case Ruled():
                meta.rulings.append(row)
            case SchemaVerdict():
                meta.schema = row
            case Tracking():
                meta.tracking = row
            case Changed():
                meta.changed = row
            case Footer():
                meta.footer = row
    return meta


def header_of(stream: Path) -> Header | None:
    """The first row alone, which is quick to read."""
    first = next(rows_of(stream), None)
    return first if isinstance(first, Header) else None
