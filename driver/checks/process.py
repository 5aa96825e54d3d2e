"""Running a command on a stage's terms: a check, a `setup` command, or a command stage.

It may run code that the agent wrote, so it gets the agent's sandbox and none of its keys. It is
supervised like a turn, so no process outlives it.
"""

import re
import shlex
import tempfile
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from msgspec.structs import replace

from driver.checks.confined import Confinement, capture_confined
from driver.checks.finding import Finding
from driver.checks.overlay import lay_over
from driver.config import adapter_of, is_confined, row_of
from driver.paths import absolute
from driver.process import table
from driver.process.blocking import finish_despite_cancellation
from driver.process.capture import Captured, capture
from driver.process.child import UNSEEN
from driver.process.leftovers import Leftovers, remove
from driver.process.supervisor import Program, guarded
from driver.process.view import View
from driver.programs.environment import for_a_check, inherited, registry_tokens, without_credentials
from driver.sandbox.grant import keys_in, places_of
from driver.secrets import Secrets
from driver.stages.context import RunContext
from driver.stages.model import Check
from driver.stages.paying_keys import env_for
from driver.stages.prepared import PreparedStage
from driver.store.rows import SHUT_OUT
from driver.workspace.copy import COPY_PREFIX, copy_for_a_check, root_to_copy
from driver.workspace.site import why_not_mounted
from engines.events import FailKind
from engines.request import ConfigError, TurnRequest

MAX_OUTPUT_BYTES = 16 * 1024 * 1024
_SHELL_COULD_NOT_RUN = (126, 127)
_NAME_CHARS = 200
_NOT_TEXT = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\0")  # many tools print colours when `CI` is set


class Purpose(Enum):
    """What a command is run for, which decides what it is given."""

    CHECK = auto()
    STAGE = auto()
    SETUP = auto()  # gets the network, and runs at the repository's root
    FIRST_SETUP = auto()  # and the user's registry tokens too


def command_for(
    check: Check, purpose: Purpose, rung: TurnRequest, stage: PreparedStage, context: RunContext
) -> "ReadyCommand":
    """On the terms of the rung whose work it tests. It blocks, and raises ConfigError."""
    env = env_for(None, rung.env, stage.keys)
    if not stage.asks_a_model:  # nothing pays for it, but the pipeline's defaults may hold keys
        env = inherited() | env
        for name in keys_in(env, {}):
            env.pop(name, None)
    else:
        env = without_credentials(adapter_of(row_of(rung.engine)).account, env)
    if purpose is Purpose.FIRST_SETUP:
        env = registry_tokens() | env
    if purpose is not Purpose.STAGE:
        env = for_a_check(env)
    cwd, is_setup = stage.cwd, purpose in (Purpose.SETUP, Purpose.FIRST_SETUP)
    if context.site and is_setup:
        cwd, rung = context.site.checkout, rung.model_copy(update={"access": "run"})
    setting, terms = context.setting_for(stage), None
    view = setting.view
    if is_confined(rung):
        paying = {name: rung.env.get(name, "") for keys in stage.keys.values() for name in keys}
        for name in keys_in(env, paying):
            env.pop(name, None)
        hosts = None if is_setup else rung.hosts
        if context.is_rehearsal or (hosts is None and rung.access != "run"):
            hosts = []
        places = places_of(rung, stage.cwd, context.folder.root, context.records)
        own_home = context.own_home_for(stage, is_a_check=purpose is Purpose.CHECK)
        terms = Confinement(
            rung.model_copy(update={"confine": True, "hosts": hosts}),
            replace(places, cwd=cwd),
            context.folder,
            replace(setting, own_home=own_home),
            signs_in=purpose is Purpose.FIRST_SETUP,
            keeps_commits=purpose is Purpose.STAGE,
        )
    if view is None and (check.on_copy or check.overlay):
        root = str(root_to_copy(cwd, context.folder))
        view = View(root, root, is_mounted=why_not_mounted(context.workspace) is None)
    secrets = stage.secrets
    if purpose is Purpose.FIRST_SETUP:
        secrets = secrets.with_more(registry_tokens().values())
    return ReadyCommand(
        check, Program(check.command or [], env | check.env, cwd, view=view), secrets, terms
    )


class ReadyCommand:
    """One command, ready to run in a stage's folder or in a copy of it."""

    def __init__(
        self, check: Check, program: Program, secrets: Secrets, terms: Confinement | None
    ) -> None:
        """The program has the stage's own folder, and its words as they were written."""
        self._check, self._secrets, self._terms = check, secrets, terms
        self._cwd = Path(program.cwd or ".")
        self._program = _seen_in(replace(program, cwd=self._cwd / (check.cwd or "")), program.view)
        self.name = shlex.join(map(secrets.mask, program.argv))[:_NAME_CHARS]

    async def run(
        self, overlays: dict[str, Path], timeout_s: float, marker: str | None = None
    ) -> Finding:
        """`overlays` gives the trusted copy of each target. `marker` tags its processes."""
        original = self._program.view
        if original is None or not (self._check.on_copy or overlays):
            return await self._run(self._program, self._terms, timeout_s, marker)
        try:
            scratch = absolute(tempfile.mkdtemp(prefix=COPY_PREFIX))
            # So that the copy goes even if the driver dies.
            with guarded(table.new_marker(), Leftovers([str(scratch)])):
                try:
                    view = await finish_despite_cancellation(copy_for_a_check, original, scratch)
                    return await self._run_on_a_copy(
                        Path(original.folder), view, overlays, timeout_s
                    )
                finally:
                    with suppress(OSError):
                        await finish_despite_cancellation(remove, scratch)
        except (OSError, ConfigError) as error:
            return Finding(self.name, "error", f"could not copy the working folder: {error}")

    async def _run_on_a_copy(
        self, root: Path, view: View, overlays: dict[str, Path], timeout_s: float
    ) -> Finding:
        def in_the_copy(path: Path) -> Path:
            return view.folder / path.relative_to(root) if path.is_relative_to(root) else path

        inside = self._cwd.relative_to(root)
        targets = {str(inside / target): trusted for target, trusted in overlays.items()}
        await finish_despite_cancellation(lay_over, Path(view.folder), targets)
        cwd = in_the_copy(Path(self._program.cwd or self._cwd))
        program = _seen_in(replace(self._program, cwd=cwd), view)
        terms = self._terms and self._terms.on_a_copy(root, in_the_copy)
        found = await self._run(program, terms, timeout_s)
        return found._replace(output=found.output.replace(view.folder, str(root)))

    async def _run(
        self,
        program: Program,
        terms: Confinement | None,
        timeout_s: float,
        marker: str | None = None,
    ) -> Finding:
        name = self.name
        shut_out: list[str] = []
        try:
            if terms:
                args = (program, terms, timeout_s, MAX_OUTPUT_BYTES, marker)
                ended, shut_out = await capture_confined(*args)
            else:
                ended = await capture(program, timeout_s, MAX_OUTPUT_BYTES, marker)
        except ConfigError as error:
            return Finding(name, "error", f"`{name}` could not start: {error}")
        output = await finish_despite_cancellation(self._masked_output, ended)
        output += "".join(f"\n\n{SHUT_OUT} {self._secrets.mask(words)}." for words in shut_out)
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
            return mask(_NOT_TEXT.sub("", ended.output))
        start, end = (mask(_NOT_TEXT.sub("", part)) for part in ended.start_and_end())
        # A secret that lay across the gap was not recognised, so its halves go too.
        margin = self._secrets.longest
        start, end = start[: len(start) - margin], end[margin:]
        return f"{start}\n[about {ended.bytes_dropped:,} bytes were not kept]\n{end}"


def _seen_in(program: Program, view: View | None) -> Program:
    if view is None:
        return program
    argv = list(map(view.word, program.argv))
    return replace(program, argv=argv, env=view.environment(program.env), view=view)
