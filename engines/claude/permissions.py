"""A request's access as Claude Code's tools and permission rules.

The file tools run inside the CLI and in no sandbox, so these rules are all that holds them. Every
path that the grant protects or hides therefore gets a `deny` rule too.
"""

import re
from itertools import product
from pathlib import Path

from msgspec import Struct

from engines.claude import settings
from engines.contract import Launch
from engines.grant import Hidden
from engines.request import ConfigError

READING = ("Read", "Glob", "Grep", "Agent")
WRITING = ("Write", "Edit", "NotebookEdit")
BROWSING = ("WebFetch", "WebSearch")
HARMLESS = {*READING, *BROWSING, "TodoWrite", "ToolSearch"}
# A subagent with a worktree of its own would write a checkout and a branch, whatever the access.
_ISOLATED_AGENT = "Agent(isolation:*)"


class Permissions(Struct):
    """The tools that are offered, and the rules for them."""

    tools: list[str]
    allow: list[str]
    deny: list[str]


def permissions_for(launch: Launch) -> Permissions:
    """Raises ConfigError for an entry of `allowed_tools` that the access level rules out."""
    request = launch.request
    given = Permissions(list(READING), list(READING), settings.denied_rules(launch))
    given.deny.append(_ISOLATED_AGENT)
    if request.settings and not request.confine:  # a skill can bring rules and hooks of its own
        given.tools.append("Skill")
        given.allow.append("Skill")
    if request.access != "read":
        given.tools += WRITING
    if request.access == "run":
        running = ["Bash", *(BROWSING if launch.may_browse else ())]
        given.tools += running
        given.allow += running
        given.allow += [_rule("Edit", folder, "/**") for folder in launch.temporary]
    for rule in launch.builtin_tools():
        _add_tool(given, rule, read_only=request.access == "read")
    for server, names in launch.mcp_tools().items():
        prefix = f"mcp__{server}"
        given.allow += [prefix] if names is None else [f"{prefix}__{name}" for name in names]
    # Only Edit rules have effect, and they cover every file tool.
    for path in (*launch.protect, launch.private, launch.home / "settings.json"):
        given.deny += [_rule("Edit", path, ""), _rule("Edit", path, "/**")]
    hidden = [*launch.grant.hidden, *launch.grant.absent]
    if request.confine:
        hidden.append(Hidden(Path("/proc"), is_folder=True))  # which has the CLI's own environment
    for each, tool in product(hidden, ("Read", "Edit")):
        endings = ("", "/**") if each.is_folder else ("",)
        given.deny += [_rule(tool, each.path, ending) for ending in endings]
    given.tools = list(dict.fromkeys(given.tools))
    return given


def _add_tool(given: Permissions, rule: str, *, read_only: bool) -> None:
    name = rule.partition("(")[0]
    if not re.fullmatch(r"[A-Z]\w*(\(.+\))?", rule):
        raise ConfigError(f"allowed_tools: Claude Code has no tool {rule!r}")
    if read_only and name not in HARMLESS:
        raise ConfigError(f"allowed_tools: {rule} could write, which access='read' forbids")
    # A rule of their own would let the file tools out of their folders.
    if name in WRITING and rule != name:
        raise ConfigError(f"allowed_tools: {rule}: name folders to write in with `add_dirs`")
    if name not in WRITING:
        given.tools.append(name)
        given.allow.append(rule)


def _rule(tool: str, path: Path, ending: str) -> str:
    return f"{tool}({settings.path_pattern(path)}{ending})"
