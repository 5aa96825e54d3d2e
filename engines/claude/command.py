"""A request as Claude Code's arguments, environment and private files."""

import json
import re
from pathlib import Path

from engines.contract import Command, Launch
from engines.fields import Json
from engines.request import ConfigError, McpServer

_READING = ["Read", "Glob", "Grep", "Agent"]
_WRITING = ["Write", "Edit", "NotebookEdit"]
_RUNNING = ["Bash", "WebFetch", "WebSearch"]
_HARMLESS = {*_READING, "WebFetch", "WebSearch", "TodoWrite", "ToolSearch"}
_WIDENING_FLAG = r"--(dangerously|permission|allowed|tools|add-dir|setting|plugin|agent)"

_ALWAYS = {
    "DISABLE_AUTOUPDATER": "1",
    "CLAUDE_CODE_MAX_RETRIES": "3",  # the default of ten spends three minutes on a wrong key
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",  # it writes outside the grant
    "CLAUDE_CODE_STARTUP_FAILURE_RESULTS": "1",
}
_QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_ERROR_REPORTING": "1",
}


def build(launch: Launch) -> Command:
    request = launch.request
    tools, permissions = _grant(launch)
    files: dict[str, str] = {}
    sources = [*request.settings, *(["local"] if "project" in request.settings else [])]
    args = [
        *("-p", "--output-format", "stream-json", "--input-format", "stream-json", "--verbose"),
        *("--include-partial-messages", "--forward-subagent-text"),
        # acceptEdits opens the working folders by their real names, where a rule needs a pattern.
        *("--permission-mode", "dontAsk" if request.access == "read" else "acceptEdits"),
        *("--permission-prompts", "none", "--tools", ",".join(tools)),
        *("--setting-sources", ",".join(sources)),
        *("--settings", json.dumps({"permissions": permissions})),
        # Otherwise a resumed session keeps its first turn's instructions.
        *("--system-prompt-snapshot", "off"),
    ]
    if not request.settings:
        args.append("--strict-mcp-config")
    if request.mcp_servers:
        servers = {name: _server(server) for name, server in request.mcp_servers.items()}
        files["mcp.json"] = json.dumps({"mcpServers": servers})
        args += ["--mcp-config", str(launch.private / "mcp.json")]
    # The answer is a tool's input, and so an object.
    takes_schema = launch.schema is not None and launch.schema.get("type") == "object"
    if instructions := launch.instructions(
        docs="project" not in request.settings,
        schema=launch.schema is not None and not takes_schema,
    ):
        files["instructions.md"] = instructions
        args += ["--append-system-prompt-file", str(launch.private / "instructions.md")]
    options = {
        "--model": launch.model,
        "--effort": launch.effort,
        "--resume": request.resume,
        "--json-schema": takes_schema and _portable(launch.schema or {}),
        "--max-budget-usd": request.max_cost_usd and f"{request.max_cost_usd:.9f}",
    }
    for flag, value in options.items():
        if value:
            args += [flag, value]
    for folder in launch.add_dirs:
        args += ["--add-dir", str(folder)]
    # `client_composed` keeps @file and /command as text.
    prompt = {"type": "user", "message": {"role": "user", "content": request.message}}
    return Command(
        args=[*args, *request.extra_args],
        stdin=json.dumps({**prompt, "client_composed": True}, ensure_ascii=False).encode() + b"\n",
        env=_environment(launch),
        files=files,
        enforced=_HARMLESS.union(_WRITING).issuperset(tools)
        and not request.settings
        and not any(re.match(_WIDENING_FLAG, arg) for arg in request.extra_args),
    )


def _grant(launch: Launch) -> tuple[list[str], Json]:
    access = launch.request.access
    tools = [*_READING]
    allow = [*_READING]
    if access != "read":
        tools += _WRITING
    if access == "run":
        tools += _RUNNING
        allow += [*_RUNNING, *(_edit_rule(folder, "/**") for folder in launch.temporary)]
    for rule in launch.builtin_tools():
        name = rule.partition("(")[0]
        if not re.fullmatch(r"[A-Z]\w*(\(.+\))?", rule):
            raise ConfigError(f"allowed_tools: Claude Code has no tool {rule!r}")
        if access == "read" and name not in _HARMLESS:
            raise ConfigError(f"allowed_tools: {rule} could write, which access='read' forbids")
        # A rule of their own would let the file tools out of their folders.
        if name in _WRITING and rule != name:
            raise ConfigError(f"allowed_tools: {rule}: name folders to write in with `add_dirs`")
        if name not in _WRITING:
            tools.append(name)
            allow.append(rule)
    for server, names in launch.mcp_tools().items():
        prefix = f"mcp__{server}"
        allow += [prefix] if names is None else [f"{prefix}__{name}" for name in names]
    # Only Edit rules have effect, and they cover every file tool.
    deny = [_edit_rule(path, ending) for path in launch.protect for ending in ("", "/**")]
    return list(dict.fromkeys(tools)), {"allow": allow, "deny": deny}


def _edit_rule(path: Path, ending: str) -> str:
    """The path is escaped twice: as a gitignore pattern, then as the inside of a rule."""
    pattern = re.sub(r"[\\*\[\]]", r"\\\g<0>", str(path).rstrip("/"))
    pattern = re.sub(r"\?|\s$", "?", pattern)  # these have no escape; `?` matches them
    inside = re.sub(r"[\\()]", r"\\\g<0>", pattern)
    return f"Edit(/{inside}{ending})"


def _server(server: McpServer) -> Json:
    if server.url:
        return {"type": "http", "url": server.url, "headers": server.headers}
    return {"command": server.command, "args": server.args, "env": server.env}


def _portable(schema: Json) -> str:
    """The CLI rejects a `$schema` of a draft that it does not know."""
    return json.dumps({key: value for key, value in schema.items() if key != "$schema"})


def _environment(launch: Launch) -> dict[str, str]:
    request = launch.request
    env = dict(_ALWAYS)
    if not request.allow_model_swap:
        env["CLAUDE_CODE_NO_MODEL_FALLBACK"] = "1"
    if not request.project_docs and "project" in request.settings:
        env["CLAUDE_CODE_DISABLE_CLAUDE_MDS"] = "1"
    if request.base_url:
        env |= {**_QUIET, "ANTHROPIC_BASE_URL": request.base_url.rstrip("/").removesuffix("/v1")}
    if request.mcp_servers:
        slowest = max(server.startup_timeout_s for server in request.mcp_servers.values())
        env["MCP_TIMEOUT"] = str(round(slowest * 1000))
    return env
