"""Everything that can be checked or worked out before the spawn. Writes nothing.

A plan is made in three steps: the CLI and its payer are chosen, the request becomes a `Launch` for
the adapter, and the adapter's `Command` becomes a program with a header for its record.
"""

import os
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import Version

from driver import config, git_layout, secrets
from driver.accounts.billing import Payer, choose_payer
from driver.accounts.cli_files import HomeFiles
from driver.paths import absolute, existing_folder, require_a_home
from driver.process import sandbox as os_sandbox, table
from driver.process.blocking import finish_despite_cancellation
from driver.process.supervisor import Program, as_passed
from driver.process.view import View
from driver.process.watchdog import Watchdog
from driver.programs import environment, trusted
from driver.programs.locate import Copy, locate
from driver.record.meta import Header
from driver.record.output import check_schema
from driver.sandbox.grant import Places, places_of
from driver.sandbox.machine import Means, means_for_a_turn
from driver.sandbox.sandbox import Sandbox
from driver.sandbox.terms import Setting
from driver.store.folder import RunFolder
from driver.store.places import default_run_dir
from driver.store.sessions import remembered
from driver.turn.calls.probe import require_a_hook_that_holds
from driver.turn.calls.relay import script_in
from driver.turn.confinement import (
    environment_of_the_cli,
    grant_for_the_turn,
    launch_in_view,
    turn_as_occupant,
)
from driver.turn.embedding import tool_server_for, with_the_tool_to_ask
from driver.turn.images import read_images
from driver.turn.recorded import price_of, secret_values, sha256_of_text, without_secrets
from engines.account import STAND_IN_VARIABLE
from engines.contract import OPTIONS, Command, Engine, Launch
from engines.events import Spend
from engines.grant import lies_in
from engines.hosts import LOOPBACK
from engines.request import ConfigError, TurnRequest

MAX_ARGUMENT_BYTES = 128 * 1024 - 1
FIRST_BYTE_S = 120.0


class Plan(Struct, kw_only=True):
    """A turn that is ready to be spawned."""

    request: TurnRequest
    engine: Engine
    payer: Payer
    cwd: Path
    folder: RunFolder
    program: Program
    sandbox_probe: Program | None
    command: Command
    sandbox: Sandbox
    header: Header
    watchdog: Watchdog
    lost_session: str | None  # why the CLI must not even be started


class _Session(NamedTuple):
    """What a turn starts from: nothing, or what is known of the session that it resumes."""

    model: str | None
    effort: str | None
    spent: Spend | None
    system_prompt_sha256: str | None = None  # of the session's first turn
    lost: str | None = None


async def make_plan(request: TurnRequest, setting: Setting | None = None) -> Plan:
    """Raises ConfigError."""
    require_a_home()
    row = config.row_of(request.engine)
    engine = config.adapter_of(row)
    confines_servers = bool(request.confine)
    request = request.model_copy(update={"confine": _is_confined(request, engine)})
    _refuse_what_it_lacks(request, engine)
    request = with_the_tool_to_ask(request)
    if len(request.message) > row.max_message_chars:
        raise ConfigError(
            f"the message has {len(request.message):,} characters; "
            f"{request.engine} takes at most {row.max_message_chars:,}"
        )
    if isinstance(request.output_schema, dict):
        await finish_despite_cancellation(check_schema, request.output_schema)
    if request.tools:
        await finish_despite_cancellation(tool_server_for, request)
    cwd = existing_folder("cwd", request.cwd or Path())
    copy, payer = await choose_cli_and_payer(request)
    await require_a_hook_that_holds(request, engine, copy)
    means = await means_for_a_turn(
        request, engine, copy.path, cwd, confines_servers=confines_servers
    )
    planner = _Planner(request, row, engine, copy, payer, cwd)
    # It reads the repository and old journals.
    return await finish_despite_cancellation(
        planner.plan, setting or Setting(), means, confines_servers
    )


async def choose_cli_and_payer(request: TurnRequest) -> tuple[Copy, Payer]:
    """The copy of the CLI that would run this request, and who would pay. Raises ConfigError."""
    trusted.distrust_folders_of(request)
    row = config.row_of(request.engine)
    engine = config.adapter_of(row)
    plain = environment.without_credentials(engine.account, request.env)
    copy = await locate(request.engine, row, plain)
    return copy, await choose_payer(request, engine, copy.path, absolute(request.cwd or "."))


def folder_of(request: TurnRequest) -> RunFolder:
    """The request's run folder, or the default one for its `cwd`."""
    return RunFolder(absolute(request.run_dir or default_run_dir(absolute(request.cwd or Path()))))


class _Planner:
    def __init__(
        self,
        request: TurnRequest,
        row: config.EngineRow,
        engine: Engine,
        copy: Copy,
        payer: Payer,
        cwd: Path,
    ) -> None:
        self._request, self._row, self._engine = request, row, engine
        self._copy, self._payer, self._cwd = copy, payer, cwd
        self._folder = folder_of(request)
        self._marker = table.new_marker()
        self._prompt_sha256 = sha256_of_text(request.system_prompt or "")
        self._stand_in = _stand_in(request)
        self._env = self._environment()
        self._home = environment.cli_home(engine.account, self._env)

    def plan(self, setting: Setting, means: Means, confines_servers: bool) -> Plan:
        request = self._request
        if self._cwd.is_relative_to(self._folder.root):
            raise ConfigError(f"cwd {self._cwd} is inside the driver's own folder")
        if setting.view:
            self._env = setting.view.environment(self._env)
        session = self._session()
        places = places_of(request, self._cwd, self._folder.root, setting.records)
        occupant = turn_as_occupant(
            request, self._engine, self._env, self._copy, self._payer, confines_servers
        )
        sandbox = Sandbox(request, places, self._folder, occupant, setting, means)
        if not request.confine:
            self._env |= sandbox.caches.variables
        sandbox.grant = grant_for_the_turn(sandbox, request, self._engine, self._env)
        launch = self._launch(session, places, sandbox, means)
        launch = replace(launch, confines_servers=confines_servers)
        launch = launch_in_view(launch, sandbox.view) if sandbox.view else launch
        command = self._engine.command(launch)
        self._refuse_long_arguments(command)
        if request.confine and not command.enforced:
            raise ConfigError(
                f"confine: the boundary cannot be enforced: {_gap_in(command)}. To run with no "
                "sandbox, give --no-confine or write confine = false"
            )
        env = environment_of_the_cli(command, launch, sandbox)
        cli = trusted.words_to_start(self._copy.path)
        argv = [*cli, *command.args]
        program = Program(
            argv, env, self._cwd, command.stdin, launch.session_log, view=sandbox.view
        )
        probe = command.probe_program
        if command.sandbox_probe:
            probe = [*cli, *command.sandbox_probe]
        return Plan(
            request=request,
            engine=self._engine,
            payer=self._payer,
            cwd=self._cwd,
            folder=self._folder,
            program=program,
            sandbox_probe=Program(probe, env, self._cwd, view=sandbox.view) if probe else None,
            command=command,
            sandbox=sandbox,
            header=self._header(launch, command, session, sandbox.view),
            watchdog=_watchdog(request, self._row),
            lost_session=session.lost,
        )

    def _environment(self) -> dict[str, str]:
        # Cloud credentials in the request's `env` may be meant for the agent's own commands.
        env = environment.for_the_cli(self._engine.account, {})
        env |= self._request.env | self._payer.variables
        url = self._payer.gateway or self._stand_in
        if url:
            env.pop(self._engine.account.url_variable or "", None)  # the adapter sets it
            host = urlsplit(url).hostname
            if host in LOOPBACK:
                env |= environment.bypass_proxy(env, str(host))
        env[table.MARKER_VARIABLE] = self._marker  # so that an adapter passes it on to MCP servers
        return env

    def _session(self) -> _Session:
        request = self._request
        if not request.resume:
            return _Session(request.model, request.effort, Spend(usd=0.0), self._prompt_sha256)
        spent = self._engine.spent_before(request.resume, HomeFiles(self._home))
        earlier = remembered(self._folder, request.resume)
        if earlier is None:
            lost = f"{request.resume!r} is no session id of {request.engine}"
            usable = self._engine.can_resume(request.resume)
            return _Session(request.model, request.effort, spent, lost=None if usable else lost)
        if earlier.engine != request.engine:
            raise ConfigError(f"resume: session {request.resume} belongs to {earlier.engine}")
        return _Session(
            model=request.model or earlier.model,
            effort=request.effort or earlier.effort,
            spent=spent or earlier.total,
            system_prompt_sha256=earlier.system_prompt_sha256,
        )

    def _launch(self, session: _Session, places: Places, sandbox: Sandbox, means: Means) -> Launch:
        request, row, cwd = self._request, self._row, self._cwd
        if session.effort and session.effort not in row.efforts:
            raise ConfigError(f"effort: {request.engine} has no level {session.effort!r}")
        private, temp = sandbox.scratch.private, sandbox.scratch.temp
        apart = [
            path for path in places.records if not any(lies_in(f, [path]) for f in places.folders)
        ]
        for_the_cli = [*self._payer.variables, *self._engine.account.own_variables]
        return Launch(
            request=request,
            cwd=cwd,
            add_dirs=places.add_dirs,
            protect=[*places.protect, *apart],
            temporary=[temp] if temp else environment.temporary_folders(self._env),
            project_folders=git_layout.project_folders(cwd),
            grant=sandbox.grant,
            sandbox=partial(os_sandbox.wrapper, means.program) if means.program else None,
            way_out=sandbox.way_out(),
            temp=temp,
            cli_version=Version(str(self._copy.version).partition("-")[0]).release,
            is_macos=os_sandbox.IS_MACOS,
            user_id=os.getuid(),
            model=row.model_for(session.model),
            effort=row.efforts.get(session.effort or ""),
            schema=request.output_schema if isinstance(request.output_schema, dict) else None,
            images=read_images(request.images, cwd),
            session_has_system_prompt=session.system_prompt_sha256 == self._prompt_sha256,
            env=self._env,
            cli_only=[name for name in for_the_cli if name not in request.env],
            gateway=self._payer.gateway,
            stand_in=self._stand_in,
            home=self._home,
            files=HomeFiles(self._home),
            private=private,
            session_log=None if table.HAS_PROC else (temp or private) / "sessions",
            hook_script=script_in(private),
        )

    def _refuse_long_arguments(self, command: Command) -> None:
        longest = max((len(as_passed(arg)) for arg in command.args), default=0)
        if longest > MAX_ARGUMENT_BYTES:
            raise ConfigError(
                f"one argument for {self._request.engine} would be {longest:,} bytes, over the "
                f"system's {MAX_ARGUMENT_BYTES:,}: shorten output_schema or extra_args"
            )

    def _header(
        self, launch: Launch, command: Command, session: _Session, view: View | None
    ) -> Header:
        request = self._request
        known = secrets.Secrets(secret_values(request, command.env | self._env))
        servers = request.mcp_servers.items()
        return Header(
            engine=request.engine,
            label=request.label,
            attempt=request.attempt or 0,
            repair=request.repair,
            started_at=int(time.time() * 1000) / 1000,
            zone=environment.zone(self._env),
            request=without_secrets(request, known) | {"effort": session.effort},
            cli={
                "path": self._copy.path,
                "version": str(self._copy.version),
                "floor": self._row.floor,
            },
            billing=self._payer.mode,
            write_boundary="enforced" if command.enforced else "partial",
            write_boundary_reason=None if command.enforced else known.mask(_gap_in(command)),
            model=launch.model,
            model_behind=launch.model and self._engine.model_behind(launch.model, self._env),
            required_servers=[name for name, server in servers if not server.optional],
            baseline=session.spent,
            price=price_of(self._row, launch.model),
            cli_home=str(self._home),
            cwd=str(self._cwd),
            view=view,
            message_sha256=sha256_of_text(request.message),
            system_prompt_sha256=session.system_prompt_sha256,
            secrets=known.fingerprints(self._marker),
            machine=table.machine(),
            driver=table.own_identity(),
            marker=self._marker,
            readable_times=True,
        )


def _is_confined(request: TurnRequest, engine: Engine) -> bool:
    """By default, an engine that cannot be confined is refused only if it would run commands."""
    needs_it = engine.capabilities.confines or engine.runs_commands(request)
    return config.is_confined(request) and (needs_it or bool(request.confine))


def _refuse_what_it_lacks(request: TurnRequest, engine: Engine) -> None:
    able = engine.capabilities
    if request.access not in able.access:
        raise ConfigError(f"access: {request.engine} cannot keep to {request.access!r}")
    if request.confine and not able.confines:
        raise ConfigError(f"confine: {request.engine} cannot honour this option; give --no-confine")
    for name in sorted(OPTIONS - able.options) + ([] if able.hooks else request.needs_a_hook):
        if getattr(request, name):
            instead = "; use timeout_s, or a stage's budget" if name == "max_cost_usd" else ""
            raise ConfigError(f"{name}: {request.engine} cannot honour this option{instead}")


def _stand_in(request: TurnRequest) -> str | None:
    url = request.env.get(STAND_IN_VARIABLE)
    if url and urlsplit(url).hostname not in LOOPBACK:
        raise ConfigError(f"{STAND_IN_VARIABLE} must be on loopback; a gateway is a `base_url`")
    return url or None


def _gap_in(command: Command) -> str:
    return command.gap or "its adapter does not say that the CLI holds the grant"


def _watchdog(request: TurnRequest, row: config.EngineRow) -> Watchdog:
    stall_s = request.stall_s or row.stall_s
    # Both CLIs wait for their MCP servers before they print anything.
    servers_s = max((s.startup_timeout_s for s in request.mcp_servers.values()), default=0)
    return Watchdog(
        timeout_s=request.timeout_s,
        stall_s=stall_s,
        tool_timeout_s=request.tool_timeout_s,
        first_byte_s=min(stall_s, FIRST_BYTE_S) + servers_s,
    )
