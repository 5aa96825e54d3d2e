"""Git LFS, the one filter that the driver's own git runs.

Its objects are kept in `_driver/work/lfs`. Git LFS finds the user's by itself, beside the git
objects that are borrowed. It never downloads: a file that the user lacks stays a pointer.
"""

import os
import re
from pathlib import Path

from driver.private_files import copy_if_missing
from driver.workspace.git import Git, lines

FILTER = [
    ("filter.lfs.process", "git-lfs filter-process"),
    ("filter.lfs.clean", "git-lfs clean -- %f"),
    ("filter.lfs.smudge", "git-lfs smudge -- %f"),
    ("filter.lfs.required", "true"),
]
_NEW_POINTER = re.compile(rb"(?m)^\++oid sha256:([0-9a-f]{64})$")
_OBJECT = re.compile(r"[0-9a-f]{64}")


def own_settings(storage: Path) -> list[tuple[str, str]]:
    """For the driver's git. The address overrules a `.lfsconfig`, which an agent can write."""
    offline = [("lfs.url", f"file://{os.devnull}"), ("lfs.skipdownloaderrors", "true")]
    return [*FILTER, *offline, ("lfs.storage", str(storage))]


def keep_objects(source: Path, storage: Path) -> None:
    """Copies the objects that an agent's git has stored in `source`."""
    for file in source.glob("objects/*/*/*"):
        if _OBJECT.fullmatch(file.name):
            copy_if_missing(source / path_of(file.name), storage / path_of(file.name))


def deliver_objects(git: Git, commits: list[str], storage: Path, target: Path) -> None:
    """Copies the objects that these commits add, so that the user can check out and push them."""
    options = ("--stdin", "-r", "-p", "-c", "--text", "-G^oid sha256:")
    patches = git.run("diff-tree", *options, stdin=lines(commits))
    for name in map(bytes.decode, _NEW_POINTER.findall(patches)):
        copy_if_missing(storage / path_of(name), target / path_of(name))


def path_of(name: str) -> Path:
    """Where an object lies in a storage folder."""
    return Path("objects", name[:2], name[2:4], name)
