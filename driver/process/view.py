"""How a program sees a private checkout or a copy: standing at the user's own path.

A project's tools hold that path in many places, such as an editable install or a build cache. With
the checkout mounted there, each of them leads to the checkout. The driver itself never enters the
mounts, and goes on using the checkout's real path. So paths are translated when a program starts.

Where nothing can be mounted, a view only turns the program's search paths towards the checkout.
"""

import os
import re
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from driver.process.child import Child
from driver.process.leftovers import remove
from driver.process.steps import Step, after_steps
from engines.grant import Grant, Hidden, lies_in

# These daemons run outside the mounts, so a container would be given the user's own folder.
CONTAINER_SOCKETS = (
    *("/run/docker.sock", "/run/podman/podman.sock"),
    *("/run/user/{uid}/docker.sock", "/run/user/{uid}/podman/podman.sock"),
)
_SEARCH_PATH = re.compile(r".*PATH|VIRTUAL_ENV|CONDA_PREFIX|UV_PROJECT_ENVIRONMENT")


class Mount(NamedTuple):
    """What is shown at one path inside the folder.

    A layer shows its sources, the first on top, and keeps what is written in the folder itself.
    """

    kind: Literal["layer", "read-only-layer", "bind", "read-only-bind"]
    path: str  # relative to the folder
    sources: Sequence[str]


class View(Struct, frozen=True):
    """`folder` as it stands at `at`. The paths are text, so that a record can hold it."""

    folder: str
    at: str
    work: str = ""  # for the layers' own use, on the same disk as the folder
    mounts: Sequence[Mount] = ()
    is_mounted: bool = True

    def seen(self, path: Path) -> Path:
        """The name by which the program knows a path."""
        if self.is_mounted and path.is_relative_to(self.folder):
            return self.at / path.relative_to(self.folder)
        return path

    def real(self, path: Path) -> Path:
        """The name by which the driver knows a path that the program names."""
        if self.is_mounted and self._is_covered(path) and not self._in_a_bind(path):
            return self.folder / path.relative_to(self.at)
        return path

    def sources_of(self, path: Path) -> list[Path]:
        """The real places that together make up what the program finds at this path."""
        real = self.real(path)
        found = [real]
        for mount in self.mounts:
            if real.is_relative_to(Path(self.folder, mount.path)):
                inside = real.relative_to(Path(self.folder, mount.path))
                found += [source / inside for source in mount.sources]
        return found

    def all_seen(self, paths: Iterable[Path]) -> list[Path]:
        """As `seen`, less the paths in the user's folder that the mount takes out of sight."""
        return list(dict.fromkeys(self.seen(path) for path in paths if self._is_in_sight(path)))

    def grant(self, grant: Grant) -> Grant:
        """The same grant, for a sandbox that starts inside the view."""
        return replace(
            grant,
            writable=self.all_seen(grant.writable),
            protected=self.all_seen(grant.protected),
            records=self.all_seen(grant.records),
            hidden=self._hidden_as_seen(grant.hidden),
            absent=self._hidden_as_seen(grant.absent),
        )

    def text(self, text: str) -> str:
        """With each mention of the folder as the program knows it."""
        return moved(text, self.folder, self.at) if self.is_mounted else text

    def word(self, word: str) -> str:
        """An argument, in which both of the folder's names stand for the checkout."""
        return self.text(word) if self.is_mounted else moved(word, self.at, self.folder)

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """The variables for the program."""
        return {
            name: self.word(value) if _SEARCH_PATH.fullmatch(name) else self.text(value)
            for name, value in env.items()
        }

    def showing(self, folders: Iterable[Path]) -> "View":
        """The same, with those of these real folders that lie in the user's still in sight."""
        binds = [
            Mount("bind", str(folder.relative_to(self.at)), [str(folder)])
            for folder in dict.fromkeys(folders)
            if self._is_covered(folder) and folder != Path(self.at)
        ]
        return replace(self, mounts=[*self.mounts, *binds])

    def shared(self) -> "View":
        """For a program that runs beside another. Only one at a time may write a layer."""
        mounts = [
            mount._replace(kind="read-only-layer") if mount.kind == "layer" else mount
            for mount in self.mounts
        ]
        return replace(self, mounts=mounts)

    def steps(self) -> list[Step]:
        """What makes this view. None where it is not mounted."""
        if not self.is_mounted:
            return []
        steps = []
        for kind, path, sources in self.mounts:
            target = os.path.join(self.folder, path)
            own = {"layer": [self.work, target], "read-only-layer": [target]}.get(kind, [])
            steps.append(Step(kind, target, [*own, *sources]))
        steps += [Step("shut", socket.format(uid=os.getuid())) for socket in CONTAINER_SOCKETS]
        return [*steps, Step("bind", self.at, [self.folder])]

    def _hidden_as_seen(self, hidden: list[Hidden]) -> list[Hidden]:
        in_sight = [each for each in hidden if self._is_in_sight(each.path)]
        return list(dict.fromkeys(each._replace(path=self.seen(each.path)) for each in in_sight))

    def _is_covered(self, path: Path) -> bool:
        return path.is_relative_to(self.at) and not path.is_relative_to(self.folder)

    def _in_a_bind(self, path: Path) -> bool:
        return lies_in(path, [Path(self.at, m.path) for m in self.mounts if m.kind == "bind"])

    def _is_in_sight(self, path: Path) -> bool:
        if not self.is_mounted or not self._is_covered(path):
            return True
        return lies_in(path, [Path(self.at, mount.path) for mount in self.mounts])


def moved(text: str, old: str, new: str) -> str:
    """The text with each mention of the folder `old`, and of no longer name, turned into `new`."""
    if old == "/":
        return text
    # One folder may lie in the other, so the longer name is looked for first.
    names = "|".join(map(re.escape, sorted((old, new), key=len, reverse=True)))
    return re.sub(rf"(?<![\w.-])(?:{names})(?![\w-]|\.\w)", lambda _: new, text)


def why_no_mounts(beside: Path | None = None, layers: Sequence[Mount] = ()) -> str | None:
    """Tries a view with these layers, in a folder made in `beside`. None if it works. It blocks."""
    if sys.platform != "linux":
        return "only Linux has mount namespaces"
    scratch = Path(os.path.realpath(tempfile.mkdtemp(prefix="turn-driver-mount-", dir=beside)))
    try:
        folder = scratch / "folder"
        folder.mkdir()
        view = View(str(folder), str(folder), str(scratch / "work"), layers)
        argv = after_steps(view.steps(), folder, ["/bin/sh", "-c", ":"])
        with Child(argv, needs_code=True, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT) as process:
            said = process.communicate()[0].decode(errors="replace").strip()
        return None if process.exit_code == 0 else said or "a trial mount failed"
    finally:
        remove(scratch)
