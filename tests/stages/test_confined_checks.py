"""Checks in the sandbox, and which keys a stage's turns and checks see."""

import socket
import sys

import pytest

from driver import ConfigError, Stage, run_stage
from tests.helpers import make_repository, needs_bwrap, rows, write_files

KEYS = {"ANTHROPIC_API_KEY": "key-for-claude", "CODEX_API_KEY": "key-for-codex"}
SHOW_KEYS = "answer(' '.join(v for v in sorted(os.environ.values()) if v.startswith('key-for')))"


def shell(script, **fields):
    return {"command": ["sh", "-c", script], **fields}


async def checked(stage, check, **fields):
    return await stage("answer()", confine=True, check=[check], attempts=1, repairs=0, **fields)


@needs_bwrap
@pytest.mark.parametrize("on_copy", [False, True])
async def test_a_check_keeps_to_the_grant(stage, work, home, on_copy):
    make_repository(work, {"deep/kept/file": "", "private": "SECRET"})
    write_files(home, {".ssh/key": "SECRET"})
    barred = ["touch deep/kept/no", "mv deep moved"]
    barred += [f"touch {work}/_driver/no", "mkdir missing/no"]
    barred += ["cat private", f"cat {work}/private", "cat ~/.ssh/key"]
    script = "".join(
        f"if {command}; then echo 'did: {command}'; exit 1; fi; " for command in barred
    )
    script += f"touch {home}/no ../no .git/hooks/no; "
    script += 'touch yes "$TMPDIR/yes" && git add yes && git commit -qm Yes'
    fields = {"access": "run", "protect": ["deep/kept", "missing"], "hide": ["private"]}
    result = await checked(stage, shell(script, on_copy=on_copy), **fields)
    assert result.outcome == "passed", result.detail
    assert ((work / "yes").exists(), (work / "missing").exists()) == (not on_copy, False)
    assert not [*home.rglob("no"), *work.parent.rglob("no")]


@needs_bwrap
@pytest.mark.parametrize(
    ("access", "on_copy", "writes", "connects"),
    [
        ("read", False, False, False),
        ("read", True, True, False),
        ("edit", False, True, False),
        ("run", False, True, True),
    ],
)
async def test_a_check_has_the_stages_access(stage, work, access, on_copy, writes, connects):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()})"
        script = f'touch a && echo WROTE; {sys.executable} -c "{connect}" && echo CONNECTED; false'
        await checked(stage, shell(script, on_copy=on_copy), access=access)
    said = rows(work, "check")[-1]["detail"].partition("\n")[2].split()
    assert ("WROTE" in said, "CONNECTED" in said) == (writes, connects)


@needs_bwrap
@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ({"command": ["no-such-program"]}, "check_error"),
        (shell("echo 'bwrap: no namespace'; exit 1"), "check_failed"),
        (shell("setsid sleep 300 & sleep 300", timeout_s=0.5), "check_failed"),
    ],
)
async def test_a_check_that_cannot_run_is_told_from_one_that_fails(stage, check, cause):
    assert (await checked(stage, check)).cause == cause


@needs_bwrap
async def test_a_sandbox_that_does_not_start_is_no_failed_test(stage, monkeypatch):
    monkeypatch.setattr("driver.sandbox.sandbox.mount_points_of", lambda grant: [])
    result = await checked(stage, shell("true"), protect=["missing"])
    assert (result.cause, "sandbox cannot start" in result.detail) == ("check_error", True)


async def test_without_bubblewrap_nothing_is_spent(work, monkeypatch):
    monkeypatch.setattr("driver.sandbox.machine.find_program", lambda _: None)
    fields = {"message": "Go.", "cwd": work, "run_dir": work, "env": {"FAKE_SCRIPT": ""}}
    with pytest.raises(ConfigError, match=r"bubblewrap \(bwrap\) is not installed. Install"):
        await run_stage(Stage(engine="codex", confine=True, check=[shell("true")], **fields))
    assert not rows(work)


@pytest.mark.parametrize("codex_key", ["CODEX_API_KEY", "OPENAI_API_KEY"])
async def test_each_rung_sees_its_own_key_and_a_check_sees_none(work, codex_key):
    env = {"ANTHROPIC_API_KEY": "key-for-claude", codex_key: "key-for-codex"}
    seen = []

    def note(turn):
        seen.append(set(turn.text.split()))
        return len(seen) == 2

    stage = Stage(
        engine="claude",
        message="Go.",
        cwd=work,
        env=env | {"FAKE_SCRIPT": SHOW_KEYS},
        fallback=[{"engine": "codex"}],
        check=[shell("! env | grep =key-fo[r]-c"), note],
        attempts=1,
        repairs=0,
    )
    assert (await run_stage(stage)).outcome == "passed"
    assert seen == [{"key-for-claude"}, {"key-for-codex"}]


async def test_a_key_that_pays_for_no_rung_is_the_projects_own(work):
    env = KEYS | {"OPENAI_API_KEY": "key-for-tests", "FAKE_SCRIPT": SHOW_KEYS}
    fields = {"engine": "claude", "message": "Go.", "cwd": work, "env": env}
    check = shell('test -n "$OPENAI_API_KEY"')
    result = await run_stage(Stage(**fields, fallback=[{"engine": "codex"}], check=[check]))
    assert (result.outcome, result.text) == ("passed", "key-for-claude key-for-tests")
