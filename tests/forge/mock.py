"""The stand-in for GitHub, with the rest of the API that the driver uses, and with faults."""

import re
import time
from dataclasses import dataclass
from urllib.parse import urlencode

from driver.testing.github import HOST, NOT_FOUND, TOKEN, StandInGitHub
from tests.helpers import git


@dataclass
class Fault:
    request: str
    status: int
    body: object
    headers: dict
    times: int
    takes_effect: bool


class Forge(StandInGitHub):
    """Repositories are `acme/NAME`. Every list of checks and threads is shared by all of them."""

    def __init__(self, folder):
        super().__init__(folder)
        self.page_size = 100
        self.requests, self.faults = [], []
        self.check_runs, self.statuses, self.threads = [], [], []
        self.logs, self.permissions = {}, {}
        self.on_request = lambda request: None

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

    def answer(self, request):
        self.requests.append(request)
        self.on_request(request)
        if request.path.startswith("/blobs/"):
            return 200, self.logs[int(request.path.split("/")[2])].encode(), {}
        if request.authorization != f"token {TOKEN}":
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
                return NOT_FOUND
            case "GET", ["repos", _, name, "pulls"]:
                return self._page(request, self.pulls_from(name, request.query["head"]))
            case "POST", ["repos", "acme", name, "pulls"]:
                return self._refusal(name, **request.body) or super().answer(request)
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
        return super().answer(request)

    def _refusal(self, name, head, base, title, body, draft):
        if any(pull["state"] == "open" for pull in self.pulls_from(name, f"acme:{head}")):
            return invalid(message=f"A pull request already exists for acme:{head}.")
        for side, branch in (("head", head), ("base", base)):
            if not self.tip(name, branch):
                return invalid(field=side, code="invalid")
        if len(body) > 65_536 or not 0 < len(title) <= 256:
            return invalid(message="body or title is too long")
        return None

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
