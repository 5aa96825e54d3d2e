"""Finding before the first turn what would keep `--publish` from working. It changes nothing."""

from collections.abc import Iterable
from pathlib import Path

from driver.forge.github import github_of
from driver.forge.programs import ForgeError
from driver.forge.push import target_for
from driver.forge.remote import find_remote
from driver.process.blocking import in_a_thread

NEEDS_A_BRANCH = "--publish needs a branch to push; give --branch"


async def require_a_way_to_publish(cwd: Path, branch: str, base: str, base_commit: str) -> None:
    """For one run, whose remote and base are looked at too. Raises ConfigError."""
    remote = await in_a_thread(find_remote, cwd)
    if remote.project and remote.project.forge == "github":
        await github_of(remote)
    await target_for(remote, await remote.branches(), branch, base, base_commit)


async def require_remotes(folders: Iterable[Path]) -> None:
    """For a batch, which one repository that cannot be reached must not stop. Raises ConfigError.

    Each folder must have a remote, and `gh` must be signed in to each GitHub host.
    """
    signed_in: set[str] = set()
    for folder in sorted(folders):
        remote = await in_a_thread(find_remote, folder)
        project = remote.project
        if project and project.forge == "github" and project.host not in signed_in:
            try:
                await github_of(remote)
            except ForgeError as error:
                if error.status in (None, 401):
                    raise
            signed_in.add(project.host)
