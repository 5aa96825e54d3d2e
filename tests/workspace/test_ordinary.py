"""Repositories as people really have them."""

import hashlib
import json
import os
import shutil

import pytest

from driver import ConfigError
from driver.views.reasons import reason_in
from driver.workspace.commits import defused
from tests.helpers import (
    NO_USER_NAMESPACES,
    cli,
    contents_of,
    git,
    make_repository,
    needs,
    needs_bwrap,
    sh,
    write_files,
    write_pipeline,
)
from tests.workspace.test_gate import ONCE, check, commit

MOUNTED_OR_NOT = pytest.mark.parametrize("mount", [True, False])


@pytest.fixture
def with_submodules(repo, work):
    make_repository(work / "inner", {"deep.txt": "deep\n"})
    make_repository(work / "lib", {"lib.txt": "lib\n"})
    allowed = "git -c protocol.file.allow=always submodule -q"
    sh(work / "lib", f"{allowed} add ../inner inner; git commit -qm Add")
    sh(repo, f"{allowed} add ../lib lib; git commit -qm Add; {allowed} update --init --recursive")


@MOUNTED_OR_NOT
async def test_submodules_are_there_as_committed(agent, repo, with_submodules, mount):
    write_files(repo, {"lib/lib.txt": "the user's edit\n"})
    before = contents_of(repo)
    checks = [check("grep -x lib lib/lib.txt && cat lib/inner/deep.txt && git -C lib log")]
    stage = agent.stage("cp lib/inner/deep.txt new", check=checks, **ONCE)
    assert (await agent.run(stage, branch="b", mount=mount)).outcome == "passed"
    assert (git(repo, "diff", "--name-only", "HEAD", "b"), contents_of(repo)) == ("new", before)


async def test_an_edit_in_a_submodule_goes_back_to_the_agent(agent, with_submodules):
    turns = ("echo x >> lib/lib.txt", "git -C lib checkout -q .; touch new")
    assert (await agent.run(agent.stage(*turns, repairs=1), branch="b")).outcome == "passed"
    assert agent.messages[1].rstrip("/").endswith(": lib")


@pytest.fixture
def with_lfs(repo):
    write_files(repo, {"old.bin": "old contents"})
    sh(repo, "git lfs install; git lfs track '*.bin'; git add -A; git commit -qm Store")


@needs("git-lfs")
@MOUNTED_OR_NOT
async def test_lfs_files_are_read_and_delivered_with_their_contents(agent, repo, with_lfs, mount):
    checks = [check("grep 'old contents' old.bin && grep 'old contents' new.bin")]
    stage = agent.stage("cat old.bin old.bin > new.bin", check=checks, **ONCE)
    assert (await agent.run(stage, branch="b", mount=mount)).outcome == "passed"
    assert git(repo, "show", "b:new.bin").startswith("version https://git-lfs")
    assert git(repo, "diff", "--name-only", "HEAD", "b") == "new.bin"
    git(repo, "checkout", "-q", "b")
    assert (repo / "new.bin").read_text() == "old contents" * 2


@needs("git-lfs")
def test_a_stage_can_pull_what_a_clone_lacks(repo, work, with_lfs):
    sh(work, f"GIT_LFS_SKIP_SMUDGE=1 git clone -q file://{repo} clone")
    stages = (
        {"label": "pull", "command": ["git", "lfs", "pull"]},
        {"label": "fix", "message": "Fix it.", "check": [check("grep contents old.bin")]},
    )
    script = "write('new', 'x'); answer()"
    file = write_pipeline(work / "p.toml", *stages, script=script, cwd="clone")
    cli("stages", file, "--branch=b")
    assert git(work / "clone", "diff", "--name-only", "HEAD", "b") == "new"


@pytest.mark.parametrize("options", ["", "--sparse"])
async def test_a_partial_clone(agent, repo, work, options):
    commit(repo, {"src/b.txt": "two\nthree\n"})
    git(repo, "config", "uploadpack.allowFilter", "true")
    git(repo, "config", "uploadpack.allowAnySHA1InWant", "true")
    sh(work, f"git clone -q --filter=blob:none {options} file://{repo} clone")
    stage = agent.stage("git blame src/b.txt > new", cwd=work / "clone", **ONCE)
    assert (await agent.run(stage, branch="b")).outcome == "passed"
    assert len(git(work / "clone", "show", "b:new").splitlines()) == 2


def test_the_plan_and_the_results_show_the_base(repo, work):
    git(repo, "checkout", "-qb", "wip")
    script = "write('new', 'x'); answer()"
    file = write_pipeline(work / "p.toml", {"label": "fix", "message": "Fix it."}, script=script)
    write_files(work, {"jobs.csv": "id,cwd\none,repo\n"})
    args = ("batch", file, work / "jobs.csv", "--out", work / "out", "--branch=b")
    assert "wip" in cli(*args, "--dry-run").stdout
    job = json.loads(cli(*args, "--json").stdout)["jobs"][0]
    assert (job["base"], job["base_commit"]) == ("wip", git(repo, "rev-parse", "HEAD"))
    assert "wip" in (work / "out/results.csv").read_text()


async def test_the_index_has_its_checksum(agent, repo, work):
    git(repo, "config", "--global", "feature.manyFiles", "true")
    stage = agent.stage("touch new", check=[check(f"cp .git/index {work}/index")])
    await agent.run(stage, branch="b")
    index = (work / "index").read_bytes()
    assert hashlib.sha1(index[:-20]).digest() == index[-20:]


async def test_a_split_index_and_an_author_of_its_own(agent, repo):
    sh(repo, "git config --global core.splitIndex true; git update-index --split-index")
    git(repo, "config", "author.email", "author@example.invalid")
    stage = agent.stage("touch new", check=[check("ls build/made && git status")], **ONCE)
    await agent.run(stage, branch="b", setup=[["sh", "-c", "mkdir -p build; touch build/made"]])
    assert git(repo, "log", "-1", "--format=%ae", "b") == "author@example.invalid"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a repository away")
def test_another_users_repository_is_refused_first_unless_it_is_trusted(repo, work):
    sh(repo, "chown -R 12345 .")
    args = ("task", "Fix", f"--env=FAKE_SCRIPT=write('{work}/paid', ''); write('n', ''); answer()")
    assert "safe.directory" in cli(*args, cwd=repo, code=2).stderr
    assert not (work / "paid").exists()
    trust = {"COUNT": "1", "KEY_0": "safe.directory", "VALUE_0": str(repo)}
    env = os.environ | {f"GIT_CONFIG_{name}": value for name, value in trust.items()}
    assert "on branch b" in cli(*args, "--branch=b", cwd=repo, env=env).stdout


@needs_bwrap
def test_an_ignored_folder_that_cannot_be_read(repo, work):
    commit(repo, {".gitignore": "data/\n"})
    write_files(repo, {"data/shut/file": "", "data/open": ""})
    (repo / "data/shut").chmod(0)
    stage = {"label": "s", "message": "Go.", "for_each": ["x"], "check": [check("ls data/open")]}
    file = write_pipeline(work / "p.toml", stage, script="write('n', ''); answer()", cwd="repo")
    as_a_plain_user = [word for word in NO_USER_NAMESPACES if word != "--disable-userns"]
    cli("stages", file, under=as_a_plain_user)
    assert (repo / "n").exists()


@pytest.mark.parametrize("fresh", [False, True])
async def test_a_run_whose_base_is_gone_starts_again(agent, repo, work, fresh, caplog):
    stage = agent.stage("touch bad", "touch good", check=[check("ls good")], **ONCE)
    first = agent.stage("touch first", label="first")
    await agent.run(first, stage, branch="b")
    commit(repo, {"a.txt": "newer\n"})
    sh(work, f"mv repo old; git clone -q --depth 1 file://{work}/old repo")
    result = await agent.run(first, stage, branch="b", fresh=fresh)
    assert (result.outcome, result.base_commit) == ("passed", git(repo, "rev-parse", "HEAD"))
    assert git(repo, "diff", "--name-only", "HEAD", "b").split() == ["first", "good"]


@needs("ssh-keygen")
async def test_every_commit_is_signed_and_signed_off_once(agent, repo, home):
    sh(home, "ssh-keygen -q -t ed25519 -N '' -f key; echo \"* $(cat key.pub)\" > signers")
    settings = {"commit.gpgsign": "true", "gpg.format": "ssh", "user.signingkey": home / "key"}
    for name, value in {**settings, "gpg.ssh.allowedSignersFile": home / "signers"}.items():
        git(repo, "config", "--global", name, value)
    stage = agent.stage("touch one; git add one; git commit -qm Mine; touch two")
    tips = set()
    for _ in range(2):
        await agent.run(stage, branch="b", signoff=True)
        tips.add(git(repo, "rev-parse", "b"))
    assert (git(repo, "log", "--format=%G?", "HEAD..b").split(), len(tips)) == (["G", "G"], 1)
    assert git(repo, "log", "HEAD..b").count("Signed-off-by: Test <test@example.invalid>") == 2


async def test_signing_that_cannot_work_is_found_first(agent, repo):
    sh(repo, "git config commit.gpgsign true; git config gpg.program false")
    with pytest.raises(ConfigError, match="cannot be signed"):
        await agent.run(agent.stage("touch x"), branch="b")
    assert agent.messages == []
    assert (await agent.run(agent.stage("touch x"), branch="b", sign=False)).branch == "b"


@pytest.mark.parametrize(
    ("flags", "subject"), [([], "Handle an empty list"), (["--subject=fix: lists"], "fix: lists")]
)
def test_a_commit_gives_no_orders_and_says_what_changed(repo, flags, subject):
    script = (
        "os.system('touch a; git add a; git commit -qm \"Closes #3 [ci skip]\"'); write('b', '')\n"
        "answer('This fixes #12. [skip ci]')"
    )
    message = "You are a careful engineer. Please handle an empty list."
    cli("task", message, f"--env=FAKE_SCRIPT={script}", "--branch=b", *flags, cwd=repo)
    log = git(repo, "log", "--format=%B", "HEAD..b")
    assert log.startswith(f"{subject}\n") and "#12" in log
    assert not any(order in log for order in ("fixes #", "Closes #", "[skip ci]", "[ci skip]"))


@pytest.mark.parametrize(
    "order",
    [
        "Fixes: owner/repo#1",
        "resolved GH-2",
        "close https://example.invalid/a/b/issues/3",
        "[No CI]",
        "[skip actions]",
        "skip-checks: true",
    ],
)
def test_each_order_is_defused_for_good(order):
    assert order != defused(order) == defused(defused(order))


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (
            "\x1b[1;31m[ERROR]\x1b[m COMPILATION ERROR : \n"
            "[\x1b[1;31mERROR\x1b[m] /p/App.java:[3,9] cannot find symbol\n"
            "[ERROR] Re-run Maven using the -X switch\n\x1b[0m",
            "[ERROR] /p/App.java:[3,9] cannot find symbol",
        ),
        (
            "--- FAIL: TestAdd (0.00s)\n    add_test.go:7: got 3\nFAIL\nFAIL\tadd\t0.1s\nFAIL",
            "add_test.go:7: got 3",
        ),
        (
            "The following tests FAILED:\n\t  1 - adds (Failed)\nErrors while running CTest\n"
            'Use "--rerun-failed --output-on-failure" to re-run the failed cases verbosely.',
            "1 - adds (Failed)",
        ),
        (
            "  1) adds:\n     AssertionError [ERR_ASSERTION]: 3 == 4\n      at a.js:1\n"
            "npm error Lifecycle script `test` failed with error:\nnpm error command sh -c mocha",
            "AssertionError [ERR_ASSERTION]: 3 == 4",
        ),
    ],
)
def test_the_one_line_cause_is_the_first_error(output, cause):
    assert reason_in(f"`test` exited with code 1:\n{output}") == cause


def test_a_git_that_is_too_old_is_named_by_doctor_and_refused(repo, work):
    real = shutil.which("git")
    old = f'#!/bin/sh\ncase "$*" in *version) echo git version 2.25.1;; *) {real} "$@";; esac\n'
    write_files(work, {"bin/git": old})
    (work / "bin/git").chmod(0o755)
    env = os.environ | {"PATH": f"{work}/bin:{os.environ['PATH']}"}
    assert "2.30" in cli("task", "Fix", "--branch=b", cwd=repo, env=env, code=2).stderr
    assert "2.25.1" in cli("doctor", env=env).stdout


async def test_a_new_subject_or_sign_off_reaches_a_delivered_branch_for_free(agent, repo):
    stage = agent.stage("touch new")
    for terms in ({}, {"subject": "fix: one"}, {"subject": "fix: two", "signoff": True}):
        assert (await agent.run(stage, branch="b", **terms)).branch == "b"
        message = git(repo, "log", "-1", "--format=%B", "b")
        assert message.splitlines()[0] == terms.get("subject", "Fix it")
        assert ("Signed-off-by" in message) == ("signoff" in terms)
    assert len(agent.messages) == 1
