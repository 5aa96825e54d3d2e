"""Everything about a pipeline that can be refused before anything is spent."""

import os
from pathlib import Path

from driver.config import EngineRow, adapter_of, is_confined, row_of
from driver.paths import existing_folder
from driver.pipeline.model import errors_about
from driver.programs.trusted import distrust_folders_of
from driver.sandbox.machine import means_for
from driver.stages.kinds.registry import kind_of
from driver.stages.model import Check, Stage
from driver.turn.plan import make_plan
from driver.turn.recorded import price_of
from engines.request import ConfigError, TurnRequest


def validate_as_written(stages: list[Stage], *, dollar_budget: bool) -> None:
    """What holds on any machine that shares the folders. Call it before any program is run."""
    for stage in stages:
        try:
            for rung in kind_of(stage).rungs():
                distrust_folders_of(rung)
            for request in kind_of(stage).turns():
                row = row_of(request.engine)
                if dollar_budget or stage.max_cost_usd:
                    _require_a_price(request, row)
            for check in stage.every_check:
                _require_overlays(check)
        except ConfigError as error:
            where = f"stage {stage.label!r}"
            raise ConfigError(str(error) if where in str(error) else f"{where}: {error}") from None


async def validate_here(stages: list[Stage], run_dir: Path) -> None:
    """Plans every turn that could be run: its CLI, floor, sign-in and options."""
    update = {"run_dir": run_dir, "resume": None}
    for stage in stages:
        for request in kind_of(stage).turns():
            try:
                await make_plan(request.model_copy(update=update))
            except ConfigError as error:
                raise type(error)(f"stage {stage.label!r} on {request.engine}: {error}") from None
        with errors_about(f"stage {stage.label!r}"):
            await _validate_commands(stage)


async def _validate_commands(stage: Stage) -> None:
    if kind_of(stage).commands():
        cwd = existing_folder("cwd", stage.cwd or Path())
        for rung in filter(is_confined, kind_of(stage).rungs()):
            means = await means_for([cwd], writes=rung.access != "read")
            means.require_a_network_for(rung.hosts)


def _require_a_price(request: TurnRequest, row: EngineRow) -> None:
    if adapter_of(row).capabilities.reports_cost or price_of(row, request.model):
        return
    model = row.model_for(request.model)
    name_it = "" if model else "Name its `model`. "
    raise ConfigError(
        f"a dollar budget needs a price for {request.engine}, which reports no cost. {name_it}Add "
        f'[engines.{request.engine}.prices."{model or "MODEL"}"] to config.toml, or use max_tokens'
    )


def _require_overlays(check: Check) -> None:
    for source in check.overlay.values():
        if not os.path.exists(source):
            raise ConfigError(f"the overlay {source} does not exist")
