"""A request as Claude Code's arguments, environment and private files.

The message goes by stdin, and settings, servers and instructions by private files, since every
user of the machine can read a command line.
"""

import base64
import json
import shlex
import sys
from pathlib import Path

from engines.claude import boundary, hook, settings, shell
from engines.claude.permissions import WRITING, Permissions, permissions_for
from engines.contract import Command, Image, Launch
from engines.fields import Json
from engines.request import ConfigError

_APPROVE_WRITE = Path(__file__).with_name("approve_write.py").read_text("utf-8")
_FIXED_ARGS = (
    *("-p", "--output-format", "stream-json", "--input-format", "stream-json", "--verbose"),
    *("--include-partial-messages", "--forward-subagent-text", "--permission-prompts", "none"),
    # Otherwise a resumed session keeps its first turn's instructions.
    *("--system-prompt-snapshot", "off"),
)
_FIXED_ENV = {
    "DISABLE_AUTOUPDATER": "1",
    "CLAUDE_CODE_MAX_RETRIES": "3",  # the default of ten spends three minutes on a wrong key
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",  # it writes outside the grant
    "CLAUDE_CODE_STARTUP_FAILURE_RESULTS": "1",
}
_QUIET_ENV = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_ERROR_REPORTING": "1",
}
_NO_SKILLS = (
    "a confined turn gets no Claude Code skills, since one can bring rules and hooks of its own; "
    "--no-confine offers them"
)
_COMMAND_MARGIN_S = 30  # the CLI's own timer stands behind the driver's
_LONGEST_TIMER_MS = 2**31 - 1


def build(launch: Launch) -> Command:
    """Raises ConfigError for an option that Claude Code cannot honour."""
    request = launch.request
    permissions = permissions_for(launch)
    gap = next(boundary.gaps(launch, permissions.tools), None)
    command = Command(
        args=list(_FIXED_ARGS),
        stdin=_prompt(launch),
        env=_environment(launch),
        enforced=gap is None,
        gap=gap,
    )
    folders = launch.loaded_folders(".claude") if request.confine else []
    if any(launch.files.find("skills/*/SKILL.md", under=folder) for folder in folders):
        command.warnings.append(_NO_SKILLS)
    programs = shell.Shell(launch)
    _add_servers(command, launch, programs)
    _add_permissions(command, launch, permissions, programs)
    _add_setting_sources(command, launch)
    _add_instructions_and_schema(command, launch)
    _add_session_log(command, launch)
    if request.needs_a_hook:
        hook.add_to(command, launch)
    options = {"--model": launch.model, "--effort": launch.effort, "--resume": request.resume}
    if request.max_cost_usd:
        options["--max-budget-usd"] = f"{request.max_cost_usd:.9f}"
    for flag, value in options.items():
        if value:
            command.args.extend([flag, value])
    for folder in launch.add_dirs:
        command.args.extend(["--add-dir", str(folder)])
    command.args.extend(request.extra_args)
    return command


def _prompt(launch: Launch) -> bytes:
    message: object = launch.request.message
    if launch.images:
        message = [*map(_image_block, launch.images), {"type": "text", "text": message}]
    line = {
        "type": "user",
        "message": {"role": "user", "content": message},
        "client_composed": True,  # keeps @file and /command as text
    }
    return json.dumps(line, ensure_ascii=False).encode() + b"\n"


def _image_block(image: Image) -> Json:
    data = base64.b64encode(image.data).decode()
    source = {"type": "base64", "media_type": f"image/{image.kind}", "data": data}
    return {"type": "image", "source": source}


def _add_permissions(
    command: Command, launch: Launch, permissions: Permissions, programs: shell.Shell
) -> None:
    own_settings: Json = {
        "permissions": {"allow": permissions.allow, "deny": permissions.deny},
        "claudeMdExcludes": settings.excluded_docs(launch),
    }
    mode = "dontAsk"
    if launch.request.access != "read":
        # acceptEdits opens the working folders by their real names, where a rule needs a pattern.
        mode = "acceptEdits"
        command.files["approve_write.py"] = _APPROVE_WRITE
        own_settings["hooks"] = {"PermissionRequest": [_write_approval(launch, programs)]}
    own_settings |= programs.confine(command)
    if launch.request.settings and "ANTHROPIC_BASE_URL" in command.env:
        # A settings file's `env` outranks the environment, and these settings outrank the file.
        url = {"ANTHROPIC_BASE_URL": command.env["ANTHROPIC_BASE_URL"]}
        own_settings["env"] = own_settings.get("env", {}) | url
    command.args.extend(["--permission-mode", mode, "--tools", ",".join(permissions.tools)])
    command.files["settings.json"] = json.dumps(own_settings)
    command.args.extend(["--settings", str(launch.private / "settings.json")])


def _write_approval(launch: Launch, programs: shell.Shell) -> Json:
    folders = [launch.cwd, *launch.add_dirs]
    if launch.request.access == "run":
        folders += launch.temporary
    argv = [sys.executable, "-I", "-S", launch.private / "approve_write.py", *folders]
    approval = {
        "type": "command",
        "command": shlex.join(programs.own_program(list(map(str, argv)))),
    }
    return {"matcher": "|".join(WRITING), "hooks": [approval]}


def _add_setting_sources(command: Command, launch: Launch) -> None:
    request = launch.request
    sources = ["user"] if "user" in request.settings else []
    if "project" in request.settings:
        sources += ["project", "local"]
    elif request.project_docs:
        # The CLI reads CLAUDE.md and its kin only along with the project's settings. So those are
        # loaded, but from an empty folder. Its `.git` keeps the CLI from searching further up.
        sources += ["project", "local"]
        command.files["project/.git/empty"] = ""
        command.args.extend(["--project-config-root", str(launch.private / "project")])
    command.args.extend(["--setting-sources", ",".join(sources)])
    # A company's own list shuts out all other servers, and makes this flag an error.
    if not request.settings and not settings.managed_servers_file(launch):
        command.args.append("--strict-mcp-config")


def _add_instructions_and_schema(command: Command, launch: Launch) -> None:
    schema = launch.schema and _as_tool_input(launch.schema)
    if schema:
        command.args.extend(["--json-schema", json.dumps(schema)])
    in_words = launch.schema is not None and not schema
    instructions = launch.instructions(schema=in_words)
    if launch.request.confine and launch.request.access == "run":
        instructions = f"{shell.INSTRUCTIONS}\n\n{instructions}".strip()
    if instructions:
        command.files["instructions.md"] = instructions
        file = launch.private / "instructions.md"
        command.args.extend(["--append-system-prompt-file", str(file)])


def _as_tool_input(schema: Json) -> Json | None:
    """The answer is a tool's input, which the API takes only as a plain object at the top."""
    if schema.get("type") != "object" or {"oneOf", "anyOf", "allOf"} & set(schema):
        return None
    # The CLI rejects a `$schema` of a draft that it does not know.
    return {key: value for key, value in schema.items() if key != "$schema"}


def _add_servers(command: Command, launch: Launch, programs: shell.Shell) -> None:
    servers = launch.request.mcp_servers
    if not servers:
        return
    policy = settings.managed_servers_file(launch)
    if policy:
        raise ConfigError(f"mcp_servers: the policy in {policy} allows no servers but its own")
    config = {name: _server(launch, name, programs) for name in servers}
    command.files["mcp.json"] = json.dumps({"mcpServers": config})
    command.args.extend(["--mcp-config", str(launch.private / "mcp.json")])
    slowest_s = max(server.startup_timeout_s for server in servers.values())
    command.env["MCP_TIMEOUT"] = _milliseconds(slowest_s)


def _server(launch: Launch, name: str, programs: shell.Shell) -> Json:
    server = launch.request.mcp_servers[name]
    if server.url:
        return {"type": "http", "url": server.url, "headers": server.headers}
    program, *args = programs.server(name)
    return {"command": program, "args": args, "env": server.env}


def _add_session_log(command: Command, launch: Launch) -> None:
    """Each command has a process session of its own, and its shell reads this file first."""
    if launch.session_log:
        # In a sandbox it is the shell's parent that leads the session.
        note = f"printf '%s\\n' $$ $PPID >> {shlex.quote(str(launch.session_log))}\n"
        command.files["before_command.sh"] = note
        command.env["CLAUDE_ENV_FILE"] = str(launch.private / "before_command.sh")


def _environment(launch: Launch) -> dict[str, str]:
    request = launch.request
    env = settings.personal_variables(launch) | _FIXED_ENV
    command_ms = _milliseconds(request.tool_timeout_s + _COMMAND_MARGIN_S)
    env["BASH_DEFAULT_TIMEOUT_MS"] = env["BASH_MAX_TIMEOUT_MS"] = command_ms
    if not request.allow_model_swap:
        env["CLAUDE_CODE_NO_MODEL_FALLBACK"] = "1"
    if not request.project_docs and "project" in request.settings:
        env["CLAUDE_CODE_DISABLE_CLAUDE_MDS"] = "1"
    url = launch.gateway or launch.stand_in
    if url:
        env |= _QUIET_ENV
        env["ANTHROPIC_BASE_URL"] = url.rstrip("/").removesuffix("/v1")
    return env


def _milliseconds(seconds: float) -> str:
    return str(min(round(seconds * 1000), _LONGEST_TIMER_MS))
