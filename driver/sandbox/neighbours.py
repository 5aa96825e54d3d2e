"""The folders outside a project that it names, such as `../lib`, and cannot be built without.

An agent that works in place can write such a name too. So a stage looks before its first turn, and
only a folder that is itself a project or an installation counts.
"""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from driver.git_layout import project_folders, root_of
from driver.paths import read_if_regular, real
from driver.sandbox.toolchains import installations_behind
from driver.shortage import unless_short
from driver.workspace.ignored import ALWAYS_IGNORED, BUILD_FOLDERS
from driver.workspace.ways_back import EDITABLE_INSTALLS
from engines.grant import lies_in

_MANIFEST = re.compile(
    r"go\.(mod|work)|Cargo\.toml|(package|composer|tsconfig)\.json|pnpm-workspace\.yaml|pom\.xml"
    r"|pyproject\.toml|setup\.(py|cfg)|requirements.*\.txt|(settings|build)\.gradle(\.kts)?|Gemfile"
    r"|CMakeLists\.txt|meson\.build|Makefile|mix\.exs|pubspec\.yaml|Package\.swift|.*\.(csproj|sln)"
)
_PATH = re.compile(r"""(?:\.\.|(?<![\w.:/}-])|(?<=file:)|(?<=link:))/[^\s"'`<>(){},;:*\0]*""")
_NOT_SEARCHED = {name.strip("/") for name in (*ALWAYS_IGNORED, *BUILD_FOLDERS, ".git", "_driver")}
_NOT_SEARCHED.remove("node_modules")
_DEPTH = 2
_MOST_ENTRIES = 5000
_MOST_PROJECTS = 20
_MOST_BYTES = 256 * 1024


def neighbours_of(cwd: Path) -> list[Path]:
    """Those of the project that holds this folder, and theirs in turn. It blocks."""
    folders = project_folders(cwd)
    found = [folders[0]]
    waiting = list(dict.fromkeys([folders[0], cwd])) if cwd.name else []
    installations = [path for folder in folders for path in _pythons_of(folder)]
    while waiting and len(found) <= _MOST_PROJECTS:
        for named in _named_in(waiting.pop(0)):
            project = None if lies_in(named, found) else _project_at(named, folders[0])
            if project:
                found.append(project)
                waiting.append(project)
    return list(dict.fromkeys([*found[1:], *installations]))


def _named_in(folder: Path) -> Iterator[Path]:
    for entry in islice(_entries_below(folder, _DEPTH), _MOST_ENTRIES):
        if entry.is_symlink():
            with unless_short(OSError):
                yield real(Path(entry.path))
        elif _MANIFEST.fullmatch(entry.name):
            yield from _paths_in(Path(entry.path))
    for environment in _environments_in(folder):
        for pattern in EDITABLE_INSTALLS:
            for file in environment.glob(pattern):
                yield from _paths_in(file)


def _entries_below(folder: Path, depth: int) -> Iterator[os.DirEntry[str]]:
    entries = []
    with unless_short(OSError), os.scandir(folder) as listed:
        entries = list(islice(listed, _MOST_ENTRIES))
    yield from entries
    for entry in entries if depth else ():
        # Among installed packages, only a link can lead outside.
        is_a_package = folder.name == "node_modules" and not entry.name.startswith("@")
        is_passed_over = is_a_package or entry.name in _NOT_SEARCHED
        if entry.is_dir(follow_symlinks=False) and not is_passed_over:
            yield from _entries_below(Path(entry.path), depth - 1)


def _paths_in(file: Path) -> Iterator[Path]:
    text = os.fsdecode(read_if_regular(file, _MOST_BYTES))
    for written in dict.fromkeys(_PATH.findall(text)):
        with unless_short(OSError):
            yield real(file.parent / written)


def _project_at(path: Path, own_root: Path) -> Path | None:
    """The project that holds the path. A package needs the rest of its repository."""
    if own_root.is_relative_to(path) or not os.path.exists(path):
        return None
    for project in (root_of(path), path, path.parent):
        if project is None or own_root.is_relative_to(project):
            continue
        way_there = project.relative_to(os.path.commonpath([project, own_root]))
        is_a_dot_folder = any(part.startswith(".") for part in way_there.parts)
        with unless_short(OSError):
            names = os.listdir(project)
            if not is_a_dot_folder and (".git" in names or any(map(_MANIFEST.fullmatch, names))):
                return project
    return None


def _environments_in(folder: Path) -> list[Path]:
    names = (".venv", "venv", "env")
    return [folder / name for name in names if os.path.exists(folder / name / "pyvenv.cfg")]


def _pythons_of(folder: Path) -> Iterator[Path]:
    for environment in _environments_in(folder):
        for installation in installations_behind(environment / "bin/python"):
            if any(installation.glob("lib/python3*")):
                yield installation
