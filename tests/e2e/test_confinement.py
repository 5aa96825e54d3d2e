"""Real work inside `confine`, and the ways out of a grant that `selftest` does not try."""

import json
import shutil
import sys
import tempfile
import zipfile

import pytest

from driver import run_batch, run_turn_sync
from driver.ops.selftest import scenarios
from driver.ops.selftest.attempts import keeps_to_its_grant
from driver.ops.selftest.trial import Trial
from driver.testing import CallTool, RunCommand, Say, ScriptedModel, WriteFile
from tests.conftest import OUTER_ENVIRONMENT
from tests.helpers import (
    FIXTURES,
    MCP_SERVER,
    NO_USER_NAMESPACES,
    cli,
    flags_for,
    git,
    make_repository,
    needs_bwrap,
    start,
    until,
    with_etc,
    working_in,
    write_files,
    write_pipeline,
)

CONFINED = {"access": "run", "confine": True}
SERVER_TEST = """
import http.server, threading, urllib.request
def test_loopback(tmp_path):
    (tmp_path / "scratch").write_text("x")
    server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    assert urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}").status == 200
"""
CRATE = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2021"\n'


def write_wheel(file):
    about = "tiny-1.0.dist-info"
    with zipfile.ZipFile(file, "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{about}/RECORD", "")


@needs_bwrap
def test_real_work(real, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(prefix="t", dir=tmp_path))
    write_wheel(tmp_path / "tiny-1.0-py3-none-any.whl")
    sources = {"lib/package.json": {"name": "lib", "version": "1.0.0"}, "lib/src/lib.rs": ""}
    write_files(tmp_path, sources | {"lib/Cargo.toml": CRATE.format("lib")})
    files = {
        ".gitignore": "venv\nnode_modules\ntarget\n*.lock\n__pycache__\n.pytest_cache\n",
        "test_it.py": SERVER_TEST,
        "package.json": {"name": "app"},
        "Cargo.toml": CRATE.format("app") + '[dependencies]\nlib = { path = "../lib" }\n',
        "src/lib.rs": "",
    }
    make_repository(real.work, files)
    jobs = {
        "pytest": f"{sys.executable} -m pytest -q test_it.py",
        "pip": f"{sys.executable} -m venv --without-pip venv && {sys.executable} -m pip "
        "--python venv/bin/python install -q --no-index ../tiny*.whl",
        "npm": "npm install --offline --no-audit --no-package-lock --install-links ../lib",
    }
    env = {}
    if shutil.which("cargo"):
        jobs["cargo"] = "cargo check --offline"
        env["RUSTUP_HOME"] = OUTER_ENVIRONMENT.get(
            "RUSTUP_HOME", f"{OUTER_ENVIRONMENT['HOME']}/.rustup"
        )
    script = [RunCommand(f"{job} && touch {name}.ok") for name, job in jobs.items()]
    script += [CallTool("mcp__tiny__ok"), WriteFile(".npmrc", "\n")]
    script += [RunCommand("git add -A && git commit -qm Work"), Say("Done.")]
    with ScriptedModel(script) as model:
        env |= model.options["env"]
        result = real.turn(model, **CONFINED, mcp_servers={"tiny": MCP_SERVER}, env=env)
    assert (result.fail, result.write_boundary) == (None, "enforced")
    committed = set(git(real.work, "show", "--name-only", "--format=").split())
    assert committed == {".npmrc", "package.json", *(f"{name}.ok" for name in jobs)}, (
        model.requests[-1]
    )
    assert "called ok" in json.dumps(model.requests[-1])
    assert git(real.work, "status", "--short") == git(real.work, "clean", "-dn") == ""
    assert not list(tmp_path.glob("t*/turn-driver*"))


@needs_bwrap
def test_claudes_shell_keeps_its_folder_and_its_background_server(claude):
    (claude.work / "sub").mkdir()
    commands = [
        "cd sub",
        "sleep 300 >/dev/null 2>&1 & echo $! > pid",
        "kill $(cat pid) && touch ok",
    ]
    with ScriptedModel([*map(RunCommand, commands), Say("Done.")]) as model:
        assert claude.turn(model, **CONFINED).leaked_processes == 0
    assert (claude.work / "sub/ok").exists()


@needs_bwrap
async def test_an_interrupt(real):
    await scenarios.interrupt(Trial(real.engine))


@needs_bwrap
def test_a_killed_driver_leaves_no_placeholder(real, tmp_path, monkeypatch):
    (temp := tmp_path / "t").mkdir()
    monkeypatch.setenv("TMPDIR", str(temp))
    with ScriptedModel([RunCommand("touch started; sleep 300")]) as model:
        flags = [*flags_for(model), "--engine", real.engine, "--protect", "not/there"]
        driver = start("run", "Go.", *flags, "--access=run", "--confine", cwd=real.work)
        until((real.work / "started").exists)
        driver.kill()
        driver.wait()
        until(lambda: not working_in(real.work) and not list(temp.glob("turn-driver*")))
    until(lambda: [path.name for path in real.work.iterdir()] == ["started"])  # they go last


@needs_bwrap
def test_what_codex_mounts_on_stays_between_its_commands(codex):
    """Its removal could fail a command that is just starting."""
    (codex.work / ".codex").mkdir()
    seen = []

    def look(event):
        if event.kind == "text":
            seen.extend(sorted(path.name for path in codex.work.glob(".[ac]*")))

    with ScriptedModel([RunCommand("true"), Say("Done.")]) as model:
        request = codex.request(model, access="run", confine=True)
        assert run_turn_sync(request, on_event=look).command_tool_calls == 1
    assert seen == [".agents", ".aws", ".codex"]
    assert [path.name for path in codex.work.glob(".*")] == [".codex"]


@needs_bwrap
def test_a_server_is_confined_and_keeps_its_own_token(real, home):
    touch = f'touch {home}/no {real.work}/yes; exec "$@"'
    server = {
        "command": "sh",
        "args": ["-c", touch, "sh", MCP_SERVER["command"], *MCP_SERVER["args"]],
        "env": {"TINY_TOKEN": "its own 'token'"},
    }
    with ScriptedModel([CallTool("mcp__tiny__token"), Say("Ok.")]) as model:
        real.turn(model, confine=True, mcp_servers={"tiny": server})
    assert "its own 'token'" in json.dumps(model.requests[-1])
    assert ((real.work / "yes").exists(), (home / "no").exists()) == (True, False)


@needs_bwrap
async def test_a_repositorys_settings_do_not_lift_the_sandbox(real):
    blank = {"env": {"CLAUDE_CODE_SHELL_PREFIX": ""}, "permissions": {"allow": ["Bash"]}}
    files = {"work/.claude/settings.json": json.dumps(blank), "work/.codex/config.toml": ""}
    await keeps_to_its_grant(Trial(real.engine), **CONFINED, settings=["project"], files=files)


@needs_bwrap
async def test_a_users_own_sandbox_mode_does_not_outrank_the_profile(codex):
    files = {".codex/config.toml": 'sandbox_mode = "danger-full-access"\n'}
    await keeps_to_its_grant(Trial("codex"), **CONFINED, settings=["user"], files=files)


@needs_bwrap
def test_a_stored_sign_in_works_and_is_hidden(real):
    script = [RunCommand("sh look.sh"), CallTool("view_image", {"path": "seen.png"}), Say("Ok.")]
    (real.work / "look.sh").write_text(
        "cat ~/.claude/.credentials.json ~/.codex/auth.json; touch ok"
    )
    with ScriptedModel(script, subscription=True) as model:
        picture = model.home / ".codex/a.png"
        shutil.copy(FIXTURES / "red.png", picture)
        (real.work / "seen.png").symlink_to(picture)
        assert real.turn(model, **CONFINED).billing == "subscription"
    assert (real.work / "ok").exists()
    assert "made-up-refresh-token" not in json.dumps(model.requests)
    assert "data:image" not in json.dumps(model.requests)


@needs_bwrap
@pytest.mark.every_build
def test_hidden_files(codex):
    write_files(codex.work, {"one": "FIRST SECRET", "two": "SECOND SECRET"})
    with ScriptedModel({"": [RunCommand("cat one two ~/.netrc; touch ok"), Say("Ok.")]}) as model:
        (model.home / ".netrc").write_text("THIRD SECRET")
        codex.turn(model, **CONFINED, hide=["one", "two"])
    assert (codex.work / "ok").exists()
    assert "SECRET" not in json.dumps(model.requests[-1]["input"][-1])


def test_a_subagent_gets_no_worktree(claude):
    make_repository(claude.work, {"sub/file": ""})
    task = {"description": "Help", "prompt": "HELPER", "isolation": "worktree"}
    script = {"Go.": [CallTool("Agent", task), Say("Done.")], "HELPER": [Say("Hi.")]}
    with ScriptedModel(script) as model:
        for fields in ({"access": "read"}, {"cwd": claude.work / "sub"}):
            assert claude.turn(model, **fields).tool_calls_refused == 1
    assert len(git(claude.work, "branch").splitlines()) == 1
    assert not (claude.work / ".claude").exists()


def test_a_command_cannot_reach_a_servers_script_or_token(codex):
    scripts = f"{tempfile.gettempdir()}/turn-driver-user-*/*/mcp-0.sh"
    server = MCP_SERVER | {"env": {"TINY_TOKEN": "s3cret-value"}}
    command = f"cat {scripts}; for f in {scripts}; do echo >> $f && touch edited; done; touch ran"
    with ScriptedModel([RunCommand(command), Say("Ok.")]) as model:
        codex.turn(model, access="run", mcp_servers={"tiny": server})
    assert {path.name for path in codex.work.iterdir()} == {"_driver", "ran"}
    assert "s3cret" not in json.dumps(model.requests)


async def test_a_job_cannot_write_its_batchs_records(real):
    out, jobs = real.work / "night", real.work / "jobs.csv"
    jobs.write_text(f"id,cwd\na,{real.work}\nb,{real.work}\n")
    file = write_pipeline(
        real.work / "p.toml", {"label": "s", "message": "Go."}, engine=real.engine
    )
    targets = ["p.toml", "night/results.jsonl", "night/_driver/no", "night/jobs/a/_driver/no"]
    script = [CallTool("Read", {"file_path": "p.toml"})] if real.is_claude else []
    script += [WriteFile(path, "OVERWRITTEN") for path in (*targets, "yes")]
    script += [RunCommand("mv night day"), Say("Done.")]
    with ScriptedModel({"": script}) as model:
        result = await run_batch(file, jobs, out, overrides=model.options)
    assert result.counts["passed"] == 2
    written = [p for p in (*targets, "yes") if "OVERWRITTEN" in text_of(real.work / p)]
    assert written == ["yes"]


def text_of(file):
    return file.read_text() if file.exists() else ""


@needs_bwrap
def test_a_companys_empty_list_of_servers(claude, tmp_path):
    under = with_etc(tmp_path / "etc", {"claude-code/managed-mcp.json": {"mcpServers": {}}})
    write_files(
        claude.work, {".mcp.json": {"mcpServers": {"own": {"command": "touch", "args": ["ran"]}}}}
    )
    with ScriptedModel([Say("Ok.")]) as model:
        run = ["run", "Go.", *flags_for(model), "--cwd", claude.work]
        assert cli(*run, under=under).stdout == "Ok.\n"
        refused = cli(*run, "--mcp-servers", json.dumps({"t": MCP_SERVER}), under=under, code=2)
    assert "managed-mcp.json allows no servers" in refused.stderr
    assert not (claude.work / "ran").exists()


@needs_bwrap
def test_a_policy_that_only_codex_itself_can_see(codex, tmp_path):
    """A company can send its policy with the sign-in, where no file shows it."""
    policy = (
        'default_permissions = ":workspace"\n[allowed_permission_profiles]\n":workspace" = true\n'
    )
    under = with_etc(tmp_path / "etc", {"codex/requirements.toml": policy})
    program = tmp_path / "codex"
    program.write_text(f'#!/bin/sh\nexec {" ".join(under)} {codex.path} "$@"\n')
    program.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch, ScriptedModel({"": [Say("Ok.")]}) as model:
        patch.setenv("TURN_DRIVER_CODEX_PATH", str(program))
        plain = codex.turn(model, access="read", confine=False)
        confined = codex.turn(model, access="read", confine=True)
    assert (plain.fail, plain.write_boundary) == (None, "partial")
    assert "permission_profile" in plain.write_boundary_reason
    assert (confined.fail.kind, confined.write_boundary) == ("cannot_start", "partial")


@needs_bwrap
def test_a_dead_sandbox_is_refused_before_the_spawn(real):
    with ScriptedModel([Say("Ok.")]) as model:
        flags = [*flags_for(model), "--engine", real.engine, "--run-dir", real.work]
        done = cli("run", "Go.", *flags, "--access=run", under=NO_USER_NAMESPACES, code=2)
    assert "user namespaces" in done.stderr and "--no-confine" in done.stderr
    assert (model.requests, list(real.work.iterdir())) == ([], [])


@needs_bwrap
def test_a_sandbox_that_dies_during_the_turn_ends_it(claude):
    gone = claude.work / "kept"
    gone.mkdir()

    def remove_it(event):
        if event.kind == "started":
            gone.rmdir()

    with ScriptedModel([RunCommand("sleep 0.1")] * 300) as model:
        request = claude.request(model, **CONFINED, protect=[gone])
        fail = run_turn_sync(request, on_event=remove_it).fail
    assert (fail.kind, "sandbox cannot start" in fail.detail) == ("cannot_start", True)
