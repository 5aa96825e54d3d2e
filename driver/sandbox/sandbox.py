"""The surroundings of one turn or one check, from its plan to the return of its work.

Confinement has two parts. The launcher (`process/mounts.py`) makes a private home, layers and a
network. Inside that, bubblewrap or the CLI's own sandbox holds each command to the `Grant`.

`terms.py` says which of these a program gets, and `confined_grant.py` works out its paths. This
file turns that into the launcher's steps, makes what they need, and clears it away again.
"""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from msgspec.structs import replace

from driver.paths import is_plain_folder
from driver.private_files import make_private_folder
from driver.process import table
from driver.process.blocking import finish_despite_cancellation
from driver.process.leftovers import Leftovers, remove
from driver.process.steps import Step, after_steps
from driver.process.supervisor import guarded
from driver.programs import trusted
from driver.programs.environment import user_home
from driver.sandbox.caches import Caches, caches_for, make_caches
from driver.sandbox.confined_grant import confine
from driver.sandbox.grant import Places, grant_of
from driver.sandbox.layout import Layout
from driver.sandbox.machine import Means
from driver.sandbox.proxy import Proxy
from driver.sandbox.scratch import mount_points_of
from driver.sandbox.terms import Occupant, Setting, Terms
from driver.sandbox.toolchains import variables_for_tools
from driver.sandbox.users_files import UsersFiles
from driver.store.folder import RunFolder
from engines.grant import lies_in
from engines.request import ConfigError, TurnRequest


class Sandbox:
    """Making one writes nothing. It blocks, and raises ConfigError."""

    def __init__(
        self,
        request: TurnRequest,
        places: Places,
        folder: RunFolder,
        occupant: Occupant,
        setting: Setting,
        means: Means,
    ) -> None:
        """The request's `confine` must be true or false. All paths are real."""
        self._terms = terms = Terms(request, places, folder, occupant, setting, means.can_mount)
        self._request, self._occupant, self._means = request, occupant, means
        self.scratch, self.view = terms.scratch, terms.view
        self.cwd = terms.seen(places.cwd)
        # If not, commands have a loopback of their own and at most the proxy.
        self.has_the_machines_network = request.access == "run" and request.hosts is None
        self._files = UsersFiles(folder, terms.users_folders, terms.private_git)
        self._users_steps: list[Step] = []
        self.proxy = self._proxy()
        self.layout: Layout | None = None
        self._shut: list[Path] = []
        self._is_cleared = False
        self.caches = self._caches()
        self.grant = grant_of(request, places, occupant.env, self.scratch, self.caches.folders)
        if request.confine:
            self._confine()

    def steps(self, *, for_a_probe: bool = False) -> list[Step]:
        """What the launcher does. A probe runs beside the program, and so shares no layer."""
        view = self.view.shared() if self.view and for_a_probe else self.view
        steps = view.steps() if view else []
        if self.layout is None or not self._terms.has_launcher:
            return steps
        steps = [*self.layout.first_steps(), *steps, *([] if for_a_probe else self._users_steps)]
        if self.proxy:
            ports = [] if for_a_probe else self.proxy.ports
            if self._terms.is_inside:
                steps.append(Step("network", self.proxy.folder, ports))
            else:
                steps.append(Step("network-beside", self.proxy.folder, ports))
        if self._terms.needs_a_way_out:
            steps += [Step("bind", aside, [path]) for path, aside in self._real_places().items()]
        steps += self.layout.steps(own_part="probe" if for_a_probe else "")
        if self._terms.is_inside:
            steps += self.layout.steps_to_enter()
        steps += [Step("shut", self._terms.seen(file)) for file in self._shut]
        return [*steps, Step("keep-to-itself", "")]

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """For what starts outside the sandbox. The grant gives commands the rest again."""
        java = self.proxy.variables_for_java(env) if self.proxy else {}
        return _for_outside(env) | java if self._request.confine else dict(env)

    def way_out(self) -> list[str]:
        """The words that give a program of the caller's the real home again, where it needs any."""
        if not self._terms.needs_a_way_out:
            return []
        steps = [Step("bind", path, [aside]) for path, aside in self._real_places().items()]
        steps.sort(key=lambda step: self.scratch.private.is_relative_to(step.target))
        return after_steps(steps, self.cwd, [])

    def on_disk(self, path: Path) -> Path:
        """Where the driver finds a path that the program names."""
        private = self.layout.on_disk(path) if self.layout and self._terms.has_launcher else path
        if private != path:
            return private
        return self._files.on_disk(self.view.real(path) if self.view else path)

    @asynccontextmanager
    async def made(
        self,
        marker: str,
        mount_points: Sequence[Path] = (),
        left: Sequence[Path] = (),
        *,
        only_for_a_probe: bool = False,
    ) -> AsyncIterator[Leftovers]:
        """Makes what the program needs, and clears it away again. Raises ConfigError.

        The program's own sandbox may need more `mount_points`, and may have `left` others behind.
        A probe writes none of the user's files, so for that alone none is copied.
        """
        self._is_cleared = False
        mount_points = list(map(self.on_disk, mount_points))
        if self._occupant.runs_commands and (self._request.confine or self._terms.is_inside):
            mount_points += mount_points_of(self.grant)
        leftovers = self.scratch.leftovers(mount_points, list(map(self.on_disk, left)))
        async with AsyncExitStack() as stack:
            stack.enter_context(guarded(marker, leftovers))
            stack.push_async_callback(self._clear_unless_done, leftovers)
            try:
                await finish_despite_cancellation(
                    self._make, mount_points, leftovers, only_for_a_probe
                )
                if self.proxy:
                    await stack.enter_async_context(self.proxy.serving())
            except OSError as error:
                raise ConfigError(f"the sandbox could not be set up: {error}") from None
            yield leftovers

    def clear(self, name: str, leftovers: Leftovers) -> list[str]:
        """Brings the work back, and removes the rest. Call it when the processes are gone.

        It blocks. It returns the user's files that were overwritten, now in `kept/<name>`.
        """
        try:
            overwritten = self._bring_back(name)
        finally:
            is_removed = leftovers.clear()
        self._is_cleared = is_removed
        return overwritten

    async def _clear_unless_done(self, leftovers: Leftovers) -> None:
        if not self._is_cleared:
            name = f"command-{table.new_marker()}"
            await finish_despite_cancellation(self.clear, name, leftovers)

    def _bring_back(self, name: str) -> list[str]:
        if self.view and self._request.confine and self._request.access == "run":
            git_dir = Path(self.view.folder, ".git")
            if is_plain_folder(git_dir):
                remove(git_dir / "commondir")  # it would give a person's git another config
        return self._files.finish(name, with_commits=self._occupant.keeps_commits)

    def _make(self, mount_points: list[Path], leftovers: Leftovers, only_for_a_probe: bool) -> None:
        make_caches(self.caches.folders)
        terms, occupant, request = self._terms, self._occupant, self._request
        if request.confine:
            for path in terms.own_hidden_folders:
                make_private_folder(path)
        spared = [user_home(occupant.env), *filter(None, [occupant.cli_home])]
        works_in_a_home = any(lies_in(home, terms.users_folders) for home in terms.homes)
        with_layers = terms.has_launcher and not works_in_a_home
        if not only_for_a_probe:
            self._users_steps = self._files.begin(
                with_layers=with_layers, spared=spared, is_tracked=bool(request.track_changes)
            )
        self.scratch.make(mount_points, leftovers)
        if self.layout and self._terms.has_launcher:
            self.layout.make()
            if occupant.cli_home and self._terms.is_inside:
                occupant.cli_home.mkdir(0o700, parents=True, exist_ok=True)

    def _proxy(self) -> Proxy | None:
        hosts = self._request.hosts
        if not self._request.confine or not self._occupant.runs_commands:
            return None
        self._means.require_a_network_for(hosts)
        if hosts is None or not self._terms.has_launcher:
            return None
        return Proxy(hosts, self._occupant.env, self.scratch.private / "network")

    def _caches(self) -> Caches:
        request, occupant = self._request, self._occupant
        if request.confine and occupant.runs_commands and not self._terms.has_launcher:
            return caches_for(occupant.env, opens_the_users=False)
        if not request.confine and occupant.has_own_sandbox and request.access == "run":
            return caches_for(occupant.env, opens_the_users=True)
        return Caches()

    def _confine(self) -> None:
        terms, env = self._terms, self._occupant.env
        more = [*self.caches.folders, *filter(None, [self._occupant.outbox])]
        grant = replace(self.grant, writable=[*self.grant.writable, *more])
        grant, self.layout, self._shut = confine(terms, grant)
        # Commands get back the variables that were not safe for what started their sandbox.
        outside = _for_outside(env)
        variables = dict(grant.variables)
        variables |= {name: env[name] for name in env if outside.get(name) != env[name]}
        variables |= self.caches.variables
        variables |= variables_for_tools(env, terms.places.cwd, self._request.hosts)
        self.grant = replace(grant, network=self.has_the_machines_network, variables=variables)
        if self.proxy:
            enter = [] if terms.is_inside else self.proxy.way_in(self._means.nsenter)
            variables = variables | self.proxy.variables()
            self.grant = replace(grant, network=True, enter=enter, variables=variables)

    def _real_places(self) -> dict[Path, Path]:
        places = self.layout.places() if self.layout else {}
        return {path: self.scratch.private / "real" / at.name for path, at in places.items()}


def _for_outside(env: Mapping[str, str]) -> dict[str, str]:
    """Without what would have a program load the project's code as it starts."""
    kept = trusted.trusted_environment(env)
    return {name: value for name, value in kept.items() if name != "NODE_OPTIONS"}
