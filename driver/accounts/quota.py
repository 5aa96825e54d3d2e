"""The quota that a turn last reported, for `doctor`. Everything here blocks, and never fails.

It is kept for each of a CLI's home folders, since each may be signed in to another account.
"""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from driver.paths import state_folder
from driver.private_files import write_private
from engines.events import Window


class LastQuota(Struct):
    """The windows, and when they were seen."""

    at: float
    windows: list[Window]


def remember_quota(cli_home: str, windows: list[Window]) -> None:
    """Replaces what was last seen."""
    with suppress(OSError):
        write_private(_file_for(cli_home), msgspec.json.encode(LastQuota(time.time(), windows)))


def last_quota(cli_home: str) -> LastQuota | None:
    """None if no turn has reported one."""
    with suppress(OSError, ValueError):
        return msgspec.json.decode(_file_for(cli_home).read_bytes(), type=LastQuota)
    return None


def _file_for(cli_home: str) -> Path:
    return state_folder() / "quota" / hashlib.sha256(os.fsencode(cli_home)).hexdigest()[:16]
