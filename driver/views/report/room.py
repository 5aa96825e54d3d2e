"""Keeping the page small enough to open: fair shares, and excerpts that say what they leave out.

Always mask a text before it is cut, since half a secret is not recognised.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from driver.secrets import Fingerprint, mask_found

_LEFT_OUT = "\n[… {:,} {} are left out of this page …]\n"


def between(least: int, most: int, value: int) -> int:
    """The value, or the nearer of the two limits."""
    return max(least, min(most, value))


def fair_share(sizes: Iterable[int], total: int) -> int:
    """The most that any one may have, so that all fit in the total and the small ones are whole."""
    ascending = sorted(sizes)
    left = total
    for done, size in enumerate(ascending):
        share = left // (len(ascending) - done)
        if size > share:
            return share
        left -= size
    return total


def excerpt(masked: str, room: int) -> str:
    """The whole text, or its start and its end."""
    if len(masked) <= room:
        return masked
    half = room // 2
    return masked[:half] + _LEFT_OUT.format(len(masked) - 2 * half, "characters") + masked[-half:]


def excerpt_of_file(file: Path, room: int, known: list[Fingerprint]) -> str:
    """The same for a file of any size, masked. It is empty if the file is gone."""
    if not os.path.isfile(file):
        return ""
    # A secret may lie across a cut, so this much more is read there and then dropped.
    margin = 1 + max((fingerprint.length for fingerprint in known), default=0)
    part = room // 2 + margin
    try:
        with file.open("rb") as opened:
            size = os.fstat(opened.fileno()).st_size
            if size <= 2 * part:
                return _masked(opened.read(size), known)
            start = _masked(opened.read(part), known)
            opened.seek(size - part)
            end = _masked(opened.read(part), known)
    except OSError as error:
        return f"[{file.name} cannot be read: {error.strerror}]"
    return start[:-margin] + _LEFT_OUT.format(size - 2 * (room // 2), "bytes") + end[margin:]


def _masked(data: bytes, known: list[Fingerprint]) -> str:
    return str(mask_found(data.decode(errors="replace"), known))
