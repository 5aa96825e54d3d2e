"""What changed between two snapshots of a folder.

A change is kept as a *span*: the tree before and the tree after. Spans can be joined, and are
turned into a patch and line counts only when a record needs those. A file that is too large for a
tree or a patch is in neither, so a span also names such files, as `unsaved`.
"""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from driver.record.changes import ChangesFields, FileFields, Span, Status
from driver.workspace import limits
from driver.workspace.git import split, users_git
from driver.workspace.repository import Repository
from driver.workspace.snapshot import Snapshot
from driver.workspace.trees import Edit, Entry, Trees, shown

MAX_UNSAVED_NAMED = 1000
_COMMITS_SEARCHED = 500
_FILES_COMPARED = 20


def span_between(trees: Trees, before: Snapshot, after: Snapshot) -> Span:
    """A file that either snapshot left out, or that is too large for a patch, is only named."""
    edits = trees.edits(before.tree, after.tree)
    sizes = trees.sizes(entry.blob for edit in edits for entry in edit.entries)
    left_out = before.left_out.keys() | after.left_out.keys()
    dropped = [edit for edit in edits if edit.path in left_out or _is_too_large(edit, sizes)]
    unsaved = {edit.path: _status_of(edit.before, edit.after) for edit in dropped}
    differing = [path for path in left_out if before.left_out.get(path) != after.left_out.get(path)]
    if differing:
        old_files, new_files = trees.entries(before.tree), trees.entries(after.tree)
        for path in differing:
            was, now = _is_there(path, before, old_files), _is_there(path, after, new_files)
            if was or now:
                unsaved[path] = _status_of(was, now)
    named = sorted(unsaved)[:MAX_UNSAVED_NAMED]
    saved = trees.with_entries(after.tree, {edit.path: edit.before for edit in dropped})
    return Span(before.tree, saved, {shown(path): unsaved[path] for path in named})


def joined(trees: Trees, spans: Sequence[Span]) -> Span:
    """What they changed together, less whatever happened in the folder between them."""
    first = spans[0].before
    unsaved = {path: status for span in spans for path, status in span.unsaved.items()}
    if all(one.after == other.before for one, other in pairwise(spans)):
        return Span(first, spans[-1].after, unsaved)
    old: dict[bytes, Entry | None] = {}
    new: dict[bytes, Entry | None] = {}
    for span in spans:
        for edit in trees.edits(span.before, span.after):
            old.setdefault(edit.path, edit.before)
            new[edit.path] = edit.after
    return Span(trees.with_entries(first, old), trees.with_entries(first, new), unsaved)


def describe(trees: Trees, span: Span, patch: Path | None = None) -> ChangesFields:
    """Counts the lines, and writes the patch. By default that is named after the span."""
    name = f"{span.before[:12]}-{span.after[:12]}.patch"
    patch = patch or trees.folder.new_work / "patches" / name
    if not patch.exists():
        trees.write_patch(span.before, span.after, patch)
    edits = trees.edits(span.before, span.after)
    counts = trees.line_counts(span.before, span.after)
    files = [
        FileFields(
            shown(edit.path),
            _status_of(edit.before, edit.after),
            *counts.get(edit.path, (None, None)),
        )
        for edit in edits
    ]
    saved = {file.path for file in files}
    files += [FileFields(path, how) for path, how in span.unsaved.items() if path not in saved]
    return ChangesFields(
        files=sorted(files, key=lambda file: file.path),
        added=sum(file.added or 0 for file in files),
        removed=sum(file.removed or 0 for file in files),
        truncated=bool(span.unsaved),
        patch=trees.folder.relative(patch),
    )


def was_committed(trees: Trees, span: Span, later: list[Edit], since: float) -> bool:
    """Whether a commit since then, on any branch, has this change or what `later` made of it."""
    if trees.repository.git_dir is None:
        return False
    recent = ("--branches", "--remotes", f"--max-age={int(since) - 1}")
    commits = users_git(trees.repository.root).run("rev-list", *recent).split()
    return is_in_any(trees, span, commits, later)


def is_in_any(trees: Trees, span: Span, commits: list[bytes], later: Sequence[Edit] = ()) -> bool:
    """Whether one of these commits has the change. Of very many, only both ends are tried."""
    edits = [edit for edit in trees.edits(span.before, span.after) if b"\n" not in edit.path]
    edits = edits[:_FILES_COMPARED]
    if not edits:
        return False
    commits = list({*commits[:_COMMITS_SEARCHED], *commits[-_COMMITS_SEARCHED:]})
    asked = b"".join(b"%s:%s\n" % (commit, edit.path) for commit in commits for edit in edits)
    answers = trees.git.run("cat-file", "--batch-check=%(objectname)", stdin=asked).split(b"\n")
    blobs = [None if answer.endswith(b" missing") else answer for answer in answers[:-1]]
    versions: dict[bytes, set[bytes | None]] = {edit.path: set() for edit in edits}
    for edit in (*edits, *later):
        if edit.path in versions:
            versions[edit.path].add(edit.after.blob if edit.after else None)
    for start in range(0, len(blobs), len(edits)):
        in_one_commit = zip(edits, blobs[start : start + len(edits)], strict=True)
        if all(blob in versions[edit.path] for edit, blob in in_one_commit):
            return True
    return False


def committed_since(repository: Repository, moment: float) -> set[bytes]:
    """The paths that the current branch's commits have changed since then, to the second."""
    if repository.git_dir is None:
        return set()
    git = users_git(repository.root)
    commits = git.run("rev-list", f"--max-age={int(moment)}", "--ignore-missing", "HEAD", "--")
    options = ("-r", "-z", "--root", "--no-commit-id", "--name-only", "--no-renames", "--stdin")
    return set(split(git.run("diff-tree", *options, stdin=commits)))


def _is_too_large(edit: Edit, sizes: dict[bytes, int]) -> bool:
    return any(sizes.get(entry.blob, 0) > limits.MAX_FILE_BYTES for entry in edit.entries)


def _status_of(was_there: object, is_there: object) -> Status:
    if not was_there:
        return "added"
    return "modified" if is_there else "deleted"


def _is_there(path: bytes, snapshot: Snapshot, files: dict[bytes, Entry]) -> bool:
    stamp = snapshot.left_out.get(path)
    return path in files if stamp is None else stamp != limits.GONE
