"""Laying one change onto another tree, three ways. It runs no merge driver, and reads no config."""

import re
from typing import NamedTuple

from driver.record.changes import Span
from driver.workspace.trees import Edit, Entry, Trees, shown

_PLAIN_FILE = b"100"
_MOST_CONFLICTS = 127  # which `merge-file` counts in its exit code
_MARKER = re.compile(rb"(?m)^(?:<{7}|>{7}|\|{7})(?: |\r?$)|^={7}\r?$")


class Merged(NamedTuple):
    """The tree, with markers in the text files that conflict."""

    tree: str
    conflicts: dict[str, str]  # what is wrong with each path, in words


def merge(trees: Trees, onto: str, change: Span, name: str) -> Merged:
    """`name` labels the change in the markers. Where no markers can show it, `onto` stays."""
    if onto == change.before:
        return Merged(change.after, {})
    ours = {edit.path: edit.after for edit in trees.edits(change.before, onto)}
    theirs = trees.edits(change.before, change.after)
    clashes = _file_and_folder(ours, theirs)
    entries: dict[bytes, Entry | None] = {}
    conflicts: dict[bytes, str] = {}
    for edit in theirs:
        current = ours.get(edit.path, edit.before)
        if edit.path in clashes:
            conflicts[edit.path] = "one change needs a file where the other needs a folder"
        elif current in (edit.before, edit.after):
            entries[edit.path] = edit.after
        elif current is None or edit.after is None:
            conflicts[edit.path] = "one change deletes or renames it, and the other edits it"
        else:
            entries[edit.path], problem = _merge_file(trees, current, edit, name)
            if problem:
                conflicts[edit.path] = problem
    named = {shown(path): words for path, words in conflicts.items()}
    return Merged(trees.with_entries(onto, entries), named)


def with_markers(trees: Trees, tree: str, onto: str, change: Span) -> list[str]:
    """The files of a merged `tree` that hold more conflict markers than its two sides explain.

    A heading's underline looks like a marker, and so does a test's sample.
    """
    theirs = {edit.path: edit for edit in trees.edits(change.before, change.after)}
    found = []
    for edit in trees.edits(onto, tree):
        count = _markers_in(trees, edit.after)
        if not count:
            continue
        other = theirs.get(edit.path)
        added = _markers_in(trees, other.after) - _markers_in(trees, other.before) if other else 0
        if count > _markers_in(trees, edit.before) + max(added, 0):
            found.append(shown(edit.path))
    return found


def _markers_in(trees: Trees, entry: Entry | None) -> int:
    if entry is None or not entry.mode.startswith(_PLAIN_FILE):
        return 0
    return len(_MARKER.findall(_read(trees, entry)))


def _file_and_folder(ours: dict[bytes, Entry | None], theirs: list[Edit]) -> set[bytes]:
    """Those of their paths that lie below a file of ours, or that are a folder of ours."""
    files = {path for path, entry in ours.items() if entry}
    folders = {folder for path in files for folder in _folders_of(path)}
    written = [edit.path for edit in theirs if edit.after]
    return {path for path in written if path in folders or files.intersection(_folders_of(path))}


def _folders_of(path: bytes) -> list[bytes]:
    parts = path.split(b"/")
    return [b"/".join(parts[:length]) for length in range(1, len(parts))]


def _merge_file(trees: Trees, ours: Entry, edit: Edit, name: str) -> tuple[Entry, str | None]:
    base, theirs = edit.before, edit.after
    assert theirs
    versions = (ours, base, theirs)
    not_text = "both changes replace it, and it is not text"
    if not all(entry.mode.startswith(_PLAIN_FILE) for entry in versions if entry):
        return ours, not_text
    mode = theirs.mode if base and ours.mode == base.mode else ours.mode
    if base and base.blob in (ours.blob, theirs.blob):  # one of them changed only its mode
        return Entry(mode, theirs.blob if ours.blob == base.blob else ours.blob), None
    contents = [_read(trees, entry) if entry else b"" for entry in versions]
    if any(b"\0" in content for content in contents):
        return ours, not_text
    files = [trees.scratch / f"merge-{number}" for number in range(len(contents))]
    for file, content in zip(files, contents, strict=True):
        file.write_bytes(content)
    labels = ("-L", "the work so far", "-L", "before", "-L", name)
    conflicts = trees.git.exit_code("merge-file", "-q", *labels, *files, most=_MOST_CONFLICTS)
    blob = trees.git.run("hash-object", "-w", "--no-filters", files[0]).strip()
    return Entry(mode, blob), "it has conflict markers" if conflicts else None


def _read(trees: Trees, entry: Entry) -> bytes:
    return trees.git.run("cat-file", "blob", entry.blob.decode())
