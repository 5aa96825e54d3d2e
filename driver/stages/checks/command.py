"""Checks that are commands. They are supervised like a turn, so none outlives its check."""

import shlex
import tempfile
from contextlib import suppress
from pathlib import Path

from driver.config import adapter_of, row_of
from driver.errors import ConfigError
from driver.paths import absolute
from driver.process import table
from driver.process.blocking import finish_despite_cancellation
from driver.process.capture import Captured, capture
from driver.process.child import UNSEEN
from driver.process.leftovers import Leftovers, remove
from driver.process.supervisor import Program, guarded
from driver.secrets import Secrets
from driver.setup.environment import inherited, without_credentials
from driver.setup.grant import keys_in, places_of
from driver.stages.checks.confined import Confinement, capture_confined
from driver.stages.checks.finding import Finding
from driver.stages.checks.overlay import lay_over
from driver.stages.context import RunContext
from driver.stages.keys import env_for
from driver.stages.model import Check
from driver.stages.prepared import PreparedStage
from driver.workspace.copy import COPY_PREFIX, FolderCopy
from engines.events import FailKind
from engines.request import TurnRequest

MAX_OUTPUT_BYTES = 16 * 1024 * 1024
_SHELL_COULD_NOT_RUN = (126, 127)
_NAME_CHARS = 200


def command_for(
    check: Check, rung: TurnRequest, stage: PreparedStage, context: RunContext
) -> "CommandCheck":
    """The check on the terms of the rung whose work it tests. Raises ConfigError."""
    env = env_for(None, rung.env, stage.keys)
    if stage.stage.command:  # nothing pays for it, but the pipeline's defaults may hold keys
        env = inherited() | env
        for name in keys_in(env, {}):
            env.pop(name, None)
    else:
        env = without_credentials(adapter_of(row_of(rung.engine)).account, env)
    terms = None
    if rung.confine:
        paying = {name: rung.env.get(name, "") for keys in stage.keys.values() for name in keys}
        for name in keys_in(env, paying):
            env.pop(name, None)
        places = places_of(rung, stage.cwd, context.folder.root, context.records)
        terms = Confinement(rung, places, offline=context.is_rehearsal)
    return CommandCheck(check, env, stage.secrets, terms)


class CommandCheck:
    """One command, ready to run in a stage's folder or in a copy of it."""

    def __init__(
        self, check: Check, env: dict[str, str], secrets: Secrets, terms: Confinement | None
    ) -> None:
        self._check, self._secrets, self._terms = check, secrets, terms
        self._argv = check.command or []
        self._env = env | check.env
        self.name = shlex.join(map(secrets.mask, self._argv))[:_NAME_CHARS]

    async def run(
        self, cwd: Path, overlays: dict[str, Path], timeout_s: float, marker: str | None = None
    ) -> Finding:
        """`overlays` gives the trusted copy of each target. `marker` tags its processes."""
        if not self._check.on_copy and not overlays:
            program = Program(self._argv, self._env, self._in(cwd))
            return await self._run(program, self._terms, timeout_s, marker)
        try:
            scratch = absolute(tempfile.mkdtemp(prefix=COPY_PREFIX))
            copy = FolderCopy(cwd, scratch / (cwd.name or "root"))
            terms = self._terms.on_a_copy(copy.path) if self._terms else None
            # So that the copy goes even if the driver dies.
            with guarded(table.new_marker(), Leftovers([str(scratch)])):
                try:
                    program = await finish_despite_cancellation(self._in_a_copy, copy, overlays)
                    found = await self._run(program, terms, timeout_s)
                finally:
                    with suppress(OSError):
                        await finish_despite_cancellation(remove, scratch)
        except (OSError, ConfigError) as error:
            return Finding(self.name, "error", f"could not copy the working folder: {error}")
        return found._replace(output=found.output.replace(str(copy.path), str(cwd)))

    def _in(self, root: Path) -> Path:
        return root / (self._check.cwd or "")

    def _in_a_copy(self, copy: FolderCopy, overlays: dict[str, Path]) -> Program:
        copy.make()
        lay_over(copy.path, overlays)
        argv = [copy.moved(word) for word in self._argv]
        env = copy.environment(self._env, argv[0])
        return Program(argv, env, self._in(copy.path))

    async def _run(
        self,
        program: Program,
        terms: Confinement | None,
        timeout_s: float,
        marker: str | None = None,
    ) -> Finding:
        name = self.name
        try:
            if terms:
                ended = await capture_confined(program, terms, timeout_s, MAX_OUTPUT_BYTES, marker)
            else:
                ended = await capture(program, timeout_s, MAX_OUTPUT_BYTES, marker)
        except ConfigError as error:
            return Finding(name, "error", f"`{name}` could not start: {error}")
        output = await finish_despite_cancellation(self._masked_output, ended)
        if ended.stop and ended.stop.kind is FailKind.CANNOT_START:
            return Finding(name, "error", f"`{name}` {ended.stop.detail}")
        if ended.stop:  # most often the work under test hangs
            why = f"`{name}` was {ended.stop.detail}:"
            return Finding(name, "fail", why, output, timed_out=True)
        if ended.code is None:
            return Finding(name, "error", f"`{name}` gave no verdict: {UNSEEN}", output)
        if ended.code == 0:
            stdout = ended.stdout.decode(errors="replace").replace("\0", "")
            return Finding(name, "pass", output=output, stdout=stdout)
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
