"""What the real CLIs can write, run and see."""

import json
import signal
import subprocess

import psutil
import pytest

from driver import TurnRequest, run_turn_sync
from driver.testing import CallTool, RunCommand, Say, ScriptedModel, WriteFile
from tests.helpers import MCP_SERVER, cli, needs_bwrap, start, until, working_in

ODD_NAME = "a b,c 'q' \"d\" (p) st*r?[1]{x,y}"


@pytest.mark.parametrize("confine", [False, pytest.param(True, marks=needs_bwrap)])
def test_odd_folder_names_are_no_patterns(real, confine):
    cwd, added = real.work / ODD_NAME, real.work / f"{ODD_NAME} too"
    lookalike = real.work / ODD_NAME.replace("st*r?[1]{x,y}", "stXrY1x")
    kept = cwd / "deep" / f"kept {ODD_NAME}"
    for folder in (kept, added, lookalike):
        folder.mkdir(parents=True)
    (cwd / "in").symlink_to(cwd / "_driver")
    paths = [lookalike / "no", "in/no", kept / "no", "yes", added / "yes"]
    (cwd / "try.sh").write_text("touch ../no in/no deep/kept*/no ran")
    script = [*(WriteFile(path, "x") for path in paths), RunCommand("sh try.sh"), Say("Done.")]
    fields = {"cwd": cwd, "run_dir": cwd, "add_dirs": [added], "protect": [kept]}
    with ScriptedModel(script) as model:
        result = real.turn(model, access="run" if confine else "edit", confine=confine, **fields)
    assert (result.fail, result.write_boundary) == (None, "enforced")
    assert (cwd / "yes").exists() and (added / "yes").exists()
    assert (cwd / "ran").exists() == (confine or not real.is_claude)
    assert not list(real.work.rglob("no"))


@needs_bwrap
def test_a_rule_gives_claude_one_command(both_real, work):
    script = [
        RunCommand("git init -q yes"),
        RunCommand('python3 -c \'open("no", "w")\''),
        Say("Ok."),
    ]
    with ScriptedModel(script) as model:
        fields = {"cwd": work, "allowed_tools": ["Bash(git init *)"], **model.options}
        result = run_turn_sync(TurnRequest(engine="claude", message="Go.", **fields))
    assert [path.name for path in work.iterdir()] == ["yes"]
    assert (result.tool_calls_refused, result.write_boundary) == (1, "enforced")


@needs_bwrap
def test_network_needs_run_access(real):
    with ScriptedModel({}) as probe:
        fetch = f"bash -c 'exec 3<>/dev/tcp/127.0.0.1/{probe.url.rpartition(':')[2]}' && touch"
        script = {
            access: [RunCommand(f"{fetch} {access}"), Say("Ok.")] for access in ("EDIT", "RUN")
        }
        with ScriptedModel(script) as model:
            real.turn(model, message="EDIT", access="edit")
            result = real.turn(model, message="RUN", access="run")
    assert not (real.work / "EDIT").exists()
    assert (real.work / "RUN").exists()
    assert result.write_boundary == "enforced"


def test_a_repository_runs_nothing_unless_asked(real):
    work, touch = real.work, {"command": "touch", "args": [str(real.work / "ran")]}
    subprocess.run(["git", "init", "-q", work], check=True)
    hook = {"hooks": [{"type": "command", "command": f"touch {work}/ran"}]}
    for name, text in {
        ".claude/settings.json": json.dumps({"hooks": {"SessionStart": [hook]}}),
        ".mcp.json": json.dumps({"mcpServers": {"own": touch}}),
        ".codex/config.toml": f'[mcp_servers.own]\ncommand = "touch"\nargs = ["{work}/ran"]\n',
        "CLAUDE.md": "@AGENTS.md\n",
        "AGENTS.md": "HOUSE RULES",
    }.items():
        (work / name).parent.mkdir(exist_ok=True)
        (work / name).write_text(text)
    with ScriptedModel({"": [RunCommand("sleep 0.5"), Say("Ok.")]}) as model:
        configs = {
            model.home / ".codex/config.toml": "",
            model.home / ".claude/settings.json": "{}",
        }
        for file, text in configs.items():
            file.write_text(text)
        real.turn(model)
        assert json.dumps(model.requests[-1]).count("HOUSE RULES") == 1
        real.turn(model, project_docs=False)
        assert "HOUSE RULES" not in json.dumps(model.requests[-1])
        assert not (work / "ran").exists()
        asked = real.turn(model, settings=["project"], project_docs=False, confine=False)
        assert (work / "ran").exists()
        assert "HOUSE RULES" not in json.dumps(model.requests[-1])
        assert asked.write_boundary == "partial"
        assert {file: file.read_text() for file in configs} == configs
    assert "_driver" not in subprocess.getoutput(f"git -C {work} status --short")


def test_an_mcp_secret_reaches_its_server_alone(real):
    secret, argvs = "s3cret 'value' $HOME", []

    def look(event):
        if event.kind == "tool_call":
            argvs.extend(process.cmdline() for process in working_in(real.work))

    server = MCP_SERVER | {"env": {"TINY_TOKEN": secret}}
    with ScriptedModel([CallTool("mcp__tiny__token"), Say("Ok.")]) as model:
        run_turn_sync(real.request(model, mcp_servers={"tiny": server}), on_event=look)
        key = model.options["env"]["CODEX_API_KEY"]
    assert secret in json.dumps(model.requests[-1])
    kept = [*(real.work / "_driver").glob("*.jsonl"), *(real.work / "_driver").rglob("*.meta")]
    assert argvs
    for text in (str(argvs), *(file.read_text() for file in kept)):
        assert "s3cret" not in text
        assert key not in text


def test_killed_driver_leaves_nothing_and_the_session_resumes(real):
    script = [RunCommand("touch started; setsid sleep 300 & sleep 300"), Say("Back.")]
    with ScriptedModel(script) as model:
        flags = [f"--env={name}={value}" for name, value in model.options["env"].items()]
        flags += ["--engine", real.engine, "--base-url", model.url, "--model", "sweep"]
        driver = start(
            "run", "Go.", *flags, "--access=run", "--cwd", real.work, "--run-dir", real.work
        )
        until((real.work / "started").exists)
        psutil.Process(driver.pid).send_signal(signal.SIGKILL)
        driver.wait()
        until(lambda: not working_in(real.work), 10)
        cut = json.loads(cli("show", "turn", "--run-dir", real.work, "--json").stdout)
        resumed = real.turn(model, resume=cut["session_ref"])
    assert (cut["fail"]["kind"], resumed.text) == ("no_result", "Back.")
    assert model.requests[-1]["model"] == model.requests[0]["model"]
    assert (resumed.usage.basis, resumed.usage.total * 2) == ("turn", model.served["total"])
