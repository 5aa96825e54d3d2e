"""What `publish` did with a branch: one row for each time that this changed.

The rows are kept apart from a run's record, which is replaced when the run is taken up again. A
branch's name may be used again for other work, so a row also names the commit that the work began
from. The forge has the last word on what exists: a row that a crash has lost is only found again.
"""

from contextlib import suppress

import msgspec
from msgspec import Struct

from driver.private_files import make_private_folder
from driver.shortage import unless_short
from driver.store import journal
from driver.store.folder import RunFolder


class PublishedRow(Struct, tag_field="type", tag="published", kw_only=True):
    """How a branch stands on its remote."""

    format: int = 1
    at: float = 0.0
    branch: str = ""
    base_commit: str | None = None
    remote: str | None = None
    commit: str | None = None  # the last that is known to have arrived there
    pull_request: str | None = None
    error: str | None = None  # why the last try failed


def last_published(folder: RunFolder, branch: str | None, base_commit: str | None) -> PublishedRow:
    """An empty row if this work was never published. It blocks."""
    lines: list[bytes] = []
    with unless_short(OSError):
        lines = folder.published(branch).read_bytes().splitlines() if branch else []
    for line in reversed(lines):
        with suppress(ValueError):
            row = msgspec.json.decode(line, type=PublishedRow)
            if row.base_commit == base_commit:
                return row
    return PublishedRow()


def append_published(folder: RunFolder, row: PublishedRow) -> None:
    """Raises OSError. It blocks."""
    file = folder.published(row.branch)
    make_private_folder(file.parent)
    journal.append(file, row)
