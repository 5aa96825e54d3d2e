"""Whether an engine can be used on this machine, and if not, why."""

import os
import tempfile
from pathlib import Path

from driver.config import adapter_of, row_of
from driver.setup import billing
from driver.setup.environment import matching
from driver.setup.locate import refusal, search
from driver.store.folder import default_run_dir
from driver.turn import run_turn
from engines.contract import Engine
from engines.fields import Json
from engines.request import ConfigError, TurnRequest


async def examine(name: str, *, probe: bool = False, base_url: str | None = None) -> Json:
    row = row_of(name)
    engine = adapter_of(row)
    env = billing.plain_environment(engine.account, {})
    copies = await search(name, row, env)
    usable = bool(copies) and copies[-1].problem is None
    shown = (copies[-1] if usable else copies[0]) if copies else None
    report: Json = {
        "path": shown and shown.path,
        "version": shown and shown.version,
        "floor": row.floor,
        "ok": usable,
        "problem": None if usable else str(refusal(name, row, copies)),
        "passed_over": [copy._asdict() for copy in copies if copy is not shown],
        "sign_in": await _sign_in(engine, shown.path, env) if shown and usable else None,
    }
    if usable and probe:
        report["probe"] = await _probe(name, base_url, "cheap" if "cheap" in row.tiers else None)
        report["ok"] = report["probe"]["ok"]
    return report


async def _sign_in(engine: Engine, program: str, env: dict[str, str]) -> Json:
    """Names the variables that are set, and never their values."""
    account = engine.account
    named = [names for mode, names in account.variables.items() if mode != "cloud"]
    variables = matching(os.environ, [*sum(named, ()), *account.cloud_switches])
    try:
        stored: str = await billing.stored_sign_in(engine, program, env) or "none"
    except ConfigError:
        stored = "unknown"
    return {"stored": stored, "variables": list(variables), "command": account.sign_in}


async def _probe(name: str, base_url: str | None, model: str | None) -> Json:
    with tempfile.TemporaryDirectory(prefix="turn-driver-probe-") as empty:
        request = TurnRequest(
            engine=name,
            message="Answer with the one word: ready",
            cwd=Path(empty),
            run_dir=default_run_dir(Path()),
            label="probe",
            model=model,
            access="read",
            base_url=base_url,
            timeout_s=120,
        )
        try:
            result = await run_turn(request)
        except ConfigError as error:
            return {"ok": False, "detail": str(error)}
    detail = f"{result.fail.kind}: {result.fail.detail}" if result.fail else result.text[:200]
    ok = result.fail is None and bool(result.text.strip())
    return {"ok": ok, "detail": detail or "no answer", "stream": str(result.stream.file)}
