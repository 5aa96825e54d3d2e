"""A stand-in for GitHub that the real `gh` reaches on a Unix socket, with bare repositories."""

import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingUnixStreamServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.helpers import git

HOST, TOKEN = "forge.test", "made-up-forge-token-4711"


@dataclass
class Request:
    method: str
    path: str
    query: dict
    body: dict
    at: float = field(default_factory=time.monotonic)


@dataclass
class Fault:
    request: str
    status: int
    body: object
    headers: dict
    times: int
    takes_effect: bool


class Forge:
    """Repositories are `acme/NAME`. Every list of checks and threads is shared by all of them."""

    def __init__(self, folder, socket):
        self.folder, self.page_size = folder, 100
        self.requests, self.pulls, self.faults = [], [], []
        self.check_runs, self.statuses, self.threads = [], [], []
        self.logs, self.permissions = {}, {}
        self.on_request = lambda request: None
        self._server = ThreadingUnixStreamServer(str(socket), Handler)
        self._server.forge, self._server.daemon_threads = self, True
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def host(self, repo, host=HOST):
        """Makes the repository's `origin`, with its branch pushed. Returns the bare repository."""
        bare = self.bare(repo.name)
        git(repo, "branch", "-M", "main")
        git(repo, "clone", "-q", "--bare", ".", bare)
        git(bare, "config", "receive.autogc", "false")
        git(repo, "remote", "add", "origin", f"https://{host}/acme/{repo.name}.git")
        git(repo, "config", f"url.{self.folder}/.insteadOf", f"https://{host}/acme/")
        git(repo, "fetch", "-q", "origin")
        return bare

    def bare(self, name):
        return self.folder / f"{name}.git"

    def tip(self, name, branch):
        return git(
            self.bare(name), "for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}"
        )

    def commit(self, name, branch, files):
        """A reviewer pushes a commit. Returns it."""
        clone = self.folder / f"clone-{time.monotonic_ns()}"
        git(self.folder, "clone", "-q", "-b", branch, self.bare(name), clone)
        for path, content in files.items():
            (clone / path).write_text(content)
        git(clone, "add", "-A")
        git(clone, "-c", "maintenance.auto=false", "commit", "-qm", "A reviewer's commit")
        git(clone, "push", "-q")
        return git(clone, "rev-parse", "HEAD")

    def add_pull(self, name, branch, base="main", **fields):
        number = len(self.pulls) + 1
        pull = {"number": number, "node_id": f"PR_{number}", "repository": name, "state": "open"}
        pull["html_url"] = f"https://{HOST}/acme/{name}/pull/{number}"
        pull["head"] = {"ref": branch, "sha": self.tip(name, branch)}
        pull["base"] = {"ref": base, "sha": self.tip(name, base)}
        self.pulls.append(pull | {"body": None, "draft": False, "merged_at": None} | fields)
        return self.pulls[-1]

    def add_check(self, name, conclusion="failure", log=None, summary=None):
        """With a log, it is a job of GitHub Actions."""
        number = len(self.check_runs) + 1
        run = {"id": number, "name": name, "conclusion": conclusion}
        run["html_url"] = f"https://{HOST}/checks/{number}"
        run["app"] = {"slug": "other-ci" if log is None else "github-actions"}
        self.check_runs.append(run | {"output": {"title": None, "summary": summary}})
        self.logs[number] = log

    def add_status(self, context, state="failure", description=None):
        status = {"context": context, "state": state, "description": description}
        self.statuses.append(status | {"target_url": None})

    def add_thread(self, path, line, *comments, resolved=False):
        """Each comment is a login and its words. `permissions` says what each login may do."""
        shown = {"url": f"https://{HOST}/comment", "state": "SUBMITTED", "isMinimized": False}
        nodes = [
            shown | {"body": body, "author": {"__typename": "User", "login": login}}
            for login, body in comments
        ]
        thread = {"path": path, "line": line, "isResolved": resolved, "isOutdated": False}
        self.threads.append(thread | {"comments": {"nodes": nodes}})
        return nodes

    def fail(self, request, status, body=None, headers=None, times=1, takes_effect=False):
        """`request` is a pattern for the method and the path, such as `POST .*/pulls`."""
        body = b"<html>Bad gateway</html>" if body is None else body
        self.faults.append(Fault(request, status, body, headers or {}, times, takes_effect))

    def asked(self, pattern):
        return [each for each in self.requests if re.match(pattern, f"{each.method} {each.path}")]

    def answer(self, request, authorization):
        self.requests.append(request)
        self.on_request(request)
        if request.path.startswith("/blobs/"):
            return 200, self.logs[int(request.path.split("/")[2])].encode(), {}
        if authorization != f"token {TOKEN}":
            return 401, {"message": "Bad credentials"}, {}
        for fault in self.faults:
            if fault.times and re.match(fault.request, f"{request.method} {request.path}"):
                fault.times -= 1
                if fault.takes_effect:
                    self._route(request)
                return fault.status, fault.body, fault.headers
        return self._route(request)

    def _route(self, request):
        match request.method, request.path.split("/")[1:]:
            case "POST", ["api", "graphql"]:
                return 200, {"data": self._graphql(**request.body)}, {}
            case _, ["repos", _, name, *_] if not self.bare(name).exists():
                pass
            case "GET", ["repos", _, name]:
                return 200, {"full_name": f"acme/{name}"}, {}
            case "GET", ["repos", _, name, "pulls"]:
                return self._page(request, self._pulls_from(name, request.query["head"]))
            case "POST", ["repos", "acme", name, "pulls"]:
                return self._create(name, **request.body)
            case "PATCH", ["repos", "acme", _, "pulls", number]:
                if len(request.body["body"]) > 65_536:
                    return invalid(message="body is too long (maximum is 65536 characters)")
                self.pulls[int(number) - 1].update(request.body)
                return 200, self.pulls[int(number) - 1], {}
            case "GET", ["repos", _, _, "commits", _, "check-runs"]:
                return self._page(request, self.check_runs, "check_runs")
            case "GET", ["repos", _, _, "commits", _, "status"]:
                return self._page(request, self.statuses, "statuses")
            case "GET", ["repos", _, _, "actions", "jobs", number, "logs"]:
                return 302, b"", {"Location": f"https://{HOST}/blobs/{number}"}
            case "GET", ["repos", _, _, "collaborators", who, _] if who in self.permissions:
                return 200, {"permission": self.permissions[who]}, {}
        return 404, {"message": "Not Found"}, {}

    def _pulls_from(self, name, head):
        own = [pull for pull in reversed(self.pulls) if pull["repository"] == name]
        found = [pull for pull in own if f"acme:{pull['head']['ref']}" == head]
        for pull in (pull for pull in found if pull["state"] == "open"):
            pull["head"]["sha"] = self.tip(name, pull["head"]["ref"])
        return found

    def _create(self, name, head, base, title, body, draft):
        if any(pull["state"] == "open" for pull in self._pulls_from(name, f"acme:{head}")):
            return invalid(message=f"A pull request already exists for acme:{head}.")
        for side, branch in (("head", head), ("base", base)):
            if not self.tip(name, branch):
                return invalid(field=side, code="invalid")
        if len(body) > 65_536 or not 0 < len(title) <= 256:
            return invalid(message="body or title is too long")
        return 201, self.add_pull(name, head, base, title=title, body=body, draft=draft), {}

    def _graphql(self, query, variables):
        if "markPullRequestReadyForReview" in query:
            self.pulls[int(variables["id"].removeprefix("PR_")) - 1]["draft"] = False
            return {"markPullRequestReadyForReview": {"clientMutationId": None}}
        start = int(variables["after"] or 0)
        end = start + self.page_size
        info = {"hasNextPage": end < len(self.threads), "endCursor": str(end)}
        threads = {"pageInfo": info, "nodes": self.threads[start:end]}
        return {"repository": {"pullRequest": {"reviewThreads": threads}}}

    def _page(self, request, items, key=None):
        page, headers = int(request.query.get("page", 1)), {}
        if page * self.page_size < len(items):
            query = urlencode(request.query | {"page": page + 1})
            headers["Link"] = f'<https://{HOST}/api/v3{request.path}?{query}>; rel="next"'
        items = items[(page - 1) * self.page_size : page * self.page_size]
        return 200, {key: items} if key else items, headers


def invalid(**error):
    return 422, {"message": "Validation Failed", "errors": [error]}, {}


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        url = urlsplit(self.path)
        path, query = url.path.removeprefix("/api/v3"), dict(parse_qsl(url.query))
        request = Request(self.command, path, query, json.loads(self.read_body() or "{}"))
        status, body, headers = self.server.forge.answer(request, self.headers["Authorization"])
        kind = "text/plain" if isinstance(body, bytes) else "application/json"
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(ConnectionError):  # a test may have killed the caller
            self.send_response(status)
            for name, value in {
                "Content-Type": kind,
                "Content-Length": len(body),
                **headers,
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST = do_PATCH = respond

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def log_message(self, *args):
        pass
