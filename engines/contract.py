"""What an engine's adapter is given and gives back. The Engine protocol is provisional.

An adapter knows what one CLI means and nothing of the machine. The driver works out everything
local and hands it over as a `Launch`; the adapter answers with a `Command`, and then turns each
line of that command's output into neutral events.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from engines.account import Account as Account, Provider
from engines.events import CallAsked, Event, FailKind, Spend, Tokens, Window
from engines.fields import Json
from engines.grant import Grant
from engines.request import Access, Billing, ConfigError, TurnRequest


class SideFiles(Protocol):
    """Files that the driver reads for an adapter. What cannot be read is absent."""

    def find(self, pattern: str, changed_since: float = 0, under: Path | None = None) -> list[Path]:
        """The files that match a glob pattern, by default under the CLI's home."""

    def rows(self, path: Path, *containing: str) -> Iterator[Json]:
        """The rows of a JSON Lines file that hold one of the given texts."""

    def text(self, path: Path, within: Path | None = None) -> str | None:
        """A file's text. A relative path is under the CLI's home; no link leaves `within`."""


class Image(Struct, frozen=True):
    """One to attach to the message."""

    kind: str  # `png`, `jpeg`, `gif` or `webp`
    data: bytes


class Launch(Struct, frozen=True, kw_only=True):
    """A request, with everything that depends on the machine worked out."""

    request: TurnRequest
    cwd: Path
    add_dirs: list[Path]
    protect: list[Path]
    temporary: list[Path]  # by their given names and their real ones
    project_folders: list[Path]  # from the repository's root down to `cwd`
    grant: Grant  # what commands may touch
    # With `confine`: what gives the words that put a command in the driver's sandbox, if this
    # turn needs that one, and the temporary folder of the turn's own.
    sandbox: Callable[[Grant], list[str]] | None = None
    temp: Path | None = None
    confines_servers: bool = False  # the MCP servers that are programs
    way_out: list[str] = []  # the words that give one of them the real home, if it is not confined
    cli_version: tuple[int, ...] = ()
    is_macos: bool = False
    user_id: int = 0
    model: str | None
    effort: str | None
    schema: Json | None
    images: list[Image] = []
    session_has_system_prompt: bool  # the session that is resumed began with this one
    env: dict[str, str]
    cli_only: list[str]  # the variables in `env` that the agent's commands have no use for
    gateway: str | None  # where requests go in place of the vendor
    stand_in: str | None  # a loopback server that plays the vendor itself
    home: Path  # the CLI's own folder
    files: SideFiles
    private: Path  # where `Command.files` will be
    # Set where the driver cannot see a process's origin. A shell that starts a process session of
    # its own should append its pid to this file.
    session_log: Path | None = None
    hook_script: Path | None = None  # for `sh`: hands a call to the driver, and prints the ruling

    def instructions(self, *, own: bool = True, schema: bool = False) -> str:
        """The added instructions. `schema` asks in words, for one that the CLI cannot take."""
        parts = []
        if own and self.request.system_prompt:
            parts.append(self.request.system_prompt)
        if schema:
            written = json.dumps(self.schema)
            parts.append(f"Answer with only a JSON value that meets this schema: {written}")
        return "\n\n".join(parts)

    def loaded_folders(self, name: str) -> list[Path]:
        """Those whose settings the turn loads. `name` is that of the CLI's folder in a project."""
        folders = [self.home] if "user" in self.request.settings else []
        if "project" in self.request.settings:
            folders += [folder / name for folder in self.project_folders]
        return folders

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

    def server_argv(self, name: str, grant: Grant) -> list[str]:
        """What starts an MCP server. In a sandbox it keeps a network and its `env`."""
        server = self.request.mcp_servers[name]
        argv = [server.command or "", *server.args]
        variables = {key: text for key, text in grant.variables.items() if key not in server.env}
        if self.sandbox and self.confines_servers:
            withheld = [each for each in grant.withheld if each not in server.env]
            its_grant = replace(grant, network=True, withheld=withheld, variables=variables)
            return [*self.sandbox(its_grant), *argv]
        if "PATH" in variables:  # the CLI's own is another
            return [*self.way_out, "/usr/bin/env", f"PATH={variables['PATH']}", *argv]
        return [*self.way_out, *argv]

    @property
    def may_browse(self) -> bool:
        """Whether the CLI's own web tools are offered unasked. No list of hosts can hold them."""
        hosts = self.request.hosts
        return self.request.access == "run" and (hosts is None or "*" in hosts)

    def builtin_tools(self) -> list[str]:
        """The entries of `allowed_tools` that name the CLI's own tools."""
        return [tool for tool in self.request.allowed_tools if not tool.startswith("mcp__")]


# In `Command.files`, the folder that comes first on a confined CLI's own PATH.
OWN_PROGRAMS = "bin"


class Command(Struct):
    """How to run the CLI for one turn."""

    args: list[str]  # after the program
    stdin: bytes
    env: dict[str, str] = {}  # laid under `Launch.env`
    # By relative path, for the driver to write and remove. One that begins with `#!` can be run.
    files: dict[str, str | bytes] = {}
    enforced: bool = False  # nothing that the model can call writes outside the grant
    sandbox_probe: list[str] | None = None  # arguments that try this turn's sandbox, if it has one
    probe_program: list[str] | None = None  # the same, where it is not the CLI that is run
    gap: str | None = None  # why it is not `enforced`
    forced_env: dict[str, str] = {}  # laid over `Launch.env`
    temp_folders: list[Path] = []  # for the driver to make in `Launch.temp`
    left_by_the_cli: list[Path] = []  # that it may make, for the driver to remove if empty
    mount_points: list[Path] = []  # for the driver to make, if missing, until the turn ends
    warnings: list[str] = []
    # Where the hook goes by the CLI's own pipes, `stdin` asks for it. This follows a `HookSet`.
    message_after_hook: bytes | None = None


class Facts(Struct, frozen=True):
    """What the CLI's own files say of a turn, and its stdout does not."""

    tokens: Tokens | None = None
    fail: FailKind | None = None
    resets_at: float | None = None
    quota: tuple[Window, ...] = ()
    needed_sandbox: bool = False  # the model asked for a command or an edit


# The request fields that mean nothing unless an adapter passes them on.
OPTIONS = frozenset(
    {
        *("model", "effort", "resume", "system_prompt", "output_schema", "add_dirs", "protect"),
        *("mcp_servers", "allowed_tools", "settings", "base_url", "max_cost_usd", "extra_args"),
        *("images", "tools"),  # the driver turns the second into one of the `mcp_servers`
    }
)


class Capabilities(Struct, frozen=True, kw_only=True):
    """What an engine can do. The driver refuses a request for anything else before the spawn."""

    # `read` is a promise that nothing is written, so an engine must claim it.
    access: frozenset[Access] = frozenset({"edit", "run"})
    options: frozenset[str] = frozenset()  # those of OPTIONS that it honours
    reports_cost: bool = False
    shows_reads: bool = False  # its stream names the files that the agent reads
    sandboxes_commands: bool = False  # always, and in a sandbox of its own
    confines: bool = False  # it honours `confine` and `hide`
    hooks: bool = False  # it can hold back each tool call until the driver has ruled on it


class HookProbe(Struct, frozen=True):
    """How to ask a CLI, with no turn, whether it would run the hook."""

    args: list[str]
    stdin: bytes  # which stays open until the answer has come
    holds: Callable[[Json], bool | None]  # what a line says, or None if it is not the answer


class Reader(Protocol):
    """Reads one stream, and may remember its earlier lines."""

    def read(self, line: Json) -> Iterable[Event]:
        """The events that this line stands for."""


class SavedReader(Reader, Protocol):
    """Reads a file that a CLI keeps for itself, which may say nothing of how it ends."""

    def close(self) -> Iterable[Event]:
        """The events that the end of the file stands for."""


class Engine:
    """One CLI. An adapter module holds an instance named `ENGINE`."""

    account: Account
    capabilities = Capabilities()
    # A TypedDict of a line that carries tool output, with only the keys that the record needs.
    bulky_line: type | None = None
    # Arguments that try the CLI's own sandbox on this machine, with no sign-in and no turn.
    machine_probe: tuple[str, ...] = ()
    # For a CLI that would pass over a hook in silence. It runs with an empty home.
    hook_probe: HookProbe | None = None

    def command(self, launch: Launch) -> Command:
        """Raises ConfigError, by name, for a value that the CLI cannot honour."""
        raise NotImplementedError

    def ruling(self, call: CallAsked, denial: str | None) -> bytes:
        """One line that answers a call, for the CLI's stdin or the hook's script."""
        raise NotImplementedError

    def runs_commands(self, request: TurnRequest) -> bool:
        """Whether such a turn could run code that the agent chose or wrote."""
        return request.access == "run" or self.capabilities.sandboxes_commands

    def reader(self) -> Reader:
        """A new reader, for one stream."""
        raise NotImplementedError

    def recognises(self, line: Json) -> bool:
        """Whether this CLI could have written the line."""
        raise NotImplementedError

    def saved_reader(self, line: Json) -> SavedReader | None:
        """A reader for the CLI's own session file, if the line is from one."""
        return None

    def attach_args(self, ref: str, model: str | None, effort: str | None, cwd: Path) -> list[str]:
        """The arguments that open a session for a person. Raises ConfigError if there are none."""
        raise ConfigError("this engine has no interactive mode to attach to")

    def stored_sign_in(self, code: int, output: str) -> Billing | None:
        """Reads what `status_args` printed. None if the CLI is signed out."""
        raise NotImplementedError

    def status_args(self, sources: Sequence[str], provider: Provider | None) -> tuple[str, ...]:
        """How to ask what a turn that loads these settings would be signed in with."""
        return self.account.status_args

    def has_stored_key(self, output: str) -> bool:
        """Whether the status shows a stored API key, even one that a subscription outranks."""
        return False

    def sign_in_state(self, files: SideFiles) -> object:
        """A value that changes with the sign-in, for one kept outside `account.sign_in_file`."""
        return None

    def provider_in(self, settings: str) -> Provider | None:
        """What the user's settings file sets up in place of the vendor."""
        return None

    def count_deltas(self, lines: list[bytes], start: int) -> int:
        """How many lines from `start` on would each read as PROGRESS alone. A shortcut."""
        return 0

    def can_resume(self, ref: str) -> bool:
        """False for an id with which the CLI would silently start a new session."""
        return True

    def model_behind(self, model: str, env: Mapping[str, str]) -> str:
        """The model that the environment makes an alias stand for."""
        return model

    def family(self, model: str) -> str | None:
        """The group of models within which serving one for another is no mismatch."""
        return None

    def kind_of_stderr(self, stderr: str) -> FailKind | None:
        """Why a process ended with no result."""
        return None

    def sandbox_problem(self, output: str) -> str | None:
        """The cause and the cure, from the output of a `sandbox_probe` that failed."""
        return None

    def spent_before(self, ref: str, files: SideFiles) -> Spend | None:
        """The running total that a resumed session will start from."""
        return None

    def facts(self, ref: str, started_at: float, files: SideFiles) -> Facts:
        """What the CLI's own files say of the turn that began at `started_at`."""
        return Facts()
