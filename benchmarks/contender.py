"""One measurement, in a process of its own: `contender.py WHO ENGINE TURNS AT_ONCE`.

Prints this process's own CPU time after a warm-up turn, and its peak memory.
"""

import asyncio
import hashlib
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

FEEDER = str(Path(__file__).with_name("feeder.sh"))
WHO, ENGINE, TURNS, AT_ONCE = *sys.argv[1:3], *map(int, sys.argv[3:5])


async def ours(env):
    from driver import TurnRequest, run_turn

    limits = {"stall_s": 5, "tool_timeout_s": 8, "timeout_s": 12} if "PLAY" in env else {}
    request = TurnRequest(engine=ENGINE, message="Go.", run_dir=Path.cwd(), env=env, **limits)
    result = await run_turn(request)
    return result.fail.kind if result.fail else "success"


async def sdk(env):
    from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query

    options = ClaudeAgentOptions(cli_path=FEEDER, env=env, include_partial_messages=True)
    outcome = "ends with no result and no error"
    async for message in query(prompt="Go.", options=options):
        if isinstance(message, ResultMessage):
            outcome = "error result" if message.is_error else "success"
    return outcome


async def copy(env):
    """Reads, hashes and writes, through a pipe as large as the driver's."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "pipesize": 2**20}
    digest = hashlib.sha256()
    with (
        subprocess.Popen([FEEDER, "exec"], env=os.environ | env, **pipes) as process,
        open("copy", "wb", buffering=0) as file,
    ):
        while chunk := os.read(process.stdout.fileno(), 2**20):
            digest.update(chunk)
            file.write(chunk)
    return "success" if process.returncode == 0 else "failed"


async def main():
    turn = {"ours": ours, "sdk": sdk, "copy": copy}[WHO]
    if "PLAY" in os.environ:
        try:
            outcome = await turn({name: os.environ[name] for name in ("PLAY", "FAKE_SCRIPT")})
        except Exception as error:
            outcome = f"raises {type(error).__name__}"
        return {"outcome": outcome}
    await turn({"FEED": os.environ["WARM_UP"]})
    began = time.process_time()
    for _ in range(TURNS // AT_ONCE):
        outcomes = await asyncio.gather(
            *(turn({"FEED": os.environ["FEED"]}) for _ in range(AT_ONCE))
        )
        assert set(outcomes) == {"success"}, outcomes
    cpu_s = time.process_time() - began
    peak_kb = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return {"cpu_s": cpu_s, "peak_mb": int(peak_kb) / 1024}


print(json.dumps(asyncio.run(main())))
