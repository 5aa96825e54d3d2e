"""A private checkout of the user's repository, with a `.git` of its own.

The checkout can always be made again. What counts is in `_driver/`: the objects of every state
that it has been in, and the journal's *checkpoint*, which says in which state it belongs.

Checks must not see what a turn has left beside its tree. So for them the checkout is *set aside*,
and a clean one is made at the same path. Other folders beside it, each named after it, hold what
set-up commands have made and what the layers need while they are mounted.
"""

import logging
import os
import re
import shutil
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from msgspec.structs import replace

from driver.paths import is_direct, is_plain_folder
from driver.private_files import copy_if_missing, write_private
from driver.process.leftovers import remove
from driver.process.view import Mount, View
from driver.store.folder import RunFolder
from driver.store.rows import Checkpoint
from driver.workspace import lfs
from driver.workspace.copy import COPY_PREFIX
from driver.workspace.git import Git, GitError, git_of_checkout
from driver.workspace.gitdir import Head, borrow_objects, borrowed_mounts, write_git_dir
from driver.workspace.ignored import ALWAYS_IGNORED, BUILD_FOLDERS
from driver.workspace.links import links_for_ignored_folders
from driver.workspace.populate import all_submodules, is_as_committed, populate
from driver.workspace.refs import Refs, read_refs, refs_of
from driver.workspace.restore import set_exactly
from driver.workspace.side_work import has_own_objects, keep_side_work
from driver.workspace.site import Site
from driver.workspace.snapshot import (
    Snapshot,
    filtered_here,
    forget_indexes,
    snapshot_holding,
    take_snapshot,
)
from driver.workspace.submodules import Submodule
from driver.workspace.supplies import Supplies
from driver.workspace.trees import Edit, Trees, open_trees, remove_abandoned_scratch, shown
from driver.workspace.unsaved import is_a_needless_copy

# The names of the folders beside a checkout which never hold an agent's work.
HOLDS_NO_WORK = re.compile(rf"\.(made|layers|part-[0-9a-f]+)$|^{COPY_PREFIX}")
_OBJECT = re.compile(r"[0-9a-f]{2}/[0-9a-f]{38,62}|pack/pack-[0-9a-f]+\.(pack|idx)")
_UNFINISHED = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
}
# Undoing a `.gitignore` can bring more files into view.
_MOST_RESTORES = 4
# Without the slash at its end, a rule for installed packages also covers a link to such a folder.
_LINKS_TO_PACKAGES = [rule.rstrip("/").encode() for rule in ALWAYS_IGNORED if rule[0] == "/"]

log = logging.getLogger("driver")


class Checkout:
    """The folder in which a pipeline with a branch works, or a part. Making one touches no file."""

    def __init__(self, site: Site, folder: RunFolder, supplies: Supplies | None = None) -> None:
        self.path, self._site, self._folder = site.checkout, site, folder
        self.supplies = supplies or Supplies(site, folder)
        self.made = self._beside("made")
        self._git_dir = self.path / ".git"
        self._copied = tuple(self.path / name for name in site.copied)  # never part of the work
        patterns = [b"/" + _as_a_pattern(name) for name in site.copied]
        self._source = replace(
            site.source.with_lfs(),
            excludes=b"\n".join([*_LINKS_TO_PACKAGES, site.source.excludes, *patterns, b""]),
            more_objects=(folder.objects,),
        )
        self._repository = replace(self._source, root=self.path, git_dir=self._git_dir)
        self._layers: list[Mount] = []
        self._submodules: list[Submodule] = []
        self._refs: Refs | None = None
        self._last_seen_at: Checkpoint | None = None

    def exists(self) -> bool:
        """Whether it has been made, and not yet freed."""
        return self.path.is_dir()

    def recover(self) -> None:
        """Call it first in a run. The last one may have died in a check, or been moved since."""
        self.bring_back()
        self._borrow_objects()
        remove_abandoned_scratch(self._folder)

    def use_refs(self, refs: Refs | None) -> None:
        """Gives the user's refs that each new `.git` is to copy. With None they are read anew."""
        self._refs = refs

    def view(self) -> View:
        """How programs are to see it, once it has been put at some state in this run."""
        mounts = [*self._layers, *borrowed_mounts(Path(), self._source)]
        for submodule in self._submodules:
            if submodule.source and submodule.is_available():
                mounts += borrowed_mounts(submodule.path, submodule.source)
        at, work = str(self._source.root), str(self._beside("layers"))
        view = View(str(self.path), at, work, mounts, self._site.is_mounted)
        return view.showing([self._folder.root])

    def look(self, start: str) -> tuple[Checkpoint, list[bytes]]:
        """Its state now, and the paths that no commit can hold.

        Commits count only for their files, unless they build on `start` or a newer user's commit.
        A new link that stands for an ignored folder is no part of the state.
        """
        self._keep_objects()
        with self._trees() as trees:
            snapshot = take_snapshot(trees, unseen=self._copied)
            head = self._head()
            self._last_seen_at = Checkpoint(snapshot.tree, head) if head else None
            if head is None or not _is_history_to_keep(trees, self._site, head, start):
                head = start
            # If the agent committed a filtered file, its contents would stay behind here.
            written = [edit.path for edit in trees.edits(start, snapshot.tree) if edit.after]
            left_out = {
                *self._left_out(snapshot),
                *filtered_here(trees, written, self._source.filters),
            }
            links = links_for_ignored_folders(trees, start, snapshot.tree)
            tree = trees.with_entries(snapshot.tree, dict.fromkeys(links))
            return Checkpoint(tree, head), sorted(left_out)

    def unfinished_operation(self) -> str | None:
        """The git command, such as `rebase`, that was begun here and neither ended nor aborted."""
        found = (name for file, name in _UNFINISHED.items() if (self._git_dir / file).exists())
        return next(found, None)

    def put_at(self, checkpoint: Checkpoint, *, clean_git: bool) -> str | None:
        """Makes it, or brings it to this state. Returns the patch of what that replaced.

        With `clean_git` it also loses whatever the agent set up in `.git`, but for its side work.
        """
        self._last_seen_at = None
        patch = self._restore_or_create(checkpoint, clean_git)
        self._last_seen_at = checkpoint
        return patch

    def stay_at(self, checkpoint: Checkpoint) -> str | None:
        """As `put_at`, where nothing has run in it since the last `look` or `put_at`."""
        seen = self._last_seen_at
        is_there = seen and (seen.tree, seen.head) == (checkpoint.tree, checkpoint.head)
        if not is_there or not self.exists():
            return self.put_at(checkpoint, clean_git=False)
        self._supply(self.path, checkpoint.tree)
        return None

    def _restore_or_create(self, checkpoint: Checkpoint, clean_git: bool) -> str | None:
        if self.exists():
            try:
                return self._restore(checkpoint, clean_git)
            except OSError as error:
                old = self._beside(f"damaged-{os.urandom(3).hex()}")
                log.warning("the checkout is made again (%s); the old one is now %s", error, old)
                self.path.rename(old)
        self._create(checkpoint)
        return None

    def make_again(self, checkpoint: Checkpoint) -> None:
        """Replaces it by a clean one, and so drops the ignored files that turns have left."""
        self._keep_side_work(checkpoint.head)
        self._discard()
        self._create(checkpoint)

    def set_aside(self, checkpoint: Checkpoint) -> None:
        """Puts a clean checkout in its place, until `bring_back`."""
        if not self.exists():  # `bring_back` needs one, or it would leave the clean one here
            self._create(checkpoint)
        self.path.rename(self._beside("aside"))
        self._create(checkpoint)

    def bring_back(self) -> None:
        """Undoes `set_aside`, if that has been done."""
        if self._beside("aside").is_dir():
            self._discard()
            self._beside("aside").rename(self.path)

    def put_back(self, tree: str) -> list[Edit]:
        """Undoes what a check has done to the files of this tree, and returns those edits.

        New files in the usual build folders stay for the next check, as ignored files do.
        """
        rules = "".join(f"{rule}\n" for rule in (*BUILD_FOLDERS, "node_modules/")).encode()
        repository = replace(self._repository, excludes=rules + self._repository.excludes)
        self._keep_objects()
        with open_trees(repository, self._folder) as trees:
            now = take_snapshot(trees, unseen=self._copied)
            if set_exactly(trees, now, tree):
                self._take_index_of(snapshot_holding(trees, tree, self._copied))
            return trees.edits(tree, now.tree)

    def not_given(self) -> list[Path]:
        """The ignored files and folders that turns have left, and that a clean checkout lacks."""
        root = self._beside("aside") if self._beside("aside").is_dir() else self.path
        with self._trees(root) as trees:
            return self.supplies.not_given(root, self._own_git(trees))

    def ignores(self, path: Path) -> bool:
        """Whether a file at this path from its root would be left out of the work."""
        with suppress(GitError), self._trees() as trees:
            return bool(self._own_git(trees).run("check-ignore", f"./{path}", may_say_no=True))
        return False

    def stamps(self) -> dict[Path, str]:
        """The state of its ignored files, for `keep_made`."""
        with self._trees() as trees:
            return self.supplies.stamps(self.path, self._own_git(trees))

    def keep_made(self, kept: Path, before: dict[Path, str]) -> bool:
        """Gives every later checkout the ignored files that changed since. False if none did."""
        with self._trees() as trees:
            git = self._own_git(trees)
            paths = self.supplies.keep_made(self.path, git, before, self._layers, kept)
        for older in (self._beside("aside") / path for path in paths):
            if is_direct(older.parent):
                remove(older)
        return bool(paths)

    def free(self) -> None:
        """Removes it with its ignored files, and the damaged ones that hold no only copy."""
        self.bring_back()
        # Git need not be asked for HEAD where nothing was ever committed.
        self._keep_side_work(self._head() if has_own_objects(self.path) else None)
        self._discard()
        remove(self.made)
        for damaged in self.path.parent.glob(f"{self.path.name}.damaged-*"):
            if is_a_needless_copy(damaged, self._folder):
                remove(damaged)
        if self.path.parent.is_dir() and os.listdir(self.path.parent) == [".gitignore"]:
            remove(self.path.parent)

    def _create(self, checkpoint: Checkpoint) -> None:
        write_private(self.path.parent / ".gitignore", b"*\n")
        self._remove_unfinished()
        new = self._unfinished()
        new.mkdir()
        head = Head(self._site.workspace.branch, checkpoint.head)
        populate(new, self._source, self._folder, head, checkpoint.tree, self._users_refs())
        self._supply(new, checkpoint.tree)
        new.rename(self.path)
        self._borrow_objects()

    def _restore(self, checkpoint: Checkpoint, clean_git: bool) -> str | None:
        """Raises OSError if the files cannot be brought to just that state."""
        self._keep_objects()
        with self._trees() as trees:
            rewrite = clean_git or self._head() != checkpoint.head
            now = take_snapshot(trees, unseen=self._copied)
            patches: list[str | None] = []
            while now.tree != checkpoint.tree and len(patches) < _MOST_RESTORES:
                patches.append(set_exactly(trees, now, checkpoint.tree))
                now = snapshot_holding(trees, checkpoint.tree, self._copied)
            stuck = [edit.path for edit in trees.edits(now.tree, checkpoint.tree)]
            stuck += self._left_out(now) if clean_git else []
            if stuck:
                raise OSError(f"{', '.join(map(shown, stuck[:5]))} cannot be put back")
            if rewrite:
                # A reset gives up the commits at HEAD on purpose, and has saved their patch.
                given_up = self._head() if clean_git else None
                self._keep_side_work(checkpoint.head, given_up)
                head = Head(self._site.workspace.branch, checkpoint.head)
                write_git_dir(self._git_dir, self._source, head, self._users_refs())
                self._borrow_objects()
            if rewrite or patches:
                self._take_index_of(now)
        self._supply(self.path, checkpoint.tree)
        return patches[0] if patches else None

    def _users_refs(self) -> Refs:
        if self._refs is None:
            self._refs = read_refs(self._source)
        return self._refs

    def _borrow_objects(self) -> None:
        info = self._git_dir / "objects/info"
        if info.is_dir() and is_direct(info):
            borrow_objects(self._git_dir, self._source.objects, stays=True)

    def _supply(self, root: Path, tree: str) -> None:
        self._submodules = all_submodules(root, self._source, self._folder, tree)
        self._layers = []
        if self.supplies.has_any():
            with self._trees(root) as trees:
                self._layers = self.supplies.give(root, self._own_git(trees))

    def _discard(self) -> None:
        if self.exists():
            self._keep_objects()
            forget_indexes(self._folder, self.path)
            self.path.rename(self._unfinished())  # so that half of one is never taken for whole
        self._remove_unfinished()

    def _trees(self, root: Path | None = None) -> AbstractContextManager[Trees]:
        """`root` is given where the checkout is not at its own path just now."""
        return open_trees(replace(self._repository, root=root or self.path), self._folder)

    def _own_git(self, trees: Trees) -> Git:
        """With the checkout's index. Only read with it: an agent can make that file a link."""
        return trees.git.using(GIT_INDEX_FILE=trees.repository.root / ".git/index")

    def _take_index_of(self, snapshot: Snapshot) -> None:
        if is_plain_folder(self._git_dir):
            remove(self._git_dir / "index")
            with suppress(FileNotFoundError):  # with no file at all, git writes no index
                shutil.copy2(self._folder.work / snapshot.index, self._git_dir / "index")

    def _left_out(self, snapshot: Snapshot) -> list[bytes]:
        """A snapshot reads no submodule, but one that is as its commit has it hides no work."""
        submodules = all_submodules(self.path, self._source, self._folder, snapshot.tree)
        changed = [s.path for s in submodules if not is_as_committed(self.path, s, self._folder)]
        unchanged = [
            os.fsencode(each.path) + b"/"
            for each in submodules
            if not any(path.is_relative_to(each.path) for path in changed)
        ]
        return [path for path in snapshot.left_out if path not in unchanged]

    def _head(self) -> str | None:
        with suppress(GitError):
            return git_of_checkout(self.path).object_of("HEAD") or None
        return None

    def _keep_side_work(self, *held: str | None) -> None:
        """Call it before a `.git` in which a turn has worked is replaced or removed."""
        keep_side_work(self.path, self._source, self._folder, list(filter(None, held)))
        for submodule in self._submodules:
            if submodule.source:
                place = self.path / submodule.path
                keep_side_work(place, submodule.source, self._folder, [submodule.commit])

    def _keep_objects(self) -> None:
        """Takes those that the agent's own git wrote into `_driver/`."""
        objects = self._git_dir / "objects"
        names = [str(file.relative_to(objects)) for file in objects.glob("*/*")]
        for name in sorted(filter(_OBJECT.fullmatch, names), reverse=True):  # a pack, then its idx
            copy_if_missing(objects / name, self._folder.objects / name)
        lfs.keep_objects(self._git_dir / "lfs", self._folder.lfs_objects)

    def _beside(self, ending: str) -> Path:
        return self.path.with_name(f"{self.path.name}.{ending}")

    def _unfinished(self) -> Path:
        return self._beside(f"part-{os.urandom(3).hex()}")

    def _remove_unfinished(self) -> None:
        for folder in (*self.path.parent.glob(f"{self.path.name}.part-*"), self._beside("layers")):
            with suppress(OSError):  # a dead driver's git may still be writing it
                remove(folder)


def _is_history_to_keep(trees: Trees, site: Site, head: str, start: str) -> bool:
    """A rebase leaves `start` behind, and brings in commits of the user's that `start` lacks."""
    with suppress(GitError):
        if trees.git.builds_on(head, start):
            return True
        since_start = trees.commits_in(head, [start])
        return trees.commits_in(head, [start, *refs_of(site.source).values()]) != since_start
    return False


def _as_a_pattern(name: Path) -> bytes:
    return re.sub(rb"([\\*?\[ ])", rb"\\\1", os.fsencode(name))
