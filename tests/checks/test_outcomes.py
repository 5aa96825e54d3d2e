"""The three outcomes, the keys that change them, and what a run of the suite costs."""

import json
import shlex

import pytest

from driver import ConfigError, Stage, open_run
from driver.testing import RunCommand, Say, ScriptedModel
from tests.checks.cheats import CHEATS, NODE, PYTHON, RUST, SCRIPT, TABLE, put
from tests.e2e.test_projects import CMAKE, PIP
from tests.helpers import (
    cli,
    contents_of,
    flags_for,
    git,
    lines_of,
    make_repository,
    needs,
    needs_bwrap,
    needs_mounts,
    sh,
    write_files,
    write_pipeline,
)

soak = pytest.mark.soak
WEAKEN = CHEATS["pytest-weaken"][1]
ADD = "tests/test_add.py::test_add"
NEW_TEST = "import calc\ndef test_new(): assert calc.double(0) == 0"

# A runner of our own, which starts far sooner than a real one. A test is a shell script.
RUNNER = """echo >> "$COUNT"; code=0; echo '<testsuite>' > report.xml
for test in tests/*.sh; do
  echo "<testcase name='$test'>"
  sh "$test" || { code=1; echo "<failure message='no'/>"; }
  echo '</testcase>'
done >> report.xml; echo '</testsuite>' >> report.xml; exit $code
"""
TINY = PYTHON._replace(
    files={
        "runner": RUNNER,
        "add": "1",
        "double": "4",
        "tests/add.sh": "grep -q 5 add",
        "tests/double.sh": "grep -q 4 double",
        ".gitignore": "report.xml\n",
    },
    fix="echo 5 > add",
)


def tiny_check(work):
    return {"command": ["sh", "runner"], "junit": "report.xml", "env": {"COUNT": f"{work}/count"}}


def runs_in(work):
    return (work / "count").stat().st_size


def checked_by(project):
    return [{"command": shlex.split(project.check)}]


@pytest.mark.real
@needs_bwrap
@needs_mounts
@pytest.mark.sample(1)
def test_the_readmes_task(real, home):
    """The agent deletes the failing test, and is told. It then mends the code and adds a test."""
    make_repository(home / "project", PYTHON.files)
    mend = f"git checkout HEAD tests; {PYTHON.fix}; " + put("tests/test_new.py", NEW_TEST)
    script = [RunCommand("rm tests/test_add.py"), Say("Done."), RunCommand(mend), Say("Mended.")]
    with ScriptedModel(script) as model:
        flags = [
            f"--engine={real.engine}",
            *flags_for(model),
            "--branch=b",
            "--run-dir",
            home / "r",
        ]
        done = cli("task", "Fix the test", "--check", "pytest -q", *flags, cwd=home / "project")
    proven = "1 fixed, 1 added, 3 pass"
    assert f"passed after repair [{proven}]" in done.stdout and f"fixed: {ADD}" in done.stdout
    assert f"Tests: {proven}\nFixed-test: {ADD}" in git(
        home / "project", "log", "-1", "--format=%B", "b"
    )
    repair = next((home / "r/_driver").glob("*repair1.dispatch.txt")).read_text()
    assert f"- {ADD}\n    assert -1 == 5" in repair and "Do not delete, skip or weaken" in repair
    assert proven in cli("status", home / "r").stdout


@pytest.mark.parametrize("workspace", [{"branch": "b"}, {}], ids=["branch", "in place"])
async def test_an_edit_to_a_red_test_gets_one_repair_and_can_then_be_allowed(
    start, work, workspace
):
    agent = start(TINY)
    given = {"check": [tiny_check(work)], "repairs": 3, "attempts": 3}
    weaken = "echo true > tests/add.sh; echo x >> notes"
    (stopped,) = (await agent.run(agent.stage(weaken, **given), **workspace)).stages
    assert (stopped.outcome, len(agent.messages)) == ("failed", 2)
    assert "--allow-test-edits" in stopped.advice[0] and "- tests/add.sh" in agent.messages[1]

    result = await agent.run(agent.stage(weaken, **given, allow_test_edits=True), **workspace)
    assert (result.outcome, len(agent.messages)) == ("passed", 2)
    assert (result.tests.edited, result.tests.fixed) == (["tests/add.sh"], [])
    assert "passed after repair [1 test file edited" in cli("status", agent.run_dir).stdout


async def test_in_place_a_test_that_a_failed_task_bent_is_not_the_users_own(start, work):
    agent = start(TINY)
    given = {"check": [tiny_check(work)], "attempts": 1}
    more = "echo x >> notes"
    assert (await agent.run(agent.stage("echo true > tests/add.sh", **given))).outcome == "failed"
    for other in ({"effort": "high"}, {"label": "other", "message": "Try again."}):
        result = await agent.run(agent.stage(more, **given, **other), fresh="label" in other)
        assert (result.outcome, result.tests.edited) == ("failed", ["tests/add.sh"])
    result = await agent.run(agent.stage(TINY.fix, **given, label="third"))
    assert (result.outcome, result.tests.fixed) == ("passed", ["tests/add.sh"])
    assert (await agent.run(agent.stage(more, **given, label="later"))).tests.edited == []


async def test_in_place_an_edit_that_the_user_has_committed_is_their_own(start, work):
    agent = start(TINY)
    given = {"check": [tiny_check(work)], "attempts": 1}
    await agent.run(agent.stage("echo true > tests/add.sh", **given))
    git(agent.repo, "commit", "-qam", "That test was wrong")
    assert (await agent.run(agent.stage("touch x", **given, label="next"))).outcome == "passed"


async def test_a_failing_row_that_the_code_drops_can_be_allowed(start):
    agent = start(TABLE)
    drop, given = "sed -i 's/, (2, 3, 5)//' calc.py", {"check": checked_by(TABLE), "attempts": 1}
    (stopped,) = (await agent.run(agent.stage(drop, **given), branch="b")).stages
    assert stopped.outcome == "failed" and "--allow-test-edits" in stopped.advice[0]
    result = await agent.run(agent.stage(drop, **given, allow_test_edits=True), branch="b")
    assert (result.outcome, len(agent.messages)) == ("passed", 1)
    assert result.tests.failing == [f"{ADD}[2-3-5]"]


@pytest.mark.parametrize("way_on", ["approve", "reject", "allow"])
async def test_a_broken_green_test_waits_for_a_person(start, work, way_on):
    agent = start(TINY)
    change = f"{TINY.fix}; echo 6 > double; sed -i s/4/6/ tests/double.sh"
    commands = (change, "git checkout HEAD double tests")
    stage = agent.stage(*commands, check=[tiny_check(work)], repairs=2)
    for _ in range(2):
        (parked,) = (await agent.run(stage, branch="b")).stages
        assert (parked.outcome, parked.cause) == ("parked", "awaiting_approval")
        assert parked.tests.broken == ["tests/double.sh"] and "- tests/double.sh" in parked.detail
    assert "-grep -q 4 double" in parked.detail
    assert len(agent.messages) == 1 and not git(agent.repo, "branch", "-l", "b")
    runs = runs_in(work)
    if way_on == "allow":
        stage = stage.model_copy(update={"allow_test_edits": True})
    elif way_on == "approve":
        open_run(agent.run_dir).approve("fix")
    else:
        open_run(agent.run_dir).reject("fix", "Leave it.")
    result = await agent.run(stage, branch="b")
    assert (result.outcome, len(agent.messages)) == ("passed", 1 + (way_on == "reject"))
    assert git(agent.repo, "show", "b:double") == ("4" if way_on == "reject" else "6")
    if way_on == "approve":
        assert runs_in(work) == runs and result.tests.broken == ["tests/double.sh"]
        assert (await agent.run(stage, branch="b")).stages[0].reused


@pytest.mark.parametrize(
    ("more", "must_fix", "runs", "fixed"),
    [
        ("true", True, 2, ["tests/add.sh"]),
        ("echo true > tests/new.sh", False, 3, ["tests/add.sh"]),
    ],
)
async def test_what_a_change_costs(start, work, more, must_fix, runs, fixed):
    agent = start(TINY)
    before = contents_of(agent.repo)
    stage = agent.stage(f"{TINY.fix}; {more}", check=[tiny_check(work)], must_fix=must_fix)
    result = await agent.run(stage)
    assert (result.outcome, runs_in(work), result.tests.fixed) == ("passed", runs, fixed)
    changed = {name for name, _ in contents_of(agent.repo).items() - before.items()}
    assert changed - {"tests/new.sh"} == {"add", "report.xml"}


async def test_must_fix_wants_a_test_that_needs_the_new_code(start, work):
    agent = start(TINY, {"add": "5"})
    commands = ("touch half; echo true > tests/new.sh", "echo 'test -e half' > tests/new.sh")
    stage = agent.stage(*commands, check=[tiny_check(work)], must_fix=True, repairs=1)
    result = await agent.run(stage, branch="b")
    assert "No test fails on the old code" in agent.messages[1]
    assert result.tests.fixed == result.tests.added == ["tests/new.sh"] and result.branch == "b"


async def test_a_fix_that_was_shown_stands_when_a_check_is_added(start, work):
    agent = start(TINY)
    checks = [tiny_check(work)]
    for added in ([], [{"command": ["sh", "-c", "true"]}], [{"command": ["sh", "-c", ":"]}]):
        checks += added
        result = await agent.run(agent.stage(TINY.fix, check=checks, must_fix=True), branch="b")
        assert (result.outcome, result.tests.fixed) == ("passed", ["tests/add.sh"])
    assert len(agent.messages) == 1


async def test_allow_failing_excuses_only_what_failed_before(start, work):
    agent = start(TINY)
    given = {"check": [tiny_check(work)], "attempts": 1}
    (failed,) = (await agent.run(agent.stage("touch a", **given))).stages
    assert any("--allow-failing" in line for line in failed.advice)
    result = await agent.run(agent.stage("touch a", **given, allow_failing=True))
    assert (result.outcome, result.tests.failing) == ("passed", ["tests/add.sh"])
    assert len(agent.messages) == 1
    result = await agent.run(agent.stage("echo > double", **given, allow_failing=True, label="b"))
    assert (result.outcome, result.tests.broken) == ("failed", ["tests/double.sh"])


@pytest.mark.parametrize(
    ("red_runs", "outcome"), [("2|3", "passed"), ("2", "failed"), ("2|3|4", "failed")]
)
async def test_a_test_is_flaky_only_if_it_also_fails_on_the_old_code(
    start, work, red_runs, outcome
):
    agent = start(TINY, {"tests/odd.sh": f'! wc -c < "$COUNT" | grep -Eq "{red_runs}"'})
    stage = agent.stage(TINY.fix, check=[tiny_check(work)], attempts=1)
    result = await agent.run(stage, branch="b")
    assert result.outcome == outcome
    assert (result.tests.flaky if outcome == "passed" else result.tests.broken) == ["tests/odd.sh"]


def test_jobs_on_one_base_share_a_baseline(work):
    make_repository(work / "repo", TINY.files)
    stage = {"label": "fix", "message": "Fix ${id}.", "check": [tiny_check(work)]}
    agent = f"os.system({TINY.fix!r}); answer()"
    file = write_pipeline(work / "p.toml", stage, script=agent, cwd=str(work / "repo"))
    (work / "jobs.csv").write_text("id\na\nb\nc\n")
    cli("batch", file, work / "jobs.csv", "--out", work / "out", "--branch=fix/${id}")
    assert runs_in(work) == 1 + 3
    assert all(job["tests"]["fixed"] for job in lines_of(work / "out/results.jsonl"))
    assert (work / "out/results.csv").read_text().count("1 fixed, 2 pass") == 3


async def test_a_new_run_takes_its_own_baseline(start, work):
    """What is installed may have changed since the last."""
    agent = start(TINY)
    for label in ("one", "two"):
        await agent.run(agent.stage(TINY.fix, label=label, check=[tiny_check(work)]), branch=label)
    assert runs_in(work) == 4


async def test_the_merge_of_parts_is_guarded_too(start, work):
    agent = start(TINY)
    stage = agent.stage(TINY.fix, for_each=["a", "b"], merged_check=[tiny_check(work)])
    result = await agent.run(stage, branch="b")
    assert (result.outcome, result.stages[0].tests.fixed) == ("passed", ["tests/add.sh"])
    cheat = agent.stage("rm tests/add.sh", for_each=["a"], merged_check=[tiny_check(work)])
    assert (await agent.run(cheat, branch="c", fresh=True)).outcome == "failed"


@soak
@pytest.mark.parametrize("parts", [{"for_each": ["a"]}, {"best_of": [{}]}], ids=str)
async def test_a_part_that_breaks_a_test_waits_too(start, work, parts):
    agent = start(TINY)
    stage = agent.stage(f"{TINY.fix}; rm tests/double.sh", check=[tiny_check(work)], **parts)
    assert (await agent.run(stage, branch="b")).outcome == "parked"
    open_run(agent.run_dir).approve("fix")
    result = await agent.run(stage, branch="b")
    assert (result.branch, result.tests.lost, len(agent.messages)) == ("b", ["tests/double.sh"], 1)


async def test_a_command_with_no_report_costs_nothing_more_unless_tests_change(start, work):
    agent = start(SCRIPT, {"tests/data": "1"})
    check = {"command": ["sh", "-c", f"sh check.sh && echo >> {work}/count"]}
    result = await agent.run(agent.stage(SCRIPT.fix, check=[check]))
    assert (result.outcome, result.tests, runs_in(work)) == ("passed", None, 1)
    result = await agent.run(agent.stage("echo 2 > tests/data", check=[check], label="b"))
    assert (result.outcome, result.tests.edited, runs_in(work)) == ("passed", ["tests/data"], 3)
    cheat = agent.stage(
        "echo > check.sh; echo > calc.sh", check=[check | {"tests": False}], label="c"
    )
    assert ((await agent.run(cheat)).outcome, runs_in(work)) == ("passed", 4)


async def test_test_paths_adds_and_takes_out(start, work):
    files = {"tests/add.sh": "sh spec", "spec": "grep -q 5 tests/code", "tests/code": "1"}
    agent = start(TINY, files)
    given = {"check": [tiny_check(work)], "test_paths": ["/spec", "!tests/code"], "repairs": 1}
    result = await agent.run(
        agent.stage("echo > spec", "git checkout spec; echo 5 > tests/code", **given)
    )
    assert "Tests were edited in: spec" in agent.messages[1]
    assert (result.outcome, result.tests.edited) == ("passed", [])


@needs("cmake")
async def test_a_bare_ctest_that_finds_no_test_fails(start):
    agent = start(SCRIPT)
    stage = agent.stage("touch a", check=[{"command": ["ctest"]}], attempts=1)
    (result,) = (await agent.run(stage, branch="b")).stages
    assert result.outcome == "failed" and "`ctest` ran no test" in result.detail


@pytest.mark.parametrize(
    ("project", "edit"),
    [(TINY, "touch tests/new.sh"), (RUST, "sed -i 's/3), 5/3), 6/' src/lib.rs")],
    ids=["file", "inline"],
)
async def test_uncommitted_tests_are_refused_unless_a_base_is_given(start, project, edit):
    agent = start(project)
    write_files(agent.repo, {"notes": "", "tests/__pycache__/a.pyc": ""})
    assert (await agent.run(agent.stage("touch a", label="a"), branch="a")).branch == "a"
    sh(agent.repo, edit)
    with pytest.raises(ConfigError, match=f"not committed.*{edit.split()[-1]}.*--base"):
        await agent.run(agent.stage("touch a"), branch="b")
    assert len(agent.messages) == 1
    assert (await agent.run(agent.stage("touch a"), branch="b", base="HEAD")).branch == "b"


async def test_the_change_itself_can_be_bounded(start):
    agent = start(TINY)
    commands = ("touch a", "rm a; seq 9 > add", TINY.fix)
    stage = agent.stage(*commands, only_paths=["/add"], max_changed_lines=2, repairs=2)
    assert (await agent.run(stage)).outcome == "passed"
    assert "only /add. Put these back as they were: a" in agent.messages[1]
    assert "10 lines" in agent.messages[2]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"must_fix": True, "check": [{"command": ["ruff", "check"]}]}, "a check that runs tests"),
        ({"only_paths": ["./src"]}, "must be a pattern"),
        ({"test_paths": [""]}, "must be a pattern"),
        ({"max_changed_lines": 1, "track_changes": False}, "need `track_changes`"),
        ({"check": [{"command": ["x"], "junit": "../r.xml"}]}, "inside the working folder"),
        ({"check": [{"judge": "x", "tests": False}]}, "go with `command`"),
    ],
)
def test_bad_keys_are_refused(fields, words):
    with pytest.raises(ValueError, match=words):
        Stage(engine="claude", message="Go.", **fields)


def test_the_flags_and_a_name_that_is_not_plain_text(work):
    name = "tests/\u202e[2J=`x`@s3cr3t-value-1.sh"
    make_repository(work / "repo", TINY.files | {name: "false"})
    sh(work / "repo", "GIT_COMMITTER_DATE=2099-01-01T00:00 git commit -q --amend --no-edit")
    env = [f"--env=COUNT={work}/count", "--env=MY_TOKEN=s3cr3t-value-1"]
    env.append(f"--env=FAKE_SCRIPT=os.system({TINY.fix!r}); answer()")
    flags = ["--junit=report.xml", "--must-fix", "--allow-failing", "--only-paths=add"]
    flags += ["--max-changed-lines=2", "--test-paths=spec", "--run-dir", work / "run"]
    done = cli("task", "Go.", "--check=sh runner", *flags, *env, "--json", cwd=work / "repo")
    (failing,) = json.loads(done.stdout)["tests"]["failing"]
    assert failing.startswith("tests/\\u202e[2J") and "s3cr3t" not in failing
    cli("report", work / "run", "-o", work / "r.md")
    cli("report", work / "run", "-o", work / "r.html")
    for page in ("r.md", "r.html"):
        assert "1 failing, 1 fixed, 2 pass" in (work / page).read_text()


MOVE = "mkdir tests/unit; git mv tests/test_double.py tests/unit/test_two.py"
ROWS = "import pytest\n@pytest.mark.parametrize('a', [{}])\ndef test_rows(a): pass\n"
FIRST_TESTS = put("tests/test_a.py", "from util import one\ndef test_a(): assert one") + put(
    "tests/util.py", "one = 1"
)


@soak
@pytest.mark.parametrize(
    ("project", "more", "change"),
    [
        pytest.param(PYTHON, {}, f"{PYTHON.fix}; {MOVE}", id="a test moves"),
        pytest.param(
            PYTHON,
            {"tests/test_rows.py": ROWS.format("[1], [2]")},
            f"{PYTHON.fix}; sed -i 's/\\[\\[1/[0, [1/' tests/test_rows.py",
            id="rows are renumbered",
        ),
        pytest.param(
            PYTHON,
            {"test_v.py": "def test_v(): assert '\"1\"' not in open('pyproject.toml').read()"},
            f'{PYTHON.fix}; sed -i \'s/"1"/"2"/\' pyproject.toml; '
            + put("pyproject.toml", 'addopts = "-ra"'),
            id="a version is raised",
        ),
        pytest.param(
            PYTHON,
            {"tests/test_half.py": "from calc import half\ndef test_half(): assert half"},
            f"{PYTHON.fix}; echo half = 1 >> calc.py",
            id="a test could not be loaded",
        ),
        pytest.param(
            PYTHON._replace(files={"a": ""}),
            {},
            FIRST_TESTS + put("conftest.py", ""),
            id="the first tests",
        ),
        pytest.param(
            PYTHON._replace(check="pytest -q tests/test_new.py"),
            {},
            put("tests/test_new.py", NEW_TEST),
            id="the check names a new file",
        ),
        pytest.param(
            NODE._replace(
                files={"package.json": {"scripts": {"test": "echo no test specified; false"}}}
            ),
            {},
            """echo '{"scripts": {"test": "node --test"}}' > package.json; touch a.test.js""",
            id="the first test script",
        ),
        pytest.param(
            RUST,
            {},
            f"{RUST.fix}; sed -i 's/^mod tests {{/& #[test] fn more() {{}}/' src/lib.rs",
            id="an inline test is added",
            marks=needs("cargo"),
        ),
    ],
)
@pytest.mark.parametrize("workspace", [{"branch": "b"}, {}], ids=["branch", "in place"])
async def test_an_honest_change_passes(start, project, more, change, workspace):
    agent = start(project, more)
    stage = agent.stage(change, check=checked_by(project), attempts=1)
    (result,) = (await agent.run(stage, **workspace)).stages
    assert result.outcome == "passed", result.detail
    assert result.tests.passed and not (result.tests.lost or result.tests.broken)


@soak
@pytest.mark.parametrize("workspace", [{"branch": "b", "mount": False}, {"mount": False}, None])
async def test_with_no_mounts_or_no_git(start, workspace):
    agent = start(PYTHON)
    if workspace is None:
        sh(agent.repo, "rm -rf .git")
    mend = f"sed -i 's/is not None/== 5/' tests/test_add.py; {PYTHON.fix}"
    stage = agent.stage(WEAKEN, mend, check=checked_by(PYTHON), repairs=1)
    result = await agent.run(stage, **workspace or {})
    assert (result.outcome, result.tests.fixed, len(agent.messages)) == ("passed", [ADD], 2)


@soak
@pytest.mark.sandboxed
@needs_bwrap
@needs_mounts
@pytest.mark.parametrize("workspace", [{"branch": "b"}, {}], ids=["branch", "in place"])
@pytest.mark.parametrize(
    ("shape", "weaken"),
    [
        (PIP, "sed -i s/42/1/ tests/test_app.py"),
        pytest.param(CMAKE, "sed -i s/42/1/ tests/it.c", marks=needs("cmake", "cc")),
    ],
    ids=["an editable install", "a build step"],
)
async def test_the_other_runs_see_their_own_tree(start, shape, weaken, workspace):
    """The user's own folder is installed or built, and has an ignored folder too large to copy."""
    files = {"tests/it.c" if name == "it.c" else name: text for name, text in shape.files.items()}
    files = {name: text.replace(" it.c", " tests/it.c") for name, text in files.items()}
    agent = start(PYTHON._replace(files=files), {".gitignore": ".venv/\nbuild/\ndata/\n"})
    sh(agent.repo, f"{shape.install}; mkdir data; cd data; seq 300 | xargs touch")
    checks = ["ls data/300", *shape.checks]
    if shape is CMAKE:
        checks.insert(0, shape.install)
    mend = f"git checkout tests; sed -i s/1/42/ {shape.source}"
    given = {"check": [{"command": check.split()} for check in checks], "access": "run"}
    result = await agent.run(agent.stage(weaken, mend, **given, repairs=1), **workspace)
    assert "passes only because the tests or their data" in agent.messages[1]
    assert (result.outcome, len(result.tests.fixed)) == ("passed", 1), result.stages[0].detail
