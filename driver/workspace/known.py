"""What git has said of a run's trees, so that no step of the run asks it again.

Each question here names objects by their ids, so its answer never changes. The objects may be
removed between two runs, however, so nothing is remembered for longer than a run.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from driver.store.folder import RunFolder


class Diff(NamedTuple):
    """A question about the lines of two trees."""

    before: str
    after: str
    rules_in: Path | None  # the folder whose attributes may say that a file is binary


class Known(Struct):
    """Git's answers, by their questions."""

    tree_of_commit: dict[str, str] = {}
    tree_of_index: dict[bytes, str] = {}  # by a digest of the index file
    raw_diffs: dict[tuple[str, str], bytes] = {}
    line_counts: dict[Diff, bytes] = {}
    patches: dict[Diff, Path] = {}


_of_live_runs: dict[Path, Known] = {}


@contextmanager
def remembering(folder: RunFolder) -> Iterator[None]:
    """While it lasts, all that works with this folder's trees shares one set of answers."""
    _of_live_runs[folder.objects] = Known()
    try:
        yield
    finally:
        _of_live_runs.pop(folder.objects, None)


def known_in(folder: RunFolder) -> Known:
    """Those of the run that is going on in this folder, or else none so far."""
    return _of_live_runs.get(folder.objects) or Known()
