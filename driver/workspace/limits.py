"""Which files a snapshot does not read: very large ones, and floods of new ones.

Reading those would take minutes and fill the run folder. So a snapshot keeps only a *stamp* of
each, made of its size, time and mode, which is enough to show that it changed.
"""

import hashlib
import os
import stat
from collections import Counter

MAX_FILE_BYTES = 32 * 1024**2
MAX_TOTAL_BYTES = 512 * 1024**2  # of what one snapshot reads
MAX_NEW_FILES = 5000  # in one folder and those below it

GONE = ""  # the stamp of a file that is not there


def look_at(root: bytes, path: bytes) -> os.stat_result | None:
    """None if nothing is there."""
    try:
        return os.lstat(os.path.join(root, path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def stamp_of(found: os.stat_result | None) -> str:
    """Changes when the file does."""
    return f"{found.st_size} {found.st_mtime_ns} {found.st_mode}" if found else GONE


def stamp_of_folder(folder: bytes) -> str:
    """The same for a repository inside this one, in which the driver runs no git."""
    digest = hashlib.sha256()
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if name != b".git")
        for name in sorted(files):
            digest.update(parent[len(folder) :] + name + stamp_of(look_at(parent, name)).encode())
    return digest.hexdigest()


def is_storable(found: os.stat_result) -> bool:
    """Whether git can hold it. It has no place for a pipe or a socket."""
    return stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)


def in_crowded_folders(new: list[bytes]) -> set[bytes]:
    """Those of the new files that lie in the deepest folders which hold too many of them."""
    if len(new) <= MAX_NEW_FILES:
        return set()
    counts = Counter(os.path.dirname(path) for path in new)
    folders = {above for folder in counts for above in _up_from(folder)}
    crowded = set()
    for folder in sorted(folders, key=len, reverse=True):
        if counts[folder] > MAX_NEW_FILES:
            crowded.add(folder)
        elif folder:
            counts[os.path.dirname(folder)] += counts[folder]
    left_out = {folder for folder in folders if crowded.intersection(_up_from(folder))}
    return {path for path in new if os.path.dirname(path) in left_out}


def too_large(sizes: dict[bytes, int]) -> set[bytes]:
    """The files that are too large alone, and then the largest until the rest fit."""
    left_out = set()
    total = 0
    for path, size in sorted(sizes.items(), key=lambda item: item[1]):
        total += size
        if size > MAX_FILE_BYTES or total > MAX_TOTAL_BYTES:
            left_out.add(path)
    return left_out


def _up_from(folder: bytes) -> list[bytes]:
    parts = folder.split(b"/") if folder else []
    return [b"/".join(parts[:length]) for length in range(len(parts) + 1)]
