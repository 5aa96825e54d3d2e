"""What the CLIs' `PreToolUse` hooks have in common: the form of a call, and of a ruling on it.

A ruling never says `allow`. Claude Code would take that as leave to step outside the grant, and
Codex counts it as a hook that failed. An empty ruling leaves the call to the CLI's own rules.
"""

from engines.events import CallAsked
from engines.fields import Json, mapping, string, word

EVENT = "PreToolUse"
# The CLI's own timer, after which it refuses the call. The driver's stands before it.
TIMEOUT_S = 90
_SHELLS = ("Bash", "PowerShell")


def call_in(request: str, told: Json) -> CallAsked:
    """`told` is the hook's input."""
    name, given = word(told.get("tool_name")) or "unknown", mapping(told.get("tool_input"))
    return CallAsked(
        request=request,
        id=word(told.get("tool_use_id")) or "",
        name=name,
        input=given,
        command=string(given.get("command")) if name in _SHELLS else None,
        cwd=string(told.get("cwd")),
        is_the_answer=name == "StructuredOutput",
    )


def ruling(denial: str | None) -> Json:
    """The hook's output. `denial` is what the agent is told."""
    if denial is None:
        return {}
    decision = {"permissionDecision": "deny", "permissionDecisionReason": denial}
    return {"hookSpecificOutput": {"hookEventName": EVENT, **decision}}
