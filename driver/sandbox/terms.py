"""What a sandbox is made for, and the few facts that follow and that all its parts go by.

Two of those decide most of what differs between sandboxes. One is whether there is a *launcher*,
which needs Linux and the right to mount. The other is whether the program starts *inside* the
private home and network. A check does, and so does a CLI that has a sandbox of its own. A CLI that
hands its commands to the driver stays outside, so that its sign-in works as it always does.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from driver import git_layout
from driver.paths import is_plain_folder
from driver.process.view import View
from driver.programs.environment import user_home
from driver.sandbox.grant import Places
from driver.sandbox.scratch import new_scratch
from driver.sandbox.users_git import PrivateGit
from driver.store.folder import RunFolder
from engines.grant import lies_in
from engines.request import TurnRequest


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
    has_servers_outside: bool = False  # it starts programs of the caller's that are not confined


class Terms:
    """All that decides one sandbox. The request's `confine` must be set, and all paths real."""

    def __init__(
        self,
        request: TurnRequest,
        places: Places,
        folder: RunFolder,
        occupant: Occupant,
        setting: Setting,
        can_mount: bool,
    ) -> None:
        self.request, self.places, self.folder = request, places, folder
        self.occupant, self.setting = occupant, setting
        self.has_launcher = bool(request.confine) and can_mount
        self.is_inside = occupant.has_own_sandbox or occupant.cli_home is None
        # Whether the program is inside, and starts others that need the real home back.
        self.needs_a_way_out = self.has_launcher and self.is_inside and occupant.has_servers_outside
        self.homes = [user_home(occupant.env), user_home(os.environ)]
        self.scratch = new_scratch(confined=bool(request.confine))
        in_sight = [*filter(None, [occupant.cli_home]), *self.scratch.folders]
        self.view = setting.view and setting.view.showing(in_sight)
        self.packages = self._packages_above()
        self.users_folders = self._writable_folders_of_the_user()
        self.private_git = self._repositories_to_copy()
        # These hold copies of the user's files, which may be hidden ones.
        self.own_hidden_folders = [folder.kept, folder.users_files]

    def seen(self, path: Path) -> Path:
        """A real path as the program knows it."""
        return self.view.seen(path) if self.view else path

    def _packages_above(self) -> list[Path]:
        """In one package of a workspace, npm installs into the folder at the workspace's root."""
        if not self.request.confine or self.request.access != "run":
            return []
        above = git_layout.project_folders(self.places.cwd)[:-1]
        return list(filter(is_plain_folder, [folder / "node_modules" for folder in above]))

    def _writable_folders_of_the_user(self) -> list[Path]:
        """A checkout and a job's own folder are the driver's, and hold nothing of the user's."""
        if self.request.access == "read":
            return []
        private = [Path(self.view.folder)] if self.view else []
        private += filter(None, [self.folder.own_work_folder])
        folders = [*self.places.folders, *self.packages]
        return [folder for folder in folders if not lies_in(folder, private)]

    def _repositories_to_copy(self) -> list[PrivateGit]:
        if not self.has_launcher or self.request.access != "run":
            return []
        found = {}
        for folder in self.users_folders:
            git_dirs, root = git_layout.git_dirs_of(folder), git_layout.project_folders(folder)[0]
            if git_dirs and not lies_in(git_dirs[0], self.places.protect):
                found[git_dirs[0]] = PrivateGit(str(root), str(git_dirs[0]), str(git_dirs[-1]))
        return list(found.values())
