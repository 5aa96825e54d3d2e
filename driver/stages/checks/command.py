"""Checks that are commands. They are supervised like a turn, so none outlives its check."""

import shlex
import tempfile
from contextlib import suppress
from pathlib import Path

from driver.errors import ConfigError
from driver.paths import absolute
from driver.process import table
from driver.process.blocking import finish_despite_cancellation
from driver.process.capture import Captured, capture
from driver.process.supervisor import Program, guarded
from driver.secrets import Secrets
from driver.stages.checks.finding import Finding
from driver.stages.checks.overlay import lay_over
from driver.stages.model import Check
from driver.workspace.copy import COPY_PREFIX, FolderCopy
from driver.workspace.gitdir import remove
from engines.events import FailKind

MAX_OUTPUT_BYTES = 16 * 1024 * 1024
_SHELL_COULD_NOT_RUN = (126, 127)
_NAME_CHARS = 200


class CommandCheck:
    """One command, ready to run in a stage's folder or in a copy of it."""

    def __init__(self, check: Check, env: dict[str, str], secrets: Secrets) -> None:
        self._check, self._secrets = check, secrets
        self._argv = check.command or []
        self._env = env | check.env
        self._name = shlex.join(map(secrets.mask, self._argv))[:_NAME_CHARS]

    async def run(self, cwd: Path, overlays: dict[str, Path], timeout_s: float) -> Finding:
        """`overlays` gives the trusted copy of each target."""
        if not self._check.on_copy and not overlays:
            return await self._run(Program(self._argv, self._env, self._in(cwd)), timeout_s)
        try:
            scratch = absolute(tempfile.mkdtemp(prefix=COPY_PREFIX))
            copy = FolderCopy(cwd, scratch / (cwd.name or "root"))
            with guarded(table.new_marker(), scratch):  # so that it goes even if the driver dies
                try:
                    program = await finish_despite_cancellation(self._in_a_copy, copy, overlays)
                    found = await self._run(program, timeout_s)
                finally:
                    with suppress(OSError):
                        await finish_despite_cancellation(remove, scratch)
        except (OSError, ConfigError) as error:
            return Finding(self._name, "error", f"could not copy the working folder: {error}")
        return found._replace(output=found.output.replace(str(copy.path), str(cwd)))

    def _in(self, root: Path) -> Path:
        return root / (self._check.cwd or "")

    def _in_a_copy(self, copy: FolderCopy, overlays: dict[str, Path]) -> Program:
        copy.make()
        lay_over(copy.path, overlays)
        argv = [copy.moved(word) for word in self._argv]
        env = copy.environment(self._env, argv[0])
        return Program(argv, env, self._in(copy.path))

    async def _run(self, program: Program, timeout_s: float) -> Finding:
        ended = await capture(program, timeout_s, kept_bytes=MAX_OUTPUT_BYTES)
        output = await finish_despite_cancellation(self._masked_output, ended)
        name = self._name
        if ended.stop and ended.stop.kind is FailKind.CANNOT_START:
            return Finding(name, "error", f"`{name}` {ended.stop.detail}")
        if ended.stop:  # most often the work under test hangs
            why = f"`{name}` was {ended.stop.detail}:"
            return Finding(name, "fail", why, output, timed_out=True)
        if ended.code == 0:
            return Finding(name, "pass", output=output)
        why = f"`{name}` exited with code {ended.code}:"
        return Finding(name, "error" if ended.code in _SHELL_COULD_NOT_RUN else "fail", why, output)

    def _masked_output(self, ended: Captured) -> str:
        mask = self._secrets.mask
        if not ended.bytes_dropped:
            return mask(ended.output.replace("\0", ""))
        start, end = (mask(part.replace("\0", "")) for part in ended.start_and_end())
        # A secret that lay across the gap was not recognised, so its halves go too.
        margin = self._secrets.longest
        start, end = start[: len(start) - margin], end[margin:]
        return f"{start}\n[about {ended.bytes_dropped:,} bytes were not kept]\n{end}"
