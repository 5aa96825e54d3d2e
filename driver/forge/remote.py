"""A remote of the user's repository: which forge it is on, and fetching from it and pushing to it.

The forge is known from the URL as it is configured, since `insteadOf` may lead git to a mirror or
to an SSH alias. No hook runs, as an agent may have written it. That includes the hook by which Git
LFS uploads its files, so they are pushed here.
"""

import os
import re
import shlex
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from driver.forge.programs import ForgeError, in_one_line, run_program
from driver.process.blocking import in_a_thread
from driver.process.capture import Captured
from driver.programs.trusted import find_program
from driver.workspace.git import Git, online_git, users_git
from driver.workspace.repository import Repository, find_repository

Forge = Literal["github", "gitlab"]

LISTING_S = 60.0
TRANSFER_S = 600.0
_URL = re.compile(r"[a-z+]+://(?:[^/]*@)?(?P<host>[^/:]+)(?::\d*)?/(?P<path>.+)")
_SCP_LIKE = re.compile(r"(?:[^/:]*@)?(?P<host>[^/:]+):(?!//)(?P<path>.+)")
_MOVES_NO_REF = (
    *("--refmap=", "--no-tags", "--no-prune", "--no-write-fetch-head"),
    *("--recurse-submodules=no", "--no-auto-gc"),
)
_ONLY_THE_BRANCH = ("--no-follow-tags", "--recurse-submodules=no", "--no-signed")


class Project(Struct, frozen=True):
    """A repository on a forge."""

    forge: Forge
    host: str
    path: str  # such as `owner/name`


class Branches(Struct):
    """The branches that a remote has."""

    tips: dict[str, str] = {}  # by name
    default: str | None = None


class Remote(Struct, frozen=True):
    """Get one from `find_remote`. Its methods raise ForgeError, or GitError for a local fault."""

    repository: Repository
    name: str
    project: Project | None  # None where the forge is not known

    async def branches(self) -> Branches:
        """As they are now."""
        asked = ("--symref", "--", self._read_from, "HEAD", "refs/heads/*")
        ended = await self._run("ls-remote", *asked, timeout_s=LISTING_S)
        listed = os.fsdecode(ended.stdout)
        heads = re.findall(r"(?m)^(\w+)\trefs/heads/(.+)$", listed)
        default = re.search(r"(?m)^ref: refs/heads/(.+)\tHEAD$", listed)
        return Branches({name: tip for tip, name in heads}, default[1] if default else None)

    async def fetch_tip(self, branch: str, listed: Branches | None = None) -> str | None:
        """Brings the branch's commits into the user's repository, and moves no ref there.

        Returns its tip, or None if the remote has no such branch. `listed` saves asking again.
        """
        tip = (listed or await self.branches()).tips.get(branch)
        if tip is None:
            return None
        git = users_git(self.repository.root)
        if await in_a_thread(git.lacking, [tip]):
            await self._run("fetch", *_MOVES_NO_REF, "--", self._read_from, f"refs/heads/{branch}")
            if await in_a_thread(git.lacking, [tip]):
                raise ForgeError(f"{branch} on {self.name} was rewritten just now; try again")
        return tip

    async def push(self, commit: str, branch: str, tip: str | None, options: list[str]) -> str:
        """Sets the branch to the commit, but only if it is still at `tip`, or is still missing.

        `options` are push options for the server. Returns what the server said.
        """
        repository, ref = self.repository, f"refs/heads/{branch}"
        if repository.with_lfs().runs_lfs and (repository.lfs_storage / "objects").is_dir():
            await self._run("lfs", "push", self.name, commit)
        words = [*_ONLY_THE_BRANCH, f"--force-with-lease={ref}:{tip or ''}"]
        words += [f"--push-option={option}" for option in options]
        return (await self._run("push", *words, "--", self.name, f"{commit}:{ref}")).output

    def git(self) -> Git:
        """For GitHub, `gh` is the credential helper if the user's git has none. It blocks.

        It is never added to another helper, which git would ask to store the token.
        """
        git, gh, project = online_git(self.repository.root), find_program("gh"), self.project
        if not (gh and project and project.forge == "github"):
            return git
        asked = ("--get-urlmatch", "credential.helper", f"https://{project.host}/{project.path}")
        if git.text("config", *asked, may_say_no=True):
            return git
        helper = f"!{shlex.quote(gh)} auth git-credential"
        return replace(git, settings=(f"credential.https://{project.host}.helper={helper}",))

    @property
    def _read_from(self) -> str:
        """The place that a push goes to, which git would not read by the remote's name."""
        return self.repository.setting(f"remote.{self.name}.pushurl") or self.name

    async def _run(self, *args: str, timeout_s: float = TRANSFER_S) -> Captured:
        git, name = await in_a_thread(self.git), f"git {args[0]} to {self.name}"
        argv = await in_a_thread(git.argv, *args)
        ended = await run_program(name, argv, git.env, git.cwd, timeout_s)
        if ended.code == 0:
            return ended
        if "(stale info)" in ended.output:
            raise ForgeError(f"someone pushed to the branch on {self.name} just now; try again")
        said = re.sub(r"://[^/@\s]+@", "://", ended.output)
        raise ForgeError(f"{name} failed: {in_one_line(said)}")


def find_remote(folder: Path, name: str | None = None) -> Remote:
    """By default `remote.pushDefault`, the only remote, or `origin`. Raises ForgeError. Blocks."""
    repository = find_repository(folder) if folder.is_dir() else None
    if repository is None:
        raise ForgeError(f"{folder} is in no git repository")
    keys = (re.fullmatch(r"remote\.(.+)\.url", key) for key, _ in repository.config)
    names = list(dict.fromkeys(key[1] for key in keys if key))
    usual = names[0] if len(names) == 1 else "origin"
    name = name or repository.setting("remote.pushdefault") or usual
    if name not in names:
        cure = "add one with `git remote add`"
        if names:
            cure = f"name one of {', '.join(names)} with `publish --remote` or remote.pushDefault"
        raise ForgeError(f"{repository.root} has no remote {name!r}; {cure}")
    url = repository.setting(f"remote.{name}.pushurl") or repository.setting(f"remote.{name}.url")
    return Remote(repository, name, project_at(url or ""))


def project_at(url: str) -> Project | None:
    """None for a local path, and for a host that is not known as GitHub or GitLab."""
    found = _URL.fullmatch(url) or _SCP_LIKE.fullmatch(url)
    if found is None:
        return None
    host, path = found["host"].lower(), found["path"].strip("/").removesuffix(".git")
    if host in ("www.github.com", "ssh.github.com"):
        host = "github.com"
    is_github = host in ("github.com", _host_in("GH_HOST")) or host.endswith(".ghe.com")
    if is_github and re.fullmatch(r"[\w.-]+/[\w.-]+", path, re.ASCII):
        return Project("github", host, path)
    if host.startswith("gitlab.") or host == _host_in("GITLAB_HOST"):
        return Project("gitlab", host, path)
    return None


def _host_in(variable: str) -> str:
    return os.environ.get(variable, "").lower().rpartition("://")[2].strip("/")
