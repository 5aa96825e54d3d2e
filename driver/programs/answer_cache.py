"""Good answers about this machine's programs, kept on disk so that the next command need not ask.

They are only a shortcut, in the user's state directory, so every error is ignored. An answer is
filed under a hash of all that it depends on, and is not found again once any of that changes.
"""

import hashlib
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from driver.paths import read_if_regular, state_folder
from driver.private_files import write_private

Answer = TypeVar("Answer")
LONGEST_S = 24 * 3600.0


class _Kept(msgspec.Struct):
    answer: object
    since: float  # epoch seconds
    for_s: float


def recall(key: object, kind: type[Answer]) -> Answer | None:
    """The answer that was kept under this key, if it still stands."""
    with suppress(OSError, ValueError):
        kept = msgspec.json.decode(read_if_regular(_file_for(key)), type=_Kept)
        if 0 <= time.time() - kept.since < kept.for_s:  # a clock can be set back
            return msgspec.convert(kept.answer, kind)
    return None


def keep(key: object, answer: object, for_s: float) -> None:
    """The key is made of plain values, whose `repr` is the same in every process."""
    with suppress(OSError):
        write_private(_file_for(key), msgspec.json.encode(_Kept(answer, time.time(), for_s)))
        for file in _folder().iterdir():
            if file.lstat().st_mtime < time.time() - LONGEST_S:
                file.unlink()


def forget_all() -> None:
    """For the commands that report on the machine as it is now."""
    shutil.rmtree(_folder(), ignore_errors=True)


def _file_for(key: object) -> Path:
    return _folder() / hashlib.sha256(ascii(key).encode()).hexdigest()[:32]


def _folder() -> Path:
    return state_folder() / "answers"
