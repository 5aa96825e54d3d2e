"""What commands may touch, in terms that no one sandbox owns.

The driver works a `Grant` out once, with real paths. Codex's profile, Claude Code's rules and the
sandbox around a check are all made from it, which is why they hold the same.
"""

from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

Mode = Literal["write", "read", "hide"]


class Hidden(NamedTuple):
    """A path that exists, and may not be read."""

    path: Path
    is_folder: bool
    asked_for: bool = False  # named in the request, and not merely one of the usual


class Grant(Struct, frozen=True, kw_only=True):
    """Whatever it does not name can be read and not written."""

    writable: list[Path] = []
    protected: list[Path] = []  # read-only, even where a writable path lies inside
    records: list[Path] = []  # read-only, but for the writable paths inside
    hidden: list[Hidden] = []
    absent: list[Hidden] = []  # out of commands' sight already, but not of a CLI's own tools
    # The private stand-ins for folders such as the home, each with the place where it really is.
    private: dict[Path, Path] = {}
    network: bool = False
    enter: list[str] = []  # the words that put a command in a network of its own
    withheld: list[str] = []  # the variables that commands do not get
    variables: dict[str, str] = {}  # those that they get in place of the CLI's own

    def mounts(self) -> dict[Path, Mode]:
        """What holds at each path and below it. A folder comes before the paths inside it."""
        hidden = [each.path for each in self.hidden]
        writable = [path for path in self.writable if not lies_in(path, [*self.protected, *hidden])]
        read_only = [path for path in (*self.protected, *self.records) if lies_in(path, writable)]
        modes: dict[Path, Mode] = dict.fromkeys(writable, "write")
        modes |= {path: "read" for path in read_only if not lies_in(path, hidden)}
        modes |= {path: "hide" for path in hidden if not lies_in(path.parent, hidden)}
        # A mount cannot be renamed. Without its parents, a command could move a shut path away.
        for path, mode in list(modes.items()):
            for parent in path.parents if mode != "write" else ():
                if parent not in modes and _mode_at(parent, modes) == "write":
                    modes[parent] = "write"
        for path in self.private:
            modes.setdefault(path, "write")
        return dict(sorted(modes.items()))


def lies_in(path: Path, folders: list[Path]) -> bool:
    """Whether it is one of them, or below one."""
    parts = path.parts
    return any(parts[: len(folder.parts)] == folder.parts for folder in folders)


def _mode_at(path: Path, modes: dict[Path, Mode]) -> Mode:
    return next((modes[above] for above in (path, *path.parents) if above in modes), "read")
