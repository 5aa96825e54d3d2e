"""A request's access as Claude Code's tools and permission rules."""

import re
from pathlib import Path

from msgspec import Struct

from engines.claude import settings
from engines.contract import Launch
from engines.request import ConfigError

READING = ("Read", "Glob", "Grep", "Agent")
WRITING = ("Write", "Edit", "NotebookEdit")
RUNNING = ("Bash", "WebFetch", "WebSearch")
_HARMLESS = {*READING, "WebFetch", "WebSearch", "TodoWrite", "ToolSearch"}
_WIDENING_FLAG = r"--(dangerously|permission|allowed|tools|add-dir|setting|plugin|agent|project)"


class Grant(Struct):
    """The tools that are offered, and the rules for them."""

    tools: list[str]
    allow: list[str]
    deny: list[str]


def grant_for(launch: Launch) -> Grant:
    """Raises ConfigError for an entry of `allowed_tools` that the access level rules out."""
    request = launch.request
    grant = Grant(list(READING), list(READING), settings.denied_rules(launch))
    if request.settings:
        grant.tools.append("Skill")
        grant.allow.append("Skill")
    if request.access != "read":
        grant.tools += WRITING
    if request.access == "run":
        grant.tools += RUNNING
        grant.allow += RUNNING
        grant.allow += [_edit_rule(folder, "/**") for folder in launch.temporary]
    for rule in launch.builtin_tools():
        _add_tool(grant, rule, read_only=request.access == "read")
    for server, names in launch.mcp_tools().items():
        prefix = f"mcp__{server}"
        grant.allow += [prefix] if names is None else [f"{prefix}__{name}" for name in names]
    # Only Edit rules have effect, and they cover every file tool.
    for path in (*launch.protect, launch.private, launch.home / "settings.json"):
        grant.deny += [_edit_rule(path, ""), _edit_rule(path, "/**")]
    grant.tools = list(dict.fromkeys(grant.tools))
    return grant


def is_enforced(launch: Launch, grant: Grant) -> bool:
    """Whether nothing that the model can call writes outside the grant."""
    has_shell = not _HARMLESS.union(WRITING).issuperset(grant.tools)
    widened = any(re.match(_WIDENING_FLAG, arg) for arg in launch.request.extra_args)
    return not (has_shell or widened or launch.request.settings)


def _add_tool(grant: Grant, rule: str, *, read_only: bool) -> None:
    name = rule.partition("(")[0]
    if not re.fullmatch(r"[A-Z]\w*(\(.+\))?", rule):
        raise ConfigError(f"allowed_tools: Claude Code has no tool {rule!r}")
    if read_only and name not in _HARMLESS:
        raise ConfigError(f"allowed_tools: {rule} could write, which access='read' forbids")
    # A rule of their own would let the file tools out of their folders.
    if name in WRITING and rule != name:
        raise ConfigError(f"allowed_tools: {rule}: name folders to write in with `add_dirs`")
    if name not in WRITING:
        grant.tools.append(name)
        grant.allow.append(rule)


def _edit_rule(path: Path, ending: str) -> str:
    return f"Edit({settings.path_pattern(path)}{ending})"
