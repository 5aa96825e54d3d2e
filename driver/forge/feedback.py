"""What CI and reviewers have said of a pull request on GitHub.

Anyone may comment on a public pull request, so only the words of people who can write to the
repository are taken. A comment's `authorAssociation` does not say that: a member or a collaborator
may have only the right to read. Each author's permission is therefore asked for.

Every text here is bounded and has no terminal escapes, but it is neither masked nor to be trusted.
"""

import re
from typing import Generic, TypeVar
from urllib.parse import quote

from msgspec import Struct, field

from driver.forge.api import MOST_PAGES
from driver.forge.github import GitHub, PullRequest
from driver.forge.programs import ForgeError
from driver.record.lines import ESCAPE
from driver.views import text

T = TypeVar("T")

LOG_CHARS = 8000
COMMENT_CHARS = 4000
MOST_LOGS = 10
_FAILED = ("failure", "timed_out", "startup_failure", "error")
_TIMESTAMP = re.compile(r"(?m)^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ")
_THREADS = """
query($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    reviewThreads(first: 100, after: $after) {
      pageInfo { hasNextPage endCursor }
      nodes { isResolved isOutdated path line
        comments(first: 100) { nodes { body url state isMinimized author { __typename login } } }
} } } } }"""


class FailedJob(Struct, kw_only=True):
    """A check run or a commit status that failed on the pull request's last commit."""

    name: str
    conclusion: str
    url: str | None
    summary: str
    log: str | None = None  # its end, for the first jobs of GitHub Actions whose logs can be read


class Comment(Struct):
    """One comment by a person who can write to the repository."""

    author: str
    text: str
    url: str


class ReviewThread(Struct, kw_only=True):
    """An unresolved thread, with just those comments."""

    path: str
    line: int | None
    is_outdated: bool  # the lines that it is about have changed since
    comments: list[Comment]


class Feedback(Struct):
    """All that asks for more work on a pull request."""

    pull_request: PullRequest
    failed_jobs: list[FailedJob]
    threads: list[ReviewThread]


async def feedback_on(github: GitHub, branch: str) -> Feedback:
    """Raises ForgeError, also if the branch has no open pull request."""
    pull = await github.open_pull_request(branch)
    if pull is None:
        raise ForgeError(f"{branch} has no open pull request in {github.owner}/{github.name}")
    jobs = await _failed_check_runs(github, pull) + await _failed_statuses(github, pull)
    return Feedback(pull, jobs, await _threads_of_writers(github, pull))


class _Output(Struct):
    title: str | None = None
    summary: str | None = None


class _App(Struct):
    slug: str = ""


class _CheckRun(Struct):
    id: int  # which for GitHub Actions is also the job's
    name: str
    conclusion: str | None = None
    html_url: str | None = None
    output: _Output = field(default_factory=_Output)
    app: _App | None = None


class _CheckRuns(Struct):
    check_runs: list[_CheckRun]


class _Status(Struct):
    context: str
    state: str
    description: str | None = None
    target_url: str | None = None


class _Statuses(Struct):
    statuses: list[_Status]


async def _failed_check_runs(github: GitHub, pull: PullRequest) -> list[FailedJob]:
    path = f"{github.path}/commits/{pull.head.commit}/check-runs?filter=latest"
    runs = [run for page in await github.api.pages(path, _CheckRuns) for run in page.check_runs]
    jobs: list[FailedJob] = []
    for run in (run for run in runs if run.conclusion in _FAILED):
        summary = "\n".join(filter(None, [run.output.title, run.output.summary]))
        job = _job(run.name, str(run.conclusion), run.html_url, summary)
        if run.app and run.app.slug == "github-actions" and len(jobs) < MOST_LOGS:
            job.log = await _end_of_log(github, run.id)
        jobs.append(job)
    return jobs


async def _failed_statuses(github: GitHub, pull: PullRequest) -> list[FailedJob]:
    """The combined status has only the latest of each context."""
    pages = await github.api.pages(f"{github.path}/commits/{pull.head.commit}/status", _Statuses)
    failed = [status for page in pages for status in page.statuses if status.state in _FAILED]
    return [_job(each.context, each.state, each.target_url, each.description) for each in failed]


def _job(name: str, conclusion: str, url: str | None, summary: str | None) -> FailedJob:
    summary = text.fit(_plain(summary or ""), COMMENT_CHARS)
    return FailedJob(name=text.one_line(name), conclusion=conclusion, url=url, summary=summary)


async def _end_of_log(github: GitHub, job_id: int) -> str | None:
    try:
        reply = await github.api.request("GET", f"{github.path}/actions/jobs/{job_id}/logs")
    except ForgeError as error:
        if error.status in (403, 404, 410):  # it has expired, or the token may not read it
            return None
        raise
    whole = reply.body.decode(errors="replace")
    # What follows the last error is the runner's clean-up, which would crowd the failure out.
    before, mark, after = whole.rpartition("##[error]")
    if mark:
        whole = before + mark + after.partition("\n")[0].rstrip()
    end = _plain(_TIMESTAMP.sub("", whole[-20 * LOG_CHARS :]))
    if len(end) <= LOG_CHARS:
        return end
    return end[-LOG_CHARS:].split("\n", 1)[-1]  # a line that is cut may hold half a secret


class _PageInfo(Struct, rename="camel"):
    has_next_page: bool = False
    end_cursor: str | None = None


class _Page(Struct, Generic[T], rename="camel"):
    nodes: list[T]
    page_info: _PageInfo = field(default_factory=_PageInfo)


class _Author(Struct):
    kind: str = field(name="__typename")
    login: str


class _Comment(Struct, rename="camel"):
    body: str
    url: str
    state: str
    is_minimized: bool
    author: _Author | None


class _Thread(Struct, rename="camel"):
    is_resolved: bool
    is_outdated: bool
    path: str
    line: int | None
    comments: _Page[_Comment]


class _Permission(Struct):
    permission: str  # `maintain` is given as `write`, and `triage` as `read`


class _Answer(Struct):
    data: dict[str, dict[str, dict[str, _Page[_Thread]]]]


async def _threads_of_writers(github: GitHub, pull: PullRequest) -> list[ReviewThread]:
    found = []
    can_write: dict[str, bool] = {}
    for thread in await _unresolved_threads(github, pull):
        kept = ReviewThread(
            path=thread.path, line=thread.line, is_outdated=thread.is_outdated, comments=[]
        )
        for comment in thread.comments.nodes:
            author, is_shown = comment.author, comment.state != "PENDING"
            # A bot may have the same login as some person.
            if not (author and author.kind == "User" and is_shown) or comment.is_minimized:
                continue
            if author.login not in can_write:
                can_write[author.login] = await _can_write(github, author.login)
            if can_write[author.login]:
                words = text.fit(_plain(comment.body), COMMENT_CHARS)
                kept.comments.append(Comment(author.login, words, comment.url))
        if kept.comments:
            found.append(kept)
    return found


async def _unresolved_threads(github: GitHub, pull: PullRequest) -> list[_Thread]:
    threads: list[_Thread] = []
    variables = {"owner": github.owner, "name": github.name, "number": pull.number, "after": None}
    for _ in range(MOST_PAGES):
        answer = await github.api.query(_THREADS, variables, _Answer)
        page = answer.data["repository"]["pullRequest"]["reviewThreads"]
        threads += [thread for thread in page.nodes if not thread.is_resolved]
        if not page.page_info.has_next_page:
            return threads
        variables["after"] = page.page_info.end_cursor
    raise ForgeError(f"{pull.url} has more than {MOST_PAGES} pages of review threads")


async def _can_write(github: GitHub, login: str) -> bool:
    path = f"{github.path}/collaborators/{quote(login, safe='')}/permission"
    try:
        return (await github.api.get(path, _Permission)).permission in ("admin", "write")
    except ForgeError as error:
        if error.status == 404:
            return False
        raise


def _plain(words: str) -> str:
    return text.clean(ESCAPE.sub("", words))
