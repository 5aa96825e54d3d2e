"""What a release offered still works, and what it stored goes on without being paid for again."""

import json
import subprocess

import pytest

from tests.helpers import FIXTURES, cli, git, lines_of, rows
from tests.released import on_a_branch, with_tests
from tests.released.record import COMMANDS, EXIT_CODES
from tests.released.surface import surface
from tests.runs.views import status_of

RELEASES = sorted(folder.name for folder in FIXTURES.glob("release-*"))
CHANGED_DEFAULTS = {"TurnRequest.confine = False", "Stage.confine = False"}  # see CHANGELOG.md
# The turns that each state still needs: a stage's name, or a judge's question.
STILL_TO_PAY = {
    "passed": [],
    "judging": ["second", "Task c"],
    **dict.fromkeys(("parked", "blocked", "cut-off"), ("Task b", "first", "second", "Task c")),
}


@pytest.mark.parametrize("release", RELEASES)
def test_all_that_its_manual_shows_is_still_there(release):
    shown = set((FIXTURES / release / "manual.txt").read_text().splitlines())
    imports = {line for line in shown if line.startswith("from ")}
    assert len(imports) > 5 and len(shown) > 300
    exec("\n".join(imports), {})
    now = set(surface())
    now |= {line.partition(" = ")[0] for line in now}  # what was required may have gained a default
    assert shown - imports - now <= CHANGED_DEFAULTS


def extract(archive, folder, *names):
    subprocess.run(["tar", "--no-same-owner", "-xzf", archive, "-C", folder, *names], check=True)


def unpack(work, release, name):
    extract(FIXTURES / release / "runs.tar.gz", work, name)
    return work / name


def calls_in(project):
    files = [file for file in sorted(project.rglob("calls")) if "_driver" not in file.parts]
    return [call for file in files for call in lines_of(file)]


@pytest.mark.sandboxed
@pytest.mark.parametrize("state", EXIT_CODES)
@pytest.mark.parametrize("kind", COMMANDS)
@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.sample(6)
def test_a_run_folder_goes_on_without_paying_again(work, release, kind, state):
    project = unpack(work, release, f"{kind}-{state}")
    folder = project / ("run" if kind == "pipeline" else "out")
    before = len(calls_in(project))
    assert status_of(folder)["problems"] == []
    for _ in range(2):
        cli(*COMMANDS[kind], cwd=project)
        paid = calls_in(project)[before:]
        assert len(paid) == len(STILL_TO_PAY[state])
    assert all(
        words in call["message"] for words, call in zip(STILL_TO_PAY[state], paid, strict=True)
    )
    if paid:
        assert bool(paid[0]["resumed"]) == (state != "blocked")
    status = status_of(folder, "--verify")
    assert len(status["attempts"]) == len(calls_in(project))


@pytest.mark.parametrize("release", RELEASES)
def test_its_passes_are_looked_at_too(work, release):
    project = unpack(work, release, "pipeline-passed")
    (project / "c").unlink()
    result = json.loads(cli(*COMMANDS["pipeline"], "--json", cwd=project).stdout)
    assert [stage["reused"] for stage in result["stages"]] == [True, True, False]


@pytest.mark.sandboxed
@pytest.mark.parametrize("state", on_a_branch.STATES)
@pytest.mark.parametrize("release", RELEASES[1:])  # the first had no branches
@pytest.mark.sample(2)
def test_a_run_on_a_branch_goes_on_and_keeps_what_was_half_done(work, release, state):
    project = unpack(work, release, f"branch-{state}")
    if state != "delivered":
        cli(*on_a_branch.COMMAND, cwd=project, code=75)
        cli("approve", "run", cwd=project)
    cli(*on_a_branch.COMMAND, cwd=project)
    files = git(project / "repository", "ls-tree", "--name-only", "fix").split()
    was_cut_off = state == "cut-off"
    # The script of 0.2.0 counts its turns inside a checkout that is mounted.
    counts_inside = was_cut_off and release == "release-0.2.0"
    paid_since = git(project / "repository", "show", "fix:paid") if counts_inside else ""
    assert (project / "paid").read_text() + paid_since == ("abccd" if was_cut_off else "abcd")
    assert files == ["a", "b", "c", "d", "file", *["half"] * was_cut_off, *["paid"] * counts_inside]


@pytest.mark.sandboxed
@pytest.mark.parametrize("state", with_tests.STATES)
@pytest.mark.parametrize("release", RELEASES[2:])  # those before compared no tests
@pytest.mark.sample(1)
def test_a_task_with_a_changed_test_is_published_and_followed_up(work, release, state):
    project = unpack(work, release, f"tests-{state}")
    repository, remote = project / "repository", project / "remote.git"
    if state == "waiting":
        assert "the price" in cli(*with_tests.COMMAND, cwd=repository, code=75).stdout
        cli("approve", "../run", cwd=repository)
    result = json.loads(cli(*with_tests.COMMAND, "--publish", "--json", cwd=repository).stdout)
    assert result["tests"]["edited"] == ["price.test.js"]
    assert git(remote, "show", "fix:price.json") == "2"
    assert len(rows(project / "run")) == 1
    more = ("follow-up", "--message", "Again", "--allow-test-edits", "--publish")
    cli(*more, *with_tests.OWN_FLAGS, cwd=repository)
    assert git(remote, "show", "fix:price.json") == "3"
