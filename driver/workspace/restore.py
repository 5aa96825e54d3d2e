"""Putting files back as a tree has them. What is replaced is saved first, as a patch.

Only files that a snapshot holds are ever removed or overwritten, and caches. So one that is
ignored or was too large stays as it is, even where that keeps another file from coming back. A file
that is replaced keeps its mode, and is never left half written.
"""

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from driver.paths import is_plain_folder
from driver.process.leftovers import remove
from driver.record.changes import Span
from driver.workspace.changes import describe
from driver.workspace.git import join, split
from driver.workspace.ignored import is_cache
from driver.workspace.snapshot import Snapshot
from driver.workspace.trees import SUBMODULE, Edit, Entry, Trees, index_info
from driver.workspace.whole_files import NewFile, made_ready

Kept = Callable[[Path], bool]


def restore(trees: Trees, now: Snapshot, wanted: str, kept: Kept = lambda _: False) -> str | None:
    """Goes from `now` to the tree `wanted`. Returns the patch that leads back, if any is needed.

    A tree has no empty folders, so one that this empties is removed, unless it is to be `kept`.
    """
    edits = [edit for edit in trees.edits(now.tree, wanted) if _may_touch(edit, now)]
    if not edits:
        return None
    saved = describe(trees, Span(wanted, now.tree)).patch
    # The agent may have taken a file off the ignore list. The old rules must decide what is
    # removed, so they are put back first.
    rules = [edit for edit in edits if _is_ignore_file(edit)]
    old_rules = [edit for edit in rules if edit.after]
    new_rules = [edit for edit in rules if not edit.after]
    for group in (old_rules, new_rules, [edit for edit in edits if not _is_ignore_file(edit)]):
        leaving = [edit.path for edit in group if edit.after is None]
        ignored = set(trees.git.ignored(leaving, "--no-index"))
        _carry_out(trees, wanted, [edit for edit in group if edit.path not in ignored], kept)
    return saved


def set_exactly(trees: Trees, now: Snapshot, wanted: str) -> str | None:
    """As `restore`, but a file that `wanted` lacks goes even if its rules ignore that file."""
    edits = [edit for edit in trees.edits(now.tree, wanted) if _may_touch(edit, now)]
    if not edits:
        return None
    saved = describe(trees, Span(wanted, now.tree)).patch
    _carry_out(trees, wanted, edits, lambda _: False)
    return saved


def set_with_ignored(
    trees: Trees, now: Snapshot, wanted: str, ignored: Sequence[Path]
) -> list[Path]:
    """As `set_exactly`, and the files below the `ignored` folders are laid over the result.

    Returns those of them for which there is no room.
    """
    root = trees.repository.root
    sources = {
        file.relative_to(folder): file
        for folder in ignored
        for file in sorted(folder.rglob("*"))
        if not file.is_dir()
    }
    files = [NewFile(source, path, sets_executable=True) for path, source in sources.items()]
    blocked = []
    with made_ready(root, files) as ready:
        set_exactly(trees, now, wanted)
        for each in ready:
            if _has_room_for_a_file(root, each.path):
                each.put_in(root)
            else:
                blocked.append(each.path)
    return blocked


def obstacles(trees: Trees, now: Snapshot, wanted: str) -> list[bytes]:
    """The paths that `set_exactly` could not write, as something that no tree holds is there."""
    root, edits = trees.repository.root, trees.edits(now.tree, wanted)
    leaving = {root / os.fsdecode(edit.path) for edit in edits if edit.after is None}
    found = []
    for edit in edits:
        in_the_way = [] if edit.before else _in_the_way(root, Path(os.fsdecode(edit.path)))
        if not _may_touch(edit, now) or not leaving.issuperset(in_the_way):
            found.append(edit.path)
    return found


def not_as_in(trees: Trees, tree: str, paths: set[bytes]) -> list[bytes]:
    """Those of these paths at which the folder is not as the tree has it. It reads those files."""
    entries = {path: entry for path, entry in trees.entries(tree).items() if path in paths}
    git = trees.git.using(GIT_INDEX_FILE=trees.new_index())
    git.run("update-index", "-z", "--index-info", stdin=index_info(entries, 0))
    git.run("update-index", "-q", "--refresh", may_say_no=True)
    differing = split(git.run("diff-files", "-z", "--name-only"))
    files = {path: trees.repository.root / os.fsdecode(path) for path in paths - entries.keys()}
    left = [path for path, file in files.items() if file.is_symlink() or file.is_file()]
    return sorted([*differing, *left])


def without(trees: Trees, now: Snapshot, edits: Sequence[Edit]) -> str:
    """The tree of `now` with these edits undone, the last first. Other paths stay as they are.

    So does a file that is not as its edit left it, since someone else has then changed it.
    """
    present = trees.entries(now.tree)
    wanted: dict[bytes, Entry | None] = {}
    for edit in reversed(edits):
        if wanted.get(edit.path, present.get(edit.path)) == edit.after:
            wanted[edit.path] = edit.before
    return trees.with_entries(now.tree, wanted)


def _may_touch(edit: Edit, now: Snapshot) -> bool:
    modes = [entry.mode for entry in edit.entries]
    return edit.path not in now.left_out and SUBMODULE not in modes


def _is_ignore_file(edit: Edit) -> bool:
    return os.path.basename(edit.path) == b".gitignore"


def _carry_out(trees: Trees, wanted: str, edits: list[Edit], kept: Kept) -> None:
    root = trees.repository.root
    added = {Path(os.fsdecode(edit.path)) for edit in edits if edit.before is None}
    with made_ready(root, _new_files(trees, wanted, edits)) as ready:
        for edit in edits:
            if edit.after is None:
                file = root / os.fsdecode(edit.path)
                file.unlink(missing_ok=True)
                _remove_empty_parents(file, root, kept)
        for each in ready:
            if each.path in added or is_plain_folder(root / each.path):
                if _in_the_way(root, each.path):
                    continue
                remove(root / each.path)
            each.put_in(root)


def _new_files(trees: Trees, wanted: str, edits: list[Edit]) -> list[NewFile]:
    """Has git write the files of these edits in the scratch folder, as their attributes say."""
    written = [edit for edit in edits if edit.after]
    if not written:
        return []
    folder = Path(tempfile.mkdtemp(dir=trees.scratch))
    git = trees.git_with(wanted).within(folder)
    git.run("checkout-index", "-z", "--stdin", stdin=join([edit.path for edit in written]))
    files = []
    for edit in written:
        path = Path(os.fsdecode(edit.path))
        modes = {entry.mode for entry in edit.entries}
        files.append(NewFile(folder / path, path, sets_executable=len(modes) > 1))
    return files


def _has_room_for_a_file(root: Path, path: Path) -> bool:
    """Whether nothing is in the way, unless it is the one file that would be replaced."""
    file = root / path
    return not is_plain_folder(file) and _in_the_way(root, path) in ([], [file])


def _remove_empty_parents(file: Path, root: Path, kept: Kept) -> None:
    with suppress(OSError):
        for parent in file.parents:
            if parent == root or kept(parent):
                return
            parent.rmdir()


def _in_the_way(root: Path, path: Path) -> list[Path]:
    """The files at, above or below this path. Caches and empty folders do not count."""
    file = root / path
    parents = [root / parent for parent in path.parents]
    found = [parent for parent in parents if parent.is_symlink() or parent.is_file()]
    if found or not os.path.lexists(file):
        return found
    if not is_plain_folder(file):
        return [file]
    for parent, folders, names in os.walk(file):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        folders[:] = [name for name in folders if not is_cache(Path(parent, name))]
        found += [Path(parent, name) for name in names + links if not is_cache(Path(parent, name))]
    return found
