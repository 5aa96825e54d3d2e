"""The ignored files that a checkout is given, beside its tree.

They come from four places, each over the one before:

1. The user's folder, less what `ignored.py` holds back.
2. What `copy` names there.
3. What `setup` and each command stage *made*, which is kept beside the checkout.
4. The ignored `expect_files` of the stages so far.

A small entry is copied. A large folder becomes a layer: it is shown when a program starts, and the
checkout's own folder at that path holds only what has been written over it.
"""

import os
import shutil
from functools import cached_property
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct

from driver.paths import files_below, is_plain_folder, read_if_regular
from driver.private_files import write_private
from driver.process.leftovers import remove
from driver.process.view import Mount, why_no_mounts
from driver.shortage import unless_short
from driver.store.folder import RunFolder
from driver.workspace import ignored, limits
from driver.workspace.copy import left_out
from driver.workspace.git import Git, split, users_git
from driver.workspace.site import Site
from engines.grant import lies_in

SMALL_FILES = 256
SMALL_BYTES = 16 * 1024**2
SETUP_PREFIX = "setup~"  # of the folder for what `setup` made, which lies below all others
_LIST = "list.json"

# The real folders or the file that make up one entry, with the one that is on top first.
Stack = list[Path]


class _Made(Struct):
    """What one command did to the ignored files. The paths are relative to the checkout."""

    whole: list[str] = []
    written_over: list[str] = []  # layers, of which only the top is kept here
    removed: list[str] = []


class Supplies:
    """What the checkouts of one run are given. Making one touches no file."""

    def __init__(self, site: Site, folder: RunFolder) -> None:
        self._site, self._folder = site, folder
        self.made: list[Path] = []  # the folders that `keep_made` wrote, in order
        self.expected: list[Path] = []  # folders of files to lay over the rest, the newest first
        self._is_large: dict[Path, bool] = {}
        self._can_layer: bool | None = None

    def for_a_part(self) -> "Supplies":
        """The same, to which a part can add its own."""
        other = Supplies(self._site, self._folder)
        other.made, other.expected = list(self.made), list(self.expected)
        return other

    def has_any(self) -> bool:
        """Whether there is anything to give."""
        return bool(self._stacks()) or any(map(os.path.isdir, self.expected))

    def give(self, root: Path, git: Git) -> list[Mount]:
        """Adds what this checkout lacks, and returns its layers. `git` must have its index."""
        stacks = self._stacks()
        layers = []
        missing = [
            (file, file.relative_to(folder))
            for folder in reversed(self.expected)
            for file in files_below(folder)
            if not os.path.lexists(root / file.relative_to(folder))
        ]
        for path in self._allowed_in(root, git, stacks):
            stack, target = stacks[path], root / path
            if self._is_a_layer(path, stack):
                target.mkdir(parents=True, exist_ok=True)
                if _ignores_itself(stack[-1]) and not os.path.lexists(target / ".gitignore"):
                    shutil.copy2(stack[-1] / ".gitignore", target)
                layers.append(Mount("layer", str(path), list(map(str, stack))))
            elif not os.path.lexists(target):
                _copy(stack[0], target, whole=not self._is_the_users(path, stack))
        for file, path in missing:
            _lay_file(file, root, path)
        return layers

    def not_given(self, root: Path, git: Git) -> list[Path]:
        """The ignored entries of this checkout that a clean one would lack, or have otherwise."""
        stacks = self._stacks()
        found = []
        for path in ignored_paths(root, git, self._folder):
            entry = root / path
            if ignored.is_cache(entry) or any(os.path.exists(e / path) for e in self.expected):
                continue
            stack = stacks.get(path)
            if stack is None or (not ignored.is_dependencies(stack[-1]) and _differs(entry, stack)):
                found.append(path)
        return found

    def held_back(self) -> list[Path]:
        """The user's ignored entries that only `copy` would bring, less caches."""
        root, stacks = self._site.source.root, self._stacks()
        return [
            p for p in self._users_entries if p not in stacks and not ignored.is_cache(root / p)
        ]

    def stamps(self, root: Path, git: Git) -> dict[Path, str]:
        """For each ignored entry of a checkout, a text that changes when the entry does."""
        paths = ignored_paths(root, git, self._folder)
        return {path: _stamp(root / path) for path in paths if not ignored.is_cache(root / path)}

    def keep_made(
        self, root: Path, git: Git, before: dict[Path, str], layers: list[Mount], kept: Path
    ) -> list[Path]:
        """Moves what a command changed since `before` into `kept`. Returns those paths."""
        now, made = self.stamps(root, git), _Made()
        made.removed = [str(path) for path in before if not os.path.lexists(root / path)]
        remove(kept)
        for path in (path for path in now if now[path] != before.get(path)):
            is_layer = any(layer.path == str(path) for layer in layers)
            (made.written_over if is_layer else made.whole).append(str(path))
            (kept / "files" / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).rename(kept / "files" / path)
        write_private(kept / _LIST, msgspec.json.encode(made))
        self._is_large.clear()
        self.use_made(kept)
        return list(map(Path, (*made.whole, *made.written_over, *made.removed)))

    def use_made(self, kept: Path) -> bool:
        """Gives what is kept there from now on. False if it is gone, or cannot be shown."""
        made = _read_list(kept)
        if made is None or (made.written_over and not self._site.is_mounted):
            return False
        if kept not in self.made:
            self.made.append(kept)
            self.made.sort(key=lambda each: not each.name.startswith(SETUP_PREFIX))
        return True

    @cached_property
    def _users_entries(self) -> list[Path]:
        root = self._site.source.root
        return ignored_paths(root, users_git(root), self._folder)

    @cached_property
    def _from_the_user(self) -> list[Path]:
        """With no mounts they could lead back to the user's code, so only `copy` brings any."""
        root, copied = self._site.source.root, self._site.copied
        shown = [
            path
            for path in (self._users_entries if self._site.is_mounted else ())
            if not ignored.is_held_back(root / path)
        ]
        return [*(path for path in shown if not lies_in(path, list(copied))), *copied]

    def _stacks(self) -> dict[Path, Stack]:
        root = self._site.source.root
        stacks = {path: [root / path] for path in self._from_the_user}
        for kept in self.made:
            made = _read_list(kept) or _Made()
            for path in map(Path, (*made.removed, *made.whole)):
                stacks = {other: s for other, s in stacks.items() if not other.is_relative_to(path)}
            for path in map(Path, (*made.whole, *made.written_over)):
                stacks[path] = [kept / "files" / path, *stacks.get(path, [])]
        return {path: stacks[path] for path in sorted(stacks) if os.path.lexists(stacks[path][-1])}

    def _allowed_in(self, root: Path, git: Git, stacks: dict[Path, Stack]) -> list[Path]:
        """Those that this checkout ignores too, so that none becomes part of the work."""
        names = {
            os.fsencode(path) + (b"/" if is_plain_folder(stack[-1]) else b""): path
            for path, stack in stacks.items()
            if _has_a_plain_way(root, path)
        }
        found = set(git.ignored(list(names)))
        return [
            path
            for name, path in names.items()
            if name in found or (_ignores_itself(stacks[path][-1]) and not _is_tracked(git, path))
        ]

    def _is_the_users(self, path: Path, stack: Stack) -> bool:
        return stack[0] == self._site.source.root / path and path not in self._site.copied

    def _is_a_layer(self, path: Path, stack: Stack) -> bool:
        if len(stack) > 1:
            return True
        source = stack[0]
        if not self._site.is_mounted or not is_plain_folder(source):
            return False
        # If the user built again meanwhile, a build tool would take their output for up to date.
        if source == self._site.source.root / path and ignored.is_held_back(source):
            return False
        if source not in self._is_large:
            self._is_large[source] = is_large(source)
        if self._is_large[source] and self._can_layer is None:
            trial = [Mount("layer", "trial", [str(source)])]
            self._can_layer = why_no_mounts(self._folder.checkouts, trial) is None
        return self._is_large[source] and bool(self._can_layer)


def ignored_paths(root: Path, git: Git, folder: RunFolder) -> list[Path]:
    """The files and whole folders that git ignores there, less those that hold a run's own."""
    options = ["-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    options += [f"--exclude={pattern}" for pattern in ignored.ALWAYS_IGNORED]
    options.append("--exclude=_checkouts/")  # git fails if one goes while it looks inside
    listed = sorted(Path(os.fsdecode(item)) for item in split(git.run("ls-files", *options)))
    own = [folder.root, folder.checkouts, *folder.records_of_its_batch()]
    own = [path for path in own if not root.is_relative_to(path)]
    kept: list[Path] = []
    for path, following in zip(listed, [*listed[1:], Path()], strict=False):
        entry = root / path
        is_own = lies_in(entry, own) or any(lies_in(each, [entry]) for each in own)
        # Git also lists a folder that no rule names, if it ignores all that is in it.
        only_holds = following.is_relative_to(path) and not _ignores_itself(entry)
        if not (is_own or only_holds or lies_in(path, kept[-1:]) or _is_left_out(entry)):
            kept.append(path)
    return kept


def lay_files(source: Path, root: Path) -> list[Path]:
    """Copies each file below `source` to its place below `root`. Returns those with no room."""
    paths = [file.relative_to(source) for file in files_below(source)]
    return [path for path in paths if not _lay_file(source / path, root, path)]


def _lay_file(file: Path, root: Path, path: Path) -> bool:
    if not _has_a_plain_way(root, path) or is_plain_folder(root / path):
        return False
    (root / path).unlink(missing_ok=True)  # so that no link to another file is written through
    _copy(file, root / path, whole=True)
    return True


def _copy(source: Path, target: Path, *, whole: bool) -> None:
    """Unless it is to be `whole`, what is held back at the top is held back inside it too."""

    def skipped(folder: str, names: list[str]) -> list[str]:
        held_back = [] if whole else [n for n in names if ignored.is_held_back(Path(folder, n))]
        return [*left_out(folder, names), *held_back]

    whole = whole or ignored.is_dependencies(source)
    target.parent.mkdir(parents=True, exist_ok=True)
    if is_plain_folder(source):
        shutil.copytree(source, target, symlinks=True, ignore=skipped)
    else:
        shutil.copy2(source, target, follow_symlinks=False)


def _has_a_plain_way(root: Path, path: Path) -> bool:
    """Whether no link, file or other repository stands between the root and this path."""
    for parent in (root / each for each in path.parents[:-1]):
        if os.path.lexists(parent) and (
            not is_plain_folder(parent) or os.path.lexists(parent / ".git")
        ):
            return False
    return True


def _is_tracked(git: Git, path: Path) -> bool:
    return bool(git.literal().run("ls-files", "--", path))


def _is_left_out(entry: Path) -> bool:
    return not os.path.lexists(entry) or bool(left_out(str(entry.parent), [entry.name]))


def _ignores_itself(folder: Path) -> bool:
    """Tools such as uv put a `.gitignore` in the folders that they make."""
    return is_plain_folder(folder) and b"*" in read_if_regular(folder / ".gitignore").split()


def is_large(folder: Path) -> bool:
    """Whether it holds too much to be copied."""
    files = list(islice(files_below(folder), SMALL_FILES + 1))
    return len(files) > SMALL_FILES or sum(file.lstat().st_size for file in files) > SMALL_BYTES


def _stamp(entry: Path) -> str:
    if is_plain_folder(entry):
        return limits.stamp_of_folder(os.fsencode(entry))
    return limits.stamp_of(entry.lstat())


def _differs(entry: Path, stack: Stack) -> bool:
    """Whether a file in a checkout's entry is not as any of its sources has it."""
    for file in files_below(entry) if is_plain_folder(entry) else [entry]:
        sources = [source / file.relative_to(entry) for source in stack]
        stamps = [_stamp(source) for source in sources if os.path.lexists(source)]
        if _stamp(file) not in stamps and not ignored.is_cache(file):
            return True
    return False


def _read_list(kept: Path) -> _Made | None:
    with unless_short(OSError, ValueError):
        return msgspec.json.decode((kept / _LIST).read_bytes(), type=_Made)
    return None
