"""Refusing to start a branch while the user has changes to tests that it would lack.

Most often one of them is the failing test that the agent is to make pass. The checks would then
pass without it.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from driver.checks.tests import inline_rust
from driver.checks.tests.asking import reader_in
from driver.checks.tests.paths import TestPaths
from driver.words import some_of
from driver.workspace.git import Git, GitError, split, users_git
from driver.workspace.ignored import ALWAYS_IGNORED, BUILD_FOLDERS
from driver.workspace.site import Site
from engines.grant import lies_in
from engines.request import ConfigError

_IS_NO_WORK = GitIgnoreSpec.from_lines((*ALWAYS_IGNORED, *BUILD_FOLDERS, "node_modules/"))
_STATUS = ("status", "--porcelain", "-z", "--untracked-files=all", "--no-renames")


def refuse_uncommitted_tests(site: Site, test_paths: Sequence[str]) -> None:
    """Raises ConfigError, unless the user has named a base. It blocks."""
    if site.workspace.base:
        return
    root = site.source.root
    git = users_git(root)
    uncommitted = split(git.run(*_STATUS, "--ignore-submodules=all"))
    if not uncommitted:
        return
    tests, found = TestPaths(test_paths), []
    for item in uncommitted:
        path, is_new = os.fsdecode(item[3:]), item.startswith(b"??")
        if is_new and (_IS_NO_WORK.match_file(path) or lies_in(Path(path), list(site.copied))):
            continue
        is_a_test = tests.holds_tests(path) or tests.is_a_setting(path, is_new=False)
        if is_a_test or _has_other_inline_tests(git, root, path):
            found.append(path)
    if found:
        raise ConfigError(
            "branch: these changes to tests are not committed, so the branch would be checked "
            f"without them: {some_of(found)}. Commit them, or give --base HEAD (`base`) to go on "
            "without them"
        )


def _has_other_inline_tests(git: Git, root: Path, path: str) -> bool:
    if not path.endswith(".rs"):
        return False
    committed = ""
    with suppress(GitError):
        committed = git.run("cat-file", "blob", f"HEAD:{path}").decode(errors="replace")
    committed = committed.replace("\r\n", "\n")
    present = (reader_in(root)(path) or "").replace("\r\n", "\n")
    return inline_rust.with_tests_of(committed, present) != committed
