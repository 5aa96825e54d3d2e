"""Where a pipeline works, as a user writes it."""

import warnings
from collections.abc import Sequence
from typing import Self

from pydantic import field_validator, model_validator

from engines.inputs import Coerced, FileName, Input, Name, PathLike, default

# `copy` is the key that users write, and pydantic's own method of that name is deprecated.
warnings.filterwarnings("ignore", 'Field name "copy" in "Workspace" shadows')


class Workspace(Input):
    """Where a pipeline works: in place, or in a private checkout that ends as a branch."""

    branch: Name | None = None
    """Work in a private checkout, and deliver this branch if the pipeline passes."""
    base: Name | None = None
    """The commit that the branch starts from. By default it is `HEAD`."""
    copy: Coerced[list[FileName], Sequence[PathLike]] = default([])  # type: ignore[assignment]
    """Untracked files or folders that the checkout needs, relative to the repository's root. They
    are never committed."""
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
        if (self.base or self.copy) and not self.branch:
            raise ValueError("`base` and `copy` go with `branch`")
        return self

    @property
    def resets(self) -> bool:
        """`reset`, or its default."""
        return bool(self.branch) if self.reset is None else self.reset
