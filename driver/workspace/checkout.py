"""A private checkout of the user's repository, with a `.git` of its own.

The checkout can always be made again. What counts is in `_driver/`: the objects of every state
that it has been in, and the journal's *checkpoint*, which says in which state it belongs.
"""

import logging
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from driver.private_files import make_private_folder, write_private
from driver.process.leftovers import remove
from driver.store.folder import RunFolder
from driver.store.rows import Checkpoint
from driver.workspace.git import GitError, users_git
from driver.workspace.gitdir import Head, borrow_objects, refs_of, write_git_dir
from driver.workspace.restore import restore
from driver.workspace.site import Site
from driver.workspace.snapshot import Snapshot, filtered, forget_indexes, take_snapshot
from driver.workspace.trees import Trees, open_trees

_OBJECT = re.compile(r"[0-9a-f]{2}/[0-9a-f]{38,62}|pack/pack-[0-9a-f]+\.(pack|idx)")
# Undoing a `.gitignore` can bring more files into view.
_MOST_RESTORES = 3

log = logging.getLogger("driver")


class Checkout:
    """The folder in which a pipeline with a branch works. Making one touches no file."""

    def __init__(self, site: Site, folder: RunFolder) -> None:
        path, source = site.checkout, site.source
        self.path, self._folder, self._branch = path, folder, site.workspace.branch
        self._git_dir = path / ".git"
        self._copied = site.workspace.copy
        patterns = [b"/" + _as_a_pattern(name) for name in self._copied]
        self._source = replace(
            source,
            excludes=b"\n".join([source.excludes, *patterns, b""]),
            more_objects=(folder.objects,),
        )
        self._repository = replace(self._source, root=path, git_dir=self._git_dir, more_objects=())

    def exists(self) -> bool:
        """Whether it has been made, and not yet freed."""
        return self.path.is_dir()

    def find_objects_again(self) -> None:
        """Tells its git where the objects that it borrows are now."""
        info = self._git_dir / "objects/info"
        if info.is_dir() and Path(os.path.realpath(info)) == info:  # no link leads out of it
            borrow_objects(self._git_dir, self._source.objects)

    def look(self, start: str) -> tuple[Checkpoint, list[bytes]]:
        """Its state now, and the paths that no commit can hold.

        Commits that do not build on `start` count only for their files.
        """
        self._keep_objects()
        with open_trees(self._repository, self._folder) as trees:
            snapshot = self._snapshot(trees)
            head = self._head()
            if head is None or not _builds_on(trees, head, start):
                head = start
            # If the agent committed an LFS file, its contents would stay behind in the checkout.
            written = [edit.path for edit in trees.edits(start, snapshot.tree) if edit.after]
            left_out = snapshot.left_out.keys() | filtered(trees, written)
            return Checkpoint(snapshot.tree, head), sorted(left_out)

    def put_at(self, checkpoint: Checkpoint, *, clean_git: bool) -> str | None:
        """Makes it, or brings it to this state. Returns the patch of what that replaced.

        With `clean_git` it also loses whatever the agent set up in `.git`.
        """
        if not self.exists():
            self._create(checkpoint)
            return None
        try:
            return self._restore(checkpoint, clean_git)
        except OSError as error:
            aside = self.path.with_name(f"{self.path.name}.damaged-{os.urandom(3).hex()}")
            log.warning("the checkout is made again (%s); the old one is now %s", error, aside)
            self.path.rename(aside)
            self._create(checkpoint)
            return None

    def free(self) -> None:
        """Removes it, together with its ignored files."""
        if self.exists():
            self._keep_objects()
            forget_indexes(self._folder, self.path)
            self.path.rename(self._unfinished())  # so that half of one is never taken for whole
        self._remove_unfinished()
        if self.path.parent.is_dir() and os.listdir(self.path.parent) == [".gitignore"]:
            remove(self.path.parent)

    def _create(self, checkpoint: Checkpoint) -> None:
        write_private(self.path.parent / ".gitignore", b"*\n")
        self._remove_unfinished()
        new = self._unfinished()
        new.mkdir()
        self._write_git_dir(new / ".git", checkpoint.head)
        with open_trees(replace(self._repository, root=new), self._folder) as trees:
            git = trees.git.using(GIT_INDEX_FILE=new / ".git/index")
            git.run("read-tree", "--reset", "-u", checkpoint.tree)
            if checkpoint.tree != trees.tree_of(checkpoint.head):
                git.run("read-tree", "--reset", checkpoint.head)
        self._copy_in(new)
        new.rename(self.path)

    def _restore(self, checkpoint: Checkpoint, clean_git: bool) -> str | None:
        self._keep_objects()
        with open_trees(self._repository, self._folder) as trees:
            rewrite = clean_git or self._head() != checkpoint.head
            # The index still has what the agent added by force, and so it must be read first.
            saved = restore(trees, self._snapshot(trees), checkpoint.tree)
            if rewrite:
                self._write_git_dir(self._git_dir, checkpoint.head)
                git = trees.git.using(GIT_INDEX_FILE=self._git_dir / "index")
                git.run("read-tree", "--reset", checkpoint.head)
            for _ in range(_MOST_RESTORES if saved else 0):
                if restore(trees, self._snapshot(trees), checkpoint.tree) in (None, saved):
                    break
        if clean_git:
            self._copy_in(self.path)
        return saved

    def _snapshot(self, trees: Trees) -> Snapshot:
        return take_snapshot(trees, unseen=tuple(self.path / name for name in self._copied))

    def _write_git_dir(self, git_dir: Path, commit: str) -> None:
        refs = refs_of(self._source, "tags", "remotes")  # builds ask `git describe`
        write_git_dir(git_dir, self._source, Head(self._branch, commit), refs)

    def _copy_in(self, root: Path) -> None:
        for name in self._copied:
            source, target = self._source.root / name, root / name
            # The agent may have put a link on the way, which could lead anywhere.
            if Path(os.path.realpath(target.parent)) != target.parent:
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            if not source.is_dir():
                remove(target)
                shutil.copy2(source, target)
            elif not os.path.lexists(target):
                shutil.copytree(source, target, symlinks=True)

    def _head(self) -> str | None:
        with suppress(GitError):
            git = users_git(self.path).using(GIT_DIR=self._git_dir)
            return git.text("rev-parse", "--verify", "HEAD")
        return None

    def _keep_objects(self) -> None:
        """Takes those that the agent's own git wrote into `_driver/`."""
        objects = self._git_dir / "objects"
        names = [str(file.relative_to(objects)) for file in objects.glob("*/*")]
        for name in sorted(filter(_OBJECT.fullmatch, names), reverse=True):  # a pack, then its idx
            kept = self._folder.objects / name
            if not kept.exists() and (objects / name).is_file():
                make_private_folder(kept.parent)
                partial = kept.with_name(f"tmp_{os.urandom(4).hex()}")
                shutil.copyfile(objects / name, partial)
                partial.replace(kept)

    def _unfinished(self) -> Path:
        return self.path.with_name(f"{self.path.name}.part-{os.urandom(3).hex()}")

    def _remove_unfinished(self) -> None:
        for folder in self.path.parent.glob(f"{self.path.name}.part-*"):
            with suppress(OSError):  # a dead driver's git may still be writing it
                remove(folder)


def _builds_on(trees: Trees, commit: str, start: str) -> bool:
    if commit == start:
        return True
    with suppress(GitError):
        return trees.git.text("merge-base", start, commit, may_say_no=True) == start
    return False


def _as_a_pattern(name: Path) -> bytes:
    return re.sub(rb"([\\*?\[ ])", rb"\\\1", os.fsencode(name))
