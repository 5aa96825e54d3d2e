"""Taking the state of a folder's files as a tree, without reading those that have not changed.

A git index remembers each file's size and times. The driver starts from a copy of the user's index
and keeps its own from then on, until the user's changes. Ignored files are no part of a snapshot.
"""

import hashlib
import os
import re
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from driver.process.threads import start_now
from driver.shortage import unless_short
from driver.store.folder import RunFolder
from driver.store.places import folder_id
from driver.workspace import limits
from driver.workspace.git import Git, join, split
from driver.workspace.trees import Trees
from driver.workspace.whole_files import PARTIAL_SUFFIX

_MOST_COMPARED_BYTES = 4 * 1024**2
_NEW = re.compile(rb"(?:^|\0)\? ([^\0]+)")
# How `ls-files -v` marks the files that git has been told not to look at.
_NOT_LOOKED_AT = re.compile(rb"(?:^|\0)[hSs] ([^\0]+)")


class Snapshot(Struct, frozen=True):
    """A folder at one moment."""

    tree: str
    left_out: dict[bytes, str]  # the stamp of each file that the tree is not true of
    index: str  # the name of the index that it was taken with


def take_snapshot(
    trees: Trees, since: Snapshot | None = None, unseen: tuple[Path, ...] = ()
) -> Snapshot:
    """Takes the folder's state now.

    Args:
        trees: Where it is kept.
        since: The snapshot that this one will be compared with. The same files are then tracked,
            whatever has been done to the user's index.
        unseen: Paths to take no notice of.
    """
    taking = _Taking(trees, (trees.folder.root, *unseen))
    name = since.index if since else _index_name(trees)
    changed, new = taking.find_candidates(trees.folder.work / name)
    left_out = taking.leave_out(changed, new, since.left_out if since else {})
    tree = taking.write_tree([path for path in changed + new if path not in left_out])
    taking.keep_index(name)
    return Snapshot(tree, left_out, name)


def snapshot_holding(trees: Trees, tree: str, unseen: tuple[Path, ...] = ()) -> Snapshot:
    """One that has the files of this tree even where the rules ignore them."""
    index = trees.folder.work / take_snapshot(trees, unseen=unseen).index
    trees.git.using(GIT_INDEX_FILE=index).run("read-tree", "--reset", tree)
    return take_snapshot(trees, unseen=unseen)


def filtered(git: Git, paths: list[bytes], filters: set[bytes], *options: str) -> set[bytes]:
    """Those of the paths that the attributes put under one of these filters."""
    if not filters or not paths:
        return set()
    words = split(git.run("check-attr", *options, "-z", "--stdin", "filter", stdin=join(paths)))
    pairs = zip(words[::3], words[2::3], strict=True)
    return {path for path, name in pairs if name in filters}


def filtered_here(trees: Trees, paths: list[bytes], filters: set[bytes]) -> set[bytes]:
    """The same, by the attributes that are in the folder now."""
    if not filters or not trees.repository.may_have_attributes(paths):
        return set()
    return filtered(trees.git, paths, filters)


def forget_indexes(folder: RunFolder, root: Path, but: str | None = None) -> None:
    """Removes what is remembered of this folder's files."""
    for index in folder.work.glob(f"index-{folder_id(root)}.*"):
        if index.name != but:
            index.unlink(missing_ok=True)


class _Taking:
    """The steps of one snapshot. They work on a copy of the index, so a crash spoils nothing."""

    def __init__(self, trees: Trees, unseen: tuple[Path, ...]) -> None:
        self._trees = trees
        self._index = trees.new_index()
        self._git = trees.git.using(GIT_INDEX_FILE=self._index)
        root = trees.repository.root
        self._root, self._runs_lfs = os.fsencode(root), trees.repository.runs_lfs
        inside = [path.relative_to(root) for path in unseen if path.is_relative_to(root)]
        self._unseen = tuple(os.fsencode(path) + b"/" for path in inside)

    def find_candidates(self, kept_index: Path) -> tuple[list[bytes], list[bytes]]:
        """The tracked files whose size or times have changed, and the files that are new."""
        try:
            shutil.copy2(kept_index, self._index)  # git needs an index's own time too
            also_tracked = []
        except FileNotFoundError:
            self._copy_users_index()
            also_tracked = ["--cached"]
        changing = start_now(self._changed)
        try:
            options = ("-z", "-v", "--others", "--exclude-standard", *also_tracked)
            listed = self._git.run("ls-files", *options)
        finally:
            changed = changing.result()
        hidden = _NOT_LOOKED_AT.findall(listed)
        if hidden:
            for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
                self._git.run("update-index", "-z", flag, "--stdin", stdin=join(hidden))
            changed = self._changed()
        return self._seen(changed), self._seen(_NEW.findall(listed))

    def leave_out(
        self, changed: list[bytes], new: list[bytes], before: dict[bytes, str]
    ) -> dict[bytes, str]:
        """The stamps of the candidates that are not to be read, and of inner repositories."""
        found = {path: limits.look_at(self._root, path) for path in changed + new}
        paths = limits.in_crowded_folders(new)
        paths |= filtered_here(self._trees, list(found), self._trees.repository.filters)
        # Git holds only a short pointer to an LFS file, so no size is too large for one.
        in_lfs = filtered_here(self._trees, list(found), {b"lfs"} if self._runs_lfs else set())
        sizes = {}
        for path, seen in found.items():
            if seen is None or path in paths or stat.S_ISDIR(seen.st_mode):
                continue
            if before.get(path) == limits.stamp_of(seen) or not self._can_read(path, seen):
                paths.add(path)
            elif path not in in_lfs:
                sizes[path] = seen.st_size
        left_out = {path: limits.stamp_of(found[path]) for path in paths | limits.too_large(sizes)}
        for inner in self._inner_repositories(new):
            left_out[inner] = limits.stamp_of_folder(os.path.join(self._root, inner))
        return left_out

    def write_tree(self, paths: list[bytes]) -> str:
        """Reads these files into the index, and gives its tree."""
        present = [path for path in paths if self._is_a_file(path)]
        gone = sorted(set(paths).difference(present))
        if gone:
            self._git.run("update-index", "-z", "--force-remove", "--stdin", stdin=join(gone))
        if present:
            options = ("-z", "--add", "--remove", "--replace", "--stdin")
            self._git.run("update-index", *options, stdin=join(present))
        return self._trees.write_tree(self._index)

    def keep_index(self, name: str) -> None:
        """Keeps it for the next snapshot, in place of any that an older user's index began."""
        if self._trees.folder.is_read_only:
            return
        forget_indexes(self._trees.folder, self._trees.repository.root, but=name)
        with suppress(FileNotFoundError):  # with no file at all, git writes no index
            self._index.replace(self._trees.folder.work / name)

    def _copy_users_index(self) -> None:
        git_dir = self._trees.repository.git_dir
        if git_dir is None or not os.path.isfile(git_dir / "index"):
            return
        shutil.copy2(git_dir / "index", self._index)
        self._index.chmod(0o600)
        halves = list(git_dir.glob("sharedindex.*"))
        for half in halves:
            shutil.copy2(half, self._trees.scratch)
        if halves:
            self._git.run("update-index", "--no-split-index")

    def _changed(self) -> list[bytes]:
        items = split(self._git.run("diff-files", "-z", "--ignore-submodules=all"))
        pairs = zip(items[::2], items[1::2], strict=True)
        paths = [path for about, path in pairs if not self._is_as_stored(path, about)]
        return list(dict.fromkeys(paths))  # a file with a conflict is listed twice

    def _is_as_stored(self, path: bytes, about: bytes) -> bool:
        """Git takes a CRLF file that is older than its `text` attribute for a changed one."""
        old_mode, new_mode, blob, _, status = about.removeprefix(b":").split()
        seen = limits.look_at(self._root, path)
        if status != b"M" or old_mode != new_mode or seen is None:
            return False
        if not stat.S_ISREG(seen.st_mode) or seen.st_size > _MOST_COMPARED_BYTES:
            return False
        with unless_short(OSError), open(os.path.join(self._root, path), "rb") as file:
            data = file.read()
            stored = b"blob %d\0%s" % (len(data), data)
            algorithm = self._trees.repository.object_format
            return b"\r\n" in data and hashlib.new(algorithm, stored).hexdigest() == blob.decode()
        return False

    def _seen(self, paths: list[bytes]) -> list[bytes]:
        whole = [path for path in paths if not path.endswith(PARTIAL_SUFFIX.encode())]
        return [path for path in whole if not (path + b"/").startswith(self._unseen)]

    def _inner_repositories(self, new: list[bytes]) -> list[bytes]:
        inner = [path for path in new if path.endswith(b"/")]
        if os.path.isfile(os.path.join(self._root, b".gitmodules")):
            paths = map(os.path.normpath, self._git.submodule_paths("--file", ".gitmodules"))
            inner += [path + b"/" for path in paths if not path.startswith((b"/", b".."))]
        return inner

    def _can_read(self, path: bytes, seen: os.stat_result) -> bool:
        if stat.S_ISLNK(seen.st_mode):
            return True
        return limits.is_storable(seen) and os.access(os.path.join(self._root, path), os.R_OK)

    def _is_a_file(self, path: bytes) -> bool:
        """One that is reached through a link to a folder is no longer in the tree."""
        seen = limits.look_at(self._root, path)
        if seen is None or not limits.is_storable(seen):
            return False
        parent = os.path.dirname(os.path.join(self._root, path))
        return os.path.realpath(parent) == parent


def _index_name(trees: Trees) -> str:
    repository = trees.repository
    version = "none"
    with unless_short(OSError):
        if repository.git_dir:
            seen = os.stat(repository.git_dir / "index")
            version = f"{seen.st_ino}-{seen.st_mtime_ns}-{seen.st_size}"
    return f"index-{folder_id(repository.root)}.{version}"
