"""Everything that can be checked or worked out before the spawn. Writes nothing."""

import hashlib
import os
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct

from driver import config, secrets
from driver.process import table
from driver.process.supervisor import Program
from driver.process.watchdog import Watchdog
from driver.record.meta import Header, Price
from driver.record.output import check_schema
from driver.setup import billing, environment
from driver.setup.docs import project_docs
from driver.setup.locate import locate
from driver.setup.sidefiles import HomeFiles
from driver.store.folder import RunFolder, default_run_dir
from driver.store.sessions import remembered
from engines.contract import Engine, Launch
from engines.events import Spend
from engines.fields import Json
from engines.request import ConfigError, TurnRequest

MAX_ARGUMENT_BYTES = 128 * 1024 - 1
FIRST_BYTE_S = 120.0
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Plan(Struct):
    request: TurnRequest
    engine: Engine
    folder: RunFolder
    program: Program
    files: dict[str, str]
    header: Header
    watchdog: Watchdog
    lost_session: str | None  # why the CLI must not even be started


async def make_plan(request: TurnRequest) -> Plan:
    row = config.row_of(request.engine)
    engine = config.adapter_of(row)
    if len(request.message) > row.max_message_chars:
        raise ConfigError(
            f"the message has {len(request.message):,} characters; "
            f"{request.engine} takes at most {row.max_message_chars:,}"
        )
    schema = request.output_schema if isinstance(request.output_schema, dict) else None
    if schema is not None:
        check_schema(schema)
    cwd, folder = _existing("cwd", request.cwd or Path()), folder_of(request)
    plain = billing.plain_environment(engine.account, request.env)
    copy = await locate(request.engine, row, plain)
    mode, env = await billing.choose(request, engine, copy.path, plain)
    if (host := urlsplit(request.base_url or "").hostname) in _LOOPBACK:
        env |= environment.bypass_proxy(env, str(host))
    home = environment.cli_home(engine.account, env)

    start = _starting_point(request, engine, folder, home)
    if start.effort and start.effort not in row.efforts:
        raise ConfigError(f"effort: {request.engine} has no level {start.effort!r}")

    marker = table.new_marker()
    env[table.MARKER_VARIABLE] = marker  # so that an adapter passes it on to MCP servers
    private = Path(tempfile.gettempdir(), f"turn-driver-{os.urandom(8).hex()}")
    launch = Launch(
        request=request,
        cwd=cwd,
        add_dirs=[_existing("add_dirs", cwd / path.expanduser()) for path in request.add_dirs],
        protect=[folder.root, *(_absolute(cwd / path.expanduser()) for path in request.protect)],
        temporary=[
            _absolute(Path(name)) for name in dict.fromkeys(("/tmp", env.get("TMPDIR") or "/tmp"))
        ],
        model=start.model and row.tiers.get(start.model, start.model),
        effort=row.efforts.get(start.effort or ""),
        schema=schema,
        project_docs=project_docs(cwd, engine.doc_names) if request.project_docs else "",
        told=start.system_prompt_sha256 == _sha256(request.system_prompt or ""),
        env=env,
        private=private,
    )
    if cwd.is_relative_to(folder.root):
        raise ConfigError(f"cwd {cwd} is inside the driver's own folder")
    command = engine.command(launch)
    if (longest := max(len(os.fsencode(arg)) for arg in command.args)) > MAX_ARGUMENT_BYTES:
        raise ConfigError(
            f"one argument for {request.engine} would be {longest:,} bytes, over the system's "
            f"{MAX_ARGUMENT_BYTES:,}: shorten system_prompt, output_schema or the project's docs"
        )
    known_secrets = secrets.fingerprints(secret_values(request, env), marker)
    header = Header(
        engine=request.engine,
        label=request.label,
        attempt=request.attempt or 0,
        repair=request.repair,
        started_at=int(time.time() * 1000) / 1000,
        zone=environment.zone(env),
        request=_without_secrets(request, known_secrets) | {"effort": start.effort},
        cli={"path": copy.path, "version": str(copy.version), "floor": row.floor},
        billing=mode,
        write_boundary="enforced" if command.enforced else "partial",
        model=launch.model,
        required_servers=[name for name, s in request.mcp_servers.items() if not s.optional],
        baseline=start.spent,
        price=price_of(row, launch.model),
        cli_home=str(home),
        message_sha256=_sha256(request.message),
        system_prompt_sha256=start.system_prompt_sha256,
        secrets=known_secrets,
        machine=table.machine(),
        driver=table.identify(os.getpid()),
        marker=marker,
    )
    argv = [copy.path, *command.args]
    program = Program(
        argv, command.env | env, cwd, command.stdin, private if command.files else None
    )
    return Plan(
        request, engine, folder, program, command.files, header, _watchdog(request, row), start.lost
    )


class _Start(NamedTuple):
    model: str | None
    effort: str | None
    spent: Spend | None
    lost: str | None = None
    system_prompt_sha256: str | None = None  # of the session's first turn


def _starting_point(request: TurnRequest, engine: Engine, folder: RunFolder, home: Path) -> _Start:
    if not request.resume:
        told = _sha256(request.system_prompt or "")
        return _Start(request.model, request.effort, Spend(usd=0.0), None, told)
    spent = engine.spent_before(request.resume, HomeFiles(home))
    if (earlier := remembered(folder, request.resume)) is None:
        lost = f"{request.resume!r} is no session id of {request.engine}"
        usable = engine.can_resume(request.resume)
        return _Start(request.model, request.effort, spent, None if usable else lost)
    if earlier.engine != request.engine:
        raise ConfigError(f"resume: session {request.resume} belongs to {earlier.engine}")
    model, effort = request.model or earlier.model, request.effort or earlier.effort
    return _Start(model, effort, spent or earlier.total, None, earlier.system_prompt_sha256)


def folder_of(request: TurnRequest) -> RunFolder:
    return RunFolder(
        _absolute(request.run_dir or default_run_dir(_absolute(request.cwd or Path())))
    )


def price_of(row: config.EngineRow, model: str | None) -> Price | None:
    if (given := row.prices.get(row.tiers.get(model or "", model or ""))) is None:
        return None
    cached = (
        given.input if price is None else price for price in (given.cache_read, given.cache_write)
    )
    return Price(given.input, given.output, *cached)


def secret_values(request: TurnRequest, env: dict[str, str]) -> list[str]:
    values = secrets.secrets_in(env)
    for server in request.mcp_servers.values():
        values += [*server.env.values(), *server.headers.values()]
    return values


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _absolute(path: Path) -> Path:
    try:
        resolved = path.expanduser().resolve()
        str(resolved).encode()
    except (OSError, RuntimeError, ValueError) as error:
        raise ConfigError(f"cannot use the path {str(path)!r}: {error}") from None
    return resolved


def _existing(field: str, path: Path) -> Path:
    if not os.path.isdir(folder := _absolute(path)):
        raise ConfigError(f"{field}: {folder} is not a folder")
    return folder


def _without_secrets(request: TurnRequest, known: list[secrets.Fingerprint]) -> Json:
    """Variables and servers appear by name alone. The message is in the dispatch file."""
    left_out = {"message", "env", "mcp_servers", "output_schema"}
    fields = request.model_dump(mode="json", include=set(TurnRequest.model_fields) - left_out)
    fields |= {name: secrets.mask(fields[name], known) for name in ("system_prompt", "extra_args")}
    named = {"env": list(request.env), "mcp_servers": list(request.mcp_servers)}
    return {**fields, **named, "output_schema": request.output_schema}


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
