"""A stored patch as the page shows it: file by file, with the tests first, and within bounds.

A patch is read twice. The first pass finds each file in it and takes a digest of its edit. That is
of every stored byte, so a difference counts even where the page cuts or masks it. The second pass
reads only the lines that the page has room for.
"""

import hashlib
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

from driver.checks.tests.paths import TestPaths
from driver.record.changes import ChangesFields, FileFields
from driver.secrets import Fingerprint, mask_found, masked_start
from driver.views import text
from driver.views.report.lines import Line, coloured
from driver.views.report.room import between, fair_share
from driver.workspace.trees import shown

Place = tuple[str | None, ...]  # a path's parts, with None for one that is the job's id
Role = Literal["edited test", "test", "code"]
_ROLES_IN_ORDER: tuple[Role, ...] = ("edited test", "test", "code")
_USUAL_TESTS = TestPaths(())
_LINE_CHARS = 2000
_LINE_MARKUP = 30  # a line takes about this much room beside its text
_ROOM_OF_A_FILE = (300, 300_000)
_FILES_OF_A_CHANGE = (5, 1000)
_FILES_IN_ALL = 10_000
_MODE = re.compile(rb"(old|new) mode |new file mode (?!100644)")


class Section(Struct):
    """Where one file is in a patch."""

    start: int
    lines: int = 0
    size: int = 0  # the room that it takes on the page
    digest: str = ""  # of its added and removed lines, without their numbers and surroundings


class File(Struct):
    """One file of a change."""

    path: str  # masked
    place: Place
    fields: FileFields
    role: Role
    section: Section | None  # None if it is not in the patch

    @property
    def edit(self) -> tuple[object, ...]:
        """Equal for two files that were changed alike."""
        return self.place, self.role, self.section and self.section.digest


class Diff(NamedTuple):
    """What the page shows of one file."""

    lines: list[Line]
    left_out: int


class Change(Struct):
    """What a job, a stage or an attempt changed."""

    fields: ChangesFields
    patch: Path
    files: list[File]
    known: list[Fingerprint]
    command: str  # that prints all of it
    usual: "Change | None" = None  # what most jobs changed, if this is something else
    room: int = _ROOM_OF_A_FILE[1]  # for each file
    most_files: int = _FILES_OF_A_CHANGE[1]

    @property
    def likeness(self) -> object:
        """Equal for like changes. One that cannot be read whole is like no other."""
        if any(file.section is None for file in self.files):
            return self.patch
        return frozenset(file.edit for file in self.files)

    def unlike(self, other: "Change") -> list[str]:
        """The files that only one of the two changed, or that they changed in different ways."""
        theirs = {file.edit for file in other.files}
        places = {file.place for file in self.files}
        own = [file.path for file in self.files if file.edit not in theirs or not file.section]
        return own + [file.path for file in other.files if file.place not in places]

    def diff_of(self, file: File) -> Diff:
        """The start of the file's diff. The lines that the usual change lacks are marked."""
        stored, left_out = self._read(file)
        lines = coloured(stored)
        usual = self.usual.lines_at(file.place) if self.usual else None
        for line in lines:
            if usual and line.kind in ("added", "removed"):
                line.is_unusual = line.text not in usual
        return Diff(lines, left_out)

    def lines_at(self, place: Place) -> set[str]:
        """Those of one file's diff. It is empty if the page has no room for all of them."""
        file = next((each for each in self.files if each.place == place), None)
        stored, left_out = self._read(file) if file else ([], 0)
        return set() if left_out else set(stored)

    def _read(self, file: File) -> tuple[list[str], int]:
        """The file's lines that there is room for, masked, and how many more it has."""
        if file.section is None:
            return [], 0
        lines: list[str] = []
        room, is_in_a_hunk = self.room, False
        with self.patch.open("rb") as patch:
            patch.seek(file.section.start)
            for done, line in enumerate(islice(patch, file.section.lines)):
                if room < 0:
                    return lines, file.section.lines - done
                if line.startswith(b"GIT binary patch"):
                    break
                is_in_a_hunk = _is_in_a_hunk(line, is_in_a_hunk)
                if is_in_a_hunk or _MODE.match(line):
                    lines.append(_readable(line, self.known))
                    room -= _size_of(line)
        return lines, 0


def read_change(
    fields: ChangesFields,
    run_dir: Path,
    *,
    job: str | None,
    edited: list[str],
    known: list[Fingerprint],
    command: str,
) -> Change:
    """`edited` are the files in which the checks found that old tests were changed."""
    patch = run_dir / fields.patch
    try:
        with patch.open("rb") as opened:
            sections = _sections_in(opened)
    except OSError:
        sections = {}
    files = []
    for each in fields.files:
        place = tuple(None if part == job else part for part in each.path.split("/"))
        path = mask_found(each.path, known)
        files.append(File(path, place, each, _role_of(path, edited), sections.get(each.path)))
    files.sort(key=lambda file: _ROLES_IN_ORDER.index(file.role))
    return Change(fields, patch, files, known, command)


def share_out(changes: list[Change], total: int) -> None:
    """Bounds these changes, so that together they take about so many characters of the page."""
    counts = [len(change.files) for change in changes]
    most_files = between(*_FILES_OF_A_CHANGE, fair_share(counts, _FILES_IN_ALL))
    files = [file for change in changes for file in change.files[:most_files]]
    sizes = [file.section.size for file in files if file.section]
    room = between(*_ROOM_OF_A_FILE, fair_share(sizes, total))
    for change in changes:
        change.room, change.most_files = room, most_files


def _role_of(path: str, edited: list[str]) -> Role:
    if path in edited:
        return "edited test"
    return "test" if _USUAL_TESTS.holds_tests(path) else "code"


def _sections_in(patch: Iterable[bytes]) -> dict[str, Section]:
    """By path. A file that became a link has two parts in a row, which count as one section."""
    sections: dict[str, Section] = {}
    digests: dict[str, hashlib._Hash] = {}
    section, digest = Section(0), hashlib.sha256()
    offset, is_in_a_hunk, is_an_edit = 0, False, False
    for line in patch:
        if line.startswith(b"diff --git "):
            path = _path_in(line)
            section = sections.setdefault(path, Section(offset))
            digest = digests.setdefault(path, hashlib.sha256())
        is_in_a_hunk = _is_in_a_hunk(line, is_in_a_hunk)
        if not is_in_a_hunk:  # A mode and a binary file's bytes count, but names and ids do not.
            is_an_edit = not line.startswith((b"diff --git ", b"index ", b"--- ", b"+++ "))
        elif not line.startswith(b"\\"):  # "No newline at end of file" goes with the line before.
            is_an_edit = line.startswith((b"+", b"-"))
        if is_an_edit:
            digest.update(line)
        section.lines += 1
        section.size += _size_of(line) if is_in_a_hunk else 0
        offset += len(line)
    for path, section in sections.items():
        section.digest = digests[path].hexdigest()
    return sections


def _is_in_a_hunk(line: bytes, previous_was: bool) -> bool:
    return line.startswith(b"@@ ") or (previous_was and not line.startswith(b"diff --git "))


def _size_of(line: bytes) -> int:
    return min(len(line), _LINE_CHARS) + _LINE_MARKUP


def _path_in(header: bytes) -> str:
    """Our patches have no renames, so the line names one path twice, in C's quotes if it is odd."""
    both = header.removeprefix(b"diff --git ").removesuffix(b"\n")
    path = both[: len(both) // 2]
    if path.startswith(b'"'):
        path = path[1:-1].decode("unicode_escape").encode("latin-1")
    return shown(path.removeprefix(b"a/"))


def _readable(stored: bytes, known: list[Fingerprint]) -> str:
    """A changed line's carriage return is shown, or a change of line endings would look empty."""
    whole = stored.decode(errors="replace").removesuffix("\n")
    if not whole.startswith(("+", "-")):
        whole = whole.removesuffix("\r")
    line = masked_start(whole, known, _LINE_CHARS + 1)
    if len(line) > _LINE_CHARS:
        line = f"{line[:_LINE_CHARS]} [… cut: the line has {len(whole):,} characters]"
    return text.clean(line)
