"""What the user's git knows of a folder: where its objects are, and the rules for its files."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from driver.git_layout import root_of
from driver.paths import read_if_regular, real
from driver.programs.trusted import find_program
from driver.workspace.git import Git, GitError, config_text, lines, split, users_git
from driver.workspace.ignored import ALWAYS_IGNORED

# These decide what counts as a change to a file, and run nothing.
_FILE_SETTINGS = (
    *("core.autocrlf", "core.eol", "core.filemode", "core.symlinks"),
    *("core.ignorecase", "core.precomposeunicode"),
)
# Git names this origin only where it has taken the root's `.git` for the whole git folder.
_OWN_CONFIG = b"file:.git/config"


class Repository(Struct, frozen=True, kw_only=True):
    """A folder whose files are tracked. Outside git it has only a root."""

    root: Path
    git_dir: Path | None = None  # which holds the index
    common_dir: Path | None = None  # which holds the objects and the refs
    object_format: str = "sha1"
    config: list[tuple[str, str]] = []
    excludes: bytes = b""  # the rules that are in no `.gitignore`
    attributes: bytes = b""  # those of `info/attributes`, which overrule any `.gitattributes`
    global_attributes: bytes = b""  # and those which a `.gitattributes` overrules
    more_objects: tuple[Path, ...] = ()
    runs_lfs: bool = False  # see `with_lfs`

    @property
    def objects(self) -> list[Path]:
        """The folders in which its objects are."""
        own = [self.common_dir / "objects"] if self.common_dir else []
        return [*own, *self.more_objects]

    @property
    def filters(self) -> set[bytes]:
        """The names of the filters that the user's git would run, and the driver's does not."""
        keys = [key.removeprefix("filter.") for key, _ in self.config if key.startswith("filter.")]
        names = {os.fsencode(key.rpartition(".")[0]) for key in keys}
        return names - {b"lfs"} if self.runs_lfs else names

    @property
    def lfs_storage(self) -> Path:
        """Where Git LFS keeps its objects."""
        return (self.common_dir or self.root) / (self.setting("lfs.storage") or "lfs")

    @property
    def promisor(self) -> str | None:
        """The remote from which a partial clone fetches what it lacks."""
        for key, _ in self.config:
            if key.startswith("remote.") and key.endswith(".promisor") and self.is_on(key):
                return key.removeprefix("remote.").removesuffix(".promisor")
        return self.setting("extensions.partialclone")

    @property
    def identity(self) -> dict[str, str]:
        """The variables that name the author and the committer, as the user's git would."""
        # Where the user has not said, git refuses to guess on most servers.
        known = {"name": "turn-driver", "email": os.environ.get("EMAIL") or "turn-driver@localhost"}
        found = {}
        for role in ("author", "committer"):
            for part in known:
                variable = f"GIT_{role}_{part}".upper()
                given = os.environ.get(variable) or self.setting(f"{role}.{part}")
                known[part] = given or self.setting(f"user.{part}") or known[part]
                found[variable] = known[part]
        return found

    def setting(self, key: str) -> str | None:
        """The value that holds for a key in lower case."""
        return dict(self.config).get(key)

    def is_on(self, key: str) -> bool:
        """Whether a switch is set, in any of the ways that git takes for true."""
        return (self.setting(key) or "").lower() in ("true", "yes", "on", "1")

    def may_have_attributes(self, paths: Iterable[bytes]) -> bool:
        """Whether any file of attributes could apply to one of these paths, as the folder is."""
        if self.attributes or self.global_attributes:
            return True
        parents = {Path(os.fsdecode(parent)) for parent in set(map(os.path.dirname, paths))}
        folders = {folder for parent in parents for folder in (parent, *parent.parents)}
        return any(os.path.lexists(self.root / folder / ".gitattributes") for folder in folders)

    def with_lfs(self) -> "Repository":
        """The same, with LFS files read and written as the user's git does, if it does."""
        is_set_up = b"lfs" in self.filters and find_program("git-lfs") is not None
        return replace(self, runs_lfs=True) if is_set_up else self

    def write_rules(self, git_dir: Path, more_settings: list[tuple[str, str]]) -> None:
        """Gives a new git folder for these files its config, and the rules that are in no tree."""
        settings = [*self._file_settings(), *more_settings]
        (git_dir / "config").write_bytes(config_text(settings))
        (git_dir / "info").mkdir()
        # The user's rules come after the driver's own, and so can overrule them.
        (git_dir / "info/exclude").write_bytes(lines(ALWAYS_IGNORED) + self.excludes)
        (git_dir / "info/attributes").write_bytes(self.attributes)
        # These are the commits at which a shallow clone's history ends.
        shallow = self.common_dir and read_if_regular(self.common_dir / "shallow")
        if shallow:
            (git_dir / "shallow").write_bytes(shallow)

    def _file_settings(self) -> list[tuple[str, str]]:
        """The config that any git folder for these files needs."""
        settings = [(key, value) for key, value in self.config if key in _FILE_SETTINGS]
        if self.object_format == "sha1":
            return [("core.repositoryformatversion", "0"), *settings]
        version = ("core.repositoryformatversion", "1")
        return [version, ("extensions.objectformat", self.object_format), *settings]


class _Layout(NamedTuple):
    git_dir: Path
    common_dir: Path
    object_format: str


def find_repository(folder: Path) -> Repository | None:
    """None outside git, and in a folder that the repository ignores."""
    root = root_of(folder)
    if root is None:
        return None
    git = users_git(root)
    if folder != root and users_git(folder).run("check-ignore", ".", may_say_no=True):
        return None
    items = split(git.run("config", "--list", "--show-origin", "-z"))
    origins, config = items[::2], list(map(_key_and_value, items[1::2]))
    own = dict(each for origin, each in zip(origins, config, strict=True) if origin == _OWN_CONFIG)
    if own:
        git_dir = common_dir = real(root / ".git")
        object_format = own.get("extensions.objectformat", "sha1")
    else:
        git_dir, common_dir, object_format = _ask_for_the_layout(git)
    excludes = _users_file(dict(config).get("core.excludesfile"), "ignore", root)
    attributes = _users_file(dict(config).get("core.attributesfile"), "attributes", root)
    return Repository(
        root=root,
        git_dir=git_dir,
        common_dir=real(common_dir),
        object_format=object_format,
        config=config,
        excludes=b"\n".join([excludes, read_if_regular(common_dir / "info/exclude")]),
        attributes=read_if_regular(common_dir / "info/attributes"),
        global_attributes=attributes,
    )


def _ask_for_the_layout(git: Git) -> _Layout:
    """For a worktree or a submodule. Of a repository that git refuses, this raises the reason."""
    asked = ("--absolute-git-dir", "--git-common-dir", "--show-object-format")
    answers = git.text("rev-parse", *asked).split("\n")
    if len(answers) != len(asked):
        raise GitError(f"the path of the git folder of {git.cwd} holds a line break")
    return _Layout(Path(answers[0]), git.cwd / answers[1], answers[2])


def _key_and_value(item: bytes) -> tuple[str, str]:
    key, has_value, value = os.fsdecode(item).partition("\n")
    return key, value if has_value else "true"


def _users_file(configured: str | None, name: str, root: Path) -> bytes:
    default = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", name)
    return read_if_regular(root / os.path.expanduser(configured or default))
