"""What turn-driver and claude-agent-sdk each make of the same misbehaving CLI."""

import json
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.rig import command, environment
from tests import fake_cli
from tests.helpers import until, working_in

PATIENCE_S = 40
LEFTOVER = "OK | {'num_turns': 0, 'origin': {'kind': 'task-notification'}}"
KILL_THE_CALLER = "out(INIT); write('kill-me', ''); sleep(300)"
FAULTS = {
    "answers, then lingers, deaf to signals": "deaf(); out(INIT, SAY, OK); sleep(300)",
    "a leftover result, then work": f"out({LEFTOVER}, INIT, USE); sleep(6); out(RET, SAY, OK)",
    "a background task outlives the first result": "out(INIT, system('task_started', task_id='a',"
    " description='', uuid=''), OK); sleep(6); out(system('task_notification', task_id='a',"
    " status='completed', output_file='', summary='', uuid=''), INIT, SAY, OK)",
    "a child keeps stdout open": "os.fork() or sleep(300); out(INIT, SAY, OK)",
    "says nothing": "sleep(300)",
    "falls silent after a tool call": "out(INIT, USE, RET); sleep(300)",
    "a long silent tool call": "out(INIT, USE); sleep(6); out(RET, SAY, OK)",
    "only heartbeats": "out(INIT, USE); forever({'type': 'tool_progress'})",
    "retries for ever": "out(INIT); forever(system('api_retry'))",
    "progress for ever": "out(INIT); forever(SAY)",
    "closes stdout and lives on": "out(INIT); os.close(1); sleep(300)",
    "an error result, exit 0": "out(INIT, OK | {'is_error': True})",
    "`error_max_turns` with `is_error` false": "out(INIT, OK | {'subtype': 'error_max_turns'})",
    "no result, exit 0": "out(INIT, SAY)",
    "half a result line": "out(INIT, SAY, encode(OK)[:40])",
    "a good result, exit 1": "out(INIT, SAY, OK); exit(1)",
    "leaves detached children": "os.set_inheritable(1, False); os.set_inheritable(2, False);"
    " leave_children(); out(INIT, OK)",
    "the caller gets SIGKILL": KILL_THE_CALLER,
    "100 MB on stderr": "[os.write(2, b'\\xff' * 2**20) for _ in range(100)]; out(INIT, OK)",
    "a 64 MB line": "out(INIT, USE, returned('x' * 2**26), OK)",
    "exit 1 with only stderr": "os.write(2, b'bad flag'); exit(1)",
    "another session id comes back": "out(INIT, OK | {'session_id': 's2'})",
}


def outcome(who, script):
    with tempfile.TemporaryDirectory() as folder:
        play = f"{sys.executable} -IS {fake_cli.__file__}"
        env = environment(folder, PLAY=play, FAKE_SCRIPT=script)
        with Path(folder, "said").open("w+") as said:
            pipes = {"stdout": said, "stderr": subprocess.DEVNULL}
            caller = subprocess.Popen(command(who), cwd=folder, env=env, **pipes)
            if script == KILL_THE_CALLER:
                until(Path(folder, "kill-me").exists)
                caller.send_signal(signal.SIGKILL)
                time.sleep(10)
            try:
                code = caller.wait(PATIENCE_S)
            except subprocess.TimeoutExpired:
                code = None
            left = working_in(folder)  # only what this call started works there
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            caller.wait()
            said.seek(0)
            if code is None:
                return "**hangs**"
            words = json.load(said)["outcome"] if code == 0 else "killed"
    return f"{words}, **leaves {len(left)} running**" if left else words


def table():
    with ThreadPoolExecutor(4) as pool:
        cells = {
            name: [pool.submit(outcome, who, script) for who in ("ours", "sdk")]
            for name, script in FAULTS.items()
        }
    rows = [(name, *(cell.result() for cell in pair)) for name, pair in cells.items()]
    return [("The CLI", "turn-driver", "claude-agent-sdk"), *rows]
