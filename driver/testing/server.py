"""The loopback server, and each conversation's place in the script."""

import json
import math
import shutil
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self, get_args

import platformdirs

from driver.testing import anthropic, openai
from driver.testing.steps import Hang, HttpError, Step, UsageLimit
from driver.testing.wire import Reply
from engines.events import Tokens
from engines.fields import Json, mapping

_DIALECTS = {"messages": anthropic, "responses": openai}
_MADE_UP_KEY = "made-up-key-for-a-scripted-model"
_SESSION_HEADERS = ("x-claude-code-session-id", "thread-id", "session-id", "session_id")


class _Place:
    """How far a script has been played."""

    def __init__(self, script: Sequence[Step]) -> None:
        self._left = list(script)
        self._played = 0
        self.resets_at = 0

    def next_step(self) -> Step:
        if not self._left:
            return HttpError(400, "The script has no step left for this request.")
        step = self._left[0]
        if isinstance(step, UsageLimit):
            self.resets_at = self.resets_at or math.ceil(time.time() + step.resets_in_s)
            if time.time() < self.resets_at:
                return step
            self.resets_at = 0
            del self._left[0]
            return self.next_step()
        self._played += 1
        times = getattr(step, "times", 1)
        if times is not None and self._played >= times:
            self._played = 0
            del self._left[0]
        return step


class ScriptedModel:
    """Speaks both vendors' APIs on 127.0.0.1. Use it as a context manager.

    A list of steps is played once, in the order of the requests. In a mapping from phrases to
    lists, each session plays its own copy of the list whose phrase its latest message holds.
    """

    def __init__(self, script: Sequence[Step] | Mapping[str, Sequence[Step]]) -> None:
        self._shared = not isinstance(script, Mapping)
        self._scripts = dict(script) if isinstance(script, Mapping) else {"": script}
        for step in (step for steps in self._scripts.values() for step in steps):
            if not isinstance(step, get_args(Step)):
                raise TypeError(f"{step!r} is not a step from driver.testing")
        self._places: dict[tuple[str, str], _Place] = {}
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._tokens = Tokens()
        self.requests: list[Json] = []

    def __enter__(self) -> Self:
        # Codex will not set up its sandbox helper in a home under the temporary folder.
        cache = platformdirs.user_cache_path("turn-driver", ensure_exists=True)
        self.home = Path(tempfile.mkdtemp(prefix="home-", dir=cache))
        for folder in (".claude", ".codex"):
            (self.home / folder).mkdir()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
        shutil.rmtree(self.home, ignore_errors=True)

    @property
    def options(self) -> dict[str, Any]:
        """Request fields that send either engine here, with a scratch home and a made-up key."""
        env = {
            "HOME": str(self.home),
            **{f"XDG_{kind}_HOME": str(self.home) for kind in ("CONFIG", "CACHE", "DATA", "STATE")},
            "CLAUDE_CONFIG_DIR": str(self.home / ".claude"),
            "CODEX_HOME": str(self.home / ".codex"),
            "ANTHROPIC_API_KEY": _MADE_UP_KEY,
            "CODEX_API_KEY": _MADE_UP_KEY,
        }
        return {"base_url": self.url, "billing": "api-key", "env": env}

    @property
    def served(self) -> dict[str, int]:
        """The tokens of every complete reply so far, under the names of `TurnResult.usage`."""
        names = ("input", "output", "cache_read", "cache_write", "total")
        return {name: getattr(self._tokens, name) for name in names}

    def _reply(self, endpoint: str, session: str, request: Json) -> tuple[Step, Reply]:
        dialect = _DIALECTS[endpoint]
        prompts = reversed(dialect.prompts(request))
        phrase = next((p for text in prompts for p in self._scripts if p and p in text), "")
        with self._lock:
            self.requests.append(request)
            key = ("" if self._shared else session, phrase)
            place = self._places.setdefault(key, _Place(self._scripts.get(phrase, ())))
            step = place.next_step()
            reply: Reply = dialect.reply(step, request, place.resets_at)
            self._tokens += reply.tokens
        return step, reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    model: ScriptedModel


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        endpoint = self.path.partition("?")[0].rpartition("/")[2]
        try:
            request = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))))
        except ValueError:
            return self.send_error(400, "The body is not JSON")
        if endpoint not in _DIALECTS:
            return self.send_error(404)
        session = next(filter(None, map(self.headers.get, _SESSION_HEADERS)), "")
        step, reply = self.server.model._reply(endpoint, session, mapping(request))
        with suppress(ConnectionError):  # the CLI was stopped
            self._send(reply)
            while isinstance(step, Hang) and not self.server.model._closing.wait(0.5):
                self._send_event({"type": "ping"})
        return None

    def _send(self, reply: Reply) -> None:
        self.send_response(reply.status)
        kind = "text/event-stream" if reply.body is None else "application/json"
        for name, value in {"content-type": kind, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if reply.body is not None:
            self.wfile.write(json.dumps(reply.body).encode())
        for event in reply.events:
            self._send_event(event)

    def _send_event(self, event: Json) -> None:
        self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass
