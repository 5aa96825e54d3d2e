"""States of a folder, kept as git trees under `_driver/work`.

The repository's own objects are read and never copied, so only what differs from them takes room.
Git runs here with a scratch folder as its `.git`, which has none of the user's config or hooks. Its
user holds a lock on the `HEAD` in it, which tells it from one that a killed driver has left.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from driver.paths import is_direct
from driver.private_files import make_private_folder, private
from driver.process.forks import open_privately
from driver.process.leftovers import remove
from driver.store.folder import RunFolder
from driver.workspace import lfs
from driver.workspace.git import Git, join, private_git, quoted, revisions, split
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

    def __init__(self, repository: Repository, folder: RunFolder, scratch: Path) -> None:
        self.repository, self.folder, self.scratch = repository, folder, scratch
        stored = [folder.work / "objects"] if folder.is_read_only else []
        alternates = ":".join(map(quoted, filter(os.path.isdir, [*repository.objects, *stored])))
        self.git = private_git(scratch, repository.root).using(
            GIT_OBJECT_DIRECTORY=folder.objects, GIT_ALTERNATE_OBJECT_DIRECTORIES=alternates
        )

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
        """The tree of a commit."""
        return self.git.text("rev-parse", "--verify", f"{commit}^{{tree}}")

    def edits(self, before: str, after: str) -> list[Edit]:
        """What differs, in the order of the paths. A rename is a deletion and an addition."""
        if before == after:
            return []
        return _edits_in(split(self.git.run("diff-tree", *_EACH_FILE, before, after)))

    def edits_and_counts(self, before: str, after: str) -> tuple[list[Edit], LineCounts]:
        """The same, with the lines that each file gained and lost. A binary file has none."""
        if before == after:
            return [], {}
        items = split(self.git.run("diff-tree", *_EACH_FILE, "--raw", "--numstat", before, after))
        where_counts_begin = len(items) // 3 * 2  # an edit takes two items, and a count one
        counts = {}
        for item in items[where_counts_begin:]:
            added, removed, path = item.split(b"\t", 2)
            if added != b"-":
                counts[path] = int(added), int(removed)
        return _edits_in(items[:where_counts_begin]), counts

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
        partial = self.scratch / "patch"
        with open(partial, "wb", opener=private) as opened:
            if before != after:
                options = ("-r", "-p", "--binary", "--no-renames")
                self.git.run("diff-tree", *options, before, after, stdout=opened)
        make_private_folder(file.parent)
        partial.replace(file)


@contextmanager
def open_trees(repository: Repository, folder: RunFolder) -> Iterator[Trees]:
    """Each use has a git folder of its own, so that turns which run at once share no lock."""
    make_private_folder(folder.objects)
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
        yield Trees(repository, folder, scratch)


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


def _edits_in(items: list[bytes]) -> list[Edit]:
    edits = []
    for about, path in zip(items[::2], items[1::2], strict=True):
        old_mode, new_mode, old_blob, new_blob, _ = about.removeprefix(b":").split()
        edits.append(Edit(path, _entry(old_mode, old_blob), _entry(new_mode, new_blob)))
    return edits


def _entry(mode: bytes, blob: bytes) -> Entry | None:
    return None if mode == _ABSENT else Entry(mode, blob)
