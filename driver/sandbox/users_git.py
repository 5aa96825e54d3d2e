"""A private copy of the user's `.git`, for a program that works in their own folder.

The program can do what it likes to the copy, which borrows the user's objects. Afterwards only new
commits on the branch that was checked out, and new stashes, are brought back. Other new commits are
kept in a bundle.
"""

import logging
import os
import shlex
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from driver.private_files import make_private_folder
from driver.process.leftovers import remove
from driver.process.steps import Step
from driver.sandbox.toolchains import without_passwords
from driver.shortage import raise_if_short, unless_short
from driver.workspace import lfs, limits
from driver.workspace.git import Git, GitError, private_git, revisions, users_git
from driver.workspace.gitdir import borrow_objects

_COPIED_FOLDERS = ("refs", "logs", "info", "hooks", "reftable", "rebase-merge", "rebase-apply")
_BORROWED = {"objects": "borrowed/objects", "lfs": "borrowed/lfs", "modules": "modules"}
# A commit ends the operation that these files stand for.
_OF_A_MERGE = ("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "CHERRY_PICK_HEAD", "REVERT_HEAD")
# These could make git run a program, read outside the copy, or see another history.
_COULD_MISLEAD = (
    *("config", "config.worktree", "commondir"),
    *("info/grafts", "shallow", "objects/info"),
)
_NAMED = 5

log = logging.getLogger("driver")


class PrivateGit(Struct):
    """One repository's copy. The paths are text, so that a file can hold it."""

    root: str
    common_dir: str
    git_dir: str  # a worktree's own folder inside `common_dir`, or else the same
    ref: str = ""  # that was checked out
    commit: str = ""  # at which it stood, or empty if it had none
    stamp: str = ""  # of the copy when it was made, which shows whether it has been written

    def steps(self, copy: Path) -> list[Step]:
        """What shows the copy in place of the user's."""
        real = Path(self.common_dir)
        shown = [Step("read-only-bind", copy / to, [real / name]) for name, to in _BORROWED.items()]
        return [*shown, Step("bind", real, [copy])]

    def make(self, copy: Path) -> None:
        """Raises OSError."""
        git = users_git(Path(self.root))
        self.ref = git.head_ref() or "HEAD"
        self.commit = git.object_of("HEAD")
        for real in dict.fromkeys([self.common_dir, self.git_dir]):
            _copy_git_dir(Path(real), copy / os.path.relpath(real, self.common_dir))
        (copy / "config").write_bytes(without_passwords(Path(self.common_dir, "config")))
        for name in ("objects/info", "objects/pack", *_BORROWED.values()):
            (copy / name).mkdir(parents=True, exist_ok=True)
        borrow_objects(copy, [Path(self.common_dir, _BORROWED["objects"])])
        self.stamp = limits.stamp_of_folder(os.fsencode(copy))

    def bring_back(self, copy: Path, bundle: Path) -> None:
        """Raises OSError if some new commit is then only in the copy."""
        if limits.stamp_of_folder(os.fsencode(copy)) == self.stamp:
            return
        users, agents = users_git(Path(self.root)), self._safe_git_in(copy)
        own_head = os.path.normpath(f"{os.path.relpath(self.git_dir, self.common_dir)}/HEAD")
        ref = own_head if self.ref == "HEAD" else self.ref
        tip = agents.object_of(f"{ref}^{{commit}}")
        if tip and tip != self.commit:
            try:
                self._move_the_branch(users, agents, tip, copy)
            except GitError as error:
                raise_if_short(error)
                log.warning("the new commits did not reach %s: %s", self.root, error)
        _bring_stashes(users, agents, copy)
        names = _bundle_the_rest(users, agents, own_head, bundle)
        if names:
            fetch = shlex.join(["git", "fetch", str(bundle), "refs/*:refs/kept/*"])
            log.warning("the commits of %s are kept apart. To get them: %s", names, fetch)

    def _safe_git_in(self, copy: Path) -> Git:
        """Takes out whatever would make git run a program, or read outside the copy."""
        for parent, folders, files in os.walk(copy, onerror=raise_if_short):
            for path in (Path(parent, name) for name in (*folders, *files)):
                mode = path.lstat().st_mode
                if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
                    path.unlink()
        for name in _COULD_MISLEAD:
            remove(copy / name)
        for name in ("config", "shallow"):
            with suppress(FileNotFoundError):
                shutil.copyfile(Path(self.common_dir, name), copy / name)
        (copy / "objects/info").mkdir(parents=True)
        borrow_objects(copy, [Path(self.common_dir, "objects")])
        return private_git(copy, copy)

    def _move_the_branch(self, users: Git, agents: Git, tip: str, copy: Path) -> None:
        old = self.commit
        if old and not agents.builds_on(tip, old):
            raise GitError("they rewrite its history")
        if (users.head_ref() or "HEAD") != self.ref:
            raise GitError("another branch has been checked out meanwhile")
        if users.object_of("HEAD") != old:
            raise GitError("the branch has had other commits meanwhile")
        _send(users, agents, tip, copy)
        lfs.keep_objects(copy / "lfs", Path(self.common_dir, "lfs"))
        users.run("update-ref", "-m", "turn-driver: the agent's commits", self.ref, tip, old)
        # The index follows for just these files, so whatever else the user has staged stays.
        before = old or users.text("hash-object", "-t", "tree", os.devnull)
        paths = users.run("diff-tree", "-r", "-z", "--name-only", before, tip)
        paths += users.run("diff-files", "-z", "--name-only", "--diff-filter=U")
        if paths:
            options = ("-q", "--pathspec-from-file=-", "--pathspec-file-nul")
            users.literal().run("reset", *options, stdin=paths)
        for name in _OF_A_MERGE:
            if not (copy / os.path.relpath(self.git_dir, self.common_dir) / name).exists():
                Path(self.git_dir, name).unlink(missing_ok=True)


def _copy_git_dir(real: Path, copy: Path) -> None:
    make_private_folder(copy)
    for entry in real.iterdir():
        with unless_short(FileNotFoundError, shutil.Error):  # the user's git may be at work
            if entry.is_file() and entry.suffix != ".lock":
                shutil.copy2(entry, copy)
            elif entry.name in _COPIED_FOLDERS:
                no_locks = shutil.ignore_patterns("*.lock")
                shutil.copytree(entry, copy / entry.name, ignore=no_locks)


def _send(users: Git, agents: Git, commit: str, copy: Path) -> None:
    """The objects are checked as they arrive, since an agent could have made them by hand."""
    agents.send(users, revisions([commit], users.refs().values()), copy, "--strict")


def _bring_stashes(users: Git, agents: Git, copy: Path) -> None:
    """A new stash holds the user's own uncommitted work, or work that a resumed turn will want."""
    stashes = []
    with unless_short(GitError):  # there is none
        stashes = agents.text("rev-list", "--walk-reflogs", "refs/stash", "--").split()
    for stash in reversed(users.lacking(stashes)):
        _send(users, agents, stash, copy)
        reason = ("--create-reflog", "-m", "turn-driver: stashed by the agent")
        users.run("update-ref", *reason, "refs/stash", stash)
        log.warning("the agent stashed uncommitted work. To get it back: git stash apply %s", stash)


def _bundle_the_rest(users: Git, agents: Git, head: str, bundle: Path) -> str:
    """Returns the names of the refs that lead to commits which the user lacks."""
    tips = agents.refs()
    at_head = agents.object_of(head)
    if at_head and at_head not in tips.values() and users.lacking([at_head]):
        tips["refs/detached"] = at_head
        agents.run("update-ref", "refs/detached", at_head)
    missing = users.lacking(tips.values())
    refs = [ref for ref, tip in tips.items() if tip in missing]
    if refs:
        make_private_folder(bundle.parent)
        known = revisions([], users.refs().values())
        agents.run("bundle", "create", "-q", bundle, *refs, "--stdin", stdin=known)
    return ", ".join(repr(ref.removeprefix("refs/heads/")) for ref in refs[:_NAMED])
