"""The steps of a script. Each answers one request, and knows no vendor's format."""

from dataclasses import dataclass, field
from os import PathLike
from typing import Any


@dataclass(frozen=True)
class Say:
    """Answer in words. `model` claims that another model served the reply."""

    text: str
    model: str | None = None


@dataclass(frozen=True)
class Answer:
    """Give a structured answer, in the way that the CLI asked for it."""

    value: Any


@dataclass(frozen=True)
class WriteFile:
    path: str | PathLike[str]
    content: str


@dataclass(frozen=True)
class RunCommand:
    command: str


@dataclass(frozen=True)
class CallTool:
    """Call an MCP tool, named `mcp__<server>__<tool>`, or one of the CLI's own."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Delegate:
    """Start a subagent. Its conversation is scripted under a phrase of `prompt`."""

    prompt: str


@dataclass(frozen=True)
class Refuse:
    """A safety classifier stops the reply. The CLIs try again, Claude once and Codex five times."""

    category: str | None = None
    times: int | None = 1


@dataclass(frozen=True)
class HttpError:
    """An error status. It repeats for ever unless `times` is given, since the CLIs retry."""

    status: int
    message: str = "Scripted error."
    times: int | None = None


@dataclass(frozen=True)
class UsageLimit:
    """Every request is refused until the limit resets, counted from the first that meets it.

    With `model`, such as "opus", the limit covers only the models whose id holds that text.
    Requests for other models go on to the next step.
    """

    resets_in_s: float = 3600
    model: str | None = None


@dataclass(frozen=True)
class Hang:
    """Open the reply, then send only pings."""

    times: int | None = 1


@dataclass(frozen=True)
class Drop:
    """Open the reply, then close the connection."""

    times: int | None = 1


Speech = Say | Answer | WriteFile | RunCommand | CallTool | Delegate | Refuse
Step = Speech | HttpError | UsageLimit | Hang | Drop
