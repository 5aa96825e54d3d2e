"""The branch: refusing one that cannot be delivered, making its commits, and handing it over.

Delivery adds objects and sets one ref. It takes no lock that another job needs, runs no hook, and
leaves the user's files, index and other branches alone.
"""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from driver.paths import read_if_regular
from driver.store.folder import RunFolder
from driver.store.rows import Checkpoint
from driver.workspace import lfs
from driver.workspace.git import OLDEST, GitError, require_version, revisions, users_git
from driver.workspace.gitdir import refs_clash
from driver.workspace.model import Workspace
from driver.workspace.refs import BRANCHES, Refs, read_refs
from driver.workspace.repository import Repository
from driver.workspace.submodules import require_submodules
from driver.workspace.tracker import tracked_folder
from driver.workspace.trees import Trees
from engines.request import ConfigError

_PLAIN_NAME = re.compile(r"\w[\w-]*(/[\w-]+)*", re.ASCII)
# The files in a worktree's git folder that name the branches to which git will come back.
_IF_IT_EXISTS = (
    "choose another name. A task with another message is another run; to add to a branch that one "
    "delivered, use `follow-up`"
)
_NAMES_A_BRANCH_IN_USE = {
    "rebase-merge/head-name": "rebased",
    "rebase-merge/update-refs": "rebased",
    "rebase-apply/head-name": "rebased",
    "BISECT_START": "bisected",
}


def source_of(cwd: Path, folder: RunFolder) -> Repository:
    """The repository to check out. Raises ConfigError."""
    if not os.path.isdir(cwd) and cwd != folder.own_work_folder:
        raise ConfigError(f"cwd: {cwd} is not a folder")
    try:
        require_version(OLDEST, "a private checkout")
        found = os.path.isdir(cwd) and tracked_folder(cwd, folder, also_outside_git=False)
    except GitError as error:
        raise ConfigError(f"branch: {error}") from None
    if not found:
        raise ConfigError(f"branch: {cwd} is in no git repository; give `cwd` one")
    return found


def base_commit(source: Repository, workspace: Workspace, refs: Refs | None = None) -> str:
    """The commit that `base` names now, which `refs` may show. Raises ConfigError."""
    if refs and refs.checked_out and not workspace.base:
        return refs.branches[refs.checked_out]
    name = workspace.base or "HEAD"
    commit = users_git(source.root).object_of(f"{name}^{{commit}}")
    if commit:
        return commit
    if workspace.base:
        raise ConfigError(f"base: {source.root} has no commit or branch {name!r}")
    raise ConfigError(f"branch: {source.root} has no commit yet; make one to start from")


def name_of_base(
    source: Repository, workspace: Workspace, commit: str, refs: Refs | None = None
) -> str:
    """What a person would call it: `base`, or else the branch that is checked out at it."""
    if workspace.base:
        return workspace.base
    with suppress(GitError):
        refs = refs or read_refs(source, BRANCHES)
        if refs.checked_out and refs.branches[refs.checked_out] == commit:
            return refs.checked_out
    return "HEAD"


def require_a_whole_checkout(source: Repository, base: str, cwds: list[Path]) -> None:
    """Raises ConfigError if the checkout would lack something that the work needs."""
    git = users_git(source.root)
    require_submodules(source, base)
    for cwd in set(cwds) - {source.root}:
        if not cwd.is_relative_to(source.root):
            raise ConfigError(f"branch: every stage must work in {source.root}, and not in {cwd}")
        asked = ("ls-tree", base, "--", cwd.relative_to(source.root))
        if not git.literal().run(*asked):
            raise ConfigError(f"branch: {cwd} is not committed, so a checkout would lack it")


class Branch:
    """One branch of the user's repository."""

    def __init__(self, source: Repository, name: str) -> None:
        self.name, self._source = name, source
        self._ref = BRANCHES + name
        self._git = users_git(source.root)
        self._common_dir = source.common_dir or source.root / ".git"

    def tip(self) -> str | None:
        """None if there is no such branch."""
        return self._namesakes().get(self.name)

    def has(self, commit: str) -> bool:
        """Whether it exists, and is this commit or builds on it."""
        tip = self.tip()
        return tip is not None and self._holds(tip, commit)

    def require_free(self, refs: Refs, own: Collection[str]) -> None:
        """Raises ConfigError unless it is new, or holds one of the commits that we delivered."""
        if not _is_a_valid_name(self.name):
            raise ConfigError(f"branch: git does not allow the name {self.name!r}")
        self._require_free_among(refs.branches, own)

    def require_movable(self, refs: Refs, own: Collection[str]) -> None:
        """Raises ConfigError if new commits could not be delivered without harm."""
        self._require_movable_among(refs.branches, own)

    def deliver(self, trees: Trees, known: list[str], commit: str, own: Collection[str]) -> None:
        """Points it at the commit. Raises ConfigError if that would lose someone else's work.

        The user has the `known` commits already, so their objects are not sent.
        """
        branches = self._namesakes()
        tip = branches.get(self.name)
        if tip == commit or (tip and tip not in own and self._holds(tip, commit)):
            return
        self._require_movable_among(branches, own)
        trees.git.send(self._git, revisions([commit], known), trees.scratch)
        if trees.folder.lfs_objects.is_dir():
            stores = trees.folder.lfs_objects, trees.repository.lfs_storage
            lfs.deliver_objects(trees.git, trees.commits_in(commit, known), *stores)
        reason = ("--create-reflog", "-m", "turn-driver: delivered")
        self._git.run("update-ref", "--no-deref", *reason, self._ref, commit, tip or "")

    def _require_free_among(self, branches: dict[str, str], own: Collection[str]) -> None:
        for other in branches:
            if other != self.name and refs_clash(self.name, other):
                raise self._refusal(f"cannot stand beside the branch {other}")
        tip = branches.get(self.name)
        if tip and not any(self._holds(tip, commit) for commit in own):
            raise self._refusal("exists, and is not this run's", _IF_IT_EXISTS)

    def _require_movable_among(self, branches: dict[str, str], own: Collection[str]) -> None:
        self._require_free_among(branches, own)
        tip = branches.get(self.name)
        if tip and tip not in own:
            cure = (
                "choose another name. Or undo your edit to the run, run it again, and ask for the "
                "change with `follow-up`"
            )
            raise self._refusal("has had commits since this run delivered it", cure)
        if (tip or self._may_be_unborn()) and self._is_checked_out():
            raise self._refusal("is checked out, so it cannot be moved", "switch to another there")
        operation = self._operation_on_it()
        if operation:
            raise self._refusal(f"is being {operation}, so it cannot be moved", "finish that first")

    def _is_checked_out(self) -> bool:
        listed = self._git.run("worktree", "list", "--porcelain").splitlines()
        return os.fsencode(f"branch {self._ref}") in listed

    def _may_be_unborn(self) -> bool:
        """A branch that does not exist can still be checked out, as by `git switch --orphan`."""
        if (self._common_dir / "reftable").exists():  # where only git can read a HEAD
            return True
        heads = [read_if_regular(git_dir / "HEAD") for git_dir in self._git_dirs()]
        return any(not head or os.fsencode(self._ref) in head.split() for head in heads)

    def _git_dirs(self) -> list[Path]:
        return [self._common_dir, *self._common_dir.glob("worktrees/*")]

    def _operation_on_it(self) -> str | None:
        """A rebase or a bisection detaches HEAD, so git lists no worktree as having the branch."""
        names = {os.fsencode(self._ref), os.fsencode(self.name)}
        for git_dir in self._git_dirs():
            for file, operation in _NAMES_A_BRANCH_IN_USE.items():
                if names.intersection(read_if_regular(git_dir / file).split()):
                    return operation
        return None

    def _namesakes(self) -> dict[str, str]:
        """The branches whose names begin as this one's does, with their commits."""
        return read_refs(self._source, BRANCHES + self.name.split("/")[0]).branches

    def _holds(self, tip: str, commit: str) -> bool:
        try:
            return self._git.builds_on(tip, commit)
        except GitError:  # the commit is not there
            return False

    def _refusal(self, why: str, cure: str = "choose another name") -> ConfigError:
        return ConfigError(f"branch: {self.name} in {self._source.root} {why}; {cure}")


def _is_a_valid_name(name: str) -> bool:
    if _PLAIN_NAME.fullmatch(name):  # nearly every name is, and then git need not be started
        return name != "HEAD"
    ref = f"refs/heads/{name}"
    checked = users_git(Path("/")).text("check-ref-format", "--normalize", ref, may_say_no=True)
    return checked == ref and not name.startswith("-")


def commit_work(trees: Trees, checkpoint: Checkpoint, message: str) -> str:
    """A commit of whatever the agent has not committed itself. If that is nothing, the agent's."""
    if checkpoint.head and trees.tree_of(checkpoint.head) == checkpoint.tree:
        return checkpoint.head
    parents = [checkpoint.head] if checkpoint.head else []
    return trees.commit(checkpoint.tree, parents, message.encode())


def committed_anyway(
    trees: Trees, start: str, checkpoint: Checkpoint, barred: Collection[Path]
) -> list[str]:
    """Those of the files that no commit may hold which the agent has added or committed."""
    git = trees.git.literal()
    history = ("rev-list", "--full-history", "-n1", checkpoint.head, f"^{start}", "--")
    return [
        str(name)
        for name in barred
        if git.run("ls-tree", checkpoint.tree, "--", name) or git.run(*history, name)
    ]
