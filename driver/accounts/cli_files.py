"""Reading a CLI's own files, and a repository's, on an adapter's behalf."""

import os
from collections.abc import Iterator
from pathlib import Path

from driver.process.view import View
from driver.record.lines import MAX_LINE_BYTES, parse
from driver.shortage import raise_if_short, unless_short
from driver.userfiles import decode_leniently
from engines.fields import Json

_MAX_TEXT_BYTES = 16 * 1024 * 1024
_CLOCK_SLACK_S = 2  # file times come from a coarser clock than ours


class HomeFiles:
    """The driver's side of `engines.contract.SideFiles`, which describes each method."""

    def __init__(self, home: Path | str) -> None:
        self._home = home

    def find(self, pattern: str, changed_since: float = 0, under: Path | None = None) -> list[Path]:
        found = []
        with unless_short(OSError):
            for path in Path(under or self._home).glob(pattern):
                if path.is_file() and path.stat().st_mtime >= changed_since - _CLOCK_SLACK_S:
                    found.append(path)
        return found

    def rows(self, path: Path, *containing: str) -> Iterator[Json]:
        wanted = [text.encode() for text in containing]
        with unless_short(OSError), path.open("rb") as file:
            for line in iter(lambda: file.readline(MAX_LINE_BYTES), b""):
                row = parse(line) if any(text in line for text in wanted) else None
                if row:
                    yield row

    def text(self, path: Path, within: Path | None = None) -> str | None:
        file = os.path.join(self._home, path)
        if path.parts[:1] == ("..",):  # what holds the home, also if that is a link or is missing
            file = os.path.normpath(file)
        try:
            if not os.path.isfile(file):
                return None
            if within and not Path(file).resolve().is_relative_to(within):
                return None
            with open(file, "rb") as opened:
                data = opened.read(_MAX_TEXT_BYTES)
        except (OSError, ValueError) as error:
            raise_if_short(error)
            return None
        return decode_leniently(data).replace("\r\n", "\n")


class FilesInView(HomeFiles):
    """The same for an adapter that knows the project by its path in a view."""

    def __init__(self, home: Path, view: View) -> None:
        super().__init__(home)
        self._view = view

    def find(self, pattern: str, changed_since: float = 0, under: Path | None = None) -> list[Path]:
        found = super().find(pattern, changed_since, under and self._view.real(under))
        return list(map(self._view.seen, found))

    def text(self, path: Path, within: Path | None = None) -> str | None:
        return super().text(self._view.real(path), within and self._view.real(within))
