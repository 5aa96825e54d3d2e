"""A request as Codex's arguments, environment and private files."""

import json
import re
import shlex
from urllib.parse import urlsplit

from engines.codex.strict import strict_schema
from engines.contract import Command, Launch
from engines.fields import Json
from engines.request import ConfigError

_SWITCHED_TOOLS = ("web_search", "collab_tool_call")
_WIDENING_ARG = r"^(-s|--sandbox|--dangerously|--yolo|--add-dir|--full-auto)|permissions|sandbox"
_QUIET = {
    "analytics.enabled": False,
    "feedback.enabled": False,
    "otel.metrics_exporter": "none",
    "features.plugins": False,
    "features.remote_plugin": False,
    "features.apps": False,
    "features.api_key_model_discovery": False,
}


def build(launch: Launch) -> Command:
    request = launch.request
    _refuse_what_codex_lacks(launch)
    servers, files, env = _mcp_servers(launch)
    schema = launch.schema and strict_schema(launch.schema)
    worded = launch.schema is not None and not schema
    trust = {"trust_level": "trusted" if "project" in request.settings else "untrusted"}
    searches = request.access == "run" or "web_search" in request.allowed_tools
    config = {
        "approval_policy": "never",
        "check_for_update_on_startup": False,
        "features.unbounded_connection_retries": False,
        "features.shell_snapshot": False,
        "features.daemon_auto_start": False,
        "agents.enabled": "collab_tool_call" in request.allowed_tools,
        "web_search": "live" if searches else "disabled",
        # Without an entry, the floor build writes one into the user's config.toml.
        "projects": {str(folder): trust for folder in (launch.cwd, *launch.cwd.parents)},
        "project_doc_max_bytes": 0,
        "shell_environment_policy.exclude": ["CODEX_API_KEY", *env],
        "default_permissions": "turn",
        "permissions.turn": _profile(launch),
        "model_reasoning_effort": launch.effort,
        "developer_instructions": launch.instructions(schema=worded) or None,
        **servers,
        **_provider(launch),
    }
    args = ["exec", "--json", "--skip-git-repo-check", "-C", str(launch.cwd)]
    if "user" not in request.settings:
        args += ["--ignore-user-config", "--ignore-rules"]
    if launch.model:
        args += ["-m", launch.model]
    if schema:
        files["schema.json"] = json.dumps(schema)
        args += ["--output-schema", str(launch.private / "schema.json")]
    for key, value in config.items():
        if value is not None:
            args += ["-c", f"{key}={_toml(value)}"]
    # Every option stands before `resume`: one after it can discard the others.
    args += [*request.extra_args, *(["resume", request.resume] if request.resume else []), "-"]
    widened = any(re.search(_WIDENING_ARG, arg) for arg in request.extra_args)
    # A resumed thread keeps its first instructions, so new ones go before the message.
    new = request.resume and launch.instructions(docs=False, own=not launch.told, schema=worded)
    stdin = f"{new}\n\n{request.message}" if new else request.message
    return Command(args, stdin.encode(), env, files, enforced=not widened and not request.settings)


def _refuse_what_codex_lacks(launch: Launch) -> None:
    if launch.request.max_cost_usd is not None:
        raise ConfigError(
            "max_cost_usd: Codex reports usage only when a turn ends, so it cannot cap one; "
            "use timeout_s, or a stage's budget"
        )
    for name, server in launch.request.mcp_servers.items():
        if re.search(r"(?i)^\w+://[^/]*@|[?&][^=&]*(key|token|secret|passw)", server.url or ""):
            raise ConfigError(
                f"mcp_servers.{name}: Codex takes the url in its arguments, where others can "
                "read it; give the secret in `headers`"
            )
    for tool in launch.builtin_tools():
        if tool not in _SWITCHED_TOOLS:
            raise ConfigError(
                f"allowed_tools: Codex has no switch for {tool!r}; it takes "
                f"mcp__<server>__<tool>, {' and '.join(_SWITCHED_TOOLS)}"
            )


def _profile(launch: Launch) -> Json:
    access = launch.request.access
    granted = [] if access == "read" else [launch.cwd, *launch.add_dirs]
    roots = [*granted, *(launch.temporary if access == "run" else ())]
    # The sandbox mounts each path, and a mount cannot be renamed. Without these, a command
    # could move a protected path away by its parent folder.
    parents = [
        parent
        for path in launch.protect
        for parent in path.parents
        if any(root in parent.parents for root in roots)
    ]
    # A path that holds a table is taken literally; one that holds a word is a pattern.
    paths: Json = {":root": "read"}
    if access == "run":
        paths |= {":tmpdir": "write", ":slash_tmp": "write"}
    for folder in (*granted, *parents):
        if not any(map(folder.is_relative_to, launch.protect)):
            paths[str(folder)] = {".": "write"}
    if granted:
        paths |= {str(path): {".": "read"} for path in launch.protect}
    return {"filesystem": paths, "network": {"enabled": access == "run"}}


def _provider(launch: Launch) -> Json:
    if not launch.request.base_url:
        return {}
    url = launch.request.base_url.rstrip("/")
    provider = {
        "name": "gateway",
        "base_url": url if urlsplit(url).path else f"{url}/v1",
        "wire_api": "responses",
        "requires_openai_auth": True,
    }
    return {
        "model_provider": "gateway",
        **{f"model_providers.gateway.{key}": value for key, value in provider.items()},
        **_QUIET,
    }


def _mcp_servers(launch: Launch) -> tuple[Json, dict[str, str], dict[str, str]]:
    """Config, files and variables. Config travels in argv, so secrets go by the other two."""
    config: Json = {}
    files: dict[str, str] = {}
    env: dict[str, str] = {}
    for name, tools in launch.mcp_tools().items():
        server = launch.request.mcp_servers[name]
        entry: Json = {
            "required": not server.optional,
            "startup_timeout_sec": server.startup_timeout_s,
            "tool_timeout_sec": launch.request.tool_timeout_s,
            "default_tools_approval_mode": "approve" if tools is None else "prompt",
            "tools": {tool: {"approval_mode": "approve"} for tool in tools or ()},
        }
        if server.command:
            script = f"mcp-{len(files)}.sh"
            exports = (f"export {key}={shlex.quote(value)}\n" for key, value in server.env.items())
            files[script] = (
                "".join(exports) + f"exec {shlex.join([server.command, *server.args])}\n"
            )
            entry |= {"command": "/bin/sh", "args": [str(launch.private / script)]}
            entry["env_vars"] = [key for key in launch.env if key != "CODEX_API_KEY"]
        else:
            entry |= {"url": server.url, "env_http_headers": {}}
            for header, value in server.headers.items():
                variable = entry["env_http_headers"][header] = f"TURN_DRIVER_HEADER_{len(env)}"
                env[variable] = value
        config[f"mcp_servers.{name}"] = entry
    return config, files, env


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_toml, value)) + "]"
    # A JSON scalar is TOML, except that TOML wants DEL escaped.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
