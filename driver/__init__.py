"""Run Claude Code and Codex unattended. A name is imported when it is first used."""

import sys
from importlib import import_module

if sys.platform == "win32":
    raise ImportError("turn-driver needs POSIX processes; on Windows, run it under WSL")

TYPE_CHECKING = False
if TYPE_CHECKING:
    from driver.batch.run import BatchResult, run_batch
    from driver.pipeline.run import PipelineResult, run_pipeline, run_stage
    from driver.record.replay import replay
    from driver.record.result import TurnResult
    from driver.setup.locate import BelowFloor, EngineNotFound
    from driver.stages.model import Budget, Check, Stage, StageResult
    from driver.turn.run import run_turn, run_turn_sync
    from engines.events import FailKind
    from engines.request import ConfigError, McpServer, TurnRequest

_HOMES = {
    "BatchResult": "driver.batch.run",
    "BelowFloor": "driver.setup.locate",
    "Budget": "driver.stages.model",
    "Check": "driver.stages.model",
    "ConfigError": "engines.request",
    "EngineNotFound": "driver.setup.locate",
    "FailKind": "engines.events",
    "McpServer": "engines.request",
    "PipelineResult": "driver.pipeline.run",
    "Stage": "driver.stages.model",
    "StageResult": "driver.stages.model",
    "TurnRequest": "engines.request",
    "TurnResult": "driver.record.result",
    "replay": "driver.record.replay",
    "run_batch": "driver.batch.run",
    "run_pipeline": "driver.pipeline.run",
    "run_stage": "driver.pipeline.run",
    "run_turn": "driver.turn.run",
    "run_turn_sync": "driver.turn.run",
}

__all__ = [
    "BatchResult",
    "BelowFloor",
    "Budget",
    "Check",
    "ConfigError",
    "EngineNotFound",
    "FailKind",
    "McpServer",
    "PipelineResult",
    "Stage",
    "StageResult",
    "TurnRequest",
    "TurnResult",
    "replay",
    "run_batch",
    "run_pipeline",
    "run_stage",
    "run_turn",
    "run_turn_sync",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'driver' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
