"""A tiny MCP server on stdio. Arguments: seconds to wait before starting, or `crash`."""

import json
import os
import sys
import time

if "crash" in sys.argv:
    sys.exit("cannot start")
time.sleep(float(sys.argv[1]) if sys.argv[1:] else 0)

TOOLS = [
    {
        "name": name,
        "inputSchema": {"type": "object"},
        "annotations": {"readOnlyHint": name == "peek"},
    }
    for name in ("ok", "boom", "peek", "token")
]

for line in sys.stdin:
    call = json.loads(line)
    if "id" not in call:
        continue
    answer = {"error": {"code": -32601, "message": "no such method"}}
    if call["method"] == "initialize":
        about = {"serverInfo": {"name": "tiny", "version": "1"}, "capabilities": {"tools": {}}}
        answer = {"result": {"protocolVersion": call["params"]["protocolVersion"], **about}}
    elif call["method"] == "tools/list":
        answer = {"result": {"tools": TOOLS}}
    elif call["method"] == "tools/call":
        name = call["params"]["name"]
        text = os.environ.get("TINY_TOKEN", "unset") if name == "token" else f"called {name}"
        answer = {
            "result": {"content": [{"type": "text", "text": text}], "isError": name == "boom"}
        }
    print(json.dumps({"jsonrpc": "2.0", "id": call["id"], **answer}), flush=True)
