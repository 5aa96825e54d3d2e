"""The steps of a script. Each answers one request, and knows no vendor's format."""

from dataclasses import dataclass, field
from os import PathLike
from typing import Any


class Step:
    """The type of a script's items. Only the steps of this module can be played."""


@dataclass(frozen=True)
class Say(Step):
    """Answer in words."""

    text: str
    """The answer."""
    model: str | None = None
    """Claims that another model served the reply."""


@dataclass(frozen=True)
class Answer(Step):
    """Give a structured answer, in the way that the CLI asked for it."""

    value: Any
    """Any JSON value."""


@dataclass(frozen=True)
class WriteFile(Step):
    """Write a file with the CLI's own tool."""

    path: str | PathLike[str]
    """Absolute, or relative to the turn's `cwd`."""
    content: str
    """On Codex the file always ends with a newline."""


@dataclass(frozen=True)
class RunCommand(Step):
    """Run a shell command with the CLI's own tool."""

    command: str
    """It really runs."""


@dataclass(frozen=True)
class CallTool(Step):
    """Call an MCP tool, named `mcp__<server>__<tool>`, or one of the CLI's own."""

    name: str
    """The tool's name."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """Its input."""


@dataclass(frozen=True)
class Ask(Step):
    """Ask the person a question, which needs `questions`."""

    question: str
    """Its words."""


@dataclass(frozen=True)
class Delegate(Step):
    """Start a subagent. Its conversation is scripted under a phrase of `prompt`."""

    prompt: str
    """What the subagent is asked."""


@dataclass(frozen=True)
class Refuse(Step):
    """A safety classifier stops the reply. The CLIs try again, Claude once and Codex five times."""

    category: str | None = None
    """The vendor's word for why, such as "cyber"."""
    times: int | None = 1
    """How many requests it answers. Once is a cut, and None is a refusal."""


@dataclass(frozen=True)
class HttpError(Step):
    """An error status. It repeats for ever unless `times` is given, since the CLIs retry."""

    status: int
    """The HTTP status."""
    message: str = "Scripted error."
    """The words in the body."""
    times: int | None = None
    """How many requests it answers. None is all of them."""


@dataclass(frozen=True)
class UsageLimit(Step):
    """Every request is refused until the limit resets, counted from the first that meets it.

    With `model`, such as "opus", the limit covers only the models whose id holds that text.
    Requests for other models go on to the next step.
    """

    resets_in_s: float = 3600
    """How long the limit lasts."""
    model: str | None = None
    """Part of the id of the only models that it covers."""


@dataclass(frozen=True)
class Hang(Step):
    """Open the reply, then send only pings."""

    times: int | None = 1
    """How many requests it answers. None is all of them."""


@dataclass(frozen=True)
class Drop(Step):
    """Open the reply, then close the connection."""

    times: int | None = 1
    """How many requests it answers. None is all of them."""


Action = Say | Answer | WriteFile | RunCommand | CallTool | Ask | Delegate
KnownStep = Action | Refuse | HttpError | UsageLimit | Hang | Drop
