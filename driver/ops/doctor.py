"""Whether an engine can be used on this machine, who would pay, and if it cannot be used, why.

It plans a real turn and tries that turn's sandbox, so what it reports is what a turn would meet.
No model is asked, unless there is to be a probe.
"""

import os
import re
import tempfile
from pathlib import Path

from msgspec import Struct

from driver.accounts.quota import LastQuota, last_quota
from driver.accounts.signin import stored_sign_in
from driver.config import adapter_of, config_that_is_read, row_of
from driver.process.blocking import in_a_thread
from driver.programs.environment import for_the_cli, matching
from driver.programs.locate import Copy, meets, refusal, search
from driver.sandbox.machine import means_for, means_for_a_turn
from driver.store.places import default_run_dir
from driver.turn.plan import Plan, make_plan
from driver.turn.run import ready_on_disk, run_turn
from driver.turn.sandbox_watch import probe_sandbox
from driver.workspace.git import OLDEST, OLDEST_FOR_MERGES, GitError, require_version
from driver.workspace.model import Workspace
from driver.workspace.site import why_not_mounted
from engines.contract import Engine
from engines.request import ConfigError, TurnRequest

# Any shell sets these, and no one would miss them. PATH is only added to.
_NOISE = re.compile(r"_|PATH|PWD|OLDPWD|SHLVL|HOSTNAME|LS_COLORS|COLORTERM|LESS\w*|TURN_DRIVER_\w+")


class SignInReport(Struct):
    """The credentials that are there. It names variables, and never shows their values."""

    stored: str  # a billing mode, "none" or "unknown"
    variables: list[str]
    command: str  # that signs in


class ProbeReport(Struct, omit_defaults=True):
    """What came of a one-word turn."""

    ok: bool
    detail: str
    stream: str | None = None


class Report(Struct, kw_only=True):
    """What `doctor` found for one engine."""

    path: str | None = None
    version: str | None = None
    floor: str
    config: str | None = None  # the user's file, if one was read
    ok: bool
    problem: str | None = None
    passed_over: list[dict[str, str | None]] = []
    sign_in: SignInReport | None = None
    pays: str | None = None  # the decision for a request with no `billing`, or why there is none
    quota: LastQuota | None = None
    held_back: list[str] = []  # the variables of this environment that such a turn would not see
    confine: str | None = None  # "works", or why not. It does not decide `ok`.
    git: str | None = None  # its version, and what it is too old for. Nor does this.
    mount: str | None = None  # "works", or why a checkout cannot stand at the project's path
    advice: str | None = None
    probe: ProbeReport | None = None


async def examine(name: str, *, probe: bool = False, base_url: str | None = None) -> Report:
    """Spends nothing, unless `probe` asks for a one-word turn."""
    row = row_of(name)
    try:
        engine = adapter_of(row)
    except ConfigError as error:
        return Report(floor=row.floor, ok=False, problem=str(error))
    copies = await search(name, row, for_the_cli(engine.account, {}))
    usable = next((copy for copy in copies if copy.problem is None), None)
    shown = usable or next(iter(copies), None)
    report = Report(
        path=shown.path if shown else None,
        version=shown.version if shown else None,
        floor=row.floor,
        config=config_that_is_read(),
        ok=usable is not None,
        passed_over=[copy._asdict() for copy in copies if copy is not shown],
        git=await in_a_thread(_git),
        mount=await in_a_thread(why_not_mounted, Workspace()) or "works",
    )
    if usable is None:
        report.problem = str(refusal(name, row, copies))
        return report
    if row.tested and not meets(row.tested, str(usable.version).partition("-")[0]):
        report.advice = f"it is newer than {row.tested}, the newest that was tested: run "
        report.advice += f"`turn-driver selftest {name}`"
    report.sign_in = await _sign_in(engine, usable)
    with tempfile.TemporaryDirectory(prefix="turn-driver-probe-") as empty:
        request = TurnRequest(
            engine=name,
            message="Answer with the one word: ready",
            cwd=Path(empty),
            run_dir=default_run_dir(Path()),
            label="probe",
            model="cheap" if "cheap" in row.tiers else None,
            access="read" if "read" in engine.capabilities.access else "edit",
            base_url=base_url,
            timeout_s=120,
        )
        await _add_payer(report, request)
        report.problem = await _sandbox_problem(request, engine)
        report.confine = await _confinement(request, engine, usable)
        if probe:
            report.probe = await _probe(request)
    report.ok = report.problem is None and (report.probe is None or report.probe.ok)
    return report


def _git() -> str:
    try:
        require_version(OLDEST, "tracking changes")
        return require_version(OLDEST_FOR_MERGES, "merging parts")
    except GitError as error:
        return str(error)


async def _sign_in(engine: Engine, copy: Copy) -> SignInReport:
    account = engine.account
    variables = matching(os.environ, [*account.tokens, *account.keys, *account.cloud_switches])
    try:
        sign_in = await stored_sign_in(engine, copy.path, for_the_cli(engine.account, {}))
        stored: str = sign_in.mode or "none"
    except ConfigError:
        stored = "unknown"
    return SignInReport(stored, list(variables), account.sign_in)


async def _add_payer(report: Report, request: TurnRequest) -> None:
    try:
        plan = await make_plan(request)
    except ConfigError as error:
        report.pays = f"undecided, so a turn that names no `billing` is refused: {error}"
        return
    report.pays, report.quota = plan.payer.in_words(), last_quota(plan.header.cli_home)
    report.held_back = _held_back(plan)


def _held_back(plan: Plan) -> list[str]:
    """Those that look like the engine's own come first."""
    account = plan.engine.account
    usual_names = (account.home_variable, *account.keys, *account.key_aliases)
    prefixes = tuple(name.partition("_")[0] for name in usual_names)
    names = [
        name
        for name, value in os.environ.items()
        if value and plan.program.env.get(name) != value and not _NOISE.fullmatch(name)
    ]
    if plan.payer.gateway and account.url_variable in names:
        names.remove(account.url_variable)
    return sorted(names, key=lambda name: (not name.startswith(prefixes), name))


async def _sandbox_problem(request: TurnRequest, engine: Engine) -> str | None:
    """Tries the sandbox that a turn would get in the current folder. No model is asked."""
    if not engine.capabilities.sandboxes_commands:
        return None
    update = {
        "cwd": Path(),
        "access": "edit",
        "billing": "api-key",  # so that the plan does not depend on who would pay
        "env": dict.fromkeys(engine.account.keys[:1], "unused"),
    }
    try:
        plan = await make_plan(request.model_copy(update=update))
    except ConfigError as error:
        return f"its sandbox could not be tried: {error}"
    if plan.sandbox_probe is None:
        return None
    async with ready_on_disk(plan, only_for_a_probe=True):
        return await probe_sandbox(engine, plan.sandbox_probe)


async def _confinement(request: TurnRequest, engine: Engine, copy: Copy) -> str | None:
    if not engine.capabilities.confines:
        return None
    try:
        confined = request.model_copy(update={"confine": True})
        await means_for_a_turn(confined, engine, copy.path, Path(), confines_servers=False)
        means = await means_for([], writes=False)  # for checks
    except ConfigError as error:
        return str(error).removeprefix("confine: ")
    if means.can_mount:
        return "works"
    return f"works, but with cold caches, no `hosts` and no commits in place: {means.why_no_mounts}"


async def _probe(request: TurnRequest) -> ProbeReport:
    try:
        result = await run_turn(request)
    except ConfigError as error:
        return ProbeReport(False, str(error))
    stream = str(result.stream.file)
    if result.fail:
        return ProbeReport(False, f"{result.fail.kind}: {result.fail.detail}", stream)
    if not result.text.strip():
        return ProbeReport(False, "no answer", stream)
    return ProbeReport(True, result.text[:200], stream)
