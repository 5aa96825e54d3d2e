"""What changed in the files: the record that callers get, and the form in which rows hold it."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from driver.record.base import Record

Status = Literal["added", "modified", "deleted"]


class FileChange(Record):
    """How one file changed."""

    path: str
    """Relative to the repository's root, or to `cwd` outside git."""
    status: Status
    """`added`, `modified` or `deleted`. A rename is a deletion and an addition."""
    added: int | None
    """How many lines were added. `null` for a binary file, and for one that was not read."""
    removed: int | None
    """How many lines were removed, likewise."""


class Changes(Record):
    """What changed in the files, found by looking at them and not at the agent's tool calls."""

    files: list[FileChange]
    """Each file that changed, in the order of their paths. It is empty if none did."""
    added: int
    """How many lines were added in all."""
    removed: int
    """How many lines were removed in all."""
    truncated: bool
    """Whether something changed that is past the limits, and so is not in the patch."""
    patch: Path
    """A file under `_driver/` that `git apply` takes in the repository's root."""

    def fields(self) -> "ChangesFields":
        """As a row holds it, but with the patch's whole path."""
        return msgspec.convert(self.model_dump(mode="json"), ChangesFields)


class FileFields(Struct, frozen=True):
    """A `FileChange` in a row."""

    path: str
    status: Status
    added: int | None = None
    removed: int | None = None


class ChangesFields(Struct, frozen=True):
    """`Changes` in a row. The patch's path is relative, so that the folder can be moved."""

    files: list[FileFields]
    added: int
    removed: int
    truncated: bool
    patch: str

    def record(self, run_dir: Path) -> Changes:
        """As callers get it."""
        fields = msgspec.to_builtins(self) | {"patch": run_dir / self.patch}
        return Changes.model_validate(fields)


class Span(Struct, frozen=True):
    """A change, as the git trees before and after it."""

    before: str
    after: str
    unsaved: dict[str, Status] = {}  # files that changed too, and are not in `after`
