"""A scripted model on loopback, so that the real CLIs run with no account and no network."""

from driver.testing.server import ScriptedModel
from driver.testing.steps import (
    Answer,
    Ask,
    CallTool,
    Delegate,
    Drop,
    Hang,
    HttpError,
    Refuse,
    RunCommand,
    Say,
    Step,
    UsageLimit,
    WriteFile,
)

__all__ = [
    "Answer",
    "Ask",
    "CallTool",
    "Delegate",
    "Drop",
    "Hang",
    "HttpError",
    "Refuse",
    "RunCommand",
    "Say",
    "ScriptedModel",
    "Step",
    "UsageLimit",
    "WriteFile",
]
