"""A request as Codex's arguments, environment and private files.

Almost everything is a `-c key=value` argument, the only per-turn setting that writes no file.
Other users of the machine can read arguments, so secrets go by private files and variables.
"""

import json
import re
import shlex
from urllib.parse import urlsplit

from engines.codex import boundary, hook, sandbox, settings
from engines.codex.strict import strict_schema
from engines.contract import OWN_PROGRAMS, Command, HookProbe, Launch
from engines.fields import Json
from engines.request import ConfigError, McpServer

_SWITCHED_TOOLS = ("web_search", "collab_tool_call")
_SECRET_IN_URL = r"(?i)^\w+://[^/]*@|[?&][^=&]*(key|token|secret|passw)"
_FIXED = {
    "approval_policy": "never",
    "check_for_update_on_startup": False,
    "features.unbounded_connection_retries": False,
    "features.shell_snapshot": False,
    "features.daemon_auto_start": False,
}
# On a ChatGPT sign-in these bring the account's connectors, such as mail, which no grant covers.
_NO_CONNECTORS = {
    "features.plugins": False,
    "features.remote_plugin": False,
    "features.apps": False,
}
_NO_CONNECTORS_WARNING = (
    "a confined turn gets no Codex plugins or connectors, which no grant covers; --no-confine "
    "offers them"
)
_A_PROGRAM_THAT_FAILS = "#!/bin/sh\nexit 1\n"
_QUIET = {
    "analytics.enabled": False,
    "feedback.enabled": False,
    "otel.metrics_exporter": "none",
    "features.api_key_model_discovery": False,
}


def build(launch: Launch) -> Command:
    """Raises ConfigError for an option that Codex cannot honour."""
    request = launch.request
    _refuse_what_codex_lacks(launch)
    schema = launch.schema and strict_schema(launch.schema)
    schema_in_words = launch.schema is not None and not schema
    gap = next(boundary.gaps(launch), None)
    # A hidden path keeps Codex from taking any command out of its sandbox, as settings may ask.
    grant = _grant(launch, with_hidden=gap is None or bool(request.mcp_servers))
    command = Command(
        args=["exec", "--json", "--skip-git-repo-check", "-C", str(launch.cwd)],
        stdin=_prompt(launch, schema_in_words),
        enforced=gap is None,
        gap=gap,
        sandbox_probe=_sandbox_probe(launch, grant),
        left_by_the_cli=sandbox.placeholders(launch),
        mount_points=sandbox.mount_points(launch),
    )
    if request.confine:
        # Codex only notes git's answers, and git would run whatever a command has set up.
        command.files[f"{OWN_PROGRAMS}/git"] = _A_PROGRAM_THAT_FAILS
        command.forced_env["TMPDIR"] = str(launch.temp)  # the user's may not be in its sight
    if request.confine and "user" in request.settings:
        command.warnings.append(_NO_CONNECTORS_WARNING)
    if "user" not in request.settings:
        command.args.append("--ignore-user-config")
    if not settings.rules_may_load(launch):
        command.args.append("--ignore-rules")
    if launch.model:
        command.args.extend(["-m", launch.model])
    if schema:
        command.files["schema.json"] = json.dumps(schema)
        command.args.extend(["--output-schema", str(launch.private / "schema.json")])

    config = settings.personal_config(launch) | _FIXED | grant | _tools(launch)
    config["project_doc_max_bytes"] = settings.MAX_DOCS_BYTES if _reads_docs_itself(launch) else 0
    config |= _add_servers(command, launch)
    config |= _add_provider(command, launch)
    if request.needs_a_hook:
        config |= hook.add_to(command, launch)
    config["model_reasoning_effort"] = launch.effort
    hidden = ["CODEX_API_KEY", *launch.cli_only, *launch.grant.withheld, *command.env]
    config["shell_environment_policy.exclude"] = list(dict.fromkeys(hidden))
    for name, value in (launch.grant.variables | _use_its_own_bubblewrap(command, launch)).items():
        config[f"shell_environment_policy.set.{name}"] = value
    command.args.extend(_as_args(config))
    # Every option stands before `resume`: one after it can discard the others.
    command.args.extend(request.extra_args)
    if request.resume:
        command.args.extend(["resume", request.resume])
    for number, image in enumerate(launch.images, 1):
        name = f"image-{number}.{image.kind}"  # the user's own name could hold a comma
        command.files[name] = image.data
        command.args.append(f"--image={launch.private / name}")
    command.args.append("-")
    return command


def hook_probe() -> HookProbe:
    """`codex app-server` lists the hooks that a turn with these settings would run."""
    config = _FIXED | _NO_CONNECTORS | _QUIET | hook.CONFIG
    return HookProbe([*_as_args(config), "app-server"], hook.PROBE_INPUT, hook.holds)


def _use_its_own_bubblewrap(command: Command, launch: Launch) -> dict[str, str]:
    """Codex tries the first `bwrap` on a command's PATH, and uses its own if that one fails.

    The system's may be too old to start a command while Codex's home is hidden. It is still needed
    where no other program may make namespaces, in which case the grant has nothing private.
    """
    if not launch.grant.private:
        return {}
    command.files[f"{OWN_PROGRAMS}/bwrap"] = _A_PROGRAM_THAT_FAILS
    return {"PATH": f"{launch.private / OWN_PROGRAMS}:{launch.grant.variables['PATH']}"}


def _refuse_what_codex_lacks(launch: Launch) -> None:
    for name, server in launch.request.mcp_servers.items():
        if re.search(_SECRET_IN_URL, server.url or ""):
            raise ConfigError(
                f"mcp_servers.{name}: Codex takes the url in its arguments, where others can "
                "read it; give the secret in `headers`"
            )
    if re.search(_SECRET_IN_URL, launch.gateway or ""):
        raise ConfigError("the gateway's URL holds a secret, and Codex takes it in its arguments")
    for tool in launch.builtin_tools():
        if tool not in _SWITCHED_TOOLS:
            raise ConfigError(
                f"allowed_tools: Codex has no switch for {tool!r}; it takes "
                f"mcp__<server>__<tool>, {' and '.join(_SWITCHED_TOOLS)}"
            )


def _prompt(launch: Launch, schema_in_words: bool) -> bytes:
    """The instructions go before the message, since Codex takes them otherwise only as arguments.

    A resumed thread has its first ones already.
    """
    request, parts = launch.request, []
    if request.project_docs and not request.resume and not _reads_docs_itself(launch):
        parts.append(settings.project_docs(launch))
    own = not (request.resume and launch.session_has_system_prompt)
    parts += [launch.instructions(own=own, schema=schema_in_words), request.message]
    return "\n\n".join(filter(None, parts)).encode()


def _reads_docs_itself(launch: Launch) -> bool:
    return launch.request.project_docs and "project" in launch.request.settings


def _grant(launch: Launch, *, with_hidden: bool) -> Json:
    trust = {"trust_level": "trusted" if "project" in launch.request.settings else "untrusted"}
    return {
        # Without an entry, the floor build writes one into the user's config.toml.
        "projects": {str(folder): trust for folder in (launch.cwd, *launch.cwd.parents)},
        "default_permissions": "turn",
        "permissions.turn": sandbox.profile(launch, with_hidden=with_hidden),
    }


def _sandbox_probe(launch: Launch, grant: Json) -> list[str] | None:
    extra_args = launch.request.extra_args
    if sandbox.is_off(extra_args):
        return None
    config = [*_as_args(grant), *sandbox.config_args(extra_args)]
    return ["sandbox", *config, "-P", "turn", "-C", str(launch.cwd), "--", "/bin/sh", "-c", ":"]


def _tools(launch: Launch) -> Json:
    request = launch.request
    searches = launch.may_browse or "web_search" in request.allowed_tools
    delegates = "collab_tool_call" in request.allowed_tools or settings.defines_agents(launch)
    config: Json = {"agents.enabled": delegates, "web_search": "live" if searches else "disabled"}
    if "user" not in request.settings or request.confine or launch.gateway or launch.stand_in:
        config |= _NO_CONNECTORS
    return config


def _add_provider(command: Command, launch: Launch) -> Json:
    if launch.gateway:
        url = launch.gateway.rstrip("/")
        return {
            "model_provider": "gateway",
            "model_providers.gateway.name": "gateway",
            "model_providers.gateway.base_url": url if urlsplit(url).path else f"{url}/v1",
            "model_providers.gateway.wire_api": "responses",
            "model_providers.gateway.requires_openai_auth": True,
            **_QUIET,
        }
    if launch.stand_in:
        command.env["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = f"{launch.stand_in}/oauth/token"
        return {
            "openai_base_url": f"{launch.stand_in}/v1",
            "chatgpt_base_url": f"{launch.stand_in}/backend-api/",
            "features.enable_request_compression": False,
            **_QUIET,
        }
    return {}


def _add_servers(command: Command, launch: Launch) -> Json:
    config: Json = {}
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
            entry |= _add_server_script(command, launch, name)
        else:
            entry |= _add_server_headers(command, server)
        config[f"mcp_servers.{name}"] = entry
    return config


def _add_server_script(command: Command, launch: Launch, name: str) -> Json:
    server, file = launch.request.mcp_servers[name], f"mcp-{len(command.files)}.sh"
    lines = [f"export {key}={shlex.quote(value)}" for key, value in server.env.items()]
    lines.append(f"exec {shlex.join(launch.server_argv(name, launch.grant))}")
    command.files[file] = "\n".join(lines) + "\n"
    passed_on = [key for key in launch.env if key not in ("CODEX_API_KEY", *launch.cli_only)]
    return {"command": "/bin/sh", "args": [str(launch.private / file)], "env_vars": passed_on}


def _add_server_headers(command: Command, server: McpServer) -> Json:
    variables = {}
    for header, value in server.headers.items():
        variables[header] = f"TURN_DRIVER_HEADER_{len(command.env)}"
        command.env[variables[header]] = value
    return {"url": server.url, "env_http_headers": variables}


def _as_args(config: Json) -> list[str]:
    args = []
    for key, value in config.items():
        if value is not None:
            args += ["-c", f"{key}={_toml(value)}"]
    return args


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_toml, value)) + "]"
    # A JSON scalar is TOML, except that TOML wants DEL escaped.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
