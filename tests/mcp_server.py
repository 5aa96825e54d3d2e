"""A tiny MCP server. On stdio its argument is the seconds to wait before starting, or `crash`."""

import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler

TOOLS = [
    {
        "name": name,
        "inputSchema": {"type": "object"},
        "annotations": {"readOnlyHint": name == "peek"},
    }
    for name in ("ok", "boom", "peek", "token")
]


def reply(call, token):
    answer = {"error": {"code": -32601, "message": "no such method"}}
    if call["method"] == "initialize":
        about = {"serverInfo": {"name": "tiny", "version": "1"}, "capabilities": {"tools": {}}}
        answer = {"result": {"protocolVersion": call["params"]["protocolVersion"], **about}}
    elif call["method"] == "tools/list":
        answer = {"result": {"tools": TOOLS}}
    elif call["method"] == "tools/call":
        name = call["params"]["name"]
        text = token if name == "token" else f"called {name}"
        answer = {
            "result": {"content": [{"type": "text", "text": text}], "isError": name == "boom"}
        }
    return json.dumps({"jsonrpc": "2.0", "id": call["id"], **answer})


class OverHttp(BaseHTTPRequestHandler):
    def do_POST(self):
        call = json.loads(self.rfile.read(int(self.headers["content-length"])))
        body = reply(call, self.headers.get("X-Token", "unset")) if "id" in call else ""
        self.send_response(200 if body else 202)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        self.send_error(405)


if __name__ == "__main__":
    if "crash" in sys.argv:
        sys.exit("cannot start")
    time.sleep(float(sys.argv[1]) if sys.argv[1:] else 0)
    for call in map(json.loads, sys.stdin):
        if "id" in call:
            print(reply(call, os.environ.get("TINY_TOKEN", "unset")), flush=True)
