"""Laying one change onto another tree, with git's own merge.

`git merge-tree` follows renames and the repository's attributes, such as `merge=union`. It runs no
merge driver, since the driver's git reads none of the user's config.
"""

import re
from typing import NamedTuple

from driver.record.changes import Span
from driver.workspace.git import OLDEST_FOR_MERGES, require_version, split
from driver.workspace.trees import PLAIN_FILE, Entry, Trees, shown

_MARKER = re.compile(rb"(?m)^(?:<{7}|>{7}|\|{7})(?: |\r?$)|^={7}\r?$")
_OUR_SIDE = "the-work-so-far"


class Merged(NamedTuple):
    """The tree, with markers in the text files that conflict."""

    tree: str
    conflicts: dict[str, str]  # what git says is wrong with each path
    unmarked: list[str]  # those of them in which no marker shows it


def merge(trees: Trees, onto: str, change: Span, name: str) -> Merged:
    """`name` labels the change in the markers."""
    if onto in (change.before, change.after):
        return Merged(change.after, {}, [])
    base = trees.commit(change.before, [], b"before")
    ours, theirs = (trees.commit(tree, [base], b"after") for tree in (onto, change.after))
    return _merge(trees, ours, theirs, onto, change, name)


def merge_commits(trees: Trees, ours: str, theirs: str, name: str) -> tuple[Span, Merged]:
    """Merges by their histories, which must meet. Also returns the change that `theirs` brings."""
    common = trees.git.text("merge-base", ours, theirs)
    change = Span(trees.tree_of(common), trees.tree_of(theirs))
    return change, _merge(trees, ours, theirs, trees.tree_of(ours), change, name)


def _merge(trees: Trees, ours: str, theirs: str, onto: str, change: Span, name: str) -> Merged:
    """`onto` is the tree of the commit `ours`, and `change` is what `theirs` brings."""
    require_version(OLDEST_FOR_MERGES, "a merge")
    their_side = "the-change-of-" + re.sub(r"[^A-Za-z0-9]+", "-", name)[:100]
    for side, commit in ((_OUR_SIDE, ours), (their_side, theirs)):
        trees.git.run("update-ref", f"refs/heads/{side}", commit)
    git = trees.git.within(trees.folder_of_rules(onto, ".gitattributes"))
    options = ("--write-tree", "-z", "--name-only", "--messages")
    items = split(git.run("merge-tree", *options, _OUR_SIDE, their_side, may_say_no=True))
    tree, conflicts = items[0].decode(), _conflicts_in(items[1:])
    marked = with_markers(trees, tree, onto, change) if conflicts else []
    return Merged(tree, conflicts, [path for path in conflicts if path not in marked])


def with_markers(trees: Trees, tree: str, onto: str, change: Span) -> list[str]:
    """The files of a merged `tree` that hold more conflict markers than its two sides explain.

    A heading's underline looks like a marker, and so does a test's sample.
    """
    theirs = {edit.path: edit for edit in trees.edits(change.before, change.after)}
    versions_of_a_side = {edit.after for edit in theirs.values()}
    found = []
    for edit in trees.edits(onto, tree):
        count = 0 if edit.after in versions_of_a_side else _markers_in(trees, edit.after)
        if not count:
            continue
        other = theirs.get(edit.path)
        added = _markers_in(trees, other.after) - _markers_in(trees, other.before) if other else 0
        if count > _markers_in(trees, edit.before) + max(added, 0):
            found.append(shown(edit.path))
    return found


def _conflicts_in(items: list[bytes]) -> dict[str, str]:
    """Git lists the paths, then an empty item, and then its messages.

    A message is a count, that many paths, its kind and its text. A few kinds of conflict, such as
    a folder that was split in two, have a message and no path in the list.
    """
    gap = items.index(b"")
    conflicts = {shown(path): "both changes touch it" for path in items[:gap]}
    words = iter(items[gap + 1 :])
    for count in words:
        paths = [shown(next(words)) for _ in range(int(count))]
        kind, text = next(words), " ".join(shown(next(words)).split())
        if kind.startswith(b"CONFLICT"):
            for path in [path for path in paths if path in conflicts] or paths[:1]:
                conflicts[path] = text
    return conflicts


def _markers_in(trees: Trees, entry: Entry | None) -> int:
    if entry is None or not entry.mode.startswith(PLAIN_FILE):
        return 0
    return len(_MARKER.findall(trees.read(entry)))
