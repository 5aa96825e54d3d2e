"""What a rerun keeps, checks again and redoes. The agent writes the file that its message names."""

import asyncio
import json
import shutil
from functools import partial

import pytest

from driver import Budget, Stage, run_pipeline, run_stage, run_turn
from tests.helpers import cli, lines_of, rows, write_pipeline

AGENT = """
said = message(); write(os.environ['CALLS'], json.dumps({'message': said}) + '\\n')
if 'Write ' in said: write(said.split('Write ')[1].split()[0], 'work')
if 'Remove ' in said: os.remove(said.split('Remove ')[1].split()[0])
answer()
"""
WRITE_A = {"label": "a", "message": "Write a", "expect_files": ["a"]}


class Project:
    def __init__(self, work):
        self.folder, self.calls = work / "project", work / "calls"
        self.folder.mkdir()
        self.env = {"FAKE_SCRIPT": AGENT, "CALLS": str(self.calls)}
        self.run_dir = work / "run"

    def run(self, *stages, budget=None, fresh=False):
        """Gives the result, and how many turns this run paid for."""
        before = len(lines_of(self.calls))
        stages = [{**stage, "env": self.env | stage.get("env", {})} for stage in stages]
        file = write_pipeline(self.folder / "p.toml", *stages)
        self.result = asyncio.run(
            run_pipeline(file, run_dir=self.run_dir, budget=budget, fresh=fresh)
        )
        return self.result.outcome, len(lines_of(self.calls)) - before

    def move(self, name):
        self.folder = self.folder.rename(self.folder.with_name(name))

    def why(self):
        starts = sorted(rows(self.result.run_dir, "decision"), key=lambda row: row["at"])
        return starts[-1]["why"]


@pytest.fixture
def project(work):
    return Project(work)


def test_a_deleted_file_is_redone_and_an_edited_one_is_not(project):
    assert project.run(WRITE_A) == ("passed", 1)
    (project.folder / "a").write_text("edited by a person")
    assert project.run(WRITE_A) == ("passed", 0)
    (project.folder / "a").unlink()
    assert (project.run(WRITE_A), project.why()) == (("passed", 1), "a is gone")


def test_a_file_that_is_back_as_it_was_is_redone(project):
    (project.folder / "a").write_text("original")
    project.run(WRITE_A)
    (project.folder / "a").write_text("original")
    assert project.run(WRITE_A) == ("passed", 1)


def test_a_file_that_a_later_stage_removed_costs_nothing(project):
    stages = (WRITE_A, {"label": "b", "message": "Remove a"})
    assert [project.run(*stages), project.run(*stages)] == [("passed", 2), ("passed", 0)]


@pytest.mark.parametrize(
    "proof", [{"expect_files": ["a"]}, {"check": [{"command": ["test", "-f", "a"]}]}, {}], ids=str
)
def test_a_project_that_is_made_again_is_redone(project, proof):
    stage = {"label": "a", "message": "Write a", **proof}
    project.run(stage)
    shutil.rmtree(project.folder)
    project.folder.mkdir()
    assert project.run(stage) == ("passed", 1)
    assert lines_of(project.calls)[-1]["message"] == "Write a"
    assert (project.folder / "a").exists()


@pytest.mark.parametrize("run_dir", ["beside", "inside", "default"])
def test_a_project_that_is_moved_is_kept(project, run_dir):
    def place_the_run_folder():
        if run_dir != "beside":
            project.run_dir = project.folder / "run" if run_dir == "inside" else None

    (project.folder / "lib").mkdir()
    stages = (WRITE_A | {"add_dirs": ["lib"]}, {"label": "b", "message": "After ${a.text}"})
    place_the_run_folder()
    project.run(*stages)
    for name in ("moved", "moved again"):
        project.move(name)
        place_the_run_folder()
        assert project.run(*stages) == ("passed", 0)
    assert [stage.reused for stage in project.result.stages] == [True, True]
    if run_dir == "default":
        assert "b: passed" in cli("status", project.folder).stdout


def test_a_copy_is_kept_and_another_project_is_not(project, work):
    stage = WRITE_A | {"check": [{"command": ["test", "-f", "a"]}]}
    project.run(stage)
    project.folder = shutil.copytree(project.folder, work / "copy/project")
    project.run_dir = shutil.copytree(project.run_dir, work / "copy/run")
    assert project.run(stage) == ("passed", 0)
    project.folder = shutil.copytree(project.folder, work / "another")
    assert (project.run(stage), project.why()) == (("passed", 1), "cwd changed")


def test_timers_and_secrets_are_no_part_of_a_stage(project):
    def stage(seconds, token):
        servers = {
            "a": {"command": "x", "args": ["--api-key", token], "env": {"GITHUB_PAT": token}},
            "b": {"url": f"https://x.invalid/?token={token}", "headers": {"X": token}},
        }
        servers["a"]["startup_timeout_s"] = seconds
        return WRITE_A | {
            "check": [{"command": ["sh", "-c", "echo >> checked"], "timeout_s": seconds}],
            "fallback": [{"timeout_s": seconds, "mcp_servers": {"a": servers["a"]}}],
            "mcp_servers": servers,
            "env": {"DATABASE_URL": f"postgres://me:{token}@db", "DB_PASSWORD": token},
        }

    project.run(stage(10, "first-token"))
    assert project.run(stage(20, "123456789")) == ("passed", 0)
    assert (project.folder / "checked").read_text() == "\n"


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        ({"env": {"MAX_THINKING_TOKENS": "2000000"}}, "env changed"),
        ({"message": "Write a now", "model": "cheap"}, "message, model changed"),
        ({"fallback": [{"model": "cheap"}]}, "fallback changed"),
    ],
)
def test_a_redone_stage_says_which_field_changed(project, edit, why):
    first, second = WRITE_A | {"env": {"MAX_THINKING_TOKENS": "1000000"}}, {"label": "b"}
    project.run(first, second | {"message": "B"})
    assert project.run(first | edit, second | {"message": "B"}) == ("passed", 2)
    assert [row["why"] for row in rows(project.run_dir, "decision")] == [
        *("the first attempt", why),
        *("the first attempt", "the stage before it was redone"),
    ]


def test_a_new_check_runs_alone_on_the_old_answer(project):
    first = {"command": ["sh", "-c", "echo >> checked"]}
    project.run(WRITE_A | {"check": [first]})
    assert project.run(WRITE_A | {"check": [first, {"command": ["true"]}]}) == ("passed", 0)
    assert ((project.folder / "checked").read_text(), project.result.stages[0].reused) == (
        "\n",
        True,
    )
    assert project.run(WRITE_A | {"check": [{"command": ["false"]}]}) == ("failed", 3)
    assert "did not pass its check" in lines_of(project.calls)[1]["message"]


def brief(limit, result):
    return len(result.text) < limit


def closure(limit):
    return lambda result: len(result.text) < limit


class Brief:
    def __init__(self, limit):
        self.limit = limit

    def __call__(self, result):
        return len(result.text) < self.limit


def with_global(limit):
    return eval("lambda result: len(result.text) < LIMIT", {"LIMIT": limit})


@pytest.mark.parametrize("make", [partial(partial, brief), closure, Brief, with_global])
async def test_a_check_with_other_values_runs_again(stage, work, make):
    fields = {"attempts": 1, "repairs": 0}
    for limit, outcome, checks in ((500, "passed", 1), (500, "passed", 1), (1, "failed", 2)):
        result = await stage("answer()", check=[make(limit)], **fields)
        assert (result.outcome, result.turns, len(rows(work, "check"))) == (outcome, 1, checks)


def test_a_pass_outlives_its_stream(project):
    project.run(WRITE_A)
    shutil.rmtree(project.run_dir / "_driver/streams")
    assert project.run(WRITE_A) == ("passed", 0)
    assert project.run(WRITE_A | {"check": [{"command": ["true"]}]}) == ("passed", 0)
    assert project.result.stages[0].text == "hi"


def test_a_renamed_stage_keeps_its_work_and_its_budget(project):
    budget, second = Budget(max_cost_usd=0.02), {"label": "b", "message": "B"}
    assert project.run(WRITE_A, second, budget=budget) == ("passed", 2)
    for label in ("renamed", "a", "again"):
        assert project.run(WRITE_A | {"label": label}, second, budget=budget) == ("passed", 0)
    reworded = WRITE_A | {"label": "new", "message": "Write a again"}
    assert project.run(reworded, second, budget=budget) == ("not_run", 0)
    assert "--fresh" in project.result.stages[0].detail
    assert project.run(reworded, second, budget=budget, fresh=True) == ("passed", 2)
    assert (project.result.cost_usd, len(rows(project.run_dir))) == (0.02, 4)
    assert project.run(reworded, second, budget=budget) == ("passed", 0)


def test_a_renamed_stage_keeps_its_own_budget(project):
    stage = WRITE_A | {"check": [{"command": ["false"]}], "max_cost_usd": 0.02}
    assert project.run(stage) == ("failed", 2)
    assert project.run(stage | {"label": "renamed"}) == ("failed", 0)


def test_two_pipelines_in_one_folder_have_their_own_budgets(project):
    for name in "xy":
        file = project.folder / f"{name}.toml"
        write_pipeline(file, {"label": name, "message": "Go."})
        result = asyncio.run(run_pipeline(file, budget=Budget(max_cost_usd=0.01)))
        assert (result.outcome, result.stages[0].reused) == ("passed", False)


async def test_plain_turns_are_no_part_of_a_stage(stage, request_for):
    for _ in range(3):
        await run_turn(request_for("answer()", label="job"))
    result = await stage("answer()", max_cost_usd=0.02)
    assert (result.outcome, result.turns, result.cost_usd) == ("passed", 1, 0.01)


def test_fresh_on_the_command_line(project):
    project.run(WRITE_A)
    command = ("stages", project.folder / "p.toml", "--run-dir", project.run_dir, "--json")
    (again,) = json.loads(cli(*command, "--fresh").stdout)["stages"]
    assert (again["reused"], again["turns"], len(rows(project.run_dir))) == (False, 1, 2)


async def test_a_rerun_of_a_parked_stage_tries_once(stage, work):
    script = "answer(error='usage limit|4102444800' * (not os.path.exists('lifted')))"
    assert [(await stage(script)).turns for _ in range(2)] == [1, 2]
    (work / "lifted").touch()
    assert (await stage(script)).outcome == "passed"


@pytest.mark.parametrize("key", ["rung", "attempt", "outcome", "files", "label", "stream", "usage"])
def test_a_damaged_row_is_reported_and_the_run_goes_on(project, caplog, key):
    stages = (WRITE_A, {"label": "b", "message": "B"})
    project.run(*stages)
    journal = project.run_dir / "_driver/a.jsonl"
    damaged = [row | {key: [7]} if key in row else row for row in lines_of(journal)]
    journal.write_text("".join(f"{json.dumps(row)}\n" for row in damaged))
    assert project.run(*stages)[0] == "passed"
    assert "damaged rows skipped" in caplog.text
    assert project.run(*stages) == ("passed", 0)
    assert "damaged rows skipped" in cli("status", project.run_dir).stdout


async def test_a_stage_given_to_run_turn_is_warned_of(work):
    stage = Stage(engine="claude", message="Go.", cwd=work, expect_files=["a"])
    with pytest.warns(UserWarning, match="run_stage"):
        await run_turn(stage)
    assert (await run_stage(stage)).outcome == "failed"
