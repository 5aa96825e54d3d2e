"""What a caller asks for. Knows nothing of this machine or of any one engine."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator


class ConfigError(Exception):
    """A problem known before the spawn. Nothing was spent."""


def _encodable(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"is not valid Unicode at character {error.start}") from None
    return text


def _argument(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character")
    return _encodable(text)


def _not_a_flag(text: str) -> str:
    if not text.strip() or text.startswith("-"):
        raise ValueError("must not be blank or start with a dash")
    return _argument(text)


def _usable_path(path: Path) -> Path:
    _argument(str(path))
    return path


FileName = Annotated[Path, AfterValidator(_usable_path)]
Words = Annotated[str, AfterValidator(_encodable)]
Argument = Annotated[str, AfterValidator(_argument)]
Name = Annotated[str, AfterValidator(_not_a_flag)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Environment = dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], Argument]
Access = Literal["read", "edit", "run"]
Billing = Literal["subscription", "api-key", "cloud"]


class Input(BaseModel):
    """A model that users fill in. An unknown key is an error, and no error repeats a secret."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True
    )


class McpServer(Input):
    """A program (`command`, `args`, `env`) or an HTTP endpoint (`url`, `headers`)."""

    command: Name | None = None
    args: list[Argument] = []
    env: Environment = Field(default={}, repr=False)
    url: Name | None = None
    headers: dict[Argument, Argument] = Field(default={}, repr=False)
    optional: bool = False
    startup_timeout_s: Positive = 30

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        if self.headers if self.command else (self.args or self.env):
            raise ValueError("`args` and `env` go with `command`, `headers` with `url`")
        return self


class TurnRequest(Input):
    """One turn of one engine. CONTRACT.md describes each field."""

    engine: str
    message: Words
    cwd: Path | None = None
    run_dir: Path | None = None
    label: Words = Field(default="turn", min_length=1)
    attempt: int | None = Field(default=None, ge=1, le=10**9)
    repair: int = Field(default=0, ge=0, le=10**9)
    model: Name | None = None
    effort: Literal["low", "medium", "high", "max"] | None = None
    resume: Name | None = None
    system_prompt: Argument | None = None
    output_schema: dict[str, Any] | type[BaseModel] | None = None
    access: Access = "edit"
    add_dirs: list[Path] = []
    protect: list[Path] = []
    mcp_servers: dict[str, McpServer] = {}
    allowed_tools: list[Name] = []
    settings: list[Literal["user", "project"]] = []
    project_docs: bool = True
    billing: Literal["auto"] | Billing = "auto"
    base_url: Name | None = None
    timeout_s: Positive = 3600
    stall_s: Positive | None = None
    tool_timeout_s: Positive = 1800
    max_cost_usd: Positive | None = None
    allow_model_swap: bool = False
    env: Environment = Field(default={}, repr=False)
    extra_args: list[Argument] = []

    @field_validator("message")
    @classmethod
    def _not_blank(cls, message: str) -> str:
        if not message.strip():
            raise ValueError("is blank")
        return message

    @field_validator("output_schema")
    @classmethod
    def _as_json_schema(cls, schema: object) -> object:
        if isinstance(schema, type) and issubclass(schema, BaseModel):
            return schema.model_json_schema()
        return schema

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
