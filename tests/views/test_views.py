import json
import os
import pty
import re
import subprocess

import pytest

from tests.fake_cli import INIT, OK, RET, USE, assistant, encode
from tests.helpers import COMMAND, FIXTURES, ROOT, cli, start, until, working_in, write_pipeline

NASTY = "\x1b]0;title\x07\x1b[2J\x9b31m\u202e[red]x[/] <script>window.ran=1</script><img src=x>"
STREAMS = FIXTURES / "streams"


def on_terminal(*args, **env):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "80"} | env
    with subprocess.Popen([*COMMAND, *map(str, args)], stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        shown = b""
        try:
            while chunk := os.read(ours, 65536):
                shown += chunk
        except OSError:  # the far end is closed
            pass
    os.close(ours)
    return shown.decode()


@pytest.fixture
def nasty_run(fake, work):
    call = assistant({"type": "tool_use", "id": "t1", "name": NASTY, "input": {"command": NASTY}})
    words = assistant({"type": "text", "text": NASTY * 3})
    fake(f"out(INIT, {call}, returned({NASTY!r}), {words}); answer(error={NASTY!r})", label=NASTY)
    return work


def test_status_tells_the_states_apart(fake, work):
    fake(label="clean")
    fake("out(T, ERR, MSG, DONE)", "codex", label="shaky")
    fake("answer(error='Not logged in')", label="locked-out")
    flags = ("--run-dir", work, "--cwd", work, "--env", "FAKE_SCRIPT=out(INIT); sleep(300)")
    with start("run", "Go.", *flags) as driver:
        until(lambda: working_in(work))
        assert re.search(r"▸ turn#1 .* running", cli("status", work).stdout)
        watcher = start("status", work, "--watch", stdout=subprocess.PIPE, text=True)
        watcher.stdout.readline()
        driver.kill()
    assert re.search(r"! turn#1 .* cut off", watcher.communicate(timeout=30)[0])
    until(lambda: not working_in(work))
    said = cli("status", work, env=os.environ | {"COLUMNS": "80"}).stdout
    for line in (
        r"✓ clean#1 .* ok .* \$0.0100",
        r"~ shaky#1 .* recovered .* unknown",
        "1  signed_out",
    ):
        assert re.search(line, said)
    assert "cost $0.0200 and 2 unknown" in said
    assert max(map(len, said.splitlines())) <= 80
    failed = json.loads(cli("status", work, "--failed", "--json").stdout)
    assert [attempt["label"] for attempt in failed["attempts"]] == ["locked-out", "turn"]
    assert failed["totals"]["cost_usd"] is None


def test_status_reads_journals_alone_and_verify_reads_the_rest(fake, work):
    stream = fake().stream.file
    assert "matches" in cli("status", work, "--verify").stdout
    stream.unlink()
    os.mkfifo(stream)  # opening it would hang
    (work / "_driver/turn.attempt1.dispatch.txt").write_text("other")
    with (work / "_driver/turn.jsonl").open("a") as journal:
        journal.write('{"format": 2, "type": "turn"}\n{"format": 1, "type": "unheard-of"}\n')
    assert "newer format" in cli("status", work).stdout
    said = cli("status", work, "--verify", code=1).stdout
    assert "changed: _driver/turn.attempt1.dispatch.txt" in said
    assert "missing: _driver/streams/turn.attempt1.jsonl" in said


def test_transcript():
    said = cli("show", STREAMS / "claude-2.1.358-tools.jsonl").stdout
    assert re.search(r"▸ Bash cat a.txt\n  └ ok\n    é\n", said)
    assert said.endswith("succeeded\n")
    assert "│ Sub." in cli("show", STREAMS / "claude-2.1.293-subagent.jsonl").stdout
    assert re.search(r"! cut.*\nBack\.", cli("show", STREAMS / "claude-2.1.293-cut.jsonl").stdout)
    piped = (STREAMS / "codex-0.177.3-tools.jsonl").read_text()
    errors = cli("show", "-", "--errors", input=piped).stdout
    assert ("mcp__tiny__boom" in errors, "cat a.txt" in errors) == (True, False)
    one = cli("show", "-", "--tool", "command_execution", input=piped).stdout
    assert ("mcp__tiny__boom" in one, "cat a.txt" in one) == (False, True)


def test_long_output_is_folded(fake):
    stream = fake("out(INIT, USE, returned('line\\n' * 5000), OK)").stream.file
    said = cli("show", stream).stdout
    assert "4,992 lines folded" in said
    assert re.search(r"└ ok in \d", said)
    assert cli("show", stream, "--full").stdout.count("line\n") == 5000


@pytest.mark.parametrize("command", ["show", "export"])
def test_closed_pipe_is_quiet(tmp_path, command):
    (tmp_path / "s").write_bytes(encode(INIT, *[USE, RET] * 20_000, OK))
    with start(command, tmp_path / "s", stdout=subprocess.PIPE, stderr=subprocess.PIPE) as shown:
        shown.stdout.close()
        assert (shown.stderr.read(), shown.wait()) == (b"", 0)


def test_follow_ends_with_the_attempt(work):
    script = "out(INIT, USE)\nwhile not os.path.exists('go'): sleep(0.05)\nout(RET, SAY, OK)"
    with start("run", "Go.", "--run-dir", work, "--cwd", work, "--env", f"FAKE_SCRIPT={script}"):
        until(lambda: working_in(work))
        assert "still running" in cli("show", work).stdout
        follower = start("show", work, "--follow", stdout=subprocess.PIPE, text=True)
        while "Bash" not in follower.stdout.readline():
            assert follower.poll() is None
        (work / "go").touch()
        assert "succeeded" in follower.communicate(timeout=30)[0]


def test_no_escape_reaches_a_terminal(nasty_run):
    script = f"FAKE_SCRIPT=out(INIT, USE); sleep(0.6); answer({NASTY!r}, session_id='s1')"
    for args in (
        ("status", nasty_run),
        ("show", nasty_run),
        ("show", nasty_run, "--json"),
        ("export", nasty_run),
        ("run", "Go.", "--env", script),
    ):
        shown = on_terminal(*args, NO_COLOR="1").replace("\r\x1b[K", "\n").replace("\r\n", "\n")
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", shown)
        assert "[red]x[/]" in shown
    assert "\x1b[31m" in on_terminal("status", nasty_run)
    assert max(map(len, on_terminal("show", nasty_run, NO_COLOR="1").splitlines())) <= 80


def test_live_progress_and_countdown(work):
    script = "n, _ = call()\nif n == 1: answer(error=f'usage limit|{int(time.time() + 2)}')\n"
    script += "else: out(USE | {'session_id': RESUMED}); sleep(1); answer()"
    shown = on_terminal(
        "stages", write_pipeline(work / "p.toml", {"label": "a", "message": "A"}, script=script)
    )
    assert re.search(r"a on claude: resuming in \d", shown)
    assert re.search(r"a on claude · \d\.\ds · Bash", shown)


def test_export():
    said = cli("export", STREAMS / "codex-0.159.0-tools.jsonl", "--format", "events").stdout
    kinds = [json.loads(line)["kind"] for line in said.splitlines()]
    assert (kinds.count("tool_call"), kinds.count("tool_result"), kinds[-1]) == (3, 3, "result")
    atif = json.loads(
        cli("export", STREAMS / "claude-2.1.358-subagent.jsonl", "--format=atif").stdout
    )
    first, last = atif["steps"]
    (reference,) = first["observation"]["results"][0]["subagent_trajectory_ref"]
    (child,) = atif["subagent_trajectories"]
    assert (reference["trajectory_id"], last["message"]) == (child["trajectory_id"], "Top.")
    assert atif["final_metrics"]["total_prompt_tokens"] == 3450


@pytest.mark.harbor
def test_harbor_accepts_every_trajectory(tmp_path):
    streams = [*STREAMS.glob("*.jsonl"), *FIXTURES.glob("format1/_driver/streams/*.jsonl")]
    for number, stream in enumerate(streams):
        (tmp_path / f"{number}.json").write_text(cli("export", stream, "--format=atif").stdout)
    check = (
        "import sys; from harbor.utils.trajectory_validator import TrajectoryValidator as V\n"
        "for path in sys.argv[1:]: v = V(); assert v.validate(path), (path, v.get_errors())"
    )
    files = list(tmp_path.glob("*.json"))
    assert len(files) > 30
    subprocess.run([ROOT / ".peers/harbor/bin/python", "-c", check, *files], check=True)


def test_every_command_has_an_example_and_completes():
    env = {
        "_TURN_DRIVER_COMPLETE": "complete_bash",
        "COMP_WORDS": "turn-driver ",
        "COMP_CWORD": "1",
    }
    commands = cli(env=os.environ | env).stdout.split()
    assert len(commands) == 23
    for command in commands:
        assert f"Example: turn-driver {command}" in cli(command, "--help").stdout


def test_mistakes_get_a_message(work):
    assert "no run was found" in cli("status", work, code=2).stderr
    assert "no file" in cli("show", "nothing", cwd=work, code=2).stderr
    assert "access" in cli("run", "Go.", "--access", "all", code=2).stderr
    assert "cannot read" in cli("stages", work / "none.toml", code=2).stderr
