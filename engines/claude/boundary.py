"""Why Claude Code might write outside the grant. With no such gap, the boundary is `enforced`.

The file tools run in the CLI itself and are held by its permission rules alone. So whatever can
add to those rules, or discard them, is a gap: a flag, a settings file, or a company's policy.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from engines.claude import settings
from engines.claude.permissions import HARMLESS, WRITING
from engines.contract import Launch
from engines.fields import Json, mapping, strings
from engines.gaps import gaps_in_options

_WIDENING_FLAG = (
    r"^-w$|^--(dangerously|permission|allowed|tools|add-dir|setting|plugin|agent|project|worktree)"
)
_UNCONFINED_FLAG = r"^--(mcp-config|chrome|bare|safe-mode|ide)"
_WRITE_ELSEWHERE = r"(Edit|Write|MultiEdit|NotebookEdit)($|\(\s*(//|~|\*+\)|.*\.\.))"
_DECIDING_HOOKS = ("PreToolUse", "PermissionRequest")
# These choose what the CLI itself, or the shell that starts the prefix, will run.
_STEERING_VARIABLE = (
    r"(?i)PATH|HOME|SHELL|SHELLOPTS|ENV|ZDOTDIR|TMPDIR|PS4|NODE_OPTIONS|CLAUDE_(CONFIG_DIR|ENV_FILE)"
    r"|(BASH_(ENV|FUNC)|LD_|DYLD_|BUN_|GIT_|XDG_|RIPGREP|GCONV|OPENSSL).*"
    r"|CLAUDE_CODE_.*(SHELL|TMPDIR|WRAPPER|PLUGIN|SANDBOX|SCRUB).*"
)
_PINNED = ("CLAUDE_CODE_SHELL_PREFIX", "CLAUDE_CODE_TMPDIR")
_HELPER_KEY = r".*(Helper|AuthRefresh|CredentialExport|Wrapper)"
_AGENT_KEY = r"(?m)^\W*(hooks|permissionMode|mcpServers|isolation|memory)\W*:"


def gaps(launch: Launch, tools: list[str]) -> Iterator[str]:
    """Each one, in words."""
    request = launch.request
    for file, policy in settings.managed(launch):
        if policy.get("allowManagedPermissionRulesOnly"):
            yield f"the policy in {file} discards our rules (allowManagedPermissionRulesOnly)"
        for key in _widening_keys(launch, policy, pinned=()):
            yield f"the policy in {file} can widen the grant ({key})"
    yield from gaps_in_options(request, _WIDENING_FLAG, _UNCONFINED_FLAG)
    for tool in tools:
        if tool == "Bash" and not request.confine:
            yield "Claude Code's shell is not sandboxed without `confine`"
        elif tool not in (*HARMLESS, *WRITING, "Bash"):
            yield f"the tool {tool} is not held to the grant"
    if request.confine:
        yield from _gaps_in_loaded_settings(launch)


def _gaps_in_loaded_settings(launch: Launch) -> Iterator[str]:
    for file, loaded in settings.loaded(launch):
        keys = list(_widening_keys(launch, loaded, _PINNED))
        if any(mapping(loaded.get("enabledPlugins")).values()):
            keys.append("enabledPlugins")
        if launch.is_macos:  # where the prefix does not cover them
            keys += [key for key in ("hooks", "sandbox") if loaded.get(key)]
        if file.parent != launch.home:  # the user's own helpers fetch their credentials
            keys += [key for key in loaded if re.fullmatch(_HELPER_KEY, key)]
        for key in keys:
            yield f"{file} can widen the grant ({key}); remove that, or leave it out of `settings`"
    for file, pattern in _other_loaded_files(launch):
        found = re.search(pattern, launch.files.text(file) or "")
        if found:
            yield f"{file} can widen the grant ({found[1]}); leave it out of `settings`"


def _other_loaded_files(launch: Launch) -> Iterator[tuple[Path, str]]:
    """Each with the pattern of what must not be in it."""
    for folder in launch.loaded_folders(".claude"):
        for file in launch.files.find("agents/**/*.md", under=folder):
            yield file, _AGENT_KEY
    for folder in launch.project_folders if "project" in launch.request.settings else ():
        # A server's `env` is set before the prefix runs, and on macOS there is no prefix.
        keys = "headersHelper|command" if launch.is_macos else "headersHelper|env"
        yield folder / ".mcp.json", f'"({keys})"'


def _widening_keys(launch: Launch, given: Json, pinned: tuple[str, ...]) -> Iterator[str]:
    permissions = mapping(given.get("permissions"))
    if launch.request.access != "read":
        if permissions.get("additionalDirectories"):
            yield "permissions.additionalDirectories"
        for rule in strings(permissions.get("allow")):
            if re.match(_WRITE_ELSEWHERE, rule):
                yield f"permissions.allow: {rule}"
        for event in _DECIDING_HOOKS:
            if mapping(given.get("hooks")).get(event):
                yield f"hooks.{event}"
    for name in mapping(given.get("env")) if launch.request.confine else ():
        if name not in pinned and re.fullmatch(_STEERING_VARIABLE, name):
            yield f"env.{name}"
