"""Run Claude Code and Codex unattended.

Start with `run_turn` for one message, `run_stage` for a checked result, `run_pipeline` for several
in order, and `run_batch` for many jobs. `replay` reads a stored stream.
"""

import sys
from importlib import import_module

if sys.platform == "win32":
    raise ImportError("turn-driver needs POSIX processes; on Windows, run it under WSL")

__all__ = [
    "BatchResult",
    "BelowFloor",
    "Budget",
    "Changes",
    "Check",
    "ConfigError",
    "EngineNotFound",
    "Event",
    "FailKind",
    "Failure",
    "FileChange",
    "JobResult",
    "McpServer",
    "Outcome",
    "PartResult",
    "PipelineResult",
    "RunFolderBusy",
    "Session",
    "Stage",
    "StageResult",
    "Stream",
    "TurnRequest",
    "TurnResult",
    "TurnStream",
    "Usage",
    "Workspace",
    "replay",
    "run_batch",
    "run_pipeline",
    "run_stage",
    "run_turn",
    "run_turn_sync",
    "stream_turn",
]

# A name is imported when it is first used, so that the guardian and `--help` start quickly.
_NAMES_BY_MODULE = {
    "driver.batch.results": ("JobResult",),
    "driver.batch.run": ("BatchResult", "run_batch"),
    "driver.errors": ("BelowFloor", "EngineNotFound", "RunFolderBusy"),
    "driver.events": ("Event", "Outcome"),
    "driver.pipeline.run": ("PipelineResult", "run_pipeline", "run_stage"),
    "driver.record.changes": ("Changes", "FileChange"),
    "driver.record.replay": ("replay",),
    "driver.record.result": ("Failure", "Session", "Stream", "TurnResult", "Usage"),
    "driver.stages.model": ("Budget", "Check", "PartResult", "Stage", "StageResult"),
    "driver.turn.run": ("run_turn", "run_turn_sync"),
    "driver.turn.stream": ("TurnStream", "stream_turn"),
    "driver.workspace.model": ("Workspace",),
    "engines.events": ("FailKind",),
    "engines.request": ("ConfigError", "McpServer", "TurnRequest"),
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from driver.batch.results import JobResult
    from driver.batch.run import BatchResult, run_batch
    from driver.errors import BelowFloor, EngineNotFound, RunFolderBusy
    from driver.events import Event, Outcome
    from driver.pipeline.run import PipelineResult, run_pipeline, run_stage
    from driver.record.changes import Changes, FileChange
    from driver.record.replay import replay
    from driver.record.result import Failure, Session, Stream, TurnResult, Usage
    from driver.stages.model import Budget, Check, PartResult, Stage, StageResult
    from driver.turn.run import run_turn, run_turn_sync
    from driver.turn.stream import TurnStream, stream_turn
    from driver.workspace.model import Workspace
    from engines.events import FailKind
    from engines.request import ConfigError, McpServer, TurnRequest
else:  # hidden from type checkers, to which it would make every name look right

    def __getattr__(name):
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'driver' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
