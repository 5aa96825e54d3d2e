"""A loopback server that plays a script to the real CLIs, in place of either vendor's API."""

import json
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

import platformdirs

from driver.process.leftovers import remove
from driver.testing import accounts, anthropic, openai
from driver.testing.script import Cue, next_cue
from driver.testing.steps import Delegate, Hang, KnownStep, Step
from driver.testing.wire import WINDOW_S, Reply
from engines.account import STAND_IN_VARIABLE
from engines.events import Tokens
from engines.fields import Json, mapping

_DIALECTS = {"messages": anthropic, "responses": openai}
_SESSION_HEADERS = ("x-claude-code-session-id", "thread-id", "session-id", "session_id")
_KEY_VARIABLES = ("ANTHROPIC_API_KEY", "CODEX_API_KEY")
_TOKEN_VARIABLES = ("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "CODEX_ACCESS_TOKEN")


def _playable(steps: Sequence[Step]) -> list[KnownStep]:
    known = []
    for step in steps:
        if not isinstance(step, KnownStep):
            raise TypeError(f"{step!r} is not a step from driver.testing")
        known.append(step)
    return known


class ScriptedModel:
    """Speaks both vendors' APIs on 127.0.0.1. Use it as a context manager.

    Args:
        script: A list of steps is played once, in the order of the requests. In a mapping from
            phrases to lists, each session plays its own copy of the list whose phrase its latest
            message holds.
        subscription: Sign both CLIs in to a made-up subscription, and play the vendors
            themselves. Otherwise it plays a gateway that takes a made-up key.
        quota: The share that is used of `five_hour` and of `seven_day`, from 0 to 1. Claude Code
            reports it only with `subscription`.

    Attributes:
        requests: The body of each request for a reply, oldest first.
        headers: The HTTP headers of those requests, with their names in lower case.
        url: The server's address.
        home: The scratch home folder, which is removed at the end.
    """

    def __init__(
        self,
        script: Sequence[Step] | Mapping[str, Sequence[Step]],
        *,
        subscription: bool = False,
        quota: Mapping[str, float] | None = None,
    ) -> None:
        self._quota = dict(quota or {})
        if not self._quota.keys() <= WINDOW_S.keys():
            raise ValueError(f"the windows of a quota are {' and '.join(WINDOW_S)}")
        self._shared = not isinstance(script, Mapping)
        scripts = script if isinstance(script, Mapping) else {"": script}
        self._scripts = {phrase: _playable(steps) for phrase, steps in scripts.items()}
        self._subscription = subscription
        self._cues: dict[tuple[str, str], list[Cue]] = {}  # what each conversation has left
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._tokens = Tokens()
        self.requests: list[Json] = []
        self.headers: list[dict[str, str]] = []

    def __enter__(self) -> Self:
        # Codex will not set up its sandbox helper in a home under the temporary folder.
        cache = platformdirs.user_cache_path("turn-driver", ensure_exists=True)
        self.home = Path(tempfile.mkdtemp(prefix="home-", dir=cache))
        for folder in (".claude", ".codex"):
            (self.home / folder).mkdir()
        if self._subscription:
            accounts.store_subscriptions(self.home)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
        with suppress(OSError):
            remove(self.home)  # A layer leaves folders that even their owner cannot list.

    @property
    def options(self) -> dict[str, Any]:
        """Request fields that send either engine here, with a scratch home and a made-up payer."""
        env = {
            "HOME": str(self.home),
            **{f"XDG_{kind}_HOME": str(self.home) for kind in ("CONFIG", "CACHE", "DATA", "STATE")},
            "CLAUDE_CONFIG_DIR": str(self.home / ".claude"),
            "CODEX_HOME": str(self.home / ".codex"),
        }
        if not self._subscription:
            env |= dict.fromkeys(_KEY_VARIABLES, accounts.API_KEY)
            return {"base_url": self.url, "billing": "api-key", "env": env}
        # An empty value hides a real credential of the caller's or the pipeline's.
        env |= dict.fromkeys((*_KEY_VARIABLES, *_TOKEN_VARIABLES), "")
        env[STAND_IN_VARIABLE] = self.url
        # A signed-in Claude Code also calls its vendor's fixed address. As a proxy, we refuse it.
        env |= dict.fromkeys(("HTTPS_PROXY", "https_proxy"), self.url)
        env |= dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1")
        return {"base_url": None, "billing": "subscription", "env": env}

    @property
    def served(self) -> dict[str, int]:
        """The tokens of every complete reply so far, under the names of `TurnResult.usage`."""
        names = ("input", "output", "cache_read", "cache_write", "total")
        return {name: getattr(self._tokens, name) for name in names}

    def set_script(self, phrase: str, steps: Sequence[Step]) -> None:
        """Sets the steps for a phrase before it is played. These can name paths in `home`."""
        self._scripts[phrase] = _playable(steps)

    def _reply(
        self, endpoint: str, headers: dict[str, str], request: Json
    ) -> tuple[KnownStep, Reply]:
        dialect = _DIALECTS[endpoint]
        phrase = self._phrase_in(dialect.prompts(request))
        session = next(filter(None, map(headers.get, _SESSION_HEADERS)), "")
        key = ("" if self._shared else session, phrase)
        with self._lock:
            self.requests.append(request)
            self.headers.append(headers)
            if key not in self._cues:
                self._cues[key] = [Cue(step) for step in self._scripts.get(phrase, ())]
            if openai.has_just_spawned(request):
                cue = Cue(Delegate(phrase))  # This is the second half of that step.
            else:
                cue = next_cue(self._cues[key], str(request.get("model")))
            reply: Reply = dialect.reply(cue.step, request, cue.resets_at)
            self._tokens += reply.tokens
        if self._subscription and reply.status == 200:
            reply.headers.update(dialect.within_limits())
        if self._quota and reply.status == 200:
            reply.headers.update(dialect.quota(self._quota))
        return cue.step, reply

    def _phrase_in(self, prompts: list[str]) -> str:
        """The script's phrase that the most recent message with one holds."""
        for prompt in reversed(prompts):
            words = " ".join(prompt.split())  # a line break, or a pasted odd space, is a space
            for phrase in self._scripts:
                if phrase and " ".join(phrase.split()) in words:
                    return phrase
        return ""


def flags_for(model: ScriptedModel) -> list[str]:
    """The flags of `run` that stand for a scripted model's options."""
    options = model.options
    flags = [f"--env={name}={value}" for name, value in options["env"].items()]
    if options["base_url"]:
        flags += ["--base-url", options["base_url"]]
    return [*flags, "--billing", options["billing"]]


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    model: ScriptedModel


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        if self.headers.get("upgrade"):
            # This answer, in this version, makes Codex use plain HTTP in place of a WebSocket.
            self.protocol_version = "HTTP/1.1"
            self.send_error(426)
        elif "accounts/check" in self.path:
            self._send(Reply(body=accounts.workspace_list()))
        else:
            self.send_error(404)

    def do_POST(self) -> None:
        endpoint = self.path.partition("?")[0].rpartition("/")[2]
        try:
            request = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))))
        except ValueError:
            return self.send_error(400, "The body is not JSON")
        if endpoint not in _DIALECTS:
            return self.send_error(404)
        headers = {name.lower(): value for name, value in self.headers.items()}
        step, reply = self.server.model._reply(endpoint, headers, mapping(request))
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
