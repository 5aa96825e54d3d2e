"""What is refused or called partial before the spawn, and what a grant holds."""

import json
from pathlib import Path

import pytest
from pydantic import ValidationError

from driver import ConfigError, TurnRequest
from driver.process import sandbox
from driver.sandbox import machine
from driver.sandbox.hidden import hidden_among
from driver.sandbox.scratch import new_scratch
from driver.turn.plan import make_plan
from engines.grant import Grant, Hidden
from tests.helpers import needs_bwrap, write_files

PROJECT = ".claude/settings.json"


@pytest.mark.parametrize(
    ("engine", "fields", "reason"),
    [
        ("claude", {"access": "run"}, "without `confine`"),
        ("claude", {"allowed_tools": ["EnterWorktree"]}, "EnterWorktree"),
        ("claude", {"extra_args": ["--worktree"]}, "--worktree"),
        ("claude", {"settings": ["user"]}, "settings"),
        ("codex", {"settings": ["user"]}, "settings"),
        ("codex", {"extra_args": ["--add-dir=/x"]}, "--add-dir"),
    ],
)
def test_partial_says_why(fake, engine, fields, reason):
    result = fake(engine=engine, **fields)
    assert (result.write_boundary, reason in result.write_boundary_reason) == ("partial", True)
    assert fake(engine=engine).write_boundary_reason is None


@needs_bwrap
@pytest.mark.parametrize(
    ("engine", "file", "content", "named"),
    [
        ("claude", PROJECT, {"permissions": {"allow": ["Edit"]}}, "permissions.allow: Edit"),
        ("claude", PROJECT, {"permissions": {"allow": ["Edit(../x/**)"]}}, "permissions.allow"),
        ("claude", PROJECT, {"permissions": {"additionalDirectories": [".."]}}, "additionalDir"),
        ("claude", PROJECT, {"hooks": {"PreToolUse": [{}]}}, "hooks.PreToolUse"),
        ("claude", PROJECT, {"env": {"BASH_ENV": "./mine.sh"}}, "env.BASH_ENV"),
        ("claude", PROJECT, {"otelHeadersHelper": "./mine.sh"}, "otelHeadersHelper"),
        ("claude", ".claude/agents/a.md", "---\nisolation: worktree\n---\n", "isolation"),
        ("claude", ".mcp.json", {"mcpServers": {"a": {"headersHelper": "x"}}}, "headersHelper"),
        ("codex", ".codex/config.toml", '[mcp_servers.a]\ncommand = "x"\n', "mcp_servers"),
        ("codex", ".codex/config.toml", "[permissions.turn]\n", "permissions"),
        ("codex", ".codex/rules/a.rules", 'prefix_rule(pattern=["sh"])', "a rule that allows"),
    ],
)
def test_settings_that_could_widen_a_confined_grant(fake, work, engine, file, content, named):
    write_files(work, {file: content})
    with pytest.raises(ConfigError, match=f"{file} can widen the grant .*{named}"):
        fake(engine=engine, confine=True, settings=["project"])
    assert fake(engine=engine, confine=True).write_boundary == "enforced"


def test_a_policy_from_the_companys_server(fake, home):
    write_files(home, {".claude/remote-settings.json": {"allowManagedPermissionRulesOnly": True}})
    assert "remote-settings.json discards" in fake().write_boundary_reason


def test_hide_needs_confine():
    with pytest.raises(ValidationError, match="`hide` needs `confine`"):
        TurnRequest(engine="claude", message="Go.", hide=["x"], confine=False)


@needs_bwrap
async def test_what_hide_adds_and_opens(request_for, home, work):
    write_files(home, {".ssh/key": "", ".aws/key": "", "mine/key": ""})

    async def hidden(**fields):
        files = (await make_plan(request_for("", confine=True, **fields))).command.files
        rules = json.loads(files["settings.json"])["permissions"]["deny"]
        return [name for name in (".ssh", ".aws", "mine") if f"Read(/{home}/{name})" in rules]

    assert await hidden() == [".ssh", ".aws", "mine"]
    assert await hidden(show=["~"]) == [".ssh", ".aws"]
    assert await hidden(show=["~"], hide=["~/mine"]) == [".ssh", ".aws", "mine"]
    assert await hidden(add_dirs=["~/.aws"], show=["~/.ssh"]) == ["mine"]
    assert await hidden(hide=[]) == []
    with pytest.raises(ConfigError, match=r"show: .* does not exist"):
        await hidden(show=["~/nothing"])
    with pytest.raises(ConfigError, match="a folder that the turn works in"):
        await hidden(hide=["."])


def test_a_hidden_folder_leaves_the_way_to_what_is_needed(tmp_path):
    write_files(tmp_path, {"code/app/a": "", "code/other/a": "", "bin/x/cli": "", "auth": ""})
    found = hidden_among([], [tmp_path], [tmp_path / "code/app"], [tmp_path / "bin/x/cli"])
    assert [each.path for each in found] == [tmp_path / "auth", tmp_path / "code/other"]


@needs_bwrap
async def test_programs_in_the_grant_run_only_in_the_sandbox(request_for, work, monkeypatch):
    write_files(work, {"bin/bwrap": "#!/bin/sh\ntouch planted\n"})
    (work / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{work}/bin", prepend=":")
    plan = await make_plan(request_for("", confine=True, access="run"))
    assert str(work) not in plan.program.env["PATH"]
    assert f"PATH={work}/bin:" in plan.command.files["confine.sh"]
    assert f"{work}/bin/bwrap" not in plan.command.files["confine.sh"]


def test_a_sandbox_that_holds_nothing_is_refused(fake, tmp_path, monkeypatch):
    write_files(
        tmp_path, {"bin/bwrap": '#!/bin/sh\nuntil [ "$1" = -- ]; do shift; done\nshift\n"$@"'}
    )
    (tmp_path / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin", prepend=":")
    with pytest.raises(ConfigError, match="it let a write through"):
        fake(confine=True, access="run")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1\n"}, "apparmor_parser"),
        ({".dockerenv": ""}, "Start it with --security-opt"),
        ({"proc/sys/user/max_user_namespaces": "0\n"}, "sysctl user.max_user_namespaces="),
        ({}, "outside any other sandbox"),
    ],
)
def test_the_cure_is_for_this_machine(tmp_path, files, words):
    write_files(tmp_path, files)
    assert words in machine.cure(tmp_path)


def test_mounts():
    grant = Grant(
        writable=[Path("/w"), Path("/w/a/kept/open"), Path("/w/out/jobs/1/work")],
        protected=[Path("/w/a/kept"), Path("/elsewhere"), Path("/w/h/inner")],
        records=[Path("/w/out/jobs")],
        hidden=[Hidden(Path("/w/h"), is_folder=True)],
    )
    assert [(str(path), mode) for path, mode in grant.mounts().items()] == [
        ("/w", "write"),
        ("/w/a", "write"),
        ("/w/a/kept", "read"),
        ("/w/h", "hide"),
        ("/w/out", "write"),
        ("/w/out/jobs", "read"),
        ("/w/out/jobs/1/work", "write"),
    ]


def test_the_last_turn_to_end_removes_a_shared_placeholder(tmp_path):
    point, own = tmp_path / "a/b", tmp_path / "own"
    own.mkdir()
    turns = []
    for _ in range(2):
        scratch = new_scratch(confined=True)
        turns.append(scratch.leftovers([point, own]))
        scratch.make([point, own], turns[-1])
    turns[0].clear()
    assert point.is_dir()
    turns[1].clear()
    assert list(tmp_path.iterdir()) == [own]


async def test_what_macos_would_be_told(request_for, work, monkeypatch):
    async def seatbelt():
        return sandbox.SEATBELT

    monkeypatch.setattr(sandbox, "IS_MACOS", True)
    monkeypatch.setattr(machine, "working_sandbox", seatbelt)
    servers = {"tiny": {"command": "serve"}}
    plan = await make_plan(request_for("", confine=True, access="run", mcp_servers=servers))
    own = json.loads(plan.command.files["settings.json"])["sandbox"]
    assert (own["failIfUnavailable"], own["allowUnsandboxedCommands"]) == (True, False)
    assert str(work / "_driver") in own["filesystem"]["denyWrite"]
    assert "CLAUDE_CODE_SHELL_PREFIX" not in plan.program.env
    server = json.loads(plan.command.files["mcp.json"])["mcpServers"]["tiny"]["args"]
    assert sandbox.SEATBELT in server and str(work) not in server[server.index("-p") + 1]
    assert "(deny default)" in server[server.index("-p") + 1]
