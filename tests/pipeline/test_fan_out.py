"""`for_each` and `best_of`."""

import json
import subprocess

import pytest

from driver import ConfigError, Stage, Workspace, run_stage
from driver.record.changes import Span
from driver.store.folder import RunFolder
from driver.workspace.merge import merge, with_markers
from driver.workspace.repository import find_repository
from driver.workspace.snapshot import take_snapshot
from driver.workspace.trees import open_trees
from tests.helpers import cli, contents_of, git, listed, rows, write_files
from tests.pipeline.conftest import printing, shell

ONCE = {"attempts": 1, "repairs": 0}
PLACES = pytest.mark.parametrize("branch", [None, "b"])


def each(*commands, **fields):
    return {"label": "build", "for_each": list(commands), "message": "DO: ${item}", **fields}


def among(*commands, **fields):
    candidates = [{"message": f"DO: {command}"} for command in commands]
    return {"label": "tune", "message": "Tune it.", "best_of": candidates, **fields}


def text_of(project, name, branch):
    return (
        git(project.repo, "show", f"{branch}:{name}")
        if branch
        else (project.repo / name).read_text().strip()
    )


@PLACES
async def test_parts_run_side_by_side_and_merge(project, branch):
    meet = f"touch {project.work}/${{item.n}}; "
    meet += f"until test -e {project.work}/${{item.other}}; do sleep .02; done"
    items = [{"n": 1, "other": 2, "line": 1}, {"n": 2, "other": 1, "line": 8}]
    write_files(project.repo, {"mine": "not committed"})
    result = await project.run(
        {"label": "deps", "command": shell("mkdir -p deps; touch deps/lib")},
        {"label": "plan", "command": printing({"parts": items})},
        {
            "label": "build",
            "for_each": "${plan.output.parts}",
            "message": f"DO: {meet}; sed -i '${{item.line}}s/.*/part/' a.txt; echo said${{item.n}}",
            "check": [{"command": shell("ls deps/lib && grep -q part a.txt")}],
            "merged_check": [{"command": shell("test $(grep -c part a.txt) = 2")}],
        },
        branch=branch,
        timeout_s=60,
    )
    stage = result.stages[2]
    assert (result.outcome, stage.output, stage.turns) == ("passed", ["said1", "said2"], 2)
    assert text_of(project, "a.txt", branch).split() == ["part", *"234567", "part"]
    assert [listed(part.changes) for part in stage.parts] == [{"a.txt": "modified"}] * 2
    assert (listed(stage.changes), stage.cost_usd) == ({"a.txt": "modified"}, 0.2)
    assert not (project.run_dir / "_checkouts").exists()
    if branch:
        assert git(project.repo, "log", "-1", "--format=%s", branch) == "Merge the parts of build"
    again = (await project.run(branch=branch)).stages[2]
    assert (again.reused, again.parts, len(project.calls)) == (True, stage.parts, 2)


async def test_at_most_parallel_at_once(project):
    count = "touch ../in$$$$; sleep .3; ls ../in* | wc -l; rm ../in$$$$"
    result = await project.run(each(*[count] * 5, parallel=2, access="read"))
    assert set(result.stages[0].output) <= {"1", "2"}


@PLACES
async def test_a_failed_part_withholds_the_merge_and_is_redone_alone(project, branch):
    check = [{"command": shell(f"test ! -e bad || test -e {project.work}/mended")}]
    before = contents_of(project.repo)
    result = await project.run(each("touch good", "touch bad", check=check, **ONCE), branch=branch)
    stage = result.stages[0]
    assert (stage.outcome, stage.cause, result.branch) == ("failed", "check_failed", None)
    assert (stage.detail.startswith("build.part2: "), contents_of(project.repo)) == (True, before)
    assert "b/bad" in cli("diff", "build.part2", "--run-dir", project.run_dir).stdout
    assert "b/good" in stage.parts[0].changes.patch.read_text()
    write_files(project.work, {"mended": "", "repo/a.txt": "the user's edit\n"})
    result = await project.run(branch=branch)
    assert listed(result.changes) == {"bad": "added", "good": "added"}
    assert sorted(project.messages) == ["DO: touch bad", "DO: touch bad", "DO: touch good"]
    assert (project.repo / "a.txt").read_text() == "the user's edit\n"


@PLACES
async def test_a_conflict_goes_to_a_turn_and_no_marker_passes(project, branch):
    stage = each("echo one >> a.txt", "echo two >> a.txt", **ONCE)
    project.rule("sed -i '/^[<>]/d' a.txt")
    failed = (await project.run(stage, branch=branch)).stages[0]
    assert (failed.cause, "markers: a.txt" in failed.detail) == ("merge_conflict", True)
    assert git(project.repo, "status", "--short") == ""
    project.rule("sed -i '/^[<=>]/d' a.txt")
    assert (await project.run(branch=branch)).outcome == "passed"
    assert text_of(project, "a.txt", branch).split()[-3:] == ["8", "one", "two"]
    assert ["Merge conflict in a.txt" in said for said in project.messages] == [
        False,
        False,
        True,
        True,
    ]


async def test_a_merged_check_is_repaired_or_withholds_the_merge(project):
    stage = each("touch x", "touch y", merged_check=[{"command": ["ls", "x", "y", "glue"]}], **ONCE)
    assert (await project.run(stage)).stages[0].cause == "check_failed"
    assert (git(project.repo, "status", "--short"), len(project.calls)) == ("", 2)
    project.rule("touch glue")
    result = await project.run(stage | {"repairs": 1})
    assert (sorted(listed(result.changes)), len(project.calls)) == (["glue", "x", "y"], 3)


async def test_a_changed_check_costs_no_turn_here_or_later(project):
    later = {"label": "later", "message": "DO: touch z"}
    await project.run(each("touch x", "touch y"), later)
    result = await project.run(each("touch x", "touch y", check=[{"command": ["true"]}]), later)
    assert (result.outcome, len(project.calls), len(rows(project.run_dir, "check")) > 4) == (
        "passed",
        3,
        True,
    )


async def test_a_renamed_stage_keeps_its_parts_and_its_budget(project):
    stage = each("touch x", "touch y", "touch z", parallel=1, max_tokens=200)
    assert (await project.run(stage)).stages[0].cause == "limit_reached"
    assert (await project.run(stage | {"label": "make"})).stages[0].cause == "limit_reached"
    result = await project.run(stage | {"label": "make", "max_tokens": 1000})
    assert (result.outcome, len(project.calls), result.usage.total) == ("passed", 3, 330)


async def test_an_edit_that_the_user_makes_meanwhile_is_never_lost(project):
    # The project's own path leads to the part's checkout, so the user's edit goes by another name.
    (project.work / "users.txt").hardlink_to(project.repo / "a.txt")
    stage = each(f"echo theirs > a.txt; echo mine > {project.work}/users.txt")
    assert (await project.run(stage)).stages[0].cause == "merge_conflict"
    assert (project.repo / "a.txt").read_text() == "mine\n"
    project.rule("echo both > a.txt")
    assert (await project.run()).outcome == "passed"
    assert (project.repo / "a.txt").read_text() == "both\n"


@pytest.mark.parametrize("stage", [each("touch x", "touch y"), among("touch x y", "sleep 300")])
async def test_approval_comes_before_the_users_files_change(project, stage):
    project.rule("touch asked")
    assert (await project.run(stage | {"approve": True})).stages[0].cause == "awaiting_approval"
    cli("reject", stage["label"], "--note", "More", "--run-dir", project.run_dir)
    parked = (await project.run()).stages[0]
    look = next(line for line in parked.detail.splitlines() if " diff " in line).split()[3:]
    assert all(f"b/{name}" in cli(*look).stdout for name in ("x", "y", "asked"))
    assert git(project.repo, "status", "--short") == ""
    cli("approve", "--note", "Good", "--run-dir", project.run_dir)
    result = await project.run()
    assert (sorted(listed(result.changes)), result.stages[0].note) == (["asked", "x", "y"], "Good")


async def test_parts_that_only_read_need_no_repository(work):
    env = {"FAKE_SCRIPT": "answer(message())"}
    fields = {
        "engine": "claude",
        "message": "${item} costs $$1 in ${HOME}",
        "cwd": work,
        "env": env,
    }
    result = await run_stage(Stage(**fields, for_each=["tea", "${x}"], access="read"))
    assert result.output == ["tea costs $$1 in ${HOME}", "${x} costs $$1 in ${HOME}"]
    assert (await run_stage(Stage(**fields, for_each=[], access="read"))).output == []
    with pytest.raises(ConfigError, match="is in no git repository"):
        await run_stage(Stage(**fields, for_each=["tea"]))


@pytest.mark.parametrize("for_each", [None, ["tea"]])
async def test_run_stage_takes_a_message_file_and_a_workspace_literally(project, for_each):
    (file := project.work / "message.md").write_text("Pay $$1 for ${item}")
    env = {"FAKE_SCRIPT": "write('new', message()); answer()"}
    stage = Stage(engine="claude", message_file=file, cwd=project.repo, env=env, for_each=for_each)
    await run_stage(stage, workspace=Workspace(branch="b", subject="Pay $$1 in ${HOME}"))
    item = "tea" if for_each else "${item}"
    assert git(project.repo, "show", "b:new").startswith(f"Pay $$1 for {item}")
    assert git(project.repo, "log", "-1", "--format=%s", "b").strip() == "Pay $$1 in ${HOME}"


@pytest.mark.parametrize(
    ("value", "words"),
    [(list(range(201)), "the most is 200"), ("x", "no list"), ([{}], "no such value")],
)
async def test_items_that_cannot_be_used(project, value, words):
    stage = {"label": "b", "for_each": "${a.output}", "message": "${item.key}"}
    result = await project.run({"label": "a", "command": printing(value)}, stage)
    assert (result.stages[1].cause, words in result.stages[1].detail, project.calls) == (
        "bad_reference",
        True,
        [],
    )


@pytest.mark.parametrize(
    "stage",
    [
        each("sleep .5", "sleep .5", "sleep .5"),
        among("sleep .5", "sleep .5", "sleep .5", choose="Any."),
    ],
)
async def test_those_that_run_at_once_share_the_budget(project, stage):
    project.rule("""echo '{"best": 1, "reason": "Fine."}'""")
    assert (await project.run(stage, budget={"max_cost_usd": 0.9})).outcome == "passed"
    caps = [
        float(call["args"][call["args"].index("--max-budget-usd") + 1]) for call in project.calls
    ]
    assert max(caps[:3]) < 0.45 and sum(caps[:3]) > 0.6


@PLACES
async def test_the_first_to_pass_wins_and_the_rest_are_stopped(project, branch):
    slow = f"touch half {project.work}/began; sleep 300"
    quick = f"until test -e {project.work}/began; do sleep .02; done; touch good; echo Mine."
    stage = among(slow, "touch bad", quick, check=[{"command": ["ls", "good"]}], **ONCE)
    result = await project.run(stage, branch=branch)
    stage = result.stages[0]
    assert (stage.chosen, stage.text, listed(result.changes)) == (
        "tune.candidate3",
        "Mine.",
        {"good": "added"},
    )
    assert (stage.parts[0].cause, listed(stage.parts[0].changes)) == (
        "another_won",
        {"half": "added"},
    )
    assert (stage.turns, stage.parts[2].cost_usd, stage.cost_usd) == (
        len(rows(project.run_dir)),
        0.1,
        None,
    )
    assert not (project.run_dir / "_checkouts").exists()
    assert (await project.run(branch=branch)).stages[0].reused


async def test_a_judge_chooses_among_those_that_passed(project):
    project.rule("""echo '{"best": 2, "reason": "Smaller."}'""")
    stage = among("touch bad", "touch good big", "touch good", choose="The smaller.", **ONCE)
    result = await project.run(stage | {"check": [{"command": ["ls", "good"]}]})
    stage = result.stages[0]
    assert (stage.chosen, listed(result.changes), stage.cost_usd) == (
        "tune.candidate3",
        {"good": "added"},
        0.4,
    )
    assert ("b/big" in project.messages[-1], "b/bad" in project.messages[-1]) == (True, False)
    assert [sorted(listed(part.changes)) for part in stage.parts] == [
        ["bad"],
        ["big", "good"],
        ["good"],
    ]


async def test_with_no_winner_nothing_is_kept(project):
    result = await project.run(among("touch x", "touch y", check=[{"command": ["false"]}], **ONCE))
    assert (result.outcome, git(project.repo, "status", "--short")) == ("failed", "")


@pytest.mark.parametrize(
    ("ours", "theirs", "conflict"),
    [
        ("chmod +x a.txt", "echo 9 >> a.txt", None),
        ("echo same > new", "echo same > new", None),
        (
            "printf 'T\\n=======\\n' | cat - a.txt > b; mv b a.txt",
            "printf '=======\\n' >> a.txt",
            None,
        ),
        ("echo one > new", "echo two > new", "add/add"),
        ("rm a.txt", "echo 9 >> a.txt", "modify/delete"),
        ("printf '\\0a' > new", "printf '\\0b' > new", "Merge conflict in new"),
        ("ln -s x new", "ln -s y new", "Merge conflict in new"),
        ("touch new", "mkdir new; touch new/x", "file/directory"),
        ("mkdir new; touch new/x", "touch new", "file/directory"),
    ],
)
def test_merging(project, ours, theirs, conflict):

    with open_trees(find_repository(project.repo), RunFolder(project.run_dir)) as trees:
        states = []
        for command in ("true", ours, theirs):
            subprocess.run(
                f"git reset -q --hard; git clean -qfd; {command}",
                shell=True,
                cwd=project.repo,
                check=True,
            )
            states.append(take_snapshot(trees).tree)
        base, onto, after = states
        merged = merge(trees, onto, Span(base, after), "part")
        marked = with_markers(trees, merged.tree, onto, Span(base, after))
    assert conflict in json.dumps(merged.conflicts) if conflict else not merged.conflicts
    assert bool(marked) == (conflict == "add/add")
    assert sorted([*marked, *merged.unmarked]) == sorted(merged.conflicts)
