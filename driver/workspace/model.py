"""Where a pipeline works, as a user writes it."""

import warnings
from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from engines.inputs import Argument, Coerced, FileName, Input, Name, PathLike, default

# `copy` is the key that users write, and pydantic's own method of that name is deprecated.
warnings.filterwarnings("ignore", 'Field name "copy" in "Workspace" shadows')


class Workspace(Input):
    """Where a pipeline works: in place, or in a private checkout that ends as a branch."""

    branch: Name | None = None
    """Work in a private checkout, and deliver this branch if the pipeline passes."""
    base: Name | None = None
    """The commit that the branch starts from. By default it is `HEAD`."""
    setup: list[Annotated[list[Argument], Field(min_length=1)]] = default([])
    """Commands that install what the project needs in a checkout. They run before the first turn
    and before checks, with the network."""
    copy: Coerced[list[FileName], Sequence[PathLike]] = default([])  # type: ignore[assignment]
    """Untracked files or folders that a checkout needs and is not shown, such as secrets and build
    output. They are paths or patterns from the repository's root, and are never committed."""
    subject: Name | None = None
    """The first line of each commit. By default it says what changed."""
    signoff: bool = False
    """Whether each commit gets a `Signed-off-by` trailer."""
    sign: bool | None = None
    """Whether the commits are signed. By default they are if the user's git would sign them."""
    mount: bool = True
    """Whether checkouts and copies stand at the project's own path, where that can be done."""
    reset: bool | None = None
    """Whether a fresh attempt, a new rung and a redone stage start from the stage's first tree. By
    default they do with a branch, and do not in place."""

    @field_validator("copy")
    @classmethod
    def _inside_the_repository(cls, paths: list[FileName]) -> list[FileName]:
        for path in paths:
            if path.is_absolute() or not path.parts or {"..", ".git"}.intersection(path.parts):
                raise ValueError(f"{str(path)!r} must be a path inside the repository's files")
        return paths

    @model_validator(mode="after")
    def _needs_a_branch(self) -> Self:
        for key in ("base", "subject", "signoff", "sign"):
            if getattr(self, key) and not self.branch:
                raise ValueError(f"`{key}` goes with `branch`")
        return self

    @property
    def surroundings(self) -> dict[str, object]:
        """The keys that decide what a check is given, where they are not as by default."""
        return self.model_dump(include={"setup", "copy", "mount"}, exclude_defaults=True)

    @property
    def resets(self) -> bool:
        """`reset`, or its default."""
        return bool(self.branch) if self.reset is None else self.reset
