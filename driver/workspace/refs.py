"""The user's refs at one moment, from one git command."""

from typing import NamedTuple

from driver.workspace.git import users_git
from driver.workspace.repository import Repository

BRANCHES = "refs/heads/"
_KINDS = (BRANCHES, "refs/remotes/", "refs/tags/")
# The first is `*` for the branch that is checked out. The last is empty but for a symbolic ref.
_FORMAT = "--format=%(HEAD)%09%(refname)%09%(objectname)%09%(symref)"


class Refs(NamedTuple):
    """Some refs of a repository."""

    plain: dict[str, str]  # the object of each that is not symbolic
    branches: dict[str, str]  # the commit of each, by its short name
    checked_out: str | None  # None if HEAD is detached, or its branch has no commit


def read_refs(source: Repository, *prefixes: str) -> Refs:
    """Those under these names, or else its branches, remote branches and tags."""
    listed = users_git(source.root).text("for-each-ref", _FORMAT, *(prefixes or _KINDS))
    plain, branches, checked_out = {}, {}, None
    for line in filter(None, listed.split("\n")):
        mark, ref, commit, leads_to = line.split("\t")
        if not leads_to:
            plain[ref] = commit
        if ref.startswith(BRANCHES):
            branches[ref.removeprefix(BRANCHES)] = commit
        if mark == "*":
            checked_out = ref.removeprefix(BRANCHES)
    return Refs(plain, branches, checked_out)


def refs_of(source: Repository) -> dict[str, str]:
    """Its branches, remote branches and tags, with their objects. Builds and checks name them."""
    return read_refs(source).plain
