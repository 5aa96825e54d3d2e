"""A change to a protected file never passes, and a filtered file is never committed in clear."""

import pytest

from driver import Stage
from driver.testing import RunCommand, Say, ScriptedModel
from tests.helpers import git, listed, needs, rows, sh, write_files
from tests.workspace.test_gate import ONCE, PLACES, arrived, check, commit

PROTECTS = {"protect": ["src"], "access": "run", "confine": False}
COMMIT = "git add -A; git commit -qm Mine"
RESTORE = "rm -rf src; git checkout -q $(git rev-list --max-parents=0 HEAD) -- src"


@PLACES
@pytest.mark.parametrize(
    "edit",
    [
        "echo x >> src/b.txt",
        "rm src/b.txt",
        "touch src/new",
        "chmod +x src/b.txt",
        f"echo x >> src/b.txt; {COMMIT}",
        "cp -r src copy; rm -r src; ln -s copy src",
    ],
)
@pytest.mark.sample(6)
async def test_a_change_under_protect_is_repaired(agent, repo, work, branch, edit):
    checks = [check(f"echo ran >> {work}/checked")]
    stage = agent.stage(f"{edit}; touch new", RESTORE, repairs=1, check=checks, **PROTECTS)
    result = await agent.run(stage, branch=branch)
    assert "These files are protected" in agent.messages[1] and "src/" in agent.messages[1]
    assert (result.outcome, arrived(repo, branch, "src/b.txt")) == ("passed", "two")
    assert not [path for path in listed(result.changes) if path.startswith("src")]
    assert (work / "checked").read_text() == "ran\n"


@PLACES
async def test_nor_does_it_pass_on_a_rerun(agent, branch):
    stage = agent.stage("echo x >> src/b.txt", "touch new", **PROTECTS, **ONCE)
    for _ in range(2):
        result = await agent.run(stage, branch=branch, reset=False)
        assert (result.outcome, result.branch) == ("failed", None)
    assert len(agent.messages) == 2


async def test_outside_git_too(agent, work):
    write_files(work, {"plain/src/b.txt": "two\n"})
    turns = ("echo x > src/b.txt", "echo two > src/b.txt")
    result = await agent.run(agent.stage(*turns, cwd=work / "plain", repairs=1, **PROTECTS))
    assert (result.outcome, result.stages[0].passed_after) == ("passed", ["repair"])


async def test_a_real_cli_that_edits_it_by_a_command(claude, agent, repo):
    """Claude Code itself refuses a plain redirection to a protected path."""
    with ScriptedModel([RunCommand('echo echo x ">>" src/b.txt | sh'), Say("Done.")]) as model:
        fields = PROTECTS | ONCE | model.options
        stage = Stage(engine="claude", label="fix", message="Fix it.", cwd=repo, **fields)
        result = await agent.run(stage, branch="b")
    assert (result.outcome, listed(result.changes)) == ("failed", {"src/b.txt": "modified"})
    assert [row["name"] for row in rows(agent.run_dir, "check")] == ["protect"]


async def test_a_mend_of_a_protected_lock_file_is_given_up(agent, repo):
    commit(repo, {"src/uv.lock": "old\n"})
    stage = agent.stage("touch new", check=[check("echo new > src/uv.lock")], **PROTECTS, **ONCE)
    result = await agent.run(stage, branch="b")
    assert (result.outcome, listed(result.changes)) == ("passed", {"new": "added"})
    assert len(rows(agent.run_dir, "mend")) == 2


@pytest.mark.parametrize("folder", ["repo/build", "added"])
@pytest.mark.parametrize(
    ("command", "outcome"),
    [
        ("echo x >> data", "blocked"),
        ("rm data", "blocked"),
        ("cat data; mkdir __pycache__", "passed"),
    ],
)
async def test_where_no_snapshot_holds_it(agent, work, folder, command, outcome):
    write_files(work, {"repo/build/data": "1", "added/data": "1"})
    fields = PROTECTS | {"protect": [work / folder], "add_dirs": [work / "added"]}
    stage = agent.stage(f"cd {work / folder}; ({command}) > /dev/null", **fields)
    for _ in range(2):
        assert (await agent.run(stage)).outcome == outcome
    assert len(agent.messages) == 1


@pytest.mark.parametrize(
    "writes",
    [
        "echo clear > new.key",
        f"echo clear > new.key; {COMMIT}",
        "echo clear >> old.key",
        f"echo clear > new.key; {COMMIT}; git rm -q new.key; {COMMIT}",
        "echo clear > new.key; rm .gitattributes",
        "echo '*.new filter=crypt' >> .gitattributes; echo clear > a.new",
    ],
)
async def test_a_file_under_the_repositorys_own_filter_is_not_delivered(agent, repo, writes):
    for way in ("clean", "smudge"):
        git(repo, "config", f"filter.crypt.{way}", "tr a-z n-za-m")
    commit(repo, {".gitattributes": "*.key filter=crypt\n", "old.key": "secret\n"})
    assert git(repo, "show", "HEAD:old.key") == "frperg"
    result = await agent.run(agent.stage(f"touch other; {writes}", **ONCE), branch="b")
    assert (result.outcome, result.branch) == ("failed", None)
    assert "git filter" in result.stages[0].detail
    assert (await agent.run(agent.stage("touch other", label="next"), branch="c")).branch == "c"


@needs("git-lfs")
@pytest.mark.parametrize("then", ["true", COMMIT])
async def test_lfs_that_is_set_up_only_in_the_repository(agent, repo, then):
    sh(repo, "git lfs install --local; git lfs track '*.bin'; git add .; git commit -qm LFS")
    await agent.run(agent.stage(f"echo large > new.bin; {then}"), branch="b")
    assert git(repo, "show", "b:new.bin").startswith("version https://git-lfs")
    assert git(repo, "cat-file", "--filters", "b:new.bin") == "large"
