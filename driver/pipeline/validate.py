"""Everything about a pipeline that can be refused before anything is spent."""

import os
from pathlib import Path

from driver.config import EngineRow, adapter_of, row_of
from driver.setup.confinement import working_sandbox
from driver.stages.checks.judge import judge_stage
from driver.stages.model import Check, Stage, rungs_of
from driver.turn.plan import make_plan, price_of
from engines.request import ConfigError, TurnRequest


def requests_of(stage: Stage) -> list[TurnRequest]:
    """Each rung, and each judge as it would run on that rung."""
    rungs = rungs_of(stage)
    judges = [check for check in stage.check if check.judge]
    return [*rungs, *(judge_stage(stage, rung, check, "") for rung in rungs for check in judges)]


def validate_as_written(stages: list[Stage], *, dollar_budget: bool) -> None:
    """What holds on any machine that shares the folders."""
    for stage in stages:
        try:
            for request in requests_of(stage):
                row = row_of(request.engine)
                if dollar_budget or stage.max_cost_usd:
                    _require_a_price(request, row)
            for check in stage.check:
                _require_overlays(check)
        except ConfigError as error:
            where = f"stage {stage.label!r}"
            raise ConfigError(str(error) if where in str(error) else f"{where}: {error}") from None


async def validate_here(stages: list[Stage], run_dir: Path) -> None:
    """Plans every turn that could be run: its CLI, floor, sign-in and options."""
    update = {"run_dir": run_dir, "resume": None}
    for stage in stages:
        for request in requests_of(stage):
            try:
                plan = await make_plan(request.model_copy(update=update))
                if request.confine and any(check.command for check in stage.check):
                    await working_sandbox([plan.cwd])
            except ConfigError as error:
                raise type(error)(f"stage {stage.label!r} on {request.engine}: {error}") from None


def _require_a_price(request: TurnRequest, row: EngineRow) -> None:
    if adapter_of(row).capabilities.reports_cost or price_of(row, request.model):
        return
    model = row.tiers.get(request.model or "", request.model)
    name_it = "" if model else "Name its `model`. "
    raise ConfigError(
        f"a dollar budget needs a price for {request.engine}, which reports no cost. {name_it}Add "
        f'[engines.{request.engine}.prices."{model or "MODEL"}"] to config.toml, or use max_tokens'
    )


def _require_overlays(check: Check) -> None:
    for source in check.overlay.values():
        if not os.path.exists(source):
            raise ConfigError(f"the overlay {source} does not exist")
