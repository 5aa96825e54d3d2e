"""Records tests/fixtures/streams from the real CLIs: `make fixtures`.

What each must read as is written here, from its script, and never taken from the reader.
"""

import json
import os
import re

from driver import TurnRequest, run_turn_sync
from driver.testing import (
    CallTool,
    Delegate,
    HttpError,
    Refuse,
    RunCommand,
    Say,
    ScriptedModel,
    UsageLimit,
    WriteFile,
)
from tests.helpers import FIXTURES, MCP_SERVER, REAL, real_path

TOOLS = [WriteFile("a.txt", "é\n"), RunCommand("cat a.txt"), CallTool("mcp__tiny__boom")]
CASES = {  # name: script, failure kind, answer
    "tools": ({"": [*TOOLS, Say("Dône\u2028 🙂")]}, None, "Dône\u2028 🙂"),
    "cut": ({"": [Refuse("cyber"), Say("Back.")]}, None, "Back."),
    "subagent": ({"Go": [Delegate("CHILD"), Say("Top.")], "CHILD": [Say("Sub.")]}, None, "Top."),
    "refusal": ({"": [Refuse("cyber", times=None)]}, "refused", ""),
    "limit": ({"": [UsageLimit()]}, "rate_limited", ""),
    "signed_out": ({"": [HttpError(401)]}, "signed_out", ""),
    "no_credit": ({"": [HttpError(402, "Your credit balance is too low.")]}, "billing", ""),
    "no_model": ({"": [HttpError(400, "The model is not supported.")]}, "model_unavailable", ""),
}


def record(engine, version, name, script):
    with ScriptedModel(script) as model:
        (cwd := model.home / "project").mkdir()
        fields = {"cwd": cwd, "run_dir": cwd, "access": "run", "mcp_servers": {"tiny": MCP_SERVER}}
        tools = ["collab_tool_call"] * (engine == "codex")
        request = TurnRequest(
            engine=engine, message="Go.", allowed_tools=tools, **fields, **model.options
        )
        text = run_turn_sync(request).stream.file.read_bytes().decode()
    for path in (str(model.home), re.sub(r"\W", "-", str(model.home))):
        text = text.replace(path, "/home/user")
    (FIXTURES / "streams" / f"{engine}-{version}-{name}.jsonl").write_bytes(text.encode())
    return model.served


def main():
    (FIXTURES / "streams").mkdir(parents=True, exist_ok=True)
    expected = {}
    for engine, version in REAL:
        os.environ[f"TURN_DRIVER_{engine.upper()}_PATH"] = str(real_path(engine, version))
        for name, (script, kind, text) in CASES.items():
            served = record(engine, version, name, script)
            # Codex's stdout has no tokens for a failed turn or a child thread.
            on_stdout = engine == "claude" or (not kind and name != "subagent")
            facts = {"engine": engine, "kind": kind, "text": text}
            expected[f"{engine}-{version}-{name}.jsonl"] = facts | {
                "tokens": served["total"] if on_stdout else None
            }
    (FIXTURES / "streams" / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
