"""Running a contender in a scratch folder, with a scratch home."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from tests.helpers import write_fake

HERE = Path(__file__).parent
FEEDER = HERE / "feeder.sh"
TURN_DRIVER = str(Path(sys.executable).with_name("turn-driver"))
PEER_PYTHON = HERE.parent / ".peers/python/bin/python"
PEER_MODULES = HERE.parent / ".peers/node/node_modules"
CODEX_SDK = PEER_MODULES / "@openai/codex-sdk/dist/index.js"


def command(who, engine="claude", turns=1, at_once=1):
    if (who, engine) == ("sdk", "codex"):
        return ["node", HERE / "contender.mjs", CODEX_SDK, FEEDER]
    python = PEER_PYTHON if who == "sdk" else sys.executable
    return [python, HERE / "contender.py", who, engine, str(turns), str(at_once)]


def environment(folder, **added):
    paths = dict.fromkeys(("TURN_DRIVER_CLAUDE_PATH", "TURN_DRIVER_CODEX_PATH"), FEEDER)
    return {"PATH": os.environ["PATH"], "HOME": folder, **paths, **added}


@contextmanager
def as_a_new_user():
    """Gives this process a scratch home and no keys. Claude Code is the tests' fake CLI there."""
    (cache := Path.home() / ".cache").mkdir(exist_ok=True)  # Codex refuses a home under /tmp
    with tempfile.TemporaryDirectory(prefix="turn-driver-bench-", dir=cache) as home:
        fake = write_fake(Path(home, "claude"), "claude")
        env = {"PATH": os.environ["PATH"], "HOME": home, "TURN_DRIVER_CLAUDE_PATH": str(fake)}
        with patch.dict(os.environ, env, clear=True):
            yield


def seconds(work, *args, **options):
    """The wall time of a call."""
    began = time.perf_counter()
    work(*args, **options)
    return time.perf_counter() - began


def command_s(argv, **options):
    """The wall time of a command, which must succeed."""
    return seconds(subprocess.run, argv, capture_output=True, check=True, **options)


def peak_mb(pid="self"):
    """A process's own peak of memory. `getrusage` would give its parent's, if that is higher."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def measure(argv, **env):
    with tempfile.TemporaryDirectory() as home:
        (project := Path(home, "project")).mkdir()
        return json.loads(subprocess.check_output(argv, cwd=project, env=environment(home, **env)))


def side_by_side(commands, rounds, **env):
    """The median of each figure. The contenders take turns, so that drift hits them alike."""
    runs = [{who: measure(argv, **env) for who, argv in commands.items()} for _ in range(rounds)]
    return {
        who: {key: statistics.median(run[who][key] for run in runs) for key in runs[0][who]}
        for who in commands
    }


def beside(ours, theirs, unit):
    """A peer's figure, and ours as a multiple of it."""
    return f"{theirs:.2f} {unit} (\N{MULTIPLICATION SIGN}{ours / theirs:.2f})"
