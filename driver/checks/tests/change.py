"""Telling the tests from the code in a change, and making the trees that mix old and new.

Everything here runs git, so it blocks.
"""

import os
import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from driver.checks.tests import inline_python, inline_rust, shared_files
from driver.checks.tests.paths import TestPaths, ends_with_one_of, is_compiled
from driver.record.changes import Span
from driver.workspace.blobs import read_many, with_contents
from driver.workspace.trees import Edit, Entry, Trees, shown

_MOST_READ_BYTES = 4 * 1024**2


class Scope(NamedTuple):
    """What counts as the tests of one stage's checks."""

    paths: TestPaths
    scripts: set[str]  # of package.json
    named: Sequence[str]  # the paths that the commands name, from the repository's root
    doctest_files: set[str]
    has_run_tests: bool  # on the old code


class Change(NamedTuple):
    """One stage's change, by what it does to the tests."""

    old: str  # the tree before it
    new: str
    as_they_were: str  # the new code, with the old tests
    edited: list[str]  # the files in which old tests or settings differ
    had_tests: bool


def change_of(trees: Trees, span: Span, scope: Scope) -> Change:
    """A new test file is left out of the old tests, since it can change what they do.

    It stays where it cannot be done without: a command or a build file names it, or the project
    had no tests before.
    """
    edits = trees.edits(span.before, span.after)
    of_the_tests = [edit for edit in edits if _is_of_the_tests(edit, scope)]
    old_paths: list[str] = []
    had_tests = True
    # Listing a large tree takes time, and matters only where the tests were touched.
    if of_the_tests or any(map(_is_shared, edits)):
        old_paths = list(map(shown, trees.entries(span.before)))
        had_tests = scope.has_run_tests or any(map(scope.paths.checks_code, old_paths))
    new_and_named = [
        name
        for name in scope.named
        if not any(f"{path}/".startswith(f"{name}/") for path in old_paths)
    ]
    entries: dict[bytes, Entry | None] = {}
    edited = []
    for edit in of_the_tests:
        path = shown(edit.path)
        is_named = any(f"{path}/".startswith(f"{name}/") for name in new_and_named)
        if edit.before is None and (not had_tests or is_named or is_compiled(path)):
            continue
        entries[edit.path] = edit.before
        if edit.before or scope.paths.is_a_setting(path, is_new=True):
            edited.append(path)
    others = [edit for edit in edits if not _is_of_the_tests(edit, scope)]
    mixed = _mixed(trees, others, scope, keeps_new=not had_tests)
    edited += map(shown, mixed)
    as_they_were = trees.with_entries(span.after, entries | mixed)
    return Change(span.before, span.after, as_they_were, sorted(edited), had_tests)


def old_code_with_new_tests(trees: Trees, change: Change, scope: Scope) -> str:
    """The tree on which a new test shows that it needs the new code."""
    backwards = trees.edits(change.new, change.old)
    whole = [edit for edit in backwards if _is_of_the_tests(edit, scope)]
    others = [edit for edit in backwards if not _is_of_the_tests(edit, scope)]
    entries = {edit.path: edit.before for edit in whole}
    return trees.with_entries(change.old, entries | _mixed(trees, others, scope, keeps_new=False))


def _is_of_the_tests(edit: Edit, scope: Scope) -> bool:
    path = shown(edit.path)
    is_new = edit.before is None
    return scope.paths.holds_tests(path) or scope.paths.is_a_setting(path, is_new=is_new)


def _is_shared(edit: Edit) -> bool:
    return posixpath.basename(shown(edit.path)) in shared_files.NAMES


def _mixed(
    trees: Trees, edits: list[Edit], scope: Scope, *, keeps_new: bool
) -> dict[bytes, Entry | None]:
    """For files that hold both: each as it is `after`, with its tests as they are `before`."""

    def may_hold_both(edit: Edit) -> bool:
        path = shown(edit.path)
        if _is_shared(edit):  # a new package has no old tests, and a removed one shows as lost
            return bool(edit.before) or not path.endswith(("package.json", "Cargo.toml"))
        is_source = path.endswith(".rs") or ends_with_one_of(path, scope.doctest_files)
        return is_source and bool(edit.before)

    edits = [edit for edit in edits if edit.after and may_hold_both(edit)]
    wanted = [entry for edit in edits for entry in (edit.before, edit.after) if entry]
    contents = read_many(trees, wanted, _MOST_READ_BYTES)
    entries: dict[bytes, Entry | None] = {}
    for edit in edits:
        assert edit.after
        if edit.after not in contents:  # it was made a link, or too large to look into
            if edit.before is None or edit.before in contents:
                entries[edit.path] = edit.before
            continue
        code = contents[edit.after]
        tests = contents.get(edit.before, code) if edit.before else b""
        mixed = _with_tests_of(shown(edit.path), code, tests, scope, keeps_new)
        if mixed != code:
            entries[edit.path] = with_contents(trees, edit.after, mixed)
    return entries


def _with_tests_of(path: str, code: bytes, tests: bytes, scope: Scope, keeps_new: bool) -> bytes:
    if path.endswith(".py"):
        return inline_python.with_tests_of(code, tests)
    texts = code.decode(errors="surrogateescape"), tests.decode(errors="surrogateescape")
    if path.endswith(".rs"):
        mixed = inline_rust.with_tests_of(*texts)
    else:
        name = os.path.basename(path)
        mixed = shared_files.with_settings_of(name, *texts, scope.scripts, keeps_new=keeps_new)
    return mixed.encode(errors="surrogateescape")
