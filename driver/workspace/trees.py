"""States of a folder, kept as git trees under `_driver/work`.

The repository's own objects are read and never copied, so only what differs from them takes room.
Git runs here with a scratch folder as its `.git`, which has none of the user's config or hooks. Its
user holds a lock on the `HEAD` in it, which tells it from one that a killed driver has left.
"""

import fcntl
import hashlib
import mmap
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from driver.paths import is_direct
from driver.private_files import make_private_folder, private
from driver.process.forks import open_privately
from driver.process.leftovers import remove
from driver.store.folder import RunFolder
from driver.workspace import lfs
from driver.workspace.git import Git, join, private_git, quoted, revisions, split
from driver.workspace.known import Diff, known_in
from driver.workspace.repository import Repository

SUBMODULE = b"160000"
PLAIN_FILE = b"100"  # how the modes of files begin, and not those of links or submodules
_ABSENT = b"000000"
_EACH_FILE = ("-r", "-z", "--no-renames")
_OWN_SETTINGS = [
    ("core.splitindex", "false"),
    ("core.untrackedcache", "false"),
    ("core.safecrlf", "false"),
    ("core.excludesfile", os.devnull),
]


class Entry(NamedTuple):
    """A file in a tree."""

    mode: bytes
    blob: bytes


class Edit(NamedTuple):
    """How one path differs between two trees. None is no file."""

    path: bytes
    before: Entry | None
    after: Entry | None

    @property
    def entries(self) -> list[Entry]:
        """Those of its two sides on which there is a file."""
        return [entry for entry in (self.before, self.after) if entry]


Entries = Mapping[bytes, Entry | None]
LineCounts = dict[bytes, tuple[int, int]]


class Trees:
    """Reads and makes trees of one repository. Get one from `open_trees`."""

    def __init__(self, repository: Repository, folder: RunFolder, cleanup: ExitStack) -> None:
        self.repository, self.folder, self._cleanup = repository, folder, cleanup
        self._known = known_in(folder)
        self._scratch: Path | None = None
        self._git: Git | None = None

    @property
    def scratch(self) -> Path:
        """The git folder. It is made when it is first needed, as many answers are known."""
        if self._scratch is None:
            making = _scratch_git_dir(self.repository, self.folder)
            self._scratch = self._cleanup.enter_context(making)
        return self._scratch

    @property
    def git(self) -> Git:
        """Git with that folder, which writes its objects to the run's."""
        if self._git is None:
            stored = [self.folder.work / "objects"] if self.folder.is_read_only else []
            others = filter(os.path.isdir, [*self.repository.objects, *stored])
            self._git = private_git(self.scratch, self.repository.root).using(
                GIT_OBJECT_DIRECTORY=self.folder.objects,
                GIT_ALTERNATE_OBJECT_DIRECTORIES=":".join(map(quoted, others)),
            )
        return self._git

    def new_index(self) -> Path:
        """The name for an index that is thrown away with the rest of the scratch folder."""
        return self.scratch / f"index-{os.urandom(4).hex()}"

    def git_with(self, tree: str) -> Git:
        """Git with such an index, which holds this tree."""
        git = self.git.using(GIT_INDEX_FILE=self.new_index())
        git.run("read-tree", tree)
        return git

    def folder_of_rules(self, tree: str, name: str) -> Path:
        """A scratch folder with only the tree's files of this name, such as `.gitignore`.

        Git reads its rules from the working folder, and not from a tree.
        """
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        for path, entry in self.entries(tree).items():
            file = folder / os.fsdecode(path)
            if file.name == name and b".." not in path.split(b"/"):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(self.read(entry))
        return folder

    def tree_of(self, commit: str) -> str:
        """The tree of a commit, which is given by its id."""
        known = self._known.tree_of_commit
        if commit not in known:
            known[commit] = self.git.text("rev-parse", "--verify", f"{commit}^{{tree}}")
        return known[commit]

    def check_out(self, tree: str, index: Path) -> None:
        """Writes the files of a tree into the empty folder, and a new index that holds them."""
        self.git.using(GIT_INDEX_FILE=index).run("read-tree", "--reset", "-u", tree)
        self._known.tree_of_index[_digest_of(index)] = tree

    def write_tree(self, index: Path) -> str:
        """The tree that an index holds."""
        known = self._known.tree_of_index
        tree = known.get(_digest_of(index)) if index.exists() else None
        if tree is None:
            tree = self.git.using(GIT_INDEX_FILE=index).text("write-tree")
            with suppress(FileNotFoundError):  # with no file at all, git writes no index
                known[_digest_of(index)] = tree
        return tree

    def edits(self, before: str, after: str) -> list[Edit]:
        """What differs, in the order of the paths. A rename is a deletion and an addition.

        Each side is the id of a tree or of a commit.
        """
        tree_of, known = self._known.tree_of_commit, self._known.raw_diffs
        before, after = tree_of.get(before, before), tree_of.get(after, after)
        if before == after:
            return []
        if (before, after) not in known:
            known[before, after] = self.git.run("diff-tree", *_EACH_FILE, before, after)
        return _edits_in(split(known[before, after]))

    def line_counts(self, before: str, after: str) -> LineCounts:
        """The lines that each file gained and lost. A binary file has none."""
        if before == after:
            return {}
        diff, known = self._diff(before, after), self._known.line_counts
        if diff not in known:
            known[diff] = self.git.run("diff-tree", *_EACH_FILE, "--numstat", before, after)
        counts = {}
        for item in split(known[diff]):
            added, removed, path = item.split(b"\t", 2)
            if added != b"-":
                counts[path] = int(added), int(removed)
        return counts

    def entries(self, tree: str) -> dict[bytes, Entry]:
        """Every file of a tree."""
        entries = {}
        for item in split(self.git.run("ls-tree", "-r", "-z", tree)):
            about, _, path = item.partition(b"\t")
            mode, _, blob = about.split()
            entries[path] = Entry(mode, blob)
        return entries

    def with_entries(self, tree: str, entries: Entries) -> str:
        """The tree with these paths set or removed."""
        if not entries:
            return tree
        git = self.git_with(tree)
        git.run("update-index", "-z", "--index-info", stdin=index_info(entries, len(tree)))
        return git.text("write-tree")

    def read(self, entry: Entry) -> bytes:
        """A file's bytes, as git holds them."""
        return self.git.run("cat-file", "blob", entry.blob.decode())

    def commit(self, tree: str, parents: Sequence[str], message: bytes) -> str:
        """A new commit in the user's name."""
        options = [word for parent in parents for word in ("-p", parent)]
        git = self.git.using(**self.repository.identity)
        return git.text("commit-tree", tree, *options, stdin=message)

    def commits_in(self, tip: str, but: Iterable[str]) -> list[str]:
        """The history of `tip`, less that of the others, with parents before their children."""
        options = ("--topo-order", "--reverse", "--ignore-missing", "--stdin")
        return self.git.text("rev-list", *options, stdin=revisions([tip], but)).split()

    def sizes(self, blobs: Iterable[bytes]) -> dict[bytes, int]:
        """The size of each, found without reading it."""
        asked = b"".join(blob + b"\n" for blob in set(blobs))
        if not asked:
            return {}
        answers = self.git.run("cat-file", "--batch-check", stdin=asked).splitlines()
        found = [answer.split() for answer in answers]
        return {words[0]: int(words[2]) for words in found if words[1] == b"blob"}

    def write_patch(self, before: str, after: str, file: Path) -> None:
        """One that `git apply` takes, binary files included. It is whole or not there."""
        diff, partial = self._diff(before, after), self.scratch / "patch"
        earlier = self._known.patches.get(diff)
        with open(partial, "wb", opener=private) as patch:
            if earlier and earlier.is_file():
                with earlier.open("rb") as same:
                    shutil.copyfileobj(same, patch)
            elif before != after:
                self._ask_for_a_patch(diff, patch)
        make_private_folder(file.parent)
        partial.replace(file)
        self._known.patches[diff] = file

    def _ask_for_a_patch(self, diff: Diff, patch: IO[bytes]) -> None:
        """The same command counts the lines. It prints those first, and then an empty item."""
        options = (*_EACH_FILE, "--numstat", "-p", "--binary")
        with tempfile.TemporaryFile(dir=self.scratch) as output:
            self.git.run("diff-tree", *options, diff.before, diff.after, stdout=output)
            if not os.fstat(output.fileno()).st_size:
                return  # the trees differ only in folders that hold no file
            with mmap.mmap(output.fileno(), 0, access=mmap.ACCESS_READ) as printed:
                counts = printed[: printed.find(b"\0\0") + 1]
            output.seek(len(counts) + 1)
            shutil.copyfileobj(output, patch)
        self._known.line_counts[diff] = counts

    def _diff(self, before: str, after: str) -> Diff:
        paths = [edit.path for edit in self.edits(before, after)]
        has_rules = self.repository.may_have_attributes(paths)
        return Diff(before, after, self.repository.root if has_rules else None)


@contextmanager
def open_trees(repository: Repository, folder: RunFolder) -> Iterator[Trees]:
    """Each use has a git folder of its own, so that turns which run at once share no lock."""
    make_private_folder(folder.objects)
    with ExitStack() as cleanup:
        yield Trees(repository, folder, cleanup)


@contextmanager
def _scratch_git_dir(repository: Repository, folder: RunFolder) -> Iterator[Path]:
    with ExitStack() as lock, ExitStack() as files:
        scratch = Path(tempfile.mkdtemp(prefix="git-", dir=folder.new_work))
        files.callback(remove, scratch)
        head = lock.enter_context(open_privately(scratch / "HEAD", "wb"))
        with suppress(OSError):  # where there are no locks, no folder is taken for abandoned
            fcntl.flock(head, fcntl.LOCK_EX)
        head.write(b"ref: refs/heads/none\n")
        (scratch / "refs").mkdir()
        settings = [*_OWN_SETTINGS, ("core.attributesfile", str(scratch / "global-attributes"))]
        if repository.runs_lfs:
            settings += lfs.own_settings(folder.lfs_objects)
        repository.write_rules(scratch, settings)
        (scratch / "global-attributes").write_bytes(repository.global_attributes)
        yield scratch


def abandoned_scratch(folder: RunFolder) -> list[Path]:
    """The scratch folders that killed drivers have left. They never hold an only copy."""
    found = []
    for scratch in filter(is_direct, folder.work.glob("git-*")):
        with suppress(OSError), open(scratch / "HEAD", "r+b") as head:
            fcntl.flock(head, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if head.read(1):  # an empty one is just being made, and is not yet locked
                found.append(scratch)
    return found


def remove_abandoned_scratch(folder: RunFolder) -> None:
    """Frees their room, as far as it can. A dead driver's git may still be writing in one."""
    for scratch in abandoned_scratch(folder):
        shutil.rmtree(scratch, ignore_errors=True)


def index_info(entries: Entries, name_length: int) -> bytes:
    """The input of `update-index --index-info`. Removals come first, to make room."""
    nothing = b"0" * name_length
    removed = [b"0 %s\t%s" % (nothing, path) for path, entry in entries.items() if entry is None]
    added = [b"%s %s\t%s" % (*entry, path) for path, entry in entries.items() if entry]
    return join(removed + added)


def shown(path: bytes) -> str:
    """A path as records hold it. A byte that is not UTF-8 is written as an escape."""
    return path.decode(errors="backslashreplace")


def _digest_of(index: Path) -> bytes:
    with index.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _edits_in(items: list[bytes]) -> list[Edit]:
    edits = []
    for about, path in zip(items[::2], items[1::2], strict=True):
        old_mode, new_mode, old_blob, new_blob, _ = about.removeprefix(b":").split()
        edits.append(Edit(path, _entry(old_mode, old_blob), _entry(new_mode, new_blob)))
    return edits


def _entry(mode: bytes, blob: bytes) -> Entry | None:
    return None if mode == _ABSENT else Entry(mode, blob)
