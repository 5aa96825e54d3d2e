"""Trusted files, which a check lays over its throwaway copy of the working folder.

An overlay's source may lie where the agent can write. So a trusted copy is kept in the run folder,
with a note of the source as the agent last left it. A file that differs from that note was changed
by someone else, and only such a change is taken into the trusted copy. No rerun, edit of the stage
or `--fresh` lets the agent's own edits in. Everything here blocks.
"""

import os
import shutil
from pathlib import Path, PurePosixPath

import msgspec
from msgspec import Struct

from driver.private_files import make_private_folder, write_private
from driver.process.leftovers import remove
from driver.shortage import unless_short
from driver.stages.identity import digest
from driver.stages.model import Stage
from driver.store.folder import RunFolder, sha256_of
from driver.workspace.copy import left_out

# The SHA-256 and mode of each file, by its path in the source. A source that is a file has ".".
Listing = dict[str, str]


class _Note(Struct):
    left: Listing | None  # None while an agent is at work, and after a crash


class TrustedFiles:
    """The trusted copy of one overlay's source."""

    def __init__(self, source: Path, store: Path) -> None:
        self._source = source
        self.copy = store / "files"
        self._note = store / "note.json"

    def exists(self) -> bool:
        """Whether a whole copy has been taken."""
        return self._note.exists()

    def take_from(self, other: Path, left: Listing | None = None) -> None:
        """Makes `other` the trusted copy."""
        make_private_folder(self.copy.parent)
        remove(self.copy)
        _copy(other, self.copy)
        self._write_note(left)

    def take_over(self, other: "TrustedFiles") -> None:
        """Goes on from another stage's copy of the same source."""
        self.take_from(other.copy, other._read_note())

    def update(self) -> None:
        """Takes in what has changed since an agent last had the chance to change it."""
        now = _listing(self._source)
        if not self.exists():
            self.take_from(self._source, now)
            return
        left = self._read_note()
        changed = [] if left is None else sorted(_differing(left, now))
        for name in changed:
            remove(self.copy / name)
        for name in now.keys() & changed:
            _make_way(self.copy.parent, PurePosixPath(self.copy.name, name))
            shutil.copy2(self._source / name, self.copy / name)
        self._write_note(now)

    def is_current(self) -> bool:
        """Whether `update` would change nothing."""
        return self.exists() and self._read_note() in (None, _listing(self._source))

    def before_turn(self) -> None:
        """If the driver dies from here on, nothing that has changed is trusted."""
        self._write_note(None)

    def after_turn(self) -> None:
        """Notes the source as the agent, and the code that it wrote, have left it."""
        self._write_note(_listing(self._source))

    def _read_note(self) -> Listing | None:
        with unless_short(OSError, ValueError):
            return msgspec.json.decode(self._note.read_bytes(), type=_Note).left
        return None

    def _write_note(self, left: Listing | None) -> None:
        write_private(self._note, msgspec.json.encode(_Note(left)))


class Overlays:
    """The trusted files of all of one stage's checks."""

    def __init__(self, stage: Stage, folder: RunFolder) -> None:
        self._stage, self._folder = stage, folder
        self._cwd = stage.cwd or Path()
        self.trusted: dict[Path, TrustedFiles] = {}
        for check in stage.check:
            for target, source in check.overlay.items():
                self.trusted.setdefault(source, self._kept_by(stage.label, target, source))

    def update(self, former_labels: list[str]) -> None:
        """Call it before the stage runs. A stage that was renamed keeps its former copies."""
        for check in self._stage.check:
            for target, source in check.overlay.items():
                former = (self._kept_by(label, target, source) for label in former_labels)
                earlier = next((each for each in former if each.exists()), None)
                if earlier and not self.trusted[source].exists():
                    self.trusted[source].take_over(earlier)
        for trusted in self.trusted.values():
            trusted.update()

    def are_current(self) -> bool:
        """Whether `update` would change nothing."""
        return all(trusted.is_current() for trusted in self.trusted.values())

    def copies(self, overlay: dict[str, Path]) -> dict[str, Path]:
        """The trusted copy for each target of one check."""
        return {target: self.trusted[source].copy for target, source in overlay.items()}

    def digests(self, overlay: dict[str, Path]) -> list[str]:
        """A digest of each of those, which changes with its files."""
        return [digest(_listing(copy)) for copy in self.copies(overlay).values()]

    def _kept_by(self, label: str, target: str, source: Path) -> TrustedFiles:
        # By names that stay the same when the project is moved.
        inside = source.is_relative_to(self._cwd)
        key = digest(str(source.relative_to(self._cwd)) if inside else [target, source.name])
        return TrustedFiles(source, self._folder.stage_files(label) / "overlays" / key)


def lay_over(copy: Path, overlays: dict[str, Path]) -> None:
    """Lays each trusted copy over its target in a copy of the working folder."""
    for target, trusted in overlays.items():
        _make_way(copy, PurePosixPath(target))
        _copy(trusted, copy / target)


def _make_way(root: Path, target: PurePosixPath) -> None:
    """Clears the place, and makes its parents real folders: the agent may have put links there."""
    place = root
    for part in target.parts[:-1]:
        place /= part
        if place.is_symlink() or not place.is_dir():
            remove(place)
            place.mkdir()
    remove(root / target)


def _differing(one: Listing, other: Listing) -> set[str]:
    return {name for name in one.keys() | other.keys() if one.get(name) != other.get(name)}


def _listing(source: Path) -> Listing:
    files = [source]
    for parent, folders, names in os.walk(source, followlinks=True):
        skipped = {*left_out(parent, folders + names), "__pycache__", ".pytest_cache"}
        folders[:] = [name for name in folders if name not in skipped]
        files += [Path(parent, name) for name in names if name not in skipped]
    return {
        str(file.relative_to(source)): f"{sha256_of(file)} {os.access(file, os.X_OK)}"
        for file in files
        if os.path.isfile(file)
    }


def _copy(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, target, ignore=left_out)
    else:
        shutil.copy2(source, target)
