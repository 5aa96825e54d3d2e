"""Git LFS, the one filter that the driver's own git runs.

Its objects are kept in `_driver/work/lfs`. Git LFS finds the user's by itself, beside the git
objects that are borrowed. It never downloads: a file that the user lacks stays a pointer.
"""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from driver.private_files import make_private_folder
from driver.workspace.git import Git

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
    names = [file.name for file in source.glob("objects/*/*/*")]
    _copy_objects(filter(_OBJECT.fullmatch, names), source, storage)


def deliver_objects(git: Git, commits: list[str], storage: Path, target: Path) -> None:
    """Copies the objects that these commits add, so that the user can check out and push them."""
    options = ("--stdin", "-r", "-p", "-c", "--text", "-G^oid sha256:")
    patches = git.run("diff-tree", *options, stdin="".join(f"{c}\n" for c in commits).encode())
    _copy_objects(map(bytes.decode, _NEW_POINTER.findall(patches)), storage, target)


def _copy_objects(names: Iterable[str], source: Path, target: Path) -> None:
    for name in names:
        path = Path("objects", name[:2], name[2:4], name)
        if (source / path).is_file() and not (target / path).exists():
            make_private_folder((target / path).parent)
            partial = (target / path).with_name(f"tmp_{os.urandom(4).hex()}")
            shutil.copyfile(source / path, partial)
            partial.replace(target / path)
