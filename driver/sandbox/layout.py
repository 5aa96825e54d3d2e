"""The private home and `/tmp` of one sandbox, and the mounts that make them.

Each is put together beside the real one, from an empty folder and the parts that are needed. A
sandbox then shows it in the real one's place. What is written there goes to the sandbox's *own
folder*, which has a subfolder for each private place. The own folders of `setup` are kept, and lie
as layers under those of later sandboxes, which so find what it downloaded.
"""

import hashlib
import os
import time
from enum import Enum, auto
from pathlib import Path

from driver.paths import is_direct
from driver.private_files import write_private
from driver.process.steps import Step
from driver.sandbox.toolchains import without_passwords
from engines.grant import lies_in

_MOST_KEPT_LAYERS = 100


class Way(Enum):
    """How a path is given to a sandbox."""

    EMPTY = auto()  # private, and without the user's files
    LAYER = auto()  # private, and with them
    READ = auto()
    WRITE = auto()


_PRIVATE = (Way.EMPTY, Way.LAYER)


class Layout:
    """Making one, and adding to it, touches no file."""

    def __init__(self, beside: Path, own: Path, kept: Path | None) -> None:
        """The places are put together in `beside`. `kept` holds the own folders of `setup`."""
        self._beside, self.own, self._kept = beside, own, kept
        self._ways: dict[Path, Way] = {}
        self._settings: list[Path] = []

    def add(self, path: Path, way: Way) -> None:
        """A later call for the same path wins."""
        self._ways[path] = way

    def add_settings(self, file: Path) -> None:
        """Gives a copy of it that has no password, if it would otherwise be missing."""
        if self.way_of(file) is Way.EMPTY:
            self._settings.append(file)

    def way_of(self, path: Path) -> Way | None:
        """That of the path, or of the nearest folder above it that has one."""
        return self._ways.get(self._nearest(path) or path)

    def paths(self, *ways: Way) -> list[Path]:
        """Those that were added in one of these ways."""
        return [path for path, way in self._ways.items() if way in ways]

    def places(self) -> dict[Path, Path]:
        """The outermost private folders, each with the place where it is put together."""
        private = sorted(self.paths(*_PRIVATE))
        outermost = [path for path in private if not lies_in(path.parent, private)]
        return {path: self._beside / str(number) for number, path in enumerate(outermost)}

    def on_disk(self, path: Path) -> Path:
        """Where the driver must make a file for the sandbox to find it at this path."""
        nearest = self._nearest(path)
        if nearest is None or self._ways[nearest] not in _PRIVATE:
            return path
        return self.own / _name_for(nearest) / path.relative_to(nearest)

    def make(self) -> None:
        """Raises OSError."""
        self.own.mkdir(0o700, parents=True, exist_ok=True)
        for file in self._settings:
            copy = self.on_disk(file)
            # An earlier check may have written in this folder, and a link could lead anywhere.
            if is_direct(copy.parent):
                write_private(copy, without_passwords(file))

    def first_steps(self) -> list[Step]:
        """Those before a checkout is mounted, which may cover the run folder."""
        folders = {"own": self.own, "kept": self._kept}
        return [Step("bind", self._beside / name, [at]) for name, at in folders.items() if at]

    def steps(self, *, own_part: str = "") -> list[Step]:
        """What puts the places together. With `own_part`, writes go to that subfolder."""
        places, own = self.places(), self._beside / "own" / own_part
        kept = sorted(self._kept.glob("[0-9]*"), reverse=True) if self._kept else []
        ways = dict.fromkeys(self._ways_in(), None) | self._ways
        steps = []
        for path, way in sorted(ways.items()):
            place = next((each for each in places if path.is_relative_to(each)), None)
            if place is None:
                continue
            target, name = places[place] / path.relative_to(place), _name_for(path)
            if way in _PRIVATE:
                below = [each.name for each in kept[:_MOST_KEPT_LAYERS] if (each / name).is_dir()]
                lower = [self._beside / "kept" / each / name for each in below]
                lower += [path] if way is Way.LAYER else []
                steps.append(Step("private-layer", target, [own / "work", own / name, *lower]))
            elif way is Way.READ:
                steps.append(Step("read-only-bind", target, [path]))
            else:
                steps.append(Step("bind", target, [path if way else target]))
        return [*steps, *(Step("unmount", step.target) for step in self.first_steps())]

    def steps_to_enter(self) -> list[Step]:
        """What then shows them in place of the real ones. Codex fails if a mount has two names."""
        steps = [Step("move", path, [place]) for path, place in self.places().items()]
        return sorted(steps, key=lambda step: self._beside.is_relative_to(step.target))

    def _ways_in(self) -> list[Path]:
        """The private folders on the way to the user's own, which become mounts too.

        A mount cannot be renamed. Otherwise one command could put a link in its place, and the
        next command's sandbox would open whatever that leads to.
        """
        parents = {parent for path in self.paths(Way.WRITE) for parent in path.parents}
        return [parent for parent in parents if self.way_of(parent) in _PRIVATE]

    def _nearest(self, path: Path) -> Path | None:
        return next((each for each in (path, *path.parents) if each in self._ways), None)


def keep_own_folder(own: Path, kept: Path) -> None:
    """Lays what a command wrote in its private places under those of later sandboxes."""
    if own.is_dir():
        kept.mkdir(0o700, parents=True, exist_ok=True)
        own.rename(kept / f"{time.time_ns():020}")


def _name_for(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
