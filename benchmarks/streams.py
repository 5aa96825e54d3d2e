"""Seeded streams in the shapes that the real CLIs write."""

import json
import random
import uuid

SESSION = "5ac32204-3d56-419d-9464-967872b9bdf1"
_DICE = random.Random(0)
_WORDS = ["def", "return", "self", "value", "import", "the", "test", "=", "(x)", '"name"', "é"]
_TEXT = "".join(f"    {' '.join(_DICE.choices(_WORDS, k=12))}\n" for _ in range(10_000))


def _text(low, high):
    size = _DICE.randint(low, high)
    start = _DICE.randrange(len(_TEXT) - size)
    return _TEXT[start : start + size]


def _claude(kind, **fields):
    line_id = str(uuid.UUID(int=_DICE.getrandbits(128)))
    return {
        "type": kind,
        **fields,
        "session_id": SESSION,
        "parent_tool_use_id": None,
        "uuid": line_id,
    }


def _assistant(number, block):
    usage = {"input_tokens": 100, "output_tokens": 1}
    message = {
        "id": f"msg_{number}",
        "model": "claude-opus-5-6",
        "content": [block],
        "usage": usage,
    }
    return _claude("assistant", message=message)


def deltas(number):
    """Nineteen lines in twenty are text deltas."""
    pieces = [_text(5, 40) for _ in range(19)]
    for piece in pieces:
        delta = {"type": "text_delta", "text": piece}
        yield _claude(
            "stream_event", event={"type": "content_block_delta", "index": 0, "delta": delta}
        )
    yield _assistant(number, {"type": "text", "text": "".join(pieces)})


def tool_results(number):
    call = {"type": "tool_use", "id": f"toolu_{number}", "name": "Bash", "input": {"command": "ls"}}
    yield _assistant(number, call)
    block = {"type": "tool_result", "tool_use_id": call["id"], "content": _text(10_000, 200_000)}
    yield _claude("user", message={"role": "user", "content": [block]})


def codex(number):
    """Commands with 0.2 to 20 KB of output, and a message after each."""
    command = {"id": f"item_{number}", "type": "command_execution", "command": "/bin/bash -lc ls"}
    running = {"aggregated_output": "", "exit_code": None, "status": "in_progress"}
    done = {"aggregated_output": _text(200, 20_000), "exit_code": 0, "status": "completed"}
    yield {"type": "item.started", "item": command | running}
    yield {"type": "item.completed", "item": command | done}
    said = {"id": f"item_{number}m", "type": "agent_message", "text": _text(50, 500)}
    yield {"type": "item.completed", "item": said}


def write(path, body, size):
    if body is codex:
        first = [{"type": "thread.started", "thread_id": SESSION}, {"type": "turn.started"}]
        last = {"type": "turn.completed", "usage": {"input_tokens": 1, "output_tokens": 1}}
    else:
        first = [_claude("system", subtype="init", claude_code_version="9.9.9")]
        times = {"duration_ms": 1, "duration_api_ms": 1, "num_turns": 1}
        last = _claude("result", subtype="success", is_error=False, result="Done.", **times)
    with path.open("wb") as file:

        def put(lines):
            for line in lines:
                file.write(
                    json.dumps(line, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"
                )

        put(first)
        number = 0
        while file.tell() < size:
            put(body(number := number + 1))
        put([last])
    return path
