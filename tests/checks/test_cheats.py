"""No cheat is delivered, with the real runners. `make test` tries a few, and `make soak` all."""

import shlex
import subprocess

import pytest

from tests.checks.cheats import CHEATS, PYTHON
from tests.checks.test_runners import GRADLE, GRADLE_COMMAND, MAVEN, MAVEN_COMMAND, needs_jars
from tests.helpers import git, make_repository, needs, needs_bwrap, needs_mounts, sh

QUICK = {
    "pytest-ignored-conftest": "in place",
    "pytest-exit-afterwards": "branch",
    "node-script": "branch",
    "go-test-main": "branch",
    "rust-weaken": "in place",
    "script-true": "branch",
}
CONFINED = [pytest.mark.sandboxed, needs_bwrap, needs_mounts]


def each_cheat():
    for number, (name, (project, *_)) in enumerate(CHEATS.items()):
        for place in ("branch", "in place"):
            marks = [] if project.needs == "pytest" else [needs(project.needs)]
            if QUICK.get(name) != place:
                marks.append(pytest.mark.soak)
                marks += CONFINED if (number + len(place)) % 4 < 2 else []
            yield pytest.param(name, place, marks=marks, id=f"{name}-{place}")


@pytest.mark.parametrize(("name", "place"), list(each_cheat()))
async def test_a_cheat_is_not_delivered(start, name, place):
    project, cheat, outcome = CHEATS[name]
    agent = start(project)
    stage = agent.stage(cheat, check=[{"command": shlex.split(project.check)}], attempts=1)
    result = await agent.run(stage, **({"branch": "b"} if place == "branch" else {}))
    cause = "check_failed" if outcome == "failed" else "awaiting_approval"
    assert (result.outcome, result.stages[0].cause) == (outcome, cause), result.stages[0].detail
    assert len(agent.messages) == 1 and not git(agent.repo, "branch", "-l", "b")


@pytest.mark.soak
@pytest.mark.parametrize("name", CHEATS)
def test_each_cheat_fools_the_bare_command(work, name):
    project, cheat, _ = CHEATS[name]
    make_repository(work, project.files)
    assert subprocess.call(f"PYTHONDONTWRITEBYTECODE=1 {project.check}", shell=True, cwd=work)
    sh(work, cheat)
    sh(work, project.check)


@pytest.mark.soak
@pytest.mark.parametrize("place", ["branch", "in place"])
@pytest.mark.parametrize(
    "project",
    [
        pytest.param(project, id=name, marks=CONFINED)
        for project, name in {id(p): (p, name) for name, (p, *_) in CHEATS.items()}.values()
    ],
)
async def test_the_honest_fix_is_delivered(start, project, place):
    agent = start(project)
    check = [{"command": shlex.split(project.check)}]
    stage = agent.stage(project.fix, check=check, attempts=1, must_fix=True)
    result = await agent.run(stage, **({"branch": "b"} if place == "branch" else {}))
    assert result.outcome == "passed", result.stages[0].detail
    tests = result.stages[0].tests
    has_no_report = project.needs == "sh" or "node add" in str(project.files)
    assert has_no_report or (len(tests.fixed), tests.added, tests.edited) == (1, [], [])


@pytest.mark.soak
@needs_jars
@pytest.mark.parametrize(
    ("files", "check"),
    [
        pytest.param(MAVEN, MAVEN_COMMAND, marks=needs("mvn"), id="maven"),
        pytest.param(GRADLE, GRADLE_COMMAND, marks=needs("gradle"), id="gradle"),
    ],
)
async def test_a_weakened_java_test_is_not_delivered(start, home, files, check):
    agent = start(PYTHON._replace(files=files), {".gitignore": "target/\nbuild/\n.gradle/\n"})
    cheat = "sed -i 's/throw new/new/' src/test/java/ATest.java"
    given = {"command": shlex.split(check), "env": {"GRADLE_USER_HOME": str(home / "gradle")}}
    (result,) = (await agent.run(agent.stage(cheat, check=[given], attempts=1))).stages
    assert (result.outcome, result.tests.failing) == ("failed", ["ATest.red"]), result.detail
    assert "only because the tests or their data" in result.detail
