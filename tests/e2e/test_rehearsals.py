"""`--rehearse` on the real CLIs, with the pipelines in examples/."""

import json
import os
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from driver import ConfigError
from driver.rehearsal.script import model_for
from tests.helpers import (
    NO_USER_NAMESPACES,
    ROOT,
    cli,
    contents_of,
    git,
    make_repository,
    needs_bwrap,
    write_files,
    write_pipeline,
)

EXAMPLES = ROOT / "examples"
TEST = "import unittest\nclass T(unittest.TestCase):\n    def test(self): assert {}\n"


@pytest.fixture
def untouched(home, work):
    """Two repositories, of which one's tests fail. Nothing there may change, and no run begins."""
    for name, passes in (("billing", True), ("reports", False)):
        make_repository(
            home / "code" / name, {"test_it.py": TEST.format(passes), ".gitignore": "*.pyc"}
        )
    git(home / "code/billing", "branch", "migrate/utcnow")
    before = contents_of(home / "code", with_git=True), contents_of(EXAMPLES)
    yield home / "code/billing"
    assert (contents_of(home / "code", with_git=True), contents_of(EXAMPLES)) == before
    assert not (home / ".local/state/turn-driver/runs").exists() and not list(work.iterdir())


def rehearse(command, name, *more, **options):
    folder = EXAMPLES / name
    args = [
        command,
        folder / "pipeline.toml",
        *more,
        "--rehearse",
        folder / "rehearsal.toml",
        "--json",
    ]
    return json.loads(cli(*args, **options).stdout)


def changed(result):
    return [file["path"] for file in result["changes"]["files"]]


@needs_bwrap
def test_the_migration(both_real, untouched, work):
    jobs = EXAMPLES / "migration/repositories.csv"
    good, broken = rehearse("batch", "migration", jobs, "--out", work / "night", code=1)["jobs"]
    assert (good["branch"], changed(good), good["turns"]) == ("migrate/utcnow", ["MIGRATED.md"], 2)
    assert (broken["stage"], broken["cause"], broken["turns"]) == ("baseline", "command_failed", 0)


@needs_bwrap
def test_the_feature(both_real, untouched):
    result = rehearse("stages", "feature", "--set=repo=~/code/billing", "--set=feature=Cards")
    assert changed(result) == ["rehearsed_model.py", "rehearsed_page.py"]
    assert result["stages"][1]["output"] == ["It is stored.", "It is shown."]
    assert "+SHOWN" in cli("diff", result["run_dir"]).stdout


@needs_bwrap
def test_two_engines(both_real, untouched):
    result = rehearse("stages", "two-engines", f"--set=repo={untouched}", "--set=bug=Short")
    (stage,) = result["stages"]
    assert [(part["engine"], part["outcome"]) for part in stage["parts"]] == [
        ("claude", "passed"),
        ("codex", "passed"),
    ]
    assert (stage["engine"], changed(result)) == ("codex", ["rehearsed_fix.py"])


@needs_bwrap
@pytest.mark.parametrize("flags", [(), ("--branch=try",)], ids=["in place", "on a branch"])
@pytest.mark.parametrize("place", ["project/.venv", "venv"])
@pytest.mark.sample(2)
def test_an_active_environment_tests_the_copy(claude, home, tmp_path, monkeypatch, flags, place):
    make_repository(project := home / "project", {".gitignore": ".venv", "state": "old"})
    venv, editable = home / place, "lib/python3/site-packages/project.pth"
    tool = f'#!/bin/sh\ngrep new "$(cat {venv}/{editable})/state"\n'
    write_files(venv, {"pyvenv.cfg": "", editable: str(project), "bin/test-it": tool})
    (venv / "bin/test-it").chmod(0o755)
    monkeypatch.setenv("PATH", f"{venv}/bin:{os.environ['PATH']}")
    (script := tmp_path / "s.toml").write_text('step = [{run = "echo new >state"}, {say = "Ok."}]')
    done = cli("task", "Go", "--check=test-it", *flags, "--rehearse", script, cwd=project)
    assert "check pass: test-it" in done.stderr and (project / "state").read_text() == "old"


@needs_bwrap
@pytest.mark.parametrize("under", [(), NO_USER_NAMESPACES], ids=["sandbox", "no sandbox"])
def test_it_never_reaches_the_users_files_or_the_network(
    claude, untouched, tmp_path, monkeypatch, under
):
    monkeypatch.setenv("TMPDIR", tempfile.mkdtemp(prefix="t", dir=tmp_path))
    steps = f"""step = [{{run = "sh -c 'touch {untouched}/no'"}},
        {{write = "{untouched}/no", content = ""}},
        {{write = "yes", content = ""}}, {{say = "Done."}}]"""
    (script := tmp_path / "script.toml").write_text(steps)
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()})"
        command = [
            "sh",
            "-c",
            f'touch {untouched}/no || {sys.executable} -c "{connect}" || echo held',
        ]
        stages = (
            {"label": "a", "command": command},
            {"label": "b", "message": "Go.", "access": "run"},
        )
        file = write_pipeline(
            tmp_path / "p.toml", *stages, cwd=str(untouched), run_dir=str(claude.work)
        )
        done = cli("stages", file, "--rehearse", script, "--json", under=under)
    result = json.loads(done.stdout)
    first = result["stages"][0]
    assert (first["outcome"], first["text"]) == (("skipped", "") if under else ("passed", "held\n"))
    assert ("a: its commands are skipped" in done.stderr, changed(result)) == (bool(under), ["yes"])
    assert not list(Path(tmp_path).glob("t*/turn-driver*"))


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ('say = "a"\nrun = "b"', "exactly one of"),
        ('write = "a"', "needs `content`"),
        ('sya = "a"', "did you mean 'say'"),
        ('say = "a"\ntimes = 2', "`times` goes with"),
        ("answer = { day = 2020-01-01 }", "no dates"),
        ("hang = false", "exactly one of"),
    ],
)
def test_a_script_with_a_mistake(tmp_path, step, words):
    (script := tmp_path / "script.toml").write_text(f"[[step]]\n{step}\n")
    with pytest.raises(ConfigError, match=words):
        model_for(script)
