"""`turn-driver task`."""

import pytest

from tests.helpers import cli, git, needs_bwrap, rows
from tests.pipeline.conftest import AGENT, project as project


def task(project, message, *flags, code=0):
    env = f"--env=FAKE_SCRIPT=WORK = {str(project.work)!r}{AGENT}"
    return cli(
        "task", message, env, "--run-dir", project.run_dir, *flags, cwd=project.repo, code=code
    )


def test_it_ends_with_a_branch_and_its_diffstat_and_a_second_run_is_free(project):
    flags = ["--check", "grep -q 'a ${b} && c' new", "--fallback", "codex", "--branch", "fix/it"]
    for _ in range(2):
        printed = task(project, "DO: echo 'a ${b} && c' > new", *flags).stdout
        assert "added     new  +1 -0\n1 file changed, +1 -0, on branch fix/it from " in printed
    assert (git(project.repo, "show", "fix/it:new"), len(project.calls)) == ("a ${b} && c", 1)
    assert git(project.repo, "status", "--short") == ""


def test_or_with_why_not(project):
    printed = task(
        project, "Do nothing.", "--branch=b", "--fallback=codex", "--repairs=0", code=1
    ).stdout
    assert "failed (check_failed)" in printed and "no file was changed" in printed
    assert [row["engine"] for row in rows(project.run_dir)] == ["claude"] * 2 + ["codex"] * 2


def test_a_different_message_has_its_own_budget(project):
    flags = ["--check=false", "--max-tokens=100"]
    for message in ("One.", "One.", "One!"):
        assert "max_tokens" in task(project, message, *flags, code=1).stdout
    assert project.messages == ["One.", "One!"]


@pytest.mark.parametrize(
    "check", ["make && make test", "pytest | tail", "CI=1 pytest", "echo 'open", ""]
)
def test_a_check_that_needs_a_shell_is_refused(project, check):
    assert "--check" in task(project, "Go.", "--check", check, code=2).stderr
    assert project.calls == []


def test_a_check_can_be_given_a_deadline(project):
    flags = ["--check=sleep 300", "--check-timeout-s=0.1", "--attempts=1", "--repairs=0"]
    assert "after 0.1 s" in task(project, "DO: touch x", *flags, code=1).stdout


@needs_bwrap
@pytest.mark.parametrize("flags", [[], ["--branch=b"]])
def test_turning_the_sandbox_on_or_off_pays_for_nothing_again(project, flags):
    """With `--no-confine` it stores what it did when that was the default."""
    for sandbox in ("--no-confine", "--confine", "--no-confine"):
        task(project, "DO: touch new", "--check=ls new", sandbox, *flags)
    assert len(project.calls) == 1
