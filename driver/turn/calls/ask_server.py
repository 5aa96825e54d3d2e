"""The smallest MCP server that offers the tool `ask`. It runs as a program of its own.

It only makes the tool known. The hook stops the turn at each call, so none should arrive here.
"""

import json
import sys

TOOL = {
    "name": "ask",
    "description": (
        "Ask the person who gave you this task a question. Your work stops until they answer, "
        "which may take hours, so ask only what you cannot find out or sensibly decide yourself."
    ),
    "inputSchema": {
        "type": "object",
        "properties": {"question": {"type": "string", "description": "With all that they need."}},
        "required": ["question"],
    },
}
RESULTS = {
    "initialize": {"capabilities": {"tools": {}}, "serverInfo": {"name": "ask", "version": "1"}},
    "tools/list": {"tools": [TOOL]},
    "tools/call": {"content": [{"type": "text", "text": "Nobody was asked."}], "isError": True},
    "ping": {},
}


def main() -> None:
    """Answers each request on stdin, until that is closed."""
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if "id" not in request:  # a notification
            continue
        reply = {"jsonrpc": "2.0", "id": request["id"]}
        method = request.get("method")
        if method in RESULTS:
            reply["result"] = RESULTS[method]
        else:
            reply["error"] = {"code": -32601, "message": "Method not found"}
        if method == "initialize":
            reply["result"]["protocolVersion"] = request["params"]["protocolVersion"]
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
