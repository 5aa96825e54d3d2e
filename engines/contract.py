"""What an engine's adapter is given and gives back. The Engine protocol is provisional."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from engines.events import Event, FailKind, Spend, Tokens
from engines.fields import Json
from engines.request import Billing, ConfigError, TurnRequest


class Launch(Struct, frozen=True):
    """A request, with everything that depends on the machine worked out."""

    request: TurnRequest
    cwd: Path
    add_dirs: list[Path]
    protect: list[Path]
    temporary: list[Path]
    model: str | None
    effort: str | None
    schema: Json | None
    project_docs: str
    told: bool  # the session that is resumed began with this `system_prompt`
    env: dict[str, str]
    private: Path  # where `Command.files` will be

    def instructions(self, *, docs: bool = True, own: bool = True, schema: bool = False) -> str:
        """The added instructions. `schema` asks in words, for one that the CLI cannot take."""
        form = f"Answer with only a JSON value that meets this schema: {json.dumps(self.schema)}"
        parts = (docs and self.project_docs, own and self.request.system_prompt, schema and form)
        return "\n\n".join(part for part in parts if part)

    def mcp_tools(self) -> dict[str, list[str] | None]:
        """The tools allowed on each server; None is all of them."""
        named = [tool for tool in self.request.allowed_tools if tool.startswith("mcp__")]
        allowed: dict[str, list[str] | None] = {
            server: [] if named else None for server in self.request.mcp_servers
        }
        for name in named:
            server, _, tool = name.removeprefix("mcp__").partition("__")
            if server not in allowed:
                raise ConfigError(f"allowed_tools: {name} names no server in mcp_servers")
            so_far = allowed[server]
            allowed[server] = None if so_far is None or tool in ("", "*") else [*so_far, tool]
        return allowed

    def builtin_tools(self) -> list[str]:
        return [tool for tool in self.request.allowed_tools if not tool.startswith("mcp__")]


class Command(Struct, frozen=True):
    args: list[str]  # after the program
    stdin: bytes
    env: dict[str, str] = {}  # laid under `Launch.env`
    files: dict[str, str] = {}  # by name, for the driver to write and remove
    enforced: bool = False  # nothing that the model can call writes outside the grant


class Account(Struct, frozen=True):
    """How an engine is paid for. Variable names may end in `*`."""

    home_variable: str
    home: str  # under the user's home, where the variable is not set
    status_args: tuple[str, ...]
    sign_in: str  # the command that a person runs
    sign_in_file: str
    settings_file: str
    variables: Mapping[Billing, tuple[str, ...]]
    key_aliases: Mapping[str, str] = {}  # read only when asked for
    cloud_switches: tuple[str, ...] = ()
    url_variable: str | None = None  # by which a user sends this CLI to a gateway

    @property
    def keys(self) -> tuple[str, ...]:
        return self.variables.get("api-key", ())


class Facts(Struct, frozen=True):
    """What the CLI's own files say of a turn, and its stdout does not."""

    tokens: Tokens | None = None
    fail: FailKind | None = None
    resets_at: float | None = None


class SideFiles(Protocol):
    """The CLI's home folder, read by the driver. What cannot be read is absent."""

    def find(self, pattern: str, changed_since: float = 0) -> list[Path]: ...

    def rows(self, path: Path, *containing: str) -> Iterator[Json]: ...


class Reader(Protocol):
    def read(self, line: Json) -> Iterable[Event]: ...


class Engine:
    """One CLI. An adapter module holds an instance named `ENGINE`."""

    account: Account
    doc_names: tuple[str, ...] = ()  # in each folder, the first that exists
    reports_cost = False  # and so can cap it within a turn
    shows_reads = False
    # A TypedDict of a line that carries tool output, with only the keys that the record needs.
    bulky_line: type | None = None

    def command(self, launch: Launch) -> Command:
        """Raises ConfigError, by name, for an option that the CLI cannot honour."""
        raise NotImplementedError

    def reader(self) -> Reader:
        raise NotImplementedError

    def recognises(self, line: Json) -> bool:
        raise NotImplementedError

    def stored_sign_in(self, code: int, output: str) -> Billing | None:
        """Reads what `account.status_args` printed."""
        raise NotImplementedError

    def count_deltas(self, lines: list[bytes], start: int) -> int:
        """How many lines from `start` on would each read as PROGRESS alone. A shortcut."""
        return 0

    def other_provider(self, settings: str) -> str | None:
        """The key by which the user's settings file sends the bill elsewhere."""
        return None

    def can_resume(self, ref: str) -> bool:
        """False for an id with which the CLI would silently start a new session."""
        return True

    def family(self, model: str) -> str | None:
        return None

    def kind_of_stderr(self, stderr: str) -> FailKind | None:
        """For a process that ended with no result."""
        return None

    def spent_before(self, ref: str, files: SideFiles) -> Spend | None:
        """The running total that a resumed session will start from."""
        return None

    def facts(self, ref: str, started_at: float, files: SideFiles) -> Facts:
        return Facts()
