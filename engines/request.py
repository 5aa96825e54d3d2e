"""What a caller asks for. Knows nothing of this machine or of any one engine."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from engines.hosts import parse_host
from engines.inputs import (
    Argument,
    Coerced,
    Environment,
    Input,
    Name,
    PathLike,
    Positive,
    Words,
    default,
)
from engines.traits import Trait as T

Access = Literal["read", "edit", "run"]
Billing = Literal["subscription", "api-key", "cloud"]
PERSON_SERVER = "person"  # which offers the one tool for a question
ASK_TOOL = f"mcp__{PERSON_SERVER}__ask"
TOOLS_SERVER = "tools"  # so a function is the tool `mcp__tools__<name>`


class ConfigError(Exception):
    """A problem that was known before the spawn. Nothing was spent."""


class ClassSchema(dict[str, Any]):
    """The JSON Schema of a pydantic class, which remembers the class."""

    def __init__(self, model: type[BaseModel]) -> None:
        super().__init__(model.model_json_schema())
        self.model = model


def name_of_tool(function: Callable[..., Any]) -> str:
    """That of a function, of the function in a `partial`, or of a callable object's class."""
    named = getattr(function, "func", function)
    return str(getattr(named, "__name__", type(named).__name__)).lstrip("_")


class McpServer(Input):
    """An MCP server for one turn: either a program or an HTTP endpoint."""

    command: Name | None = None
    """The program to start."""
    args: list[Argument] = []
    """The program's arguments."""
    env: Annotated[Environment, T.SECRET] = Field(default={}, repr=False)
    """Variables for the program alone. They appear in no command line."""
    url: Name | None = None
    """The endpoint, in place of a program."""
    headers: Annotated[dict[Argument, Argument], T.SECRET] = Field(default={}, repr=False)
    """Headers for the endpoint. They appear in no command line."""
    optional: bool = False
    """Whether the turn goes on if the server does not start."""
    startup_timeout_s: Positive = 30
    """How long the server has to start."""

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        misplaced = self.headers if self.command else (self.args or self.env)
        if misplaced:
            raise ValueError("`args` and `env` go with `command`, `headers` with `url`")
        return self


class TurnRequest(Input):
    """One message to one engine, and the terms on which it is run. Give it to `run_turn`.

    A value of the wrong type, or an unknown key, raises pydantic's `ValidationError`.
    """

    engine: Annotated[str, T.FOR_JUDGES, T.PICKS_THE_CLI, T.PICKS_THE_PAYER]
    """`claude`, `codex`, or an engine from your config."""
    message: Annotated[Words, T.TAKES_ANSWERS, T.TAKES_THE_ITEM, T.NO_DEFAULT_FOR_COMMANDS]
    """What the agent is asked. It is sent literally, so `@file` and `/command` are text."""
    cwd: Annotated[Coerced[Path | None, PathLike | None], T.NOT_ASKED, T.FIXED, T.FOR_JUDGES] = (
        default(None)
    )
    """Where the engine works. By default it is the current folder."""
    run_dir: Annotated[Coerced[Path | None, PathLike | None], T.NOT_ASKED, T.FIXED] = default(None)
    """Where `_driver/` goes. By default it is a folder for this `cwd` in your state directory,
    which every command finds unasked."""
    label: Annotated[Words, T.NOT_ASKED, T.FIXED] = Field(default="turn", min_length=1)
    """Names the attempt's files. It can be any text."""
    attempt: Annotated[int | None, T.NOT_ASKED, T.FIXED] = Field(default=None, ge=1, le=10**9)
    """The attempt's number. By default it is the next free one."""
    repair: Annotated[int, T.NOT_ASKED, T.FIXED] = Field(default=0, ge=0, le=10**9)
    """The number of a repair within that attempt."""
    model: Annotated[Name | None, T.FOR_JUDGES, T.PICKS_THE_CLI] = None
    """A tier (`judgment`, `sweep` or `cheap`) or a vendor's id. By default the CLI chooses."""
    effort: Annotated[
        Literal["low", "medium", "high", "max"] | None, T.PICKS_THE_CLI, T.ONLY_FOR_TURNS
    ] = None
    """`low`, `medium`, `high` or `max`. By default the CLI chooses."""
    resume: Annotated[Name | None, T.OF_ONE_VENDOR, T.TAKES_ANSWERS, T.ONLY_FOR_TURNS] = None
    """An earlier `session_ref` to continue. Its model and effort are looked up in the run
    folder."""
    system_prompt: Annotated[
        Argument | None,
        T.TAKES_ANSWERS,
        T.TAKES_THE_ITEM,
        T.NO_DEFAULT_FOR_COMMANDS,
        T.ONLY_FOR_TURNS,
    ] = None
    """Added instructions. Codex gets them before the message, and on a resume only if they are
    new."""
    output_schema: Annotated[
        dict[str, Any] | SkipJsonSchema[type[BaseModel]] | None, T.NO_DEFAULT_FOR_COMMANDS
    ] = None
    """A JSON Schema for the answer. The driver itself enforces it: a fenced answer is unwrapped,
    and nothing is coerced. With a pydantic class, the result's `instance` is one of it."""
    images: Annotated[Coerced[list[Path], Sequence[PathLike]], T.PATHS] = default([])
    """Image files to attach to the message, relative to `cwd`. They can be PNG, JPEG, GIF or WebP,
    up to 20 of them and of up to 20 MiB each."""
    tools: SkipJsonSchema[list[Callable[..., Any]]] = []
    """Python functions for the agent to call, sync or async. Each one's schema comes from its type
    hints, and its description from its docstring."""
    on_tool: Annotated[SkipJsonSchema[Callable[..., Any] | None], T.NOT_ASKED, T.FOR_JUDGES] = None
    """A function of each call, which may be async. `True` leaves the call to the grant. `False` or
    a reason denies it, and so does an error."""
    ask_before: Annotated[list[Name], T.NOT_ASKED, T.FIXED, T.NO_DEFAULT_FOR_COMMANDS] = []
    """The beginnings of commands, and the names of tools, that wait for a person's approval."""
    questions: Annotated[bool, T.NOT_ASKED, T.FIXED, T.NO_DEFAULT_FOR_COMMANDS] = False
    """Whether the agent may ask a person a question. The work then waits for the answer."""
    access: Annotated[Access, T.GRANT, T.PICKS_THE_CLI, T.NO_DEFAULT_FOR_COMMANDS] = "edit"
    """What the agent may do: `read`, `edit` or `run`."""
    add_dirs: Annotated[Coerced[list[Path], Sequence[PathLike]], T.PATHS, T.GRANT, T.FOR_JUDGES] = (
        default([])
    )
    """More folders that it may write, relative to `cwd`."""
    protect: Annotated[Coerced[list[Path], Sequence[PathLike]], T.PATHS, T.GRANT] = default([])
    """Paths that stay read-only, relative to `cwd`. `_driver/` always does."""
    confine: Annotated[bool | None, T.GRANT, T.FOR_JUDGES, T.PICKS_THE_CLI] = None
    """Whether commands and checks run in an OS sandbox that holds the grant. By default they do,
    and the boundary is then `enforced` or the turn is refused. `true` also confines MCP servers."""
    hosts: Annotated[list[Name] | None, T.NOT_ASKED, T.PICKS_THE_CLI] = None
    """The only hosts that commands and checks can reach, such as `example.com`, `*.example.com`,
    `localhost:5432` or `*`. By default `run` has the machine's network, and other access none."""
    show: Annotated[Coerced[list[Path], Sequence[PathLike]], T.NOT_ASKED, T.PATHS, T.FOR_JUDGES] = (
        default([])
    )
    """More of your home that the sandbox can read, relative to `cwd`. Without it there are only the
    project, what that names, and your toolchains."""
    hide: Annotated[
        Coerced[list[Path] | None, Sequence[PathLike] | None], T.PATHS, T.GRANT, T.FOR_JUDGES
    ] = default(None)
    """More paths that the sandbox cannot read, relative to `cwd`. An empty list hides nothing, and
    so shows all of your home."""
    mcp_servers: Annotated[
        Coerced[dict[str, McpServer], Mapping[str, McpServer | Mapping[str, Any]]],
        T.SECRET,
        T.NOT_REHEARSED,
        T.ONLY_FOR_TURNS,
    ] = default({})
    """The MCP servers to offer, by name."""
    allowed_tools: Annotated[list[Name], T.NOT_REHEARSED] = []
    """More built-in tools to offer, and the MCP tools to keep. If it names no MCP tool, all are
    allowed."""
    settings: Annotated[list[Literal["user", "project"]], T.PICKS_THE_PAYER, T.NOT_REHEARSED] = []
    """Which of the CLI's own settings load: `user`, `project` or both."""
    project_docs: bool = True
    """Whether the model gets the repository's instructions, such as CLAUDE.md or AGENTS.md."""
    billing: Annotated[
        Literal["auto"] | Billing, T.FOR_JUDGES, T.PICKS_THE_CLI, T.PICKS_THE_PAYER
    ] = "auto"
    """Who pays: `auto`, `subscription`, `api-key` or `cloud`."""
    base_url: Annotated[Name | None, T.FOR_JUDGES, T.PICKS_THE_CLI, T.PICKS_THE_PAYER] = None
    """A gateway or a scripted model to send requests to. It turns the CLI's telemetry off."""
    timeout_s: Annotated[Positive, T.NOT_ASKED] = 3600
    """The turn's deadline, in seconds."""
    stall_s: Annotated[Positive | None, T.NOT_ASKED] = None
    """The longest wait for progress, in seconds. The default depends on the engine."""
    tool_timeout_s: Annotated[Positive, T.NOT_ASKED] = 1800
    """The longest wait for progress while a tool call is open, in seconds."""
    max_cost_usd: Annotated[Positive | None, T.NOT_ASKED, T.FIXED] = None
    """A cap in dollars, on Claude Code only. It is checked after each reply."""
    allow_model_swap: bool = False
    """Whether the CLI may change models, also for policy."""
    track_changes: Annotated[bool | None, T.NOT_ASKED] = None
    """Whether to record what changes in the files. By default it is on in a git repository, unless
    `access` is `read`. `true` also works outside git."""
    env: Annotated[Environment, T.SECRET, T.GRANT, T.FOR_JUDGES, T.PICKS_THE_PAYER] = Field(
        default={}, repr=False
    )
    """Variables to add to the allow-listed environment."""
    extra_args: Annotated[list[Argument], T.OF_ONE_VENDOR, T.NOT_REHEARSED] = []
    """Arguments to add to the CLI's command line."""

    @model_validator(mode="after")
    def _needs_a_sandbox(self) -> Self:
        if self.confine is False and (self.hide or self.hosts is not None):
            raise ValueError(f"`{'hide' if self.hide else 'hosts'}` needs `confine`")
        return self

    @model_validator(mode="after")
    def _can_ask(self) -> Self:
        if self.questions and PERSON_SERVER in self.mcp_servers:
            raise ValueError(f"with `questions`, no MCP server can be named {PERSON_SERVER!r}")
        for entry in self.ask_before:
            if not entry.strip() or re.search(r"[*;&|()`\n]", entry):
                raise ValueError(
                    f"ask_before: {entry!r} must be a tool's name, or the first words of one "
                    "command, such as 'git push'"
                )
        return self

    @property
    def needs_a_hook(self) -> list[str]:
        """Those of its fields for which the driver must see each tool call before it runs."""
        return [name for name in ("on_tool", "ask_before", "questions") if getattr(self, name)]

    @field_validator("hosts")
    @classmethod
    def _well_formed(cls, hosts: list[str] | None) -> list[str] | None:
        for entry in hosts or ():
            parse_host(entry)
        return hosts

    @field_validator("message")
    @classmethod
    def _not_blank(cls, message: str) -> str:
        if not message.strip():
            raise ValueError("is blank")
        return message

    @field_validator("output_schema", mode="wrap")
    @classmethod
    def _as_json_schema(cls, given: object, validate: Callable[[object], object]) -> object:
        if isinstance(given, type) and issubclass(given, BaseModel):
            return ClassSchema(given)
        return given if isinstance(given, ClassSchema) else validate(given)

    @model_validator(mode="after")
    def _tools_have_names(self) -> Self:
        names = [name_of_tool(function) for function in self.tools]
        for name in names:
            if (
                not re.fullmatch(r"[A-Za-z]([A-Za-z0-9]|_(?!_)){0,49}", name)
                or names.count(name) > 1
            ):
                raise ValueError(
                    f"tools: {name!r}: give each function a short, plain name of its own"
                )
        if names and TOOLS_SERVER in self.mcp_servers:
            raise ValueError(f"with `tools`, no MCP server can be named {TOOLS_SERVER!r}")
        return self

    @field_validator("mcp_servers")
    @classmethod
    def _plain_names(cls, servers: dict[str, McpServer]) -> dict[str, McpServer]:
        for name in servers:
            if not re.fullmatch(r"[A-Za-z0-9]+([_-][A-Za-z0-9]+)*", name):
                raise ValueError(f"{name!r}: name a server with letters, digits and single - or _")
        return servers

    @field_validator("base_url")
    @classmethod
    def _plain_url(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("must be an http:// or https:// URL")
            if parts.username or parts.password or parts.query:
                raise ValueError("must hold no password or query; give keys in `env`")
        return url
