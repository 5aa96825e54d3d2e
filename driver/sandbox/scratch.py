"""The folders that exist only while one turn or one confined check runs.

The private folders of all of a user's turns lie in one shared folder, so that a sandbox can hide
them all at once. That folder has a name that others can guess, and a turn that ends removes it if
it is empty. So its owner is checked, and making a folder in it may take several tries.
"""

import os
import stat
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs
from msgspec import Struct

from driver.paths import absolute
from driver.process.leftovers import SHARED_PREFIX, Leftovers, placeholders_among
from engines.grant import Grant
from engines.request import ConfigError

_TRIES = 100


class Scratch(Struct, frozen=True):
    """Naming them makes nothing."""

    private: Path  # for the CLI's own files, which may hold secrets
    temp: Path | None  # what confined commands get as their TMPDIR
    beside: Path | None = None  # where their private home is put together
    own: Path | None = None  # where what they write in that home is stored

    @property
    def folders(self) -> list[Path]:
        """Those that `make` makes."""
        return [folder for folder in (self.private, self.temp, self.beside, self.own) if folder]

    @property
    def to_hide(self) -> Path:
        """The private folder, together with those of the user's other turns."""
        shared = self.private.parent
        return shared if shared.name.startswith(SHARED_PREFIX) else self.private

    def leftovers(
        self, mount_points: list[Path], left_by_the_cli: Sequence[Path] = ()
    ) -> Leftovers:
        """Call it before `make`, as it notes which of these paths are missing."""
        folders = list(map(str, self.folders))
        paths = [*mount_points, *left_by_the_cli]
        return Leftovers(folders, placeholders_among(paths, self.private))

    def make(self, mount_points: list[Path], leftovers: Leftovers) -> None:
        """Makes the folders, and one at each mount point that is missing. Raises ConfigError."""
        try:
            self._make_private()
            leftovers.list_placeholders()
            for folder in filter(None, (self.temp, self.beside)):
                folder.mkdir(0o700)
        except OSError as error:
            raise ConfigError(f"cannot write {error.filename}: {error.strerror}") from None
        for path in mount_points:
            with suppress(OSError):  # it is there, or the sandbox will say what is wrong
                path.mkdir(parents=True)

    def _make_private(self) -> None:
        shared = self.to_hide
        for _ in range(_TRIES if shared != self.private else 0):
            with suppress(FileNotFoundError):
                with suppress(FileExistsError):
                    shared.mkdir(0o700)
                if not _is_ours(shared):
                    raise ConfigError(f"{shared} is another user's; remove it, or set TMPDIR")
                self.private.mkdir(0o700)
                return
        self.private.mkdir(0o700)  # fails if someone else has made it


def new_scratch(*, confined: bool) -> Scratch:
    """Under the driver's own temporary folder."""
    base, name = absolute(tempfile.gettempdir()), os.urandom(6).hex()
    private = base / f"{SHARED_PREFIX}{os.getuid()}" / name
    with suppress(FileNotFoundError):
        if not _is_ours(private.parent):
            private = base / f"turn-driver-{name}"
    if not confined:
        return Scratch(private, None)
    # Downloads can be large, and the temporary folder is often in memory.
    own = absolute(platformdirs.user_cache_path("turn-driver")) / "sandboxes" / name
    temp, beside = base / f"turn-driver-tmp-{name}", private.with_name(f"{private.name}-mounts")
    return Scratch(private, temp, beside, own if _can_be_made(own) else beside / "disk")


def mount_points_of(grant: Grant) -> list[Path]:
    """The read-only paths, where a sandbox needs a placeholder if they are missing."""
    return [path for path, mode in grant.mounts().items() if mode == "read"]


def _can_be_made(folder: Path) -> bool:
    return os.access(next(filter(os.path.exists, folder.parents)), os.W_OK)


def _is_ours(folder: Path) -> bool:
    found = folder.lstat()
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o22
