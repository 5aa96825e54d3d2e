"""Looking at a stage's checks and its change, to see which runs are needed. It all blocks."""

import os
import posixpath
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from driver.checks.tests.asking import Run
from driver.checks.tests.change import Scope, change_of, old_code_with_new_tests
from driver.checks.tests.commands import Meaning, meaning_of
from driver.checks.tests.comparison import has_run_a_test
from driver.checks.tests.paths import TestPaths
from driver.runs.history import StageJournal
from driver.stages.context import RunContext
from driver.stages.prepared import PlannedCheck, PreparedStage
from driver.stages.workplaces.base import Compared, Tree
from driver.workspace.git import GitError
from driver.workspace.trees import Trees, open_trees

# An ignored file of another kind among the tests is most likely what a test run has left.
_CODE = (".py", ".js", ".cjs", ".mjs", ".ts", ".go", ".rs", ".java", ".kt")


class Commands(NamedTuple):
    """What the guarded checks come to, on the old tree and the new."""

    compared: Compared
    guarded: list[PlannedCheck]
    with_reports: list[PlannedCheck]  # those of them that get a baseline
    scripts: set[str]
    invoked: set[str]
    named: list[str]


class Survey(NamedTuple):
    """The trees to compare the work with."""

    as_they_were: Tree | None  # None if that is the work itself
    with_new_tests: Tree | None  # the old code; only for `must_fix`, and None if it is the old tree
    edited: list[str]
    had_tests: bool


def commands_of(
    stage: PreparedStage, journal: StageJournal, context: RunContext
) -> Commands | None:
    """None if the stage's files are not tracked."""
    compared = context.workplace.compared(stage, journal.state)
    if compared is None:
        return None
    found = Commands(compared, [], [], set(), set(), [])
    with open_trees(compared.repository, context.folder) as trees:
        for planned in (each for each in stage.checks if each.is_guarded):
            command = planned.check.command or []
            cwd = os.path.relpath(stage.cwd / (planned.check.cwd or ""), compared.root)
            both = {compared.span.before, compared.span.after}
            meanings = [_meaning_on(trees, tree, cwd, command) for tree in both]
            if not (planned.check.junit or any(each.may_run_tests for each in meanings)):
                continue
            found.guarded.append(planned)
            if planned.check.junit or any(len(each.calls) == 1 for each in meanings):
                found.with_reports.append(planned)
            for meaning in meanings:
                found.scripts.update(meaning.scripts)
                found.invoked.update(_from_the_root(compared.root, cwd, meaning.files))
            words = [word.partition("::")[0].removesuffix("/...") for word in command]
            paths = [word for word in words if "/" in word or "." in word]
            found.named.extend(_from_the_root(compared.root, cwd, paths))
    return found


def survey(
    stage: PreparedStage,
    journal: StageJournal,
    context: RunContext,
    commands: Commands,
    test_files: set[str],
    baselines: list[Run],
) -> Survey:
    """One for all the stage's checks, so that they share their side folders."""
    reports = [run.report for run in baselines if run.report]
    reported = test_files.union(*(report.test_files for report in reports))
    paths = TestPaths(stage.stage.test_paths, reported, commands.invoked)
    doctest_files = {file for report in reports for file in report.doctest_files}
    has_run_tests = any(map(has_run_a_test, baselines))
    scope = Scope(paths, commands.scripts, commands.named, doctest_files, has_run_tests)
    span = commands.compared.span
    with open_trees(commands.compared.repository, context.folder) as trees:
        change = change_of(trees, span, scope)
        mixed = old_code_with_new_tests(trees, change, scope) if stage.stage.must_fix else None

    # In the user's folder the checks also see files that no tree holds.
    unseen = context.workplace.written_outside_the_tree(stage, journal) if baselines else []
    hidden = [
        path
        for path in sorted({*unseen, *span.unsaved})
        if paths.is_a_setting(path, is_new=True)
        or (paths.holds_tests(path) and path.endswith(_CODE))
    ]
    hidden = [] if stage.in_checkout else hidden
    as_they_were = Tree(change.as_they_were, tuple(hidden))
    return Survey(
        as_they_were if as_they_were != Tree(span.after) else None,
        Tree(mixed) if mixed and mixed != span.before else None,
        sorted({*change.edited, *hidden}),
        change.had_tests,
    )


def diff_of(paths: list[str], commands: Commands, context: RunContext) -> str:
    """What the work did to these files."""
    span = commands.compared.span
    if not paths:
        return ""
    with open_trees(commands.compared.repository, context.folder) as trees:
        options = ("-r", "-p", "--unified=1", "--no-renames", span.before, span.after)
        git = trees.git.using(GIT_LITERAL_PATHSPECS="1")
        return git.run("diff-tree", *options, "--", *paths).decode(errors="replace")


def _meaning_on(trees: Trees, tree: str, cwd: str, command: list[str]) -> Meaning:
    def read(name: str) -> str | None:
        path = posixpath.normpath(posixpath.join(cwd, name))
        with suppress(GitError, ValueError):
            return trees.git.run("cat-file", "blob", f"{tree}:{path}").decode(errors="replace")
        return None

    return meaning_of(command, read)


def _from_the_root(root: Path, cwd: str, names: Iterable[str]) -> list[str]:
    paths = [os.path.relpath(root / cwd / name, root) for name in names if name]
    return [path for path in paths if path != "." and not f"{path}/".startswith("../")]
