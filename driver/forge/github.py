"""The pull requests of one repository on GitHub.

A request to open one may fail after it has taken effect. So no failure is believed until the
branch's pull requests have been listed again.
"""

from urllib.parse import urlencode

from msgspec import Struct, field

from driver.forge.api import Api
from driver.forge.programs import ForgeError
from driver.forge.remote import Remote
from engines.fields import Json

_MARK_READY = """
mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) {
  clientMutationId
} }"""


class Side(Struct):
    """The branch that a pull request is from, or the one that it is for."""

    branch: str = field(name="ref")
    commit: str = field(name="sha")


class PullRequest(Struct, kw_only=True):
    """As GitHub lists it."""

    number: int
    node_id: str
    url: str = field(name="html_url")
    state: str  # `open` or `closed`
    draft: bool = False
    merged_at: str | None = None
    body: str | None = None
    head: Side
    base: Side


class _Repository(Struct):
    full_name: str


class GitHub:
    """Get one from `github_of`. Its methods raise ForgeError."""

    def __init__(self, api: Api, full_name: str) -> None:
        self.api = api
        self.owner, _, self.name = full_name.partition("/")
        self.path = f"repos/{full_name}"

    async def pull_requests(self, branch: str) -> list[PullRequest]:
        """All that were ever opened from this branch, the newest first."""
        query = urlencode({"head": f"{self.owner}:{branch}", "state": "all"})
        pages = await self.api.pages(f"{self.path}/pulls?{query}", list[PullRequest])
        return [each for page in pages for each in page if each.head.branch == branch]

    async def open_pull_request(self, branch: str) -> PullRequest | None:
        """The one from this branch that is open, if there is one."""
        found = await self.pull_requests(branch)
        return next((each for each in found if each.state == "open"), None)

    async def create(
        self, branch: str, target: str, title: str, body: str, *, draft: bool
    ) -> PullRequest:
        """Opens one. If the branch turns out to have one, it returns that."""
        fields = {"head": branch, "base": target, "title": title, "body": body, "draft": draft}
        try:
            return await self._create_or_find(branch, fields)
        except ForgeError as error:
            if "Draft pull requests are not supported" in str(error):
                raise ForgeError(f"{error}; open it for review with `publish --ready`") from None
            if (error.status or 0) < 500:
                raise
        return await self._create_or_find(branch, fields)

    async def set_body(self, pull: PullRequest, body: str) -> None:
        """Leaves its title, and all else."""
        path = f"{self.path}/pulls/{pull.number}"
        await self.api.write("PATCH", path, {"body": body}, PullRequest)

    async def mark_ready(self, pull: PullRequest) -> None:
        """Ends its being a draft, which only GraphQL can do."""
        fields = {"query": _MARK_READY, "variables": {"id": pull.node_id}}
        await self.api.write("POST", "graphql", fields, object)

    async def _create_or_find(self, branch: str, fields: Json) -> PullRequest:
        try:
            return await self.api.write("POST", f"{self.path}/pulls", fields, PullRequest)
        except ForgeError as error:
            may_exist = error.status in (None, 422) or (error.status or 0) >= 500
            found = await self.open_pull_request(branch) if may_exist else None
            if found is None:
                raise
            return found


async def github_of(remote: Remote, api: Api | None = None) -> GitHub:
    """Raises ForgeError unless the remote is on GitHub, and `gh` is signed in and can see it."""
    project = remote.project
    if project is None or project.forge != "github":
        raise ForgeError(f"the remote {remote.name} is not on github.com, or on GH_HOST")
    api = api or Api(project.host)
    # A repository that was renamed answers to its old name, but a search by its old owner does not.
    return GitHub(api, (await api.get(f"repos/{project.path}", _Repository)).full_name)
