"""Run Claude Code and Codex unattended.

Start with `run_turn` for one message, `run_stage` for a checked result, `run_pipeline` for several
in order, and `run_batch` for many jobs. `open_run` reads a stored run, and `replay` a stream.
"""

import sys
from importlib import import_module

if sys.platform == "win32":
    raise ImportError("turn-driver needs POSIX processes; on Windows, run it under WSL")

# A name is imported when it is first used, so that the guardian and `--help` start quickly.
_NAMES_BY_MODULE = {
    "driver.batch.results": ("BatchResult", "JobResult"),
    "driver.batch.run": ("run_batch",),
    "driver.errors": ("BelowFloor", "EngineNotFound", "RunFolderBusy"),
    "driver.events": ("Event", "Outcome"),
    "driver.follow_up.run": ("run_follow_up",),
    "driver.forge.publish": ("Publication",),
    "driver.pipeline.api": ("run_pipeline", "run_stage"),
    "driver.record.changes": ("Changes", "FileChange"),
    "driver.record.replay": ("replay",),
    "driver.record.result": ("Failure", "Session", "Stream", "TurnResult", "Usage"),
    "driver.record.tests": ("Tests",),
    "driver.runs.ledger": ("Budget",),
    "driver.runs.results": ("PartResult", "PipelineResult", "StageResult"),
    "driver.stages.model": ("Check", "Stage"),
    "driver.stored_run": ("StoredRun", "open_run"),
    "driver.turn.run": ("run_turn", "run_turn_sync"),
    "driver.turn.stream": ("TurnStream", "stream_turn"),
    "driver.workspace.model": ("Workspace",),
    "engines.events": ("FailKind",),
    "engines.request": ("ConfigError", "McpServer", "TurnRequest"),
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from driver.batch.results import BatchResult as BatchResult, JobResult as JobResult
    from driver.batch.run import run_batch as run_batch
    from driver.errors import (
        BelowFloor as BelowFloor,
        EngineNotFound as EngineNotFound,
        RunFolderBusy as RunFolderBusy,
    )
    from driver.events import Event as Event, Outcome as Outcome
    from driver.follow_up.run import run_follow_up as run_follow_up
    from driver.forge.publish import Publication as Publication
    from driver.pipeline.api import run_pipeline as run_pipeline, run_stage as run_stage
    from driver.record.changes import Changes as Changes, FileChange as FileChange
    from driver.record.replay import replay as replay
    from driver.record.result import (
        Failure as Failure,
        Session as Session,
        Stream as Stream,
        TurnResult as TurnResult,
        Usage as Usage,
    )
    from driver.record.tests import Tests as Tests
    from driver.runs.ledger import Budget as Budget
    from driver.runs.results import (
        PartResult as PartResult,
        PipelineResult as PipelineResult,
        StageResult as StageResult,
    )
    from driver.stages.model import Check as Check, Stage as Stage
    from driver.stored_run import StoredRun as StoredRun, open_run as open_run
    from driver.turn.run import run_turn as run_turn, run_turn_sync as run_turn_sync
    from driver.turn.stream import TurnStream as TurnStream, stream_turn as stream_turn
    from driver.workspace.model import Workspace as Workspace
    from engines.events import FailKind as FailKind
    from engines.request import (
        ConfigError as ConfigError,
        McpServer as McpServer,
        TurnRequest as TurnRequest,
    )
else:  # hidden from type checkers, to which it would make every name look right
    __all__ = sorted(name for names in _NAMES_BY_MODULE.values() for name in names)

    def __getattr__(name):
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'driver' has no attribute {name!r}")

    def __dir__():
        return __all__
