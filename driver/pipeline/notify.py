"""Telling the user's `notify` command that a run needs them, or has ended.

The command is the user's own, so it runs in no sandbox and with their environment. For that reason
it must not lie where an agent can write. Whatever it does, the run's result stays as it is.
"""

import logging
import os
from pathlib import Path

import msgspec
from msgspec import Struct

from driver import config
from driver.pipeline.model import Pipeline
from driver.process.capture import capture
from driver.process.supervisor import Program
from driver.programs import trusted
from driver.runs.outcomes import first_not_passed
from driver.runs.results import PipelineResult
from engines.request import ConfigError

NOTIFY_S = 10.0

log = logging.getLogger("driver")


class Notice(Struct, kw_only=True):
    """The line that the command gets. Its words are masked already."""

    kind: str  # `run`, `job` or `batch`
    id: str | None
    outcome: str
    cause: str | None = None
    stage: str | None = None
    detail: str | None = None
    branch: str | None = None
    run_dir: str
    counts: dict[str, int] | None = None


class Notifier:
    """For one run or batch. With no command, and in a rehearsal, it does nothing."""

    def __init__(self, pipeline: Pipeline) -> None:
        """Make it once the stages are planned, as their folders are then known. It may warn."""
        words = [] if pipeline.harness else pipeline.notify or config.notify_command()
        self._argv: list[str] = []
        if not words:
            return
        name = os.path.expanduser(words[0])
        program = trusted.find_program(str(pipeline.base / name) if "/" in name else name)
        if program:
            self._argv = [*trusted.words_to_start(program), *words[1:]]
        else:
            why = "was not found, or lies in a project where an agent could rewrite it"
            log.warning("nobody will be notified: the program %s %s", words[0], why)

    async def tell(self, notice: Notice) -> None:
        """A command that hangs is not called again, or a batch would wait for it at every job."""
        if not self._argv:
            return
        line = msgspec.json.encode(notice) + b"\n"
        program = Program(self._argv, trusted.trusted_environment(os.environ), Path("/"), line)
        try:
            ended = await capture(program, NOTIFY_S)
        except ConfigError as error:
            log.warning("the notify command could not start: %s", error)
            return
        if ended.stop:
            self._argv = []
            log.warning("the notify command is given up: %s", ended.stop.detail)
        elif ended.code != 0:
            log.warning("the notify command exited with %s: %s", ended.code, ended.output[-300:])


def notice_of(result: PipelineResult, branch: str | None) -> Notice:
    """With the cause of the stage at which it stopped, if it did at one."""
    last = first_not_passed(result.stages)
    return Notice(
        kind="run",
        id=result.id,
        outcome=result.outcome,
        cause=(last or result).cause,
        stage=last.label if last else None,
        detail=(last or result).detail,
        branch=branch,
        run_dir=str(result.run_dir),
    )
