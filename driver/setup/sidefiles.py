"""Reading a CLI's own files on its adapter's behalf."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from driver.record.lines import MAX_LINE_BYTES, parse
from engines.fields import Json


class HomeFiles:
    def __init__(self, home: Path | str) -> None:
        self._home = Path(home)

    def find(self, pattern: str, changed_since: float = 0) -> list[Path]:
        found = []
        with suppress(OSError):
            for path in self._home.glob(pattern):
                # File times come from a coarser clock than ours.
                if path.is_file() and path.stat().st_mtime >= changed_since - 2:
                    found.append(path)
        return found

    def rows(self, path: Path, *containing: str) -> Iterator[Json]:
        wanted = [text.encode() for text in containing]
        with suppress(OSError), path.open("rb") as file:
            while line := file.readline(MAX_LINE_BYTES):
                if any(text in line for text in wanted) and (row := parse(line)):
                    yield row
