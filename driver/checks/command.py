"""A check that is a command. It passes if it exits with 0."""

import asyncio
import logging
import shlex
from collections.abc import Callable

from driver.checks.base import CheckKind, Submission
from driver.checks.finding import Finding
from driver.checks.process import Purpose, command_for
from driver.process.blocking import finish_despite_cancellation
from engines.request import ConfigError

SLOW_CHECK_S = 60.0

log = logging.getLogger("driver")


class CommandCheck(CheckKind):
    """Runs on the terms of the turn whose work it tests."""

    key = "command"
    purpose = Purpose.CHECK

    def in_words(self, mask: Callable[[str], str]) -> str:
        return shlex.join(map(mask, self.check.command or []))

    async def run(self, work: Submission, seconds_left: float) -> Finding:
        timeout_s = min(self.check.timeout_s, seconds_left)
        try:
            args = (self.check, self.purpose, work.rung, work.stage, work.context)
            command = await finish_despite_cancellation(command_for, *args)
        except ConfigError as error:  # the turn removed a folder that the request names
            return Finding("confine", "error", str(error))
        words = "%s: `%s` is still running, and may take %.0f s"
        told = (words, work.journal.label, command.name, timeout_s)
        notice = asyncio.get_running_loop().call_later(SLOW_CHECK_S, log.warning, *told)
        try:
            return await command.run(work.stage.overlays.copies(self.check.overlay), timeout_s)
        finally:
            notice.cancel()


class SetupCheck(CommandCheck):
    """One of the workspace's `setup` commands, which run again before the stage's own checks."""

    purpose = Purpose.SETUP
