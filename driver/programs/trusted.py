"""Finding the programs that the driver runs outside any sandbox, such as git, npm and the CLIs.

A project's `.venv/bin` or `node_modules/.bin` is often on PATH, and an agent can write a `git`
there. So these programs are looked for on a PATH that has no folder of any project, and that PATH
is also what they get, since each starts others by name.

What an agent has written outlasts its turn. So a folder that has been named once stays untrusted
for the life of this process, for every run in it.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path

from driver.git_layout import project_folders
from driver.paths import absolute, real
from driver.shortage import unless_short
from engines.request import TurnRequest

# Each of these lists folders from which a program takes code.
_SEARCH_PATHS = (
    *("PATH", "GIT_EXEC_PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"),
    *("NODE_PATH", "PYTHONPATH"),
)
_CHECKOUTS = "_checkouts"
_ROOT = Path("/")  # Every folder lies in it, so to search it last would undo the order.

_untrusted: set[str] = set()
# Where an agent may write the home or the whole system, distrusting that could leave no program
# at all. Its folders are then searched last.
_last_resort: set[str] = set()


def distrust_project(folder: Path) -> None:
    """From now on no program is taken from this folder, or from the repository that holds it."""
    folder = real(folder)
    for each in (folder, project_folders(folder)[0]):
        if str(each) not in _untrusted and not _holds_the_users_programs(each):
            _untrusted.add(str(each))


def distrust_folders_of(request: TurnRequest) -> None:
    """The same for every folder that the request works in. Raises ConfigError."""
    cwd = absolute(request.cwd or Path())
    distrust_project(cwd)
    for folder in (cwd, *(absolute(path, cwd) for path in request.add_dirs)):
        if not _holds_the_users_programs(folder):
            _untrusted.add(str(folder))
        elif request.access != "read" and folder != _ROOT:
            _last_resort.add(str(folder))


def trusted_environment(env: Mapping[str, str]) -> dict[str, str]:
    """The same variables, with no untrusted folder in PATH or in any other search path."""
    trusted = dict(env)
    for name in _SEARCH_PATHS:
        folders = _trusted_folders(trusted.pop(name, ""))
        if folders:
            trusted[name] = os.pathsep.join(folders)
    trusted["PATH"] = trusted_path(env)
    return trusted


def trusted_path(env: Mapping[str, str] = os.environ) -> str:
    """PATH without the untrusted folders. It is never empty, as that means the current folder."""
    return os.pathsep.join(_trusted_folders(env.get("PATH", os.defpath))) or os.devnull


def trusted_copies(name: str) -> Iterator[str]:
    """The programs of this name on the trusted PATH, in its order, less links into a project."""
    for folder in trusted_path().split(os.pathsep):
        file = shutil.which(name, path=folder)
        if file and _is_trusted(file):
            yield file


def find_program(name: str) -> str | None:
    """The first of those copies, if there is one."""
    return next(trusted_copies(name), None)


def words_to_start(program: str) -> list[str]:
    """A script that begins with `#!/usr/bin/env node` would take that from the agent's PATH."""
    with unless_short(OSError), open(program, "rb") as file:
        named = re.fullmatch(rb"#!\s*/usr/bin/env\s+(\w+)\s*", file.readline(256))
        interpreter = named and find_program(named[1].decode())
        if interpreter:
            return [interpreter, program]
    return [program]


def passed_over(name: str) -> str:
    """Words to add where a program was not found, if PATH does have an untrusted copy."""
    found = shutil.which(name)
    return f" ({found} is not used, since an agent could have written it)" if found else ""


def _trusted_folders(search_path: str) -> list[str]:
    if not search_path:
        return []
    # A command such as `install` or `doctor` has no request, and is typed in the project.
    with unless_short(OSError):
        _distrust_once(os.getcwd())
    # Every git command asks this. Both sets only grow, so their sizes tell when to look again.
    return _trusted_in_order(search_path, len(_untrusted), len(_last_resort))


@lru_cache(maxsize=16)
def _trusted_in_order(search_path: str, *sizes: int) -> list[str]:
    folders = [folder for folder in search_path.split(os.pathsep) if _is_trusted(folder)]
    return sorted(folders, key=lambda folder: not _last_resort.isdisjoint(_way_to(folder)))


@lru_cache(maxsize=1)
def _distrust_once(folder: str) -> None:
    distrust_project(Path(folder))


def _is_trusted(path: str) -> bool:
    if not os.path.isabs(path):
        return False
    way = _way_to(path)
    return _untrusted.isdisjoint(way) and not any(step.endswith(f"/{_CHECKOUTS}") for step in way)


@lru_cache(maxsize=1024)
def _way_to(path: str) -> frozenset[str]:
    """Every real folder that the path leads through. Whoever writes one can redirect the path."""
    written = Path(os.path.normpath(path))
    steps = [real(step) for step in (Path(path), *written.parents)]
    return frozenset(str(folder) for step in steps for folder in (step, *step.parents))


def _holds_the_users_programs(folder: Path) -> bool:
    """Whether it is the home or the system, and so no project, even if it is a repository."""
    home = os.path.realpath(os.path.expanduser("~"))
    return any(Path(place).is_relative_to(folder) for place in (home, "/usr/bin"))
