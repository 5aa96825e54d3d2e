"""The commit that a follow-up starts from: the branch, with all that people have added to it.

They may have added to it here, on the remote, or in both places. Nothing here moves a ref.
"""

import logging
from collections.abc import Collection
from typing import NamedTuple

from driver.forge.programs import ForgeError
from driver.forge.remote import Remote
from driver.process.blocking import in_a_thread
from driver.workspace.git import Git
from engines.request import ConfigError

log = logging.getLogger("driver")


class Merge(NamedTuple):
    """A commit to bring into the branch."""

    name: str
    commit: str


class Start(NamedTuple):
    """Where the work begins."""

    commit: str
    lacks: Merge | None = None  # the remote's commits, where both sides have their own


async def remote_tip(remote: Remote | None, branch: str, *, was_published: bool) -> str | None:
    """Fetches it. Raises ConfigError if the branch is known to be there, and cannot be read."""
    try:
        return await remote.fetch_tip(branch) if remote else None
    except ForgeError as error:
        if was_published:
            raise
        log.warning("going on from the local branch, which was never published: %s", error)
        return None


def start_from(git: Git, here: str | None, there: Merge | None, pushed: Collection[str]) -> Start:
    """`pushed` are the commits that were published. It blocks, and raises ConfigError."""
    if there is None:
        if here is None:
            raise ConfigError("the branch is gone. Run the command that delivered it again")
        return Start(here)
    # The remote may have been rebased, and then it no longer holds what was pushed.
    if here is None or here in pushed or git.builds_on(there.commit, here):
        return Start(there.commit)
    # The run may have been redone, and then the local branch no longer holds what was pushed.
    if there.commit in pushed or git.builds_on(here, there.commit):
        return Start(here)
    return Start(here, lacks=there)


async def find_merge(git: Git, remote: Remote | None, name: str) -> Merge:
    """A name such as `origin/main` is fetched first. Raises ConfigError."""
    commit = None
    if remote and name.startswith(f"{remote.name}/"):
        commit = await remote.fetch_tip(name.removeprefix(f"{remote.name}/"))
    commit = commit or await in_a_thread(git.object_of, f"{name}^{{commit}}")
    if not commit:
        raise ConfigError(f"--merge: {git.cwd} has no commit or branch {name!r}")
    return Merge(name, commit)


def newest_shared(git: Git, known: str, tips: list[str], bases: list[str]) -> str:
    """The newest commit of the base that one of the `tips` holds. It blocks.

    `known` is one that they held before. `bases` are names or commits, and some may be gone.
    """
    for base in filter(None, (git.object_of(f"{name}^{{commit}}") for name in bases)):
        for tip in tips:
            shared = git.text("merge-base", tip, base, may_say_no=True)
            if shared and git.builds_on(shared, known):
                known = shared
    return known
