"""All that a stage's work would add to a repository, and searching that for what must not be there.

A branch carries its whole history. So a file that one commit adds and the next one removes is an
addition too, and so is the message of each commit.
"""

import mmap
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from driver.workspace import lfs
from driver.workspace.blobs import read_each
from driver.workspace.snapshot import filtered
from driver.workspace.trees import SUBMODULE, Edit, Entry, Trees

_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\noid sha256:([0-9a-f]{64})\n")


class NewFile(NamedTuple):
    """One version of a file."""

    path: bytes
    entry: Entry
    is_committed: bool  # by the agent, so that to change the file again is not enough


class Additions(NamedTuple):
    """What is new, and what it is new to."""

    files: list[NewFile]
    commits: list[str]  # the agent's own
    bases: list[str]  # the trees and the user's commits that the work builds on


class Sighting(NamedTuple):
    """Where a text was found."""

    text: bytes
    path: bytes | None  # None for the message of a commit
    is_committed: bool


def additions_of(trees: Trees, base: str, commits: list[str], edits: list[Edit]) -> Additions:
    """`edits` are those that the agent has not committed."""
    files = [NewFile(edit.path, edit.after, False) for edit in edits if edit.after]
    bases = [base]
    for commit in commits:
        parents = trees.git.text("rev-parse", f"{commit}^@").split()
        bases += [parent for parent in parents if parent not in commits]
        # A merge adds only what none of its parents has.
        sides = [_written(trees, parent, commit) for parent in parents]
        written = set.intersection(*sides) if sides else set(trees.entries(commit).items())
        files += [NewFile(path, entry, True) for path, entry in sorted(written)]
    files = [file for file in files if file.entry.mode != SUBMODULE]
    return Additions(files, commits, list(dict.fromkeys(bases)))


def sightings(trees: Trees, additions: Additions, texts: Sequence[str]) -> list[Sighting]:
    """Where the additions hold one of these texts, unless one of their bases holds it too."""
    if not texts:
        return []
    wanted = [os.fsencode(text) for text in texts]
    found = []
    blobs = read_each(trees, [file.entry.blob.decode() for file in additions.files])
    for file, blob in zip(additions.files, blobs, strict=True):
        held = [text for text in wanted if text in blob or text in file.path]
        held += _in_lfs_object(trees, blob, wanted)
        found += [Sighting(text, file.path, file.is_committed) for text in held]
    for commit in read_each(trees, additions.commits):
        found += [Sighting(text, None, True) for text in wanted if text in commit]
    old = {text for text in {each.text for each in found} if _holds(trees, additions.bases, text)}
    return [each for each in found if each.text not in old]


def needing_a_filter(trees: Trees, files: list[NewFile], rules_from: list[str]) -> list[NewFile]:
    """Those that the user's git would filter and the driver's does not, as git-crypt's are.

    The attributes of each of these trees count, since an agent can take a line out of them.
    """
    filters, paths = trees.repository.filters, sorted({file.path for file in files})
    if not filters or not paths:
        return []
    found: set[bytes] = set()
    for tree in rules_from:
        found |= filtered(trees.git_with(tree), paths, filters, "--cached")
    return [file for file in files if file.path in found]


def _written(trees: Trees, before: str, after: str) -> set[tuple[bytes, Entry]]:
    return {(edit.path, edit.after) for edit in trees.edits(before, after) if edit.after}


def _in_lfs_object(trees: Trees, blob: bytes, wanted: list[bytes]) -> list[bytes]:
    """Git holds only a pointer to such a file, and the file is delivered beside it."""
    pointer = _LFS_POINTER.match(blob)
    if pointer:
        stored = trees.folder.lfs_objects / lfs.path_of(pointer[1].decode())
        with (
            suppress(FileNotFoundError, ValueError),  # it is the user's own, or is empty
            stored.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            return [text for text in wanted if data.find(text) >= 0]
    return []


def _holds(trees: Trees, bases: list[str], text: bytes) -> bool:
    # It goes by stdin, since every user of the machine can read a command line.
    asked = ("--fixed-strings", "--files-with-matches", "-f", "-", *bases, "--")
    return bool(trees.git.run("grep", *asked, stdin=text + b"\n", may_say_no=True))
