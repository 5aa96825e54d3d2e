"""The sandbox of a check. It runs code that the agent wrote, so it gets the agent's own grant."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from driver.process import sandbox, table
from driver.process.blocking import finish_despite_cancellation
from driver.process.capture import Captured, capture
from driver.process.supervisor import Program, guarded
from driver.process.view import View
from driver.setup.caches import caches_for, make_caches
from driver.setup.confinement import working_sandbox
from driver.setup.grant import Places, confined, grant_of
from driver.setup.scratch import Scratch, mount_points_of, new_scratch
from engines.grant import Grant
from engines.request import ConfigError, TurnRequest

_PROBE_S = 20.0


class Confinement(NamedTuple):
    """The terms of the turn whose work is checked."""

    request: TurnRequest
    places: Places
    offline: bool = False  # whatever its access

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
        return Confinement(request, moved, self.offline)


async def capture_confined(
    program: Program,
    terms: Confinement,
    timeout_s: float,
    kept_bytes: int,
    marker: str | None = None,
) -> Captured:
    """As `capture`, in the sandbox. Raises ConfigError if that cannot start."""
    async with _sandbox_around(program, terms) as (wrapper, view):
        program = replace(program, view=view)
        wrapped = replace(program, argv=[*wrapper, *program.argv])
        ended = await capture(wrapped, timeout_s, kept_bytes, marker)
        # A sandbox that fails exits with 1, like a test. Only a command that cannot fail tells.
        if ended.code == 1 and ended.start.startswith((b"bwrap: ", b"sandbox-exec: ")):
            probe = await capture(replace(program, argv=[*wrapper, "true"]), _PROBE_S)
            if probe.code != 0:
                raise ConfigError(f"the sandbox cannot start: {probe.output.strip()}")
        return ended


@asynccontextmanager
async def _sandbox_around(
    program: Program, terms: Confinement
) -> AsyncIterator[tuple[list[str], View | None]]:
    """Gives the words to put before the command, and the view that the sandbox starts in."""
    sandbox_program = await working_sandbox(terms.places.folders)
    scratch = new_scratch(confined=True)
    grant = await finish_despite_cancellation(_grant, program, terms, scratch)
    mount_points = mount_points_of(grant)
    leftovers = scratch.leftovers(mount_points)
    with guarded(table.new_marker(), leftovers):
        try:
            await finish_despite_cancellation(scratch.make, mount_points, leftovers)
            view = program.view and program.view.showing(scratch.folders)
            yield sandbox.wrapper(sandbox_program, view.grant(grant) if view else grant), view
        finally:
            await finish_despite_cancellation(leftovers.clear)


def _grant(program: Program, terms: Confinement, scratch: Scratch) -> Grant:
    caches = caches_for(program.env)
    make_caches(caches.folders)
    grant = grant_of(terms.request, terms.places, program.env, scratch, caches.folders)
    grant = confined(grant, terms.request, terms.places, program.env)
    # A build needs its caches at any access, also with no network.
    return replace(
        grant,
        network=grant.network and not terms.offline,
        writable=[*grant.writable, *caches.folders],
        variables=grant.variables | caches.variables,
    )
