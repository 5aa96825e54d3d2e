"""Partial clones, which fetch a file's contents only when something needs them."""

from msgspec.structs import replace

from driver.workspace.git import online_git, users_git
from driver.workspace.repository import Repository

_AS_GIT_FETCHES = (
    *("--no-tags", "--no-write-fetch-head", "--recurse-submodules=no", "--no-auto-gc"),
    *("--filter=blob:none", "--stdin"),
)


def fetch_files_of(source: Repository, commit: str) -> None:
    """Fetches what a checkout of this commit needs, as the user's own `git checkout` would."""
    remote = source.promisor
    if remote is None:
        return
    git = users_git(source.root)
    fetching = replace(online_git(source.root), settings=("fetch.negotiationAlgorithm=noop",))
    asked = b""
    while True:  # a clone with no trees learns of its files only once it has the trees
        listed = git.run("rev-list", "--objects", "--missing=print", "--no-walk", commit)
        missing = b"".join(line[1:] + b"\n" for line in listed.splitlines() if line[:1] == b"?")
        if missing in (b"", asked):
            return
        asked = missing
        fetching.run("fetch", remote, *_AS_GIT_FETCHES, stdin=asked)
