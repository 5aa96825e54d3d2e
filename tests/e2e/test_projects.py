"""The README's command on a small project of each common shape, built with the real tools.

Each project's test wants `answer` to be 42, and its commit says 1. The user's own folder has been
built and tested. It holds the opposite of the agent's work, so a check that reaches it is wrong.
"""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

import pytest

from driver.testing import RunCommand, Say, ScriptedModel
from tests.conftest import OUTER_ENVIRONMENT
from tests.helpers import (
    REAL,
    cli,
    contents_of,
    flags_for,
    git,
    make_repository,
    needs,
    needs_bwrap,
    needs_mounts,
    real_path,
    rows,
    sh,
    write_files,
)

pytestmark = [pytest.mark.real, needs_mounts, needs_bwrap]


class Shape(NamedTuple):
    files: dict
    source: str  # the file that holds the answer
    install: str
    checks: list
    flags: tuple = ()


PYTHON_FILES = {
    "pyproject.toml": """
        [build-system]
        requires = ["flit_core"]
        build-backend = "flit_core.buildapi"
        [project]
        name = "app"
        version = "0"
        description = "An app."
        requires-python = ">=3.11"
    """,
    "src/app/__init__.py": "answer = 1\n",
    "tests/test_app.py": "import app\ndef test_it(): assert app.answer == 42\n",
    ".gitignore": ".venv/\n",
}
# With no registry at hand, the environment borrows pip, pytest and the build backend from this one.
BORROW = f"echo {sysconfig.get_path('purelib')} > $(echo .venv/lib/*/site-packages)/tools.pth"
PIP = Shape(
    PYTHON_FILES,
    "src/app/__init__.py",
    f"""{sys.executable} -m venv --without-pip .venv; {BORROW}
    .venv/bin/python -m pip install -q --no-index --no-build-isolation -e .""",
    [".venv/bin/python -m pytest -q"],
)
UV = Shape(
    PYTHON_FILES | {"uv.toml": "offline = true\nno-build-isolation = true\n", ".gitignore": ""},
    "src/app/__init__.py",
    f"uv venv -q -p {sys.executable}; {BORROW}; uv sync -q; git add uv.lock; git commit -qm Lock",
    ["uv run python -m pytest -q"],
)
NPM = Shape(
    {
        "package.json": {"workspaces": ["packages/*"], "scripts": {"test": "node packages/app"}},
        "packages/lib/package.json": {"name": "lib", "version": "1.0.0"},
        "packages/lib/index.js": "exports.answer = 1\n",
        "packages/app/package.json": {"name": "app", "dependencies": {"lib": "*"}},
        "packages/app/index.js": "require('assert').equal(require('lib').answer, 42)\n",
        ".npmrc": "offline=true\naudit=false\nupdate-notifier=false\npackage-lock=false\n",
        ".gitignore": "node_modules/\n",
    },
    "packages/lib/index.js",
    "npm install",
    ["npm test"],
)
GO = Shape(
    {
        "go.mod": "module app\ngo 1.18\nrequire lib v0.0.0\nreplace lib => ../lib\n",
        "app.go": "package app\nconst Answer = 1\n",
        "app_test.go": """package app
            import ("lib"; "testing")
            func TestIt(t *testing.T) { if Answer != lib.Wanted { t.Fatal(Answer) } }
        """,
        "../lib/go.mod": "module lib\ngo 1.18\n",
        "../lib/lib.go": "package lib\nconst Wanted = 42\n",
    },
    "app.go",
    "true",
    ["go test ./..."],
)
CARGO = Shape(
    {
        "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n',
        "src/lib.rs": "pub const ANSWER: i32 = 1;\n",
        "tests/it.rs": "#[test]\nfn it() { assert_eq!(app::ANSWER, 42) }\n",
        ".gitignore": "/target\nCargo.lock\n",
    },
    "src/lib.rs",
    "true",
    ["cargo test --offline"],
)
CMAKE = Shape(
    {
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.10)
            project(app C)
            enable_testing()
            add_executable(it it.c answer.c)
            add_test(NAME it COMMAND it)
        """,
        "answer.c": "int answer = 1;\n",
        "it.c": "extern int answer;\nint main(void) { return answer != 42; }\n",
        ".gitignore": "build/\n",
    },
    "answer.c",
    "cmake -B build",
    ["cmake --build build", "ctest --test-dir build"],
    ("--copy=build",),
)


@pytest.fixture
def tools(monkeypatch):
    """The scratch home has no toolchain of its own, and uv is a development dependency."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(sys.executable).parent}")
    rustup = OUTER_ENVIRONMENT.get("RUSTUP_HOME", f"{OUTER_ENVIRONMENT['HOME']}/.rustup")
    monkeypatch.setenv("RUSTUP_HOME", rustup)
    for engine, version in REAL[1::2]:
        monkeypatch.setenv(f"TURN_DRIVER_{engine.upper()}_PATH", str(real_path(engine, version)))


@pytest.mark.parametrize(
    ("shape", "engines"),
    [
        pytest.param(PIP, ("claude", "codex"), id="pip"),
        pytest.param(UV, ("codex", "claude"), id="uv"),
        pytest.param(NPM, ("claude", "codex"), id="npm", marks=needs("npm")),
        pytest.param(GO, ("codex", "claude"), id="go", marks=needs("go")),
        pytest.param(CARGO, ("claude", "codex"), id="cargo", marks=needs("cargo", "cc")),
        pytest.param(CMAKE, ("codex", "claude"), id="cmake", marks=needs("cmake", "cc")),
    ],
)
@pytest.mark.sample(1)
def test_a_wrong_fix_is_refused_and_a_right_one_delivered(tools, home, shape, engines):
    repo, text = home / "project", shape.files[shape.source]
    make_repository(repo, shape.files)
    sh(repo, shape.install)
    for engine, answer, users in zip(engines, ("41", "42"), ("42", "41"), strict=True):
        write_files(repo, {shape.source: text.replace("1", users)})
        their_code = subprocess.call(["sh", "-ec", "\n".join(shape.checks)], cwd=repo)
        assert (their_code == 0) == (users == "42")
        before = contents_of(repo)

        fix = RunCommand(f"sed -i s/1/{answer}/ {shape.source}")
        with ScriptedModel([fix, Say("Fixed.")]) as model:
            flags = [f"--engine={engine}", "--attempts=1", "--repairs=0", *flags_for(model)]
            flags += [*(f"--check={check}" for check in shape.checks), *shape.flags]
            flags += [f"--branch=fix/{answer}", "--run-dir", home / f"run{answer}"]
            cli("task", "Fix the test", *flags, cwd=repo, code=int(answer == "41"))
        last = rows(home / f"run{answer}", "check")[-1]
        assert (last["name"], last["verdict"] == "pass") == (shape.checks[-1], answer == "42")
        assert contents_of(repo) == before
    assert git(repo, "branch", "-l", "fix/*") == "fix/42"
    assert git(repo, "diff", "--name-only", "HEAD", "fix/42") == shape.source
    assert git(repo, "show", f"fix/42:{shape.source}") == text.replace("1", "42").strip()
