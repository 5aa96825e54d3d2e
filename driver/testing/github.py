"""A stand-in for GitHub, with just what it takes to open a pull request.

The real `gh` reaches it on a Unix socket, and the real `git` pushes to bare repositories in a
folder. Its host is a reserved name that leads nowhere. The demo uses it, and the project's tests
add the rest of the API to it.
"""

import json
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl, urlsplit

from driver.workspace.git import online_git, users_git
from engines.fields import Json

HOST, TOKEN = "forge.test", "made-up-forge-token-4711"


@dataclass
class Request:
    """One call of the API."""

    method: str
    path: str
    query: dict[str, str]
    body: Json
    authorization: str | None
    at: float = field(default_factory=time.monotonic)


class Response(NamedTuple):
    """A body that is not bytes is sent as JSON."""

    status: int
    body: object
    headers: dict[str, str] = {}


NOT_FOUND = Response(404, {"message": "Not Found"})


class StandInGitHub:
    """Its repositories are `acme/NAME`, and are kept in `folder`. Use it as a context manager.

    Attributes:
        pulls: The pull requests, oldest first, as the API gives them.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.pulls: list[Json] = []

    def __enter__(self) -> Self:
        # A socket's path has room for only about 100 bytes, so it gets a short folder of its own.
        self._socket_folder = tempfile.TemporaryDirectory()
        self._socket = Path(self._socket_folder.name, "forge.sock")
        self._server = _Server(str(self._socket), _Handler)
        self._server.github = self
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._socket_folder.cleanup()

    def sign_in(self, home: Path) -> dict[str, str]:
        """Sets `gh` up in a scratch home to reach only this. Returns the variables for it."""
        settings = home / ".config/gh/config.yml"
        settings.parent.mkdir(parents=True)
        settings.write_text(f'version: "1"\nhttp_unix_socket: {self._socket}\n')
        return {"GH_HOST": HOST, "GH_ENTERPRISE_TOKEN": TOKEN, "GH_TELEMETRY": "false"}

    def host(self, repo: Path, host: str = HOST) -> Path:
        """Makes the repository's `origin`, with `main` pushed. Returns the bare repository."""
        git, bare = online_git(repo), self.bare(repo.name)
        git.run("branch", "-M", "main")
        git.run("clone", "-q", "--bare", "--config", "receive.autogc=false", ".", bare)
        git.run("remote", "add", "origin", f"https://{host}/acme/{repo.name}.git")
        git.run("config", f"url.{self.folder}/.insteadOf", f"https://{host}/acme/")
        git.run("fetch", "-q", "origin")
        return bare

    def bare(self, name: str) -> Path:
        """Where the repository of this name is."""
        return self.folder / f"{name}.git"

    def tip(self, name: str, branch: str) -> str:
        """The commit that a branch is at. Empty if there is no such branch."""
        return users_git(self.bare(name)).object_of(f"refs/heads/{branch}")

    def add_pull(self, name: str, head: str, base: str = "main", **fields: Any) -> Json:
        """Opens a pull request from the branch `head`, and returns it."""
        number = len(self.pulls) + 1
        pull = {
            "number": number,
            "node_id": f"PR_{number}",
            "repository": name,
            "html_url": f"https://{HOST}/acme/{name}/pull/{number}",
            "head": {"ref": head, "sha": self.tip(name, head)},
            "base": {"ref": base, "sha": self.tip(name, base)},
            "state": "open",
            "body": None,
            "draft": False,
            "merged_at": None,
        }
        self.pulls.append(pull | fields)
        return self.pulls[-1]

    def pulls_from(self, name: str, head: str) -> list[Json]:
        """Those from `OWNER:BRANCH`, newest first. One that is open follows its branch."""
        own = [pull for pull in reversed(self.pulls) if pull["repository"] == name]
        found = [pull for pull in own if f"acme:{pull['head']['ref']}" == head]
        for pull in found:
            if pull["state"] == "open":
                pull["head"]["sha"] = self.tip(name, pull["head"]["ref"])
        return found

    def answer(self, request: Request) -> Response:
        """What GitHub would say. It is called in the server's threads."""
        match request.method, request.path.split("/")[1:]:
            case "GET", ["repos", _, name]:
                return Response(200, {"full_name": f"acme/{name}"})
            case "GET", ["repos", _, name, "pulls"]:
                return Response(200, self.pulls_from(name, request.query["head"]))
            case "POST", ["repos", "acme", name, "pulls"]:
                return Response(201, self.add_pull(name, **request.body))
        return NOT_FOUND


class _Server(ThreadingUnixStreamServer):
    daemon_threads = True
    github: StandInGitHub


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def _respond(self) -> None:
        url = urlsplit(self.path)
        request = Request(
            method=self.command,
            path=url.path.removeprefix("/api/v3"),
            query=dict(parse_qsl(url.query)),
            body=json.loads(self._read_body() or "{}"),
            authorization=self.headers["Authorization"],
        )
        status, body, headers = self.server.github.answer(request)
        kind = "text/plain" if isinstance(body, bytes) else "application/json"
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Content-Type": kind, "Content-Length": str(len(data)), **headers}
        with suppress(ConnectionError):  # the caller was stopped
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_POST = do_PATCH = _respond

    def _read_body(self) -> bytes:
        """`gh` sends what it reads from stdin in chunks, which `http.server` does not join."""
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def log_message(self, format: str, *args: Any) -> None:
        pass
