"""How paths in the user's repository and in a private checkout stand for each other."""

from pathlib import Path
from typing import NamedTuple

from driver.workspace.model import Workspace
from driver.workspace.repository import Repository


class Site(NamedTuple):
    """Where a pipeline with a branch works."""

    workspace: Workspace
    source: Repository
    checkout: Path

    def in_checkout(self, path: Path) -> Path:
        """A path outside the repository stays as it is."""
        if path.is_relative_to(self.checkout) or not path.is_relative_to(self.source.root):
            return path
        return self.checkout / path.relative_to(self.source.root)

    def in_source(self, path: Path) -> Path:
        """The way back."""
        if not path.is_relative_to(self.checkout):
            return path
        return self.source.root / path.relative_to(self.checkout)
