"""The surroundings of one turn or one check, from its plan to the return of its work.

Confinement has two parts. The launcher (`process/mounts.py`) makes a private home, layers and a
network. Inside that, bubblewrap or the CLI's own sandbox holds each command to the `Grant`.

A CLI that hands its commands to us stays outside the private home and network, so that its sign-in
works as it always does. One that has its own sandbox must start inside them. Where nothing can be
mounted there is no launcher: the rest of the home is hidden by name, and `.git` is read-only.
"""

import os
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from driver import git_layout
from driver.private_files import make_private_folder
from driver.process import table
from driver.process.blocking import finish_despite_cancellation
from driver.process.leftovers import Leftovers, remove
from driver.process.steps import SCRIPT, Step, after_steps
from driver.process.supervisor import guarded
from driver.process.view import View
from driver.programs import trusted
from driver.programs.environment import user_home
from driver.sandbox.caches import Caches, caches_for, make_caches
from driver.sandbox.grant import Places, grant_of
from driver.sandbox.hidden import (
    IN_A_NEIGHBOUR,
    SESSION_BUS,
    around,
    hidden_among,
    sockets_in,
    usual_paths,
)
from driver.sandbox.layout import Layout, Way
from driver.sandbox.machine import Means
from driver.sandbox.needs import Needs, lay_out, objects_borrowed_by
from driver.sandbox.neighbours import neighbours_of
from driver.sandbox.proxy import Proxy
from driver.sandbox.scratch import mount_points_of, new_scratch
from driver.sandbox.toolchains import settings_files, variables_for_tools, without_passwords
from driver.sandbox.users_files import UsersFiles
from driver.sandbox.users_git import PrivateGit
from driver.store.folder import RunFolder
from engines.grant import Hidden, lies_in
from engines.request import ConfigError, TurnRequest


class Setting(Struct, frozen=True, kw_only=True):
    """What a stage knows about the surroundings of its turns and checks."""

    records: Sequence[Path] = ()  # more files of the driver's to keep read-only
    view: View | None = None  # of the checkout that the request's paths lead into
    neighbours: Sequence[Path] | None = None  # as they were before the first turn
    kept_homes: Path | None = None  # what `setup` and command stages wrote in their private homes
    own_home: Path | None = None  # where this program's goes, if it is to outlast it


class Occupant(Struct, frozen=True, kw_only=True):
    """The program that a sandbox is made for."""

    env: Mapping[str, str]
    programs: Sequence[Path] = ()  # and the other files that its words name
    withheld: Sequence[str] = ()  # the variables in `env` that its commands do not get
    runs_commands: bool = True
    has_own_sandbox: bool = False
    cli_home: Path | None = None
    signs_in: bool = False  # to package registries
    keeps_commits: bool = True
    outbox: Path | None = None  # a folder of the driver's, which it may write whatever its access
    has_servers_outside: bool = False  # it starts programs of the caller's that are not confined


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
        self._request, self._places, self._occupant = request, places, occupant
        self._folder, self._setting, self._means = folder, setting, means
        self._has_launcher = bool(request.confine) and means.can_mount
        self.scratch = new_scratch(confined=bool(request.confine))
        self._is_inside = occupant.has_own_sandbox or occupant.cli_home is None
        in_sight = [*filter(None, [occupant.cli_home]), *self.scratch.folders]
        self.view = setting.view and setting.view.showing(in_sight)
        self._users_own = [] if request.access == "read" else self._outside_the_view()
        self._private_git = self._repositories_to_copy()
        self._files = UsersFiles(folder, self._users_own, self._private_git)
        self._users_steps: list[Step] = []
        self.proxy = self._proxy()
        self.layout: Layout | None = None
        self._shut: list[Path] = []
        self.caches = self._caches()
        self.grant = grant_of(request, places, occupant.env, self.scratch, self.caches.folders)
        if request.confine:
            self._confine()

    @property
    def cwd(self) -> Path:
        """As the program knows it."""
        return self._seen(self._places.cwd)

    @property
    def has_the_machines_network(self) -> bool:
        """If not, commands have a loopback of their own and at most the proxy."""
        return self._request.access == "run" and self._request.hosts is None

    def steps(self, *, for_a_probe: bool = False) -> list[Step]:
        """What the launcher does. A probe runs beside the program, and so shares no layer."""
        view = self.view.shared() if self.view and for_a_probe else self.view
        steps = view.steps() if view else []
        if self.layout is None or not self._has_launcher:
            return steps
        steps = [*self.layout.first_steps(), *steps, *([] if for_a_probe else self._users_steps)]
        if self.proxy:
            ports = [] if for_a_probe else self.proxy.ports
            steps.append(
                Step("network" if self._is_inside else "network-beside", self.proxy.folder, ports)
            )
        if self._has_servers_outside():
            steps += [Step("bind", aside, [path]) for path, aside in self._real_places().items()]
        steps += self.layout.steps(own_part="probe" if for_a_probe else "")
        steps += self.layout.steps_to_enter() if self._is_inside else []
        steps += [Step("shut", self._seen(file)) for file in self._shut]
        return [*steps, Step("keep-to-itself", "")]

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """For what starts outside the sandbox. The grant gives commands the rest again."""
        java = self.proxy.variables_for_java(env) if self.proxy else {}
        return _for_outside(env) | java if self._request.confine else dict(env)

    def way_out(self) -> list[str]:
        """The words that give a program of the caller's the real home again, where it needs any."""
        if not self._has_servers_outside():
            return []
        steps = [Step("bind", path, [aside]) for path, aside in self._real_places().items()]
        steps.sort(key=lambda step: self.scratch.private.is_relative_to(step.target))
        return after_steps(steps, self.cwd, [])

    def on_disk(self, path: Path) -> Path:
        """Where the driver finds a path that the program names."""
        private = self.layout.on_disk(path) if self.layout and self._has_launcher else path
        if private != path:
            return private
        return self._files.on_disk(self.view.real(path) if self.view else path)

    @asynccontextmanager
    async def made(
        self, marker: str, mount_points: Sequence[Path] = (), left: Sequence[Path] = ()
    ) -> AsyncIterator[Leftovers]:
        """Makes what the program needs, and clears it away again. Raises ConfigError.

        The program's own sandbox may need more `mount_points`, and may have `left` others behind.
        """
        mount_points = list(map(self.on_disk, mount_points))
        if self._occupant.runs_commands and (self._request.confine or self._is_inside):
            mount_points += mount_points_of(self.grant)
        leftovers = self.scratch.leftovers(mount_points, list(map(self.on_disk, left)))
        async with AsyncExitStack() as stack:
            stack.enter_context(guarded(marker, leftovers))
            stack.push_async_callback(finish_despite_cancellation, leftovers.clear)
            name = f"command-{table.new_marker()}"
            stack.push_async_callback(finish_despite_cancellation, self.bring_back, name)
            try:
                await finish_despite_cancellation(self._make, mount_points, leftovers)
                if self.proxy:
                    await stack.enter_async_context(self.proxy.serving())
            except OSError as error:
                raise ConfigError(f"the sandbox could not be set up: {error}") from None
            yield leftovers

    def bring_back(self, name: str) -> list[str]:
        """Call it when the processes are gone. Returns the user's files that were overwritten."""
        if self.view and self._request.confine and self._request.access == "run":
            git_dir = Path(self.view.folder, ".git")
            if not git_dir.is_symlink() and git_dir.is_dir():
                remove(git_dir / "commondir")  # which would give a person's git another config
        return self._files.finish(name, with_commits=self._occupant.keeps_commits)

    def _make(self, mount_points: list[Path], leftovers: Leftovers) -> None:
        make_caches(self.caches.folders)
        for path in self._own_hidden_folders() if self._request.confine else ():
            make_private_folder(path)
        occupant, request = self._occupant, self._request
        spared = [user_home(occupant.env), *filter(None, [occupant.cli_home])]
        homes = [user_home(occupant.env), user_home(os.environ)]
        with_layers = self._has_launcher and not any(lies_in(h, self._users_own) for h in homes)
        self._users_steps = self._files.begin(
            with_layers=with_layers, spared=spared, is_tracked=bool(request.track_changes)
        )
        self.scratch.make(mount_points, leftovers)
        if self.layout and self._has_launcher:
            self.layout.make()
            if occupant.cli_home and self._is_inside:
                occupant.cli_home.mkdir(0o700, parents=True, exist_ok=True)

    def _outside_the_view(self) -> list[Path]:
        folders = [*self._places.folders, *(self._packages() if self._request.confine else ())]
        private = [Path(self.view.folder)] if self.view else []
        private += filter(None, [self._folder.own_work_folder])
        return [folder for folder in folders if not lies_in(folder, private)]

    def _repositories_to_copy(self) -> list[PrivateGit]:
        if not self._has_launcher or self._request.access != "run":
            return []
        found = {}
        for folder in self._users_own:
            git_dirs, root = git_layout.git_dirs_of(folder), git_layout.project_folders(folder)[0]
            if git_dirs and not lies_in(git_dirs[0], self._places.protect):
                found[git_dirs[0]] = PrivateGit(str(root), str(git_dirs[0]), str(git_dirs[-1]))
        return list(found.values())

    def _proxy(self) -> Proxy | None:
        hosts = self._request.hosts
        if not self._request.confine or not self._occupant.runs_commands:
            return None
        self._means.require_a_network_for(hosts)
        if hosts is None or not self._has_launcher:
            return None
        return Proxy(hosts, self._occupant.env, self.scratch.private / "network")

    def _caches(self) -> Caches:
        request, occupant = self._request, self._occupant
        if request.confine and occupant.runs_commands and not self._has_launcher:
            return caches_for(occupant.env, opens_the_users=False)
        if not request.confine and occupant.has_own_sandbox and request.access == "run":
            return caches_for(occupant.env, opens_the_users=True)
        return Caches()

    def _confine(self) -> None:
        """Adds to the grant what `confine` hides, shuts and makes private."""
        grant, scratch = self.grant, self.scratch
        assert scratch.beside and scratch.own
        packages = self._packages()
        more = [*self.caches.folders, *packages, *filter(None, [self._occupant.outbox])]
        grant = replace(grant, writable=[*grant.writable, *more])
        self.grant = grant = replace(grant, protected=self._protected(grant.protected))
        neighbours = self._setting.neighbours
        neighbours = neighbours_of(self.cwd) if neighbours is None else neighbours
        own = self._setting.own_home or scratch.own
        self.layout = layout = Layout(scratch.beside, own, self._setting.kept_homes)
        lay_out(layout, self._needs(neighbours))
        hidden, absent = self._hidden(layout, neighbours)
        self._shut = self._files_to_shut(hidden)
        places = layout.places() if self._has_launcher else {}
        # Codex mounts on folders in each that it may write, and `npm ci` could not empty those.
        open_already = [path for path in packages if lies_in(self._seen(path), list(places))]
        proxy_beside = None if self._is_inside else self.proxy
        self.grant = replace(
            grant,
            writable=[path for path in grant.writable if path not in open_already],
            protected=[*grant.protected, *(p for p in self._shut if lies_in(p, grant.writable))],
            hidden=[*grant.hidden, *(each for each in hidden if each.path not in self._shut)],
            absent=absent,
            private={path: path if self._is_inside else at for path, at in places.items()},
            network=bool(self.proxy) or self.has_the_machines_network,
            enter=proxy_beside.way_in(self._means.nsenter) if proxy_beside else [],
            withheld=list(self._occupant.withheld),
            variables=grant.variables | self._variables(),
        )

    def _variables(self) -> dict[str, str]:
        """Those that commands get in place of what started their sandbox."""
        env, outside = self._occupant.env, _for_outside(self._occupant.env)
        variables = {name: env[name] for name in env if outside.get(name) != env[name]}
        variables |= self.caches.variables
        variables |= variables_for_tools(env, self._places.cwd, self._request.hosts)
        return variables | (self.proxy.variables() if self.proxy else {})

    def _packages(self) -> list[Path]:
        """In one package of a workspace, npm installs into the folder at the workspace's root."""
        above = git_layout.project_folders(self._places.cwd)[:-1]
        packages = [folder / "node_modules" for folder in above]
        there = [path for path in packages if path.is_dir() and not path.is_symlink()]
        return there if self._request.access == "run" else []

    def _protected(self, protected: list[Path]) -> list[Path]:
        copied = [Path(each.common_dir) for each in self._private_git]
        in_a_checkout = [Path(self.view.folder, ".git/hooks")] if self.view else []
        shut = [path for path in protected if not lies_in(path, [*copied, *in_a_checkout])]
        for folder in self._places.folders:
            entry, is_the_users = folder / ".git", folder in self._users_own
            # A `.git` file says where the hooks are, and without `run` nothing is committed.
            is_shut = os.path.isfile if self._request.access == "run" else os.path.exists
            shut += [entry] if is_shut(entry) and not entry.is_symlink() else []
            shut += git_layout.run_by_git(folder) if is_the_users else []
            shut += git_layout.git_dirs_of(folder) if is_the_users and not copied else []
        return [*self._places.protect, *shut]

    def _needs(self, neighbours: Sequence[Path]) -> Needs:
        places, occupant, view = self._places, self._occupant, self.view
        git_dirs = [each for folder in places.folders for each in git_layout.git_dirs_of(folder)]
        roots = [git_layout.project_folders(folder)[0] for folder in places.folders]
        readable = [*places.folders, *roots, *git_dirs, self._folder.root]
        readable = view.all_seen(readable) if view else readable
        readable += [Path(view.folder)] if view else []
        users_git_dirs = [each for each in git_dirs if self._seen(each) == each]
        readable += [*objects_borrowed_by(view, users_git_dirs), *neighbours]
        writable = view.all_seen(self.grant.writable) if view else self.grant.writable
        needed = [*occupant.programs]
        if self._has_servers_outside():
            needed += [Path(sys.executable), SCRIPT]
        homes = [user_home(occupant.env), user_home(os.environ)] if self._request.hide == [] else []
        return Needs(
            env=occupant.env,
            writable=[*writable, *self._for_the_cli()],
            readable=readable,
            asked_for=[*places.show, *homes],
            programs=needed,
            withheld=occupant.withheld,
            signs_in=occupant.signs_in,
        )

    def _hidden(
        self, layout: Layout, neighbours: Sequence[Path]
    ) -> tuple[list[Hidden], list[Hidden]]:
        """What a command's sandbox must cover, and what is out of its sight already."""
        places, occupant = self._places, self._occupant
        usual = [] if self._request.hide == [] else usual_paths(occupant.env)
        usual += [folder / name for folder in neighbours for name in IN_A_NEIGHBOUR]
        needed = [*places.show, *layout.paths(Way.READ, Way.LAYER)]
        hidden = hidden_among(places.hide, usual, places.folders, needed)
        hidden += [Hidden(path, is_folder=True) for path in self._own_hidden_folders()]
        if occupant.cli_home and self._is_inside and not os.path.exists(occupant.cli_home):
            hidden += [Hidden(occupant.cli_home, is_folder=True)] if self._has_launcher else []
        given = layout.paths(Way.LAYER, Way.READ, Way.WRITE)
        given += [file for file in settings_files(occupant.env) if _has_no_password(file)]
        needs_names = not (self._has_launcher and self._is_inside)
        homes = layout.paths(Way.EMPTY) if needs_names else []
        rest = [Hidden(p, os.path.isdir(p)) for home in homes for p in around(home, given)]
        if not self._has_launcher:
            return [*hidden, *rest], []
        in_sight = [
            each for each in hidden if layout.way_of(self._seen(each.path)) is not Way.EMPTY
        ]
        return in_sight, [*(each for each in hidden if each not in in_sight), *rest]

    def _files_to_shut(self, hidden: list[Hidden]) -> list[Path]:
        """The launcher hides these for a CLI's own sandbox, which may manage only one."""
        occupant = self._occupant
        if not (self._has_launcher and occupant.has_own_sandbox) or occupant.has_servers_outside:
            return []
        own = [*self._for_the_cli(), *(each.path for each in hidden if each.is_folder)]
        return [each.path for each in hidden if not each.is_folder and not lies_in(each.path, own)]

    def _for_the_cli(self) -> list[Path]:
        """What a CLI that is inside needs, and its commands do not get. A keyring is on the bus."""
        occupant = self._occupant
        if not self._is_inside or occupant.cli_home is None:
            return []
        bus = sockets_in(occupant.env.get(SESSION_BUS, ""))
        return [self.scratch.private, occupant.cli_home, *bus]

    def _own_hidden_folders(self) -> list[Path]:
        """They hold copies of the user's files, which may be hidden ones."""
        return [self._folder.kept, self._folder.users_files]

    def _has_servers_outside(self) -> bool:
        return self._has_launcher and self._is_inside and self._occupant.has_servers_outside

    def _real_places(self) -> dict[Path, Path]:
        places = self.layout.places() if self.layout else {}
        return {path: self.scratch.private / "real" / at.name for path, at in places.items()}

    def _seen(self, path: Path) -> Path:
        return self.view.seen(path) if self.view else path


def _for_outside(env: Mapping[str, str]) -> dict[str, str]:
    """Without what would have a program load the project's code as it starts."""
    kept = trusted.trusted_environment(env)
    return {name: value for name, value in kept.items() if name != "NODE_OPTIONS"}


def _has_no_password(file: Path) -> bool:
    return os.access(file, os.R_OK) and without_passwords(file) == file.read_bytes()
