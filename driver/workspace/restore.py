"""Putting files back as a tree has them. What is replaced is saved first, as a patch.

Only files that a snapshot holds are ever removed or overwritten. So one that is ignored, or was
left out for its size, stays as it is, even where that keeps another file from coming back.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from driver.record.changes import Span
from driver.workspace.changes import describe
from driver.workspace.git import join, split
from driver.workspace.snapshot import Snapshot
from driver.workspace.trees import SUBMODULE, Edit, Entries, Entry, Trees, index_info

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
        ignored = _ignored(trees, [edit.path for edit in group if edit.after is None])
        _carry_out(trees, [edit for edit in group if edit.path not in ignored], kept)
    return saved


def without(trees: Trees, now: Snapshot, spans: Sequence[Span], *, only_as_left: bool) -> str:
    """The tree of `now` with these spans undone, the last first. Other paths stay as they are.

    With `only_as_left`, so does a file that someone has changed since a span ended.
    """
    present = trees.entries(now.tree) if only_as_left else {}
    wanted: dict[bytes, Entry | None] = {}
    for span in reversed(spans):
        for edit in trees.edits(span.before, span.after):
            current = wanted.get(edit.path, present.get(edit.path))
            if not only_as_left or current == edit.after:
                wanted[edit.path] = edit.before
    return trees.with_entries(now.tree, wanted)


def _may_touch(edit: Edit, now: Snapshot) -> bool:
    modes = [entry.mode for entry in (edit.before, edit.after) if entry]
    return edit.path not in now.left_out and SUBMODULE not in modes


def _is_ignore_file(edit: Edit) -> bool:
    return os.path.basename(edit.path) == b".gitignore"


def _ignored(trees: Trees, paths: list[bytes]) -> set[bytes]:
    if not paths:
        return set()
    asked = join([b"./" + path for path in paths])  # so that no name reads as a pattern
    options = ("-z", "--no-index", "--stdin")
    found = split(trees.git.run("check-ignore", *options, stdin=asked, may_say_no=True))
    return {path.removeprefix(b"./") for path in found}


def _carry_out(trees: Trees, edits: list[Edit], kept: Kept) -> None:
    root = trees.repository.root
    for edit in edits:
        if edit.after is None:
            file = root / os.fsdecode(edit.path)
            file.unlink(missing_ok=True)
            _remove_empty_parents(file, root, kept)
    wanted = [edit for edit in edits if edit.after and (edit.before or _has_room(root, edit.path))]
    _write(trees, {edit.path: edit.after for edit in wanted})


def _remove_empty_parents(file: Path, root: Path, kept: Kept) -> None:
    with suppress(OSError):
        for parent in file.parents:
            if parent == root or kept(parent):
                return
            parent.rmdir()


def _has_room(root: Path, path: bytes) -> bool:
    file = root / os.fsdecode(path)
    parents = [root / parent for parent in file.relative_to(root).parents]
    if any(parent.is_symlink() or parent.is_file() for parent in parents):
        return False
    if file.is_dir() and not file.is_symlink():
        for folder, _, _ in os.walk(file, topdown=False):
            with suppress(OSError):
                os.rmdir(folder)
    return not os.path.lexists(file)


def _write(trees: Trees, entries: Entries) -> None:
    if entries:
        git = trees.git.using(GIT_INDEX_FILE=trees.new_index())
        git.run("update-index", "-z", "--index-info", stdin=index_info(entries, 0))
        git.run("checkout-index", "--all", "--force")
