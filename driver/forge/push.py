"""Deciding what a push may do: which branch the work is for, and whose commits it would replace."""

from driver.forge.passed import PassedBranch
from driver.forge.programs import ForgeError
from driver.forge.remote import Branches, Remote
from driver.process.blocking import in_a_thread
from driver.workspace.git import revisions, users_git


async def holds(remote: Remote, tip: str | None, commit: str) -> bool:
    """Whether a tip that has been fetched is this commit, or builds on it."""
    git = users_git(remote.repository.root)
    return tip is not None and await in_a_thread(git.builds_on, tip, commit)


async def target_for(
    remote: Remote, listed: Branches, branch: str, base: str, base_commit: str
) -> str:
    """The remote's branch that the work is for. Raises ForgeError if it lacks the base's commits.

    Those would be published with the branch, though no run made or checked them.
    """
    if branch == listed.default:
        raise ForgeError(f"{branch} is the default branch of {remote.name}; choose another name")
    others = {name: tip for name, tip in listed.tips.items() if name != branch}
    names = [name for name in _names_for(base, remote) if name in others][:1]
    if not names:  # the base is a tag, a commit or a branch that is not there
        names = [name for name in others if name == listed.default]
        names += [name for name, tip in others.items() if tip == base_commit]
    for name in names:
        if await holds(remote, await remote.fetch_tip(name, listed), base_commit):
            return name
    if names and await holds(remote, await remote.fetch_tip(branch, listed), base_commit):
        return names[0]  # the work began on the published branch itself
    there = f"{remote.name}/{names[0] if names else 'BRANCH'}"
    raise ForgeError(
        f"its base, {base} ({base_commit[:7]}), has commits that {remote.name} lacks. Push those "
        f"first, or do the work with --base {there}"
    )


def require_only_own_commits(remote: Remote, work: PassedBranch, tip: str) -> None:
    """Raises ForgeError unless this run made all that the push would take off the branch. Blocks.

    A tip that the run delivered holds only its own commits, above the one that it began from.
    """
    git = users_git(remote.repository.root)
    if tip in work.delivered:
        kept = revisions([tip], [work.commit])
        lost = set(git.text("rev-list", "--stdin", stdin=kept).split())
        if lost.isdisjoint(work.started_from):
            return
    raise ForgeError(
        f"{work.name} on {remote.name} has commits that this run did not make, and they are never "
        f"overwritten. Bring them in with `follow-up --merge {remote.name}/{work.name}`, or run it "
        "again with another --branch"
    )


def _names_for(base: str, remote: Remote) -> list[str]:
    """What the remote would call it: the same, or the branch that it follows."""
    local = base.removeprefix("refs/heads/")
    names = [local.removeprefix("refs/remotes/").removeprefix(f"{remote.name}/")]
    if remote.repository.setting(f"branch.{local}.remote") == remote.name:
        followed = remote.repository.setting(f"branch.{local}.merge") or ""
        names.append(followed.removeprefix("refs/heads/"))
    return names
