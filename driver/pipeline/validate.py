"""Everything about a pipeline that can be refused before anything is spent."""

from pathlib import Path

from driver.config import adapter_of, row_of
from driver.stages.checks.runner import judge_stage
from driver.stages.model import Stage, rungs_of
from driver.turn.plan import make_plan, price_of
from engines.request import ConfigError, TurnRequest


def requests_of(stage: Stage) -> list[TurnRequest]:
    """Each rung, and each judge as it would run on that rung."""
    rungs, judged = rungs_of(stage), [check for check in stage.check if check.judge]
    return [*rungs, *(judge_stage(stage, rung, check, "") for rung in rungs for check in judged)]


def validate_as_written(stages: list[Stage], *, dollar_budget: bool) -> None:
    """What holds on any machine that shares the folders."""
    for stage in stages:
        for request in requests_of(stage):
            try:
                row = row_of(request.engine)
            except ConfigError as error:
                raise ConfigError(f"stage {stage.label!r}: {error}") from None
            priced = adapter_of(row).reports_cost or price_of(row, request.model)
            if (dollar_budget or stage.max_cost_usd) and not priced:
                model = row.tiers.get(request.model or "", request.model)
                raise ConfigError(
                    f"stage {stage.label!r}: a dollar budget needs a price for {request.engine}, "
                    f"which reports no cost. {'' if model else 'Name its `model`. '}Add "
                    f'[engines.{request.engine}.prices."{model or "MODEL"}"] to config.toml, '
                    "or use max_tokens"
                )
        for source in (path for check in stage.check for path in check.overlay.values()):
            if not source.exists():
                raise ConfigError(f"stage {stage.label!r}: the overlay {source} does not exist")


async def validate_here(stages: list[Stage], run_dir: Path) -> None:
    """Plans every turn that could be run: its CLI, floor, sign-in and options."""
    for stage in stages:
        for request in requests_of(stage):
            try:
                await make_plan(request.model_copy(update={"run_dir": run_dir, "resume": None}))
            except ConfigError as error:
                raise type(error)(f"stage {stage.label!r} on {request.engine}: {error}") from None
