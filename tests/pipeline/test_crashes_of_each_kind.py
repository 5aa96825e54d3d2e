"""SIGKILL in each kind of stage: the rerun gives the same, and pays for nothing twice."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.helpers import DYING_DRIVER, cli, contents_of, git, until, working_in
from tests.pipeline.conftest import Project, shell

KINDS = {
    "command": [
        {"label": "a", "command": shell("echo 1 > one; mkdir -p deps; touch deps/x; echo '[1]'")},
        {"label": "b", "when": False, "message": "Never."},
        {"label": "c", "message": "DO: echo ${a.output} > two; ls deps"},
    ],
    "approval": [{"label": "a", "message": "DO: echo 1 > one", "approve": True}],
    "for_each": [
        {
            "label": "a",
            "for_each": ["one", "two"],
            "message": "DO: echo ${item} > a.txt; touch ${item}",
            "merged_check": [{"command": ["ls", "one", "two"]}],
            "parallel": 1,
        }
    ],
    "best_of": [
        {
            "label": "a",
            "message": "Go.",
            "best_of": [{"message": "DO: touch one"}, {"message": "DO: touch two"}],
            "choose": "The second.",
            "parallel": 1,
        }
    ],
}
RULE = (
    """case "$SAID" in Choose*) echo '{"best": 2, "reason": "."}';; *) echo both > a.txt;; esac"""
)


def run_to_its_end(project, flags, die_at):
    """Returns how many steps the first run took, and what the last run gave."""
    args = ["stages", project.file, "--run-dir", project.run_dir, "--json", *flags]
    runs = []
    for point in (die_at, 0, 0) if die_at else (0, 0):
        argv = [sys.executable, "-c", DYING_DRIVER, str(point), *args]
        runs.append(subprocess.run(argv, capture_output=True, text=True, timeout=200))
        until(lambda: not working_in(project.work))
        if runs[-1].returncode == 0:
            break
        if runs[-1].returncode == 75:
            cli("approve", "--run-dir", project.run_dir)
    assert runs[-1].returncode == 0, runs[-1].stdout + runs[-1].stderr
    result = json.loads(runs[-1].stdout)
    stages = [(s["outcome"], s["text"], s["output"], s["chosen"]) for s in result["stages"]]
    files = git(project.repo, "log", "--format=%T", "b") if flags else contents_of(project.repo)
    steps = 0 if die_at else int(runs[0].stderr.split()[-1])
    return steps, (
        stages,
        result["changes"]["files"],
        files,
        sorted(project.messages),
    )


@pytest.mark.parametrize("points", [1, pytest.param(12, marks=pytest.mark.soak)])
@pytest.mark.parametrize("flags", [[], ["--branch", "b"]], ids=["in place", "on a branch"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sample(3)
def test_killed(work, kind, flags, points):
    def fresh_project():
        shutil.rmtree(work / "it", ignore_errors=True)
        project = Project(work / "it")
        project.rule(RULE)
        project.write(*KINDS[kind])
        return project

    steps, whole = run_to_its_end(fresh_project(), flags, 0)
    for number in range(1, points + 1):
        die_at = steps * (3 * number - 1) // (3 * points)
        assert run_to_its_end(fresh_project(), flags, die_at)[1] == whole, die_at


def test_a_command_that_is_cut_off_runs_again(project):
    script = (
        "touch early; test -e ../once || { touch ../once; kill -9 $PPID; sleep 300; }; touch late"
    )
    command = ["stages", project.write({"label": "a", "command": shell(script)}), "--json"]
    cli(*command, code=-9)
    changes = json.loads(cli(*command).stdout)["changes"]
    assert [file["path"] for file in changes["files"]] == ["early", "late"]
