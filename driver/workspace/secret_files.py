"""The secrets that lie in a project: in its untracked `.env` files, and in what `copy` brings.

A file that git tracks is shared already, so nothing in it counts. Everything here blocks.
"""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from weakref import WeakValueDictionary

from driver.git_layout import project_folders, root_of
from driver.paths import read_if_regular
from driver.secrets.in_files import is_env_file, secrets_in_file
from driver.shortage import unless_short
from driver.userfiles import decode_leniently
from driver.workspace import ignored
from driver.workspace.git import GitError, split, users_git
from driver.workspace.site import Site

_MOST_BYTES = 256 * 1024
_MOST_FOLDERS = 3000
_MOST_FOLDERS_OUTSIDE_GIT = 50  # where the folder may be the home, and is then no one project
_MOST_FILES_IN_A_COPIED_FOLDER = 500
_NEVER_SEARCHED = {
    *(".git", "_driver", "_checkouts", "__pycache__"),
    *(name.removesuffix("/") for name in ignored.BUILD_FOLDERS),
}


@dataclass(frozen=True)
class ProjectSecrets:
    """Some secret values, and the files that they were read from."""

    values: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()


# A turn knows only the checkout that it works in, and not the project that this was made from.
_of_checkouts: WeakValueDictionary[Path, ProjectSecrets] = WeakValueDictionary()


def secrets_for_a_checkout(site: Site, cwd: Path) -> ProjectSecrets:
    """Those of the user's own folder. While they are held, `secrets_around` gives them too."""
    root = site.source.root
    copied = [file for path in site.copied for file in _copied_files(root / path)]
    found = _read([*_env_files(site.in_source(cwd)), *copied])
    _of_checkouts[site.checkout] = found
    return found


def secrets_around(cwd: Path) -> ProjectSecrets:
    """Those of the project that holds this folder."""
    for folder in (cwd, *cwd.parents):
        found = _of_checkouts.get(folder)
        if found is not None:
            return found
    return _read(_env_files(cwd))


def _env_files(cwd: Path) -> list[Path]:
    root = root_of(cwd)
    nearest_first = project_folders(cwd)[::-1]
    entries = _files_below(nearest_first, _MOST_FOLDERS if root else _MOST_FOLDERS_OUTSIDE_GIT)
    files = [Path(entry.path) for entry in entries if is_env_file(entry.name)]
    if not files or root is None:
        return files
    tracked = set()
    with suppress(GitError):
        git = users_git(root).literal()
        listed = split(git.run("ls-files", "-z", "--", *files))
        tracked = {root / os.fsdecode(path) for path in listed}
    # Of a link, git holds only where it leads.
    return [file for file in files if file not in tracked or file.is_symlink()]


def _copied_files(path: Path) -> list[Path]:
    """Packages, build output and lock files are left out, since they are full of hashes."""
    if not os.path.isdir(path):
        files = [path]
    elif _is_searched(path):
        entries = islice(_files_below([path], _MOST_FOLDERS), _MOST_FILES_IN_A_COPIED_FOLDER)
        files = [Path(entry.path) for entry in entries]
    else:
        files = []
    return [file for file in files if not ignored.is_lock_file(file.name)]


def _files_below(folders: list[Path], most_folders: int) -> Iterator[os.DirEntry[str]]:
    """The shallowest come first, since a very large project is not searched to its end."""
    waiting, seen = deque(folders), set(folders)
    while waiting:
        with unless_short(OSError), os.scandir(waiting.popleft()) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    yield entry
                    continue
                folder = Path(entry.path)
                if len(seen) < most_folders and folder not in seen and _is_searched(folder):
                    seen.add(folder)
                    waiting.append(folder)


def _is_searched(folder: Path) -> bool:
    return folder.name not in _NEVER_SEARCHED and not ignored.is_dependencies(folder)


def _read(files: Iterable[Path]) -> ProjectSecrets:
    files = tuple(dict.fromkeys(files))
    values = [value for file in files for value in secrets_in_file(file, _text_of(file))]
    return ProjectSecrets(tuple(values), files)


def _text_of(file: Path) -> str:
    text = decode_leniently(read_if_regular(file, _MOST_BYTES))
    return "" if "\0" in text else "\n".join(text.splitlines())
