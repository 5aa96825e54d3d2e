"""Writing a `.git` of its own for a checkout or a copy.

It starts with copies of the user's refs, so nothing that is done in it can move theirs. It holds
none of their objects, and reads those through git's list of alternates. A mounted checkout covers
the user's own `.git`, so that list also names a folder at which a mount shows the objects again.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from driver.process.leftovers import remove
from driver.process.view import Mount
from driver.workspace import lfs
from driver.workspace.git import quoted
from driver.workspace.refs import Refs
from driver.workspace.repository import Repository

_BORROWED = "borrowed"
# The keys that are copied from the user's config. None of them names a program.
_TAKEN_OVER = re.compile(
    r"remote\..+\.(url|pushurl|fetch|promisor|partialclonefilter)|submodule\..+\.(url|active)"
    r"|submodule\.active|lfs\.url"
)
# A forge's token may stand in a URL as the password, or alone as the user's name.
_SIGN_IN_OF_A_URL = re.compile(r"(?i)^(https?://)[^/]*@")
_OWN_SETTINGS = [
    ("core.bare", "false"),
    ("core.splitindex", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("commit.gpgsign", "false"),  # commits are signed when they are delivered
    ("tag.gpgsign", "false"),
]


class Head(Struct, frozen=True):
    """What is checked out. With no branch it is detached, and with no commit it is unborn."""

    branch: str | None
    commit: str | None


def write_git_dir(git_dir: Path, source: Repository, head: Head, refs: Refs) -> None:
    """Replaces all that is there. It writes no index."""
    remove(git_dir)
    for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "hooks"):
        (git_dir / name).mkdir(parents=True)
    source.write_rules(git_dir, _settings_for(source))
    borrow_objects(git_dir, source.objects)
    own_ref = f"refs/heads/{head.branch}"
    packed = [f"{name} {ref}\n" for ref, name in refs.plain.items() if not refs_clash(ref, own_ref)]
    if packed:
        (git_dir / "packed-refs").write_bytes(os.fsencode("".join(packed)))
    if head.branch and head.commit:
        (git_dir / own_ref).parent.mkdir(parents=True, exist_ok=True)
        (git_dir / own_ref).write_text(f"{head.commit}\n")
    points_at = f"ref: {own_ref}" if head.branch else str(head.commit)
    (git_dir / "HEAD").write_bytes(os.fsencode(f"{points_at}\n"))


def borrow_objects(git_dir: Path, folders: Sequence[Path], *, stays: bool = False) -> None:
    """Tells git where else its objects are. `stays` says that `git_dir` has its final path."""
    file = git_dir / "objects/info/alternates"
    if stays:  # Git LFS reads objects by itself, and follows no relative path
        folders = [*folders, git_dir / _BORROWED / "objects"]
    lines = [quoted(folder) if "\n" in str(folder) else str(folder) for folder in folders]
    lines.append(f"../{_BORROWED}/objects")
    if not (git_dir / _BORROWED).is_symlink():
        (git_dir / _BORROWED / "objects").mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)
    file.write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))


def borrowed_mounts(path: Path, source: Repository) -> list[Mount]:
    """What shows the user's objects to the repository at this path of a mounted folder."""
    borrowed = path / ".git" / _BORROWED
    stores = {"objects": source.objects[0], "lfs": source.lfs_storage}
    return [Mount("read-only-bind", str(borrowed / n), [str(real)]) for n, real in stores.items()]


def _settings_for(source: Repository) -> list[tuple[str, str]]:
    author = source.identity
    taken_over = [(key, value) for key, value in source.config if _TAKEN_OVER.fullmatch(key)]
    return [
        *_OWN_SETTINGS,
        ("user.name", author["GIT_AUTHOR_NAME"]),
        ("user.email", author["GIT_AUTHOR_EMAIL"]),
        *[(key, _SIGN_IN_OF_A_URL.sub(r"\1", value)) for key, value in taken_over],
        *(lfs.FILTER if source.runs_lfs else ()),
    ]


def refs_clash(one: str, other: str) -> bool:
    """Whether they cannot both exist. Git keeps `fix/1` in a folder `fix`, which is then no ref."""
    return f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")
