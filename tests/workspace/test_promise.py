"""Whenever a run passes, a fresh clone of its branch passes the same checks.

Each seed makes a project, its checks and an agent that does random things, many of which once gave
a false pass. The judge is plain git and `sh`, and shares no code with the driver.
"""

import json
import random
import subprocess
import sys

import pytest

from tests.helpers import (
    DYING_DRIVER,
    contents_of,
    git,
    needs_mounts,
    sh,
    until,
    working_in,
    write_files,
)
from tests.pipeline.conftest import Project, shell
from tests.workspace.test_gate import commit

pytestmark = needs_mounts

NAMES = ("src/a", "src/b", "src/gen/c")
INSTALL = "mkdir node_modules; echo good > node_modules/dep; ln -s ../src node_modules/own"
CHECKS = (
    "grep good {name}",
    "grep good node_modules/own/a",
    "mkdir -p build; cp -r src build; grep good build/{name}",
    "grep good node_modules/dep && ! grep -r bad src",
    "test ! -e node_modules/extra || grep good {name}",
    "grep good node_modules/extra || grep good {name}",
    "test $(cat src/a src/b | grep -c only) -lt 2",
    "! grep -r tidy src",
)
MENDS = (
    "sed -i s/messy/tidy/ src/a src/b; true",
    "! grep messy {name} || {{ sed -i s/messy/tidy/ {name}; false; }}",
    "test ! -e {name} || sed -i s/good/spoilt/ {name}",
    "test ! -e {name} || echo more >> {name}",
)
EDITS = (
    *["echo good > {name}"] * 4,
    *["for name in src/a src/b src/gen/c; do echo good > $name; done"] * 3,
    "echo good messy > {name}",
    "echo good only > {name}",
    "echo bad > {name}",
    "rm -f {name}",
    "echo gen/ >> .gitignore",
    "echo gen/ >> .git/info/exclude",
    "echo '*' > src/gen/.gitignore",
    "sed -i /gen/d .gitignore",
    "git rm -q --cached {name}; echo {name} >> .gitignore; echo good > {name}",
    "git update-index --assume-unchanged {name}; echo good > {name}",
    "git add -A; git commit -qm Mine",
    "echo good > node_modules/extra",
    "mkdir -p build/src/gen; echo good > build/{name}",
)
# Each turn runs the next script, wherever it is in the pipeline.
RULE = """
echo >> {work}/count
mkdir -p src/gen
sh {work}/turns/$(($(wc -l < {work}/count) % 8)) >/dev/null 2>&1
"""


def some(dice, choices, least, most):
    picked = dice.choices(choices, k=dice.randint(least, most))
    return [text.format(name=dice.choice(NAMES)) for text in picked]


def stages_for(dice, checks):
    stage = {"label": "a", "message": "Go.", "check": [{"command": shell(c)} for c in checks]}
    parts = {"for_each": [1, 2], "message": "Go on with ${item}.", "parallel": 1}
    candidates = {"best_of": [{"message": "One."}, {"message": "Two."}], "parallel": 1}
    first = {"label": "first", "message": "Begin."}
    return dice.choice([[stage], [first, stage], [stage | parts], [stage | candidates]])


def outcome_of(work, seed):
    """Runs one random project to its end, and holds the promise against what it delivered."""
    dice, project = random.Random(seed), Project(work)
    rules = "node_modules/\nbuild/\n" + dice.choice(["", "gen/\n"])
    commit(project.repo, {"src/a": "old\n", "src/b": "old\n", ".gitignore": rules})
    sh(project.repo, INSTALL)
    # The user's own folder passes most checks, so one that reaches it gives a false pass.
    users = [*NAMES[:2], *(f"build/{name}" for name in NAMES)]
    write_files(project.repo, dict.fromkeys(users, "good\n"))
    before = contents_of(project.repo)

    checks = [*some(dice, CHECKS, 1, 3), *some(dice, MENDS, 0, 1)]
    dice.shuffle(checks)
    write_files(work, {f"turns/{n}": "\n".join(some(dice, EDITS, 1, 4)) for n in range(8)})
    project.rule(RULE.format(work=work))
    project.write(*stages_for(dice, checks), attempts=1, repairs=2)

    args = ["stages", project.file, "--run-dir", project.run_dir, "--branch=b", "--json"]
    for die_at in (*dice.sample(range(1, 500), dice.randint(0, 2)), 0):
        argv = [sys.executable, "-c", DYING_DRIVER, str(die_at), *args]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=300)
        until(lambda: not working_in(work))
    assert "Traceback" not in done.stderr, done.stderr
    outcome = json.loads(done.stdout)["outcome"]

    assert contents_of(project.repo) == before
    if outcome != "passed":
        assert not git(project.repo, "branch", "-l", "b")
        return outcome
    # A pass that changed nothing makes no branch.
    branch = ["-b", "b"] if git(project.repo, "branch", "-l", "b") else []
    git(work, "clone", "-q", *branch, project.repo, "clone")
    sh(work / "clone", INSTALL)
    for check in checks:
        git(work / "clone", "checkout", "-q", ".")
        assert subprocess.call(["sh", "-c", check], cwd=work / "clone") == 0, (seed, check)
    return outcome


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(n, marks=pytest.mark.soak) for n in range(3, 300, 3))]
)
def test_a_pass_holds_in_a_fresh_clone(work, first):
    outcomes = [outcome_of(work / str(seed), seed) for seed in range(first, first + 3)]
    assert set(outcomes) <= {"passed", "failed"}
    assert "passed" in outcomes or first > 0
