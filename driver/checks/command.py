"""A check that is a command. It passes if it exits with 0, and no test was bent to that end."""

import asyncio
import logging
import shlex
from collections.abc import Callable
from functools import partial

from driver.checks.base import CheckKind, Submission
from driver.checks.finding import Finding
from driver.checks.process import Purpose, command_for
from driver.checks.tests.commands import only_lints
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

    def is_guarded(self) -> bool:
        check = self.check
        return check.tests and (bool(check.junit) or not only_lints(check.command or []))

    async def run(self, work: Submission, seconds_left: float) -> Finding:
        run_it = partial(self._run_on_the_work, work, seconds_left)
        if self.is_guarded():
            return await work.guard.check(self.digest, run_it, seconds_left)
        return await run_it()

    async def _run_on_the_work(self, work: Submission, seconds_left: float) -> Finding:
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
            overlays = work.stage.overlays.copies(self.check.overlay)
            return await command.run(overlays, timeout_s, with_report=self.is_guarded())
        finally:
            notice.cancel()


class SetupCheck(CommandCheck):
    """One of the workspace's `setup` commands, which run again before the stage's own checks."""

    purpose = Purpose.SETUP

    def is_guarded(self) -> bool:
        return False
