"""What a pipeline's last run changed as a whole, and which commits it has put on which branches."""

from pathlib import Path

import msgspec
from msgspec import Struct

from driver.private_files import write_private
from driver.record.changes import ChangesFields
from driver.shortage import unless_short


class Delivery(Struct, kw_only=True):
    """One pipeline's file under `_driver/work/runs`."""

    format: int = 1
    changes: ChangesFields | None = None
    branch: str | None = None  # that the last run delivered
    # A commit is listed before its branch is moved, so that a rerun knows the branch as its own.
    commits: dict[str, list[str]] = {}
    base: str | None = None  # the name of the commit that the last run started from
    base_commit: str | None = None
    finished: dict[str, str] = {}  # the commit that stands for each one that was signed or reworded
    terms: list[str] = []  # on which those were made
    unchanged: str | None = None  # the last run's commit, if it changed nothing and made no branch


def read_delivery(file: Path) -> Delivery:
    """An empty one if the file is missing or damaged."""
    with unless_short(OSError, ValueError):
        return msgspec.json.decode(file.read_bytes(), type=Delivery)
    return Delivery()


def write_delivery(file: Path, delivery: Delivery) -> None:
    """Replaces the file, unless it says the same."""
    if delivery != read_delivery(file):
        write_private(file, msgspec.json.encode(delivery))
