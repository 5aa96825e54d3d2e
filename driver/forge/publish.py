"""Publishing passed branches: the push, the pull request, and the row that says what was done.

Each step first looks at how things stand on the remote, and does only what is missing. That is why
it can be repeated, and killed at any point. All that can refuse a branch comes before its push.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from driver.forge import gitlab
from driver.forge.api import Api
from driver.forge.body import Description, describe
from driver.forge.github import GitHub, PullRequest, github_of
from driver.forge.passed import PassedBranch, passed_branch
from driver.forge.programs import ForgeError, in_one_line
from driver.forge.push import holds, require_only_own_commits, target_for
from driver.forge.remote import Remote, find_remote
from driver.process import table
from driver.process.blocking import finish_despite_cancellation, in_a_thread
from driver.record.base import Record
from driver.store.folder import RunFolder
from driver.store.lock import Claim, hold
from driver.store.published import PublishedRow, append_published, last_published
from driver.workspace.branch import Branch
from driver.workspace.git import users_git
from engines.request import ConfigError


class Publication(Record):
    """What `publish` did with one branch, or in a dry run what it would do."""

    job: str | None = None
    """The job's id, in a batch."""
    branch: str
    """The branch."""
    commit: str | None = None
    """The commit that passed."""
    remote: str | None = None
    """The remote's name."""
    steps: list[Literal["push", "replace", "open", "update", "ready"]] = []
    """`push` or `replace` for the branch, and `open`, `update` or `ready` for its pull request. It
    is empty if there was nothing to do."""
    pull_request: str | None = None
    """The address of its pull request, or `null`."""
    notes: list[str] = []
    """What you should know, such as that the branch has moved since it passed."""
    error: str | None = None
    """Why it was not published, or not wholly. `null` if it was."""


class Options(Struct, frozen=True, kw_only=True):
    """The flags of `publish`."""

    pr: bool = True
    ready: bool = False
    remote: str | None = None
    dry_run: bool = False


class Wanted(NamedTuple):
    """A branch to publish, and the folder of the run that delivered it."""

    folder: RunFolder
    branch: str
    job: str | None = None


OnPublished = Callable[[Publication, int, int], object]  # with how many are done, and of how many


async def publish_all(
    wanted: Sequence[Wanted], options: Options, on_published: OnPublished | None = None
) -> list[Publication]:
    """One after another. A failure is in that branch's result, and stops no other."""
    if options.ready and not options.pr:
        raise ConfigError("--ready is about the pull request, so it does not go with --no-pr")
    if table.is_inside_a_turn():
        raise ConfigError("a process inside a turn or a check cannot publish")
    apis: dict[str, Api] = {}
    results = []
    for folder, branch, job in wanted:
        result = Publication(job=job, branch=branch)
        try:
            async with AsyncExitStack() as stack:
                if not options.dry_run:
                    claim = Claim(run=f"publish {branch}", branch=branch)
                    await stack.enter_async_context(hold(folder, claim))
                work = await in_a_thread(passed_branch, folder, branch)
                await _Publisher(work, options, apis, result).run()
        except (ConfigError, OSError) as error:
            result.error = str(error)
        results.append(result)
        if on_published:
            on_published(result, len(results), len(wanted))
    return results


class _Publisher:
    """Publishes one branch, and fills in its result as it goes."""

    def __init__(
        self, work: PassedBranch, options: Options, apis: dict[str, Api], result: Publication
    ) -> None:
        self._work, self._options, self._apis, self._result = work, options, apis, result
        self._row = PublishedRow()

    async def run(self) -> None:
        work, folder = self._work, self._work.folder
        earlier = await in_a_thread(last_published, folder, work.name, work.base_commit)
        self._row = row = replace(earlier, branch=work.name, base_commit=work.base_commit)
        self._result.commit = work.commit
        try:
            await self._publish(await in_a_thread(find_remote, work.cwd, self._options.remote))
            row.error = None
        except (ConfigError, OSError) as error:
            row.error = str(error)
            raise
        finally:
            self._result.pull_request = row.pull_request
            if row != earlier and not self._options.dry_run:
                row.at = round(time.time(), 3)
                await finish_despite_cancellation(append_published, folder, row)

    async def _publish(self, remote: Remote) -> None:
        work, row, notes = self._work, self._row, self._result.notes
        if row.remote != remote.name:
            row.commit = row.pull_request = None
        row.remote = self._result.remote = remote.name
        await in_a_thread(self._look_at_the_local_branch, remote)
        forge = remote.project.forge if remote.project and self._options.pr else None
        github = await self._github(remote) if forge == "github" else None
        listed = await remote.branches()
        target = await target_for(remote, listed, work.name, work.base, work.newest_base)
        tip = await remote.fetch_tip(work.name, listed)
        pull = await self._find_pull_request(github, tip) if github else None
        if pull and pull.state != "open":
            self._leave_closed(pull)
            return
        if await holds(remote, listed.tips[target], work.commit):
            notes.append(f"{remote.name}/{target} has this work already")
            return
        if forge == "gitlab" and row.pull_request and tip is None:
            self._leave_alone("merged or closed, since its branch is gone", row.commit)
            return
        description = await in_a_thread(describe, work, remote.repository)
        push_options = []
        if forge == "gitlab" and tip is None:
            push_options = gitlab.push_options(description, target, draft=not self._options.ready)
        said = await self._push(remote, tip, push_options)
        if github:
            await self._open_or_update(github, pull, target, description)
        elif forge == "gitlab":
            self._note_the_merge_request(said, was_asked_for=bool(push_options))
        elif self._options.pr:
            notes.append(
                f"{remote.name} is not known as GitHub or GitLab, so it gets only the push"
            )

    def _look_at_the_local_branch(self, remote: Remote) -> None:
        work = self._work
        if users_git(remote.repository.root).lacking([work.commit]):
            raise ForgeError(f"{remote.repository.root} no longer has the commit that passed")
        if Branch(remote.repository, work.name).tip() not in (None, work.commit):
            self._result.notes.append(
                f"your branch has moved since it passed; only {work.commit[:7]} is published"
            )

    async def _github(self, remote: Remote) -> GitHub:
        assert remote.project
        host = remote.project.host
        return await github_of(remote, self._apis.setdefault(host, Api(host)))

    async def _find_pull_request(self, github: GitHub, tip: str | None) -> PullRequest | None:
        """The open one, or else a closed one of this work. Others are of an earlier namesake."""
        pulls = await github.pull_requests(self._work.name)
        commits = [tip, *self._work.delivered, *(run.commit for run in self._work.runs)]
        found = [each for each in pulls if each.state == "open"]
        found += [each for each in pulls if each.url == self._row.pull_request]
        found += [each for each in pulls if each.head.commit in commits]
        if not found:
            return None
        self._row.pull_request = found[0].url
        return found[0]

    def _leave_closed(self, pull: PullRequest) -> None:
        had = pull.head.commit if pull.head.commit == self._work.commit else self._row.commit
        self._leave_alone("merged" if pull.merged_at else "closed", had)

    def _leave_alone(self, how: str, its_commit: str | None) -> None:
        if its_commit != self._work.commit:
            raise ForgeError(
                f"its pull request was {how}, and a second one is never opened. For this newer "
                "work, run it again with another --branch"
            )
        self._result.notes.append(f"its pull request was {how}")

    async def _push(self, remote: Remote, tip: str | None, push_options: list[str]) -> str:
        work, said = self._work, ""
        if not await holds(remote, tip, work.commit):
            step: Literal["push", "replace"] = "push"
            if tip and not await holds(remote, work.commit, tip):
                await in_a_thread(require_only_own_commits, remote, work, tip)
                step = "replace"
            if not self._options.dry_run:
                said = await remote.push(work.commit, work.name, tip, push_options)
            self._result.steps.append(step)
        elif tip != work.commit:
            self._result.notes.append(f"the branch on {remote.name} has later commits, which stay")
        self._row.commit = work.commit
        return said

    async def _open_or_update(
        self, github: GitHub, pull: PullRequest | None, target: str, description: Description
    ) -> None:
        steps, is_real = self._result.steps, not self._options.dry_run
        if pull is None:
            if is_real:
                words = description.title, description.body()
                draft = not self._options.ready
                pull = await github.create(self._work.name, target, *words, draft=draft)
                self._row.pull_request = pull.url
            steps.append("open")
        if pull is None:
            return
        if pull.base.branch != target:
            self._result.notes.append(
                f"its pull request is for {pull.base.branch}, but the work began from {target}"
            )
        # An edit in the browser turns every line break into CRLF.
        earlier = (pull.body or "").replace("\r\n", "\n")
        if description.body(earlier) != earlier:
            if is_real:
                await github.set_body(pull, description.body(earlier))
            steps.append("update")
        if pull.draft and self._options.ready:
            if is_real:
                await github.mark_ready(pull)
            steps.append("ready")

    def _note_the_merge_request(self, said: str, *, was_asked_for: bool) -> None:
        row, result = self._row, self._result
        row.pull_request = gitlab.address_in(said) or row.pull_request
        if was_asked_for and (row.pull_request or self._options.dry_run):
            result.steps.append("open")
        elif was_asked_for:
            raise ForgeError(f"GitLab took the push, but opened nothing: {in_one_line(said)}")
        elif row.pull_request is None or self._options.ready:
            result.notes.append("GitLab takes a merge request only with the branch's first push")
