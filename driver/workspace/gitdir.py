"""Writing a `.git` of its own for a checkout or a copy. It borrows objects, and shares no ref."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from driver.process.leftovers import remove
from driver.workspace.git import config_text, quoted, users_git
from driver.workspace.repository import Repository

_REMOTE_KEYS = (".url", ".pushurl", ".fetch")
_OWN_SETTINGS = [
    ("core.bare", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("commit.gpgsign", "false"),  # nobody is there to type a passphrase
    ("tag.gpgsign", "false"),
]


class Head(Struct, frozen=True):
    """What is checked out. With no branch it is detached, and with no commit it is unborn."""

    branch: str | None
    commit: str | None


def refs_of(source: Repository, *kinds: str) -> bytes:
    """Those under `refs/<kind>`, in the form of a `packed-refs` file."""
    plain_refs = "--format=%(if)%(symref)%(then)%(else)%(objectname) %(refname)%(end)"
    patterns = [f"refs/{kind}" for kind in kinds]
    lines = users_git(source.root).run("for-each-ref", plain_refs, *patterns).splitlines()
    return b"".join(line + b"\n" for line in lines if line)


def write_git_dir(git_dir: Path, source: Repository, head: Head, refs: bytes) -> None:
    """Replaces all that is in the folder, except its index."""
    if git_dir.is_symlink() or not git_dir.is_dir():
        remove(git_dir)
        git_dir.mkdir()
    for name in os.listdir(git_dir):
        if name != "index":
            remove(git_dir / name)
    for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info", "hooks"):
        (git_dir / name).mkdir(parents=True)
    remotes = [
        (key, value)
        for key, value in source.config
        if key.startswith("remote.") and key.endswith(_REMOTE_KEYS)
    ]
    author = source.identity
    user = [("user.name", author["GIT_AUTHOR_NAME"]), ("user.email", author["GIT_AUTHOR_EMAIL"])]
    settings = [*source.file_settings, *_OWN_SETTINGS, *user, *remotes]
    (git_dir / "config").write_bytes(config_text(settings))
    (git_dir / "info/exclude").write_bytes(source.excludes)
    (git_dir / "info/attributes").write_bytes(source.attributes)
    borrow_objects(git_dir, source.objects)
    for name, content in (("packed-refs", refs), ("shallow", source.shallow())):
        if content:
            (git_dir / name).write_bytes(content)
    if head.branch and head.commit:
        ref = git_dir / "refs/heads" / head.branch
        ref.parent.mkdir(parents=True, exist_ok=True)
        ref.write_text(f"{head.commit}\n")
    points_at = f"ref: refs/heads/{head.branch}" if head.branch else str(head.commit)
    (git_dir / "HEAD").write_bytes(os.fsencode(f"{points_at}\n"))


def borrow_objects(git_dir: Path, folders: Sequence[Path]) -> None:
    """Tells git where else its objects are."""
    file = git_dir / "objects/info/alternates"
    lines = [quoted(folder) if "\n" in str(folder) else str(folder) for folder in folders]
    file.unlink(missing_ok=True)
    file.write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))
