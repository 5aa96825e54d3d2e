"""Turning a request's `access` into a `Grant`: the paths that commands may write, and the network.

This much holds with or without `confine`, and alike for a turn's commands and for its checks.
`confined_grant.py` adds what only a confined program is held to.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from driver import config, git_layout
from driver.paths import absolute, existing_folder
from driver.programs.environment import matching, temporary_folders
from driver.sandbox.scratch import Scratch
from driver.secrets import is_secret
from engines.grant import Grant, Hidden
from engines.request import ConfigError, TurnRequest


class Places(Struct, frozen=True, kw_only=True):
    """The real paths that a request names, and those of the driver's own."""

    cwd: Path
    add_dirs: list[Path]
    protect: list[Path]  # the run folder's `_driver/` is the first
    hide: list[Path]
    show: list[Path]
    records: list[Path]  # of a batch or a pipeline, which may lie around `cwd`

    @property
    def folders(self) -> list[Path]:
        """Where the turn works."""
        return [self.cwd, *self.add_dirs]


def places_of(request: TurnRequest, cwd: Path, own: Path, records: Sequence[Path]) -> Places:
    """`own` is the run folder's `_driver/`. Raises ConfigError."""
    return Places(
        cwd=cwd,
        add_dirs=[existing_folder("add_dirs", path, cwd) for path in request.add_dirs],
        protect=[own, *(absolute(path, cwd) for path in request.protect)],
        hide=[absolute(path, cwd) for path in request.hide or ()],
        show=[_existing(path, cwd) for path in request.show],
        records=list(records),
    )


def grant_of(
    request: TurnRequest,
    places: Places,
    env: Mapping[str, str],
    scratch: Scratch,
    caches: list[Path],
) -> Grant:
    """All but what is hidden by name, and the variables that are withheld."""
    writable = [] if request.access == "read" else places.folders
    protected = list(places.protect)
    if request.access == "run":
        writable += caches
        for folder in places.folders:
            git = git_layout.git_paths(folder)
            writable += git.writable
            protected += git.read_only
    if scratch.temp:
        writable.append(scratch.temp)
    elif request.access == "run":
        writable += map(absolute, temporary_folders(env))
    return Grant(
        writable=writable,
        protected=protected,
        records=places.records,
        hidden=[Hidden(scratch.to_hide, is_folder=True)],
        network=request.access == "run",
        variables={"TMPDIR": str(scratch.temp)} if scratch.temp else {},
    )


def _existing(path: Path, cwd: Path) -> Path:
    found = absolute(path, cwd)
    if not os.path.exists(found):
        raise ConfigError(f"show: {found} does not exist")
    return found


def keys_in(env: Mapping[str, str], paying: Mapping[str, str]) -> list[str]:
    """The names under which a command could find an engine's credential.

    `paying` holds the variables that pay for the turn. A copy of one under another name counts.
    """
    usual = [name for account in config.accounts() for name in (*account.keys, *account.tokens)]
    known = {**matching(env, usual), **paying}
    values = {value for name, value in known.items() if value and is_secret(name, value)}
    copies = [name for name, value in env.items() if value in values]
    return list(dict.fromkeys([*usual, *paying, *copies]))
