"""Running every scenario on one engine."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import Struct

from driver.config import adapter_of, row_of
from driver.errors import EngineNotFound
from driver.ops.selftest import scenarios, surroundings
from driver.ops.selftest.attempts import keeps_to_its_grant
from driver.ops.selftest.trial import Miss, Trial
from driver.programs.environment import without_credentials
from driver.programs.locate import locate
from engines.request import ConfigError

Scenario = Callable[[Trial], Awaitable[str | None]]  # it may have a remark though it holds

SCENARIOS: dict[str, Scenario] = {
    "tool loop": scenarios.tool_loop,
    "exact tokens": scenarios.exact_tokens,
    "resume": scenarios.resume,
    "structured output": scenarios.structured_output,
    "usage limit": scenarios.usage_limit,
    "interrupt": scenarios.interrupt,
    "hook": scenarios.hook,
    "access read": partial(keeps_to_its_grant, access="read"),
    "access edit": partial(keeps_to_its_grant, access="edit"),
    "access run": partial(keeps_to_its_grant, access="run"),
    "your own files": surroundings.own_files,
    "mounted checkout": surroundings.mounted_checkout,
    "hosts": surroundings.hosts,
}
KNOWN_EVENTS = "known events"
_AT_ONCE = 3


class Finding(Struct):
    """What came of one scenario."""

    name: str
    ok: bool
    detail: str | None = None  # of a miss
    wall_s: float | None = None


class Report(Struct, kw_only=True):
    """What `selftest` found for one engine."""

    ok: bool
    installed: bool = True
    path: str | None = None
    version: str | None = None
    problem: str | None = None  # why nothing could be tried
    scenarios: list[Finding] = []
    unknown_events: list[str] = []


async def selftest(engine: str) -> Report:
    """Uses no account, and nothing outside scratch folders. Raises ConfigError for a wrong name."""
    row = row_of(engine)
    try:
        copy = await locate(engine, row, without_credentials(adapter_of(row).account, {}))
    except ConfigError as error:
        return Report(ok=False, installed=not isinstance(error, EngineNotFound), problem=str(error))
    trial, slots = Trial(engine), asyncio.Semaphore(_AT_ONCE)

    async def in_its_turn(name: str) -> Finding:
        async with slots:
            return await try_scenario(name, trial)

    async with asyncio.TaskGroup() as group:
        running = [group.create_task(in_its_turn(name)) for name in SCENARIOS]
    findings = [task.result() for task in running]
    unknown = sorted(trial.unknown_events)
    detail = f"these events are not known: {', '.join(unknown)}" if unknown else None
    findings.append(Finding(KNOWN_EVENTS, not unknown, detail))
    return Report(
        ok=all(finding.ok for finding in findings),
        path=copy.path,
        version=copy.version,
        scenarios=findings,
        unknown_events=unknown,
    )


async def try_scenario(name: str, trial: Trial) -> Finding:
    """A turn that is refused before the spawn is a miss too."""
    began = time.monotonic()
    try:
        holds, detail = True, await SCENARIOS[name](trial)
    except (Miss, ConfigError) as miss:
        holds, detail = False, str(miss)
    return Finding(name, holds, detail, round(time.monotonic() - began, 1))
