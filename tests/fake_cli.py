"""A CLI that does what FAKE_SCRIPT says, for faults that the real ones cannot be made to show.

The script is Python, run with this file's names. FAKE_ENGINE says whose flags to answer.
"""

import json
import os
import signal
import sys
import time

ENGINE = os.environ.get("FAKE_ENGINE", "claude")
ARGS = sys.argv[1:]
RESUME_FLAG = "--resume" if ENGINE == "claude" else "resume"
RESUMED = ARGS[ARGS.index(RESUME_FLAG) + 1] if RESUME_FLAG in ARGS else None
sleep, exit = time.sleep, os._exit


def assistant(block, message="m1", session="s1", **more):
    body = {"id": message, "model": "m", "content": [block]}
    return {"type": "assistant", "session_id": session, "message": body, **more}


def system(subtype, **more):
    return {"type": "system", "subtype": subtype, "session_id": "s1", **more}


def item(phase, **fields):
    return {"type": f"item.{phase}", "item": {"id": "item_0", **fields}}


def returned(content, call="t1", **more):
    block = {"type": "tool_result", "tool_use_id": call, "content": content, **more}
    return {"type": "user", "session_id": "s1", "message": {"role": "user", "content": [block]}}


INIT = system("init", model="m")
SAY = assistant({"type": "text", "text": "hi"})
USE = assistant({"type": "tool_use", "id": "t1", "name": "Bash", "input": {}}, "m0")
RET = returned("ok")
OK = {"type": "result", "subtype": "success", "is_error": False, "num_turns": 1}
OK |= {"result": "hi", "session_id": "s1", "duration_ms": 1, "duration_api_ms": 1}
DELTA = {"type": "stream_event", "event": {"type": "content_block_delta"}}
PING = {"type": "stream_event", "event": {"type": "ping"}}
T = [{"type": "thread.started", "thread_id": "th1"}, {"type": "turn.started"}]
MSG = item("completed", type="agent_message", text="hi")
ERR = {"type": "error", "message": "Reconnecting... 1/5"}
DONE = {
    "type": "turn.completed",
    "usage": {"input_tokens": 100, "cached_input_tokens": 80, "output_tokens": 10},
}


def failed(message):
    return {"type": "turn.failed", "error": {"message": message}}


def encode(*lines):
    flat = [each for line in lines for each in (line if isinstance(line, list) else [line])]
    return b"".join(x if isinstance(x, bytes) else json.dumps(x).encode() + b"\n" for x in flat)


def out(*lines):
    sys.stdout.buffer.write(encode(*lines))
    sys.stdout.buffer.flush()


def forever(*lines):
    while True:
        out(*lines)
        sleep(0.05)


def deaf():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def message():
    data = sys.stdin.buffer.read().decode()
    return json.loads(data)["message"]["content"] if ENGINE == "claude" else data


def write(path, text):
    with open(path, "a") as file:
        file.write(text)


def note_pid(pid=None):
    write("pids", f"{pid or os.getpid()}\n")


def leave_children():
    """One in a new session, one double-forked, and one of those with an empty environment."""
    for double, env in ((False, os.environ), (True, os.environ), (True, {})):
        if child := os.fork():
            os.waitpid(child, 0) if double else note_pid(child)
            continue
        os.setsid()
        if double and (grandchild := os.fork()):
            note_pid(grandchild)
            exit(0)
        os.execve("/bin/sleep", ["sleep", "300"], env)


def call():
    """Logs this call in the working folder. Returns its number, from 1, and its message."""
    said = message()
    write("calls", json.dumps({"message": said, "args": ARGS, "resumed": RESUMED}) + "\n")
    with open("calls") as file:
        return len(file.readlines()), said


def answer(text="hi", error=None, usd=0.01, **more):
    """A whole turn in this engine's format, in a new session unless it is resumed."""
    session = RESUMED or f"{os.urandom(4).hex()}-0000-4000-8000-000000000000"
    if ENGINE == "codex":
        ending = (
            [failed(error)] if error else [item("completed", type="agent_message", text=text), DONE]
        )
        return out(T[0] | {"thread_id": session}, T[1], ending)
    spent = {"m": {"inputTokens": 100, "outputTokens": 10, "costUSD": usd}}
    result = {
        "result": error or text,
        "is_error": bool(error),
        "model_usage_since_last_result": spent,
    }
    return out(INIT | {"session_id": session}, OK | result | {"session_id": session} | more)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    exec(os.environ.get("FAKE_SCRIPT", "answer()"))
