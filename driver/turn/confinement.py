"""What a turn's sandbox needs to know of its CLI, and what the CLI gets from the sandbox."""

import os
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from driver import git_layout, secrets
from driver.accounts.billing import Payer
from driver.accounts.cli_files import FilesInView
from driver.paths import absolute
from driver.process.view import View
from driver.programs import environment
from driver.programs.locate import Copy
from driver.sandbox.grant import keys_in
from driver.sandbox.needs import paths_among
from driver.sandbox.sandbox import Sandbox
from driver.sandbox.terms import Occupant
from engines.contract import OWN_PROGRAMS, Command, Engine, Launch
from engines.grant import Grant
from engines.request import TurnRequest


def turn_as_occupant(
    request: TurnRequest,
    engine: Engine,
    env: Mapping[str, str],
    cli: Copy,
    payer: Payer,
    confines_servers: bool,
) -> Occupant:
    """The CLI, with the MCP servers that it starts."""
    servers = [[s.command, *s.args] for s in request.mcp_servers.values() if s.command]
    words = [word for server in servers for word in server] if confines_servers else []
    own = environment.matching(env, engine.account.own_variables)
    secret = {name: value for name, value in own.items() if secrets.is_secret(name, value)}
    return Occupant(
        env=env,
        withheld=keys_in(env, payer.variables | secret),
        programs=[Path(cli.path), *paths_among(words, absolute(request.cwd or "."))],
        runs_commands=engine.runs_commands(request) or bool(words),
        has_own_sandbox=engine.capabilities.sandboxes_commands,
        cli_home=absolute(environment.cli_home(engine.account, env)),
        has_servers_outside=bool(servers) and not confines_servers,
    )


def grant_for_the_turn(
    sandbox: Sandbox, request: TurnRequest, engine: Engine, env: Mapping[str, str]
) -> Grant:
    """The sandbox's grant, with what keeps commands from the CLI's settings and its own PATH."""
    grant, account = sandbox.grant, engine.account
    if not request.confine:
        return grant
    protected = list(grant.protected)
    if "project" in request.settings:  # which the CLI reads again when they change
        folders = git_layout.project_folders(absolute(request.cwd or "."))
        protected += [(f / name).parent for f in folders for name in account.project_settings_files]
    return replace(
        grant,
        protected=protected,
        variables=grant.variables | {"PATH": env.get("PATH", os.defpath)},
    )


def environment_of_the_cli(command: Command, launch: Launch, sandbox: Sandbox) -> dict[str, str]:
    """The CLI runs programs such as git outside the sandbox, so its own PATH is a safe one."""
    env = sandbox.environment(command.env | launch.env | command.forced_env)
    if launch.request.confine:
        env["PATH"] = f"{launch.private / OWN_PROGRAMS}{os.pathsep}{env['PATH']}"
    if sandbox.proxy and not launch.grant.enter:
        env |= sandbox.proxy.variables_for_the_cli()
    return env


def launch_in_view(launch: Launch, view: View) -> Launch:
    """With every path as the CLI will know it."""
    return replace(
        launch,
        cwd=view.seen(launch.cwd),
        add_dirs=view.all_seen(launch.add_dirs),
        protect=view.all_seen(launch.protect),
        project_folders=view.all_seen(launch.project_folders),
        grant=view.grant(launch.grant),
        files=FilesInView(launch.home, view),
    )
