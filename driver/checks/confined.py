"""The sandbox of a check. It runs code that the agent wrote, so it gets the agent's own grant."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from driver.process import table
from driver.process.blocking import finish_despite_cancellation
from driver.process.capture import Captured, capture
from driver.process.sandbox import wrapper
from driver.process.supervisor import Program
from driver.sandbox.causes import what_was_shut_out
from driver.sandbox.grant import Places
from driver.sandbox.machine import means_for
from driver.sandbox.needs import paths_among
from driver.sandbox.sandbox import Sandbox
from driver.sandbox.terms import Occupant, Setting
from driver.store.folder import RunFolder
from engines.request import ConfigError, TurnRequest

_PROBE_S = 20.0


class Confinement(NamedTuple):
    """The terms of the turn whose work is checked."""

    request: TurnRequest
    places: Places
    folder: RunFolder
    setting: Setting = Setting()
    signs_in: bool = False  # to package registries
    keeps_commits: bool = False

    def on_a_copy(self, root: Path, in_the_copy: Callable[[Path], Path]) -> "Confinement":
        """The copy of `root` may be written whatever the access, and the original may not."""
        places = self.places
        reads_only = self.request.access == "read"
        moved = replace(
            places,
            cwd=in_the_copy(places.cwd),
            add_dirs=[] if reads_only else list(map(in_the_copy, places.add_dirs)),
            protect=[places.protect[0], *map(in_the_copy, places.protect[1:])],
            hide=[*places.hide, *map(in_the_copy, places.hide)],
            records=[*places.records, root],
        )
        request = self.request.model_copy(update={"access": "edit"}) if reads_only else self.request
        return self._replace(request=request, places=moved)


class ConfinedRun(NamedTuple):
    """How a confined command ended."""

    ended: Captured
    shut_out: list[str]  # if it failed, what the sandbox kept from it and the flag that gives each


async def capture_confined(
    program: Program,
    terms: Confinement,
    timeout_s: float,
    kept_bytes: int,
    marker: str | None = None,
) -> ConfinedRun:
    """As `capture`, in the sandbox. Raises ConfigError if that cannot start."""
    means = await means_for(terms.places.folders, writes=terms.request.access != "read")
    assert means.program
    setting = replace(terms.setting, view=program.view)
    occupant = await finish_despite_cancellation(_as_occupant, program, terms)
    args = (terms.request, terms.places, terms.folder, occupant, setting, means)
    sandbox = await finish_despite_cancellation(Sandbox, *args)
    async with sandbox.made(table.new_marker()):
        view = sandbox.view
        words = wrapper(means.program, view.grant(sandbox.grant) if view else sandbox.grant)
        inside = replace(
            program, env=sandbox.environment(program.env), view=view, steps=sandbox.steps()
        )
        wrapped = replace(inside, argv=[*words, *program.argv])
        ended = await capture(wrapped, timeout_s, kept_bytes, marker)
        # A sandbox that fails exits with 1, like a test. Only a command that cannot fail tells.
        if ended.code == 1 and ended.start.startswith((b"bwrap: ", b"sandbox-exec: ")):
            bare = replace(inside, argv=[*words, "true"], steps=sandbox.steps(for_a_probe=True))
            probe = await capture(bare, _PROBE_S)
            if probe.code != 0:
                raise ConfigError(f"the sandbox cannot start: {probe.output.strip()}")
        if ended.code == 0:
            return ConfinedRun(ended, [])
        shut_out = await finish_despite_cancellation(what_was_shut_out, sandbox, ended.output)
        return ConfinedRun(ended, shut_out)


def _as_occupant(program: Program, terms: Confinement) -> Occupant:
    cwd = Path(program.cwd or terms.places.cwd)
    return Occupant(
        env=program.env,
        programs=paths_among(program.argv, program.view.seen(cwd) if program.view else cwd),
        signs_in=terms.signs_in,
        keeps_commits=terms.keeps_commits,
    )
