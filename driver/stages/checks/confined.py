"""The sandbox of a check. It runs code that the agent wrote, so it gets the agent's own grant."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from driver.process import sandbox, table
from driver.process.blocking import finish_despite_cancellation
from driver.process.capture import Captured, capture
from driver.process.supervisor import Program, guarded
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

    def on_a_copy(self, copy: Path) -> "Confinement":
        """The copy may be written whatever the access, and the original may not."""
        places = self.places

        def also_in_the_copy(paths: list[Path]) -> list[Path]:
            inside = [path for path in paths if path.is_relative_to(places.cwd)]
            return [*paths, *(copy / path.relative_to(places.cwd) for path in inside)]

        reads_only = self.request.access == "read"
        outside = [folder for folder in places.add_dirs if not folder.is_relative_to(places.cwd)]
        moved = replace(
            places,
            cwd=copy,
            add_dirs=[] if reads_only else outside,
            protect=[places.protect[0], *also_in_the_copy(places.protect[1:]), places.cwd],
            hide=also_in_the_copy(places.hide),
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
    async with _sandbox_around(program, terms) as wrapper:
        wrapped = replace(program, argv=[*wrapper, *program.argv])
        ended = await capture(wrapped, timeout_s, kept_bytes, marker)
        # A sandbox that fails exits with 1, like a test. Only a command that cannot fail tells.
        if ended.code == 1 and ended.start.startswith((b"bwrap: ", b"sandbox-exec: ")):
            probe = await capture(replace(program, argv=[*wrapper, "true"]), _PROBE_S)
            if probe.code != 0:
                raise ConfigError(f"the sandbox cannot start: {probe.output.strip()}")
        return ended


@asynccontextmanager
async def _sandbox_around(program: Program, terms: Confinement) -> AsyncIterator[list[str]]:
    sandbox_program = await working_sandbox(terms.places.folders)
    scratch = new_scratch(confined=True)
    grant = await finish_despite_cancellation(_grant, program, terms, scratch)
    mount_points = mount_points_of(grant)
    leftovers = scratch.leftovers(mount_points)
    with guarded(table.new_marker(), leftovers):
        try:
            await finish_despite_cancellation(scratch.make, mount_points, leftovers)
            yield sandbox.wrapper(sandbox_program, grant)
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
