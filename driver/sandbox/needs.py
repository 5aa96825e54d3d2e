"""Deciding which of the user's files a confined program is given, and in which way.

The home starts empty, and so does each folder that a variable puts in place of a part of it. Then
what the program needs is added back: its project, its tools with their caches, and their settings.
The order of those steps matters, since each looks at what the earlier ones have given.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from driver.paths import read_if_regular, real
from driver.process.view import View
from driver.programs.environment import user_home
from driver.sandbox import toolchains
from driver.sandbox.layout import Layout, Way
from driver.sandbox.terms import Occupant
from engines.grant import lies_in

_TMP = real(Path("/tmp"))
# These name a place to write, or a place that holds more than a tool needs.
_NOT_SHOWN = ("HOME", "PATH", "TMPDIR", "PWD", "GOPATH", "CLAUDE_CONFIG_DIR", "CODEX_HOME")


class Needs(Struct, kw_only=True):
    """What one program needs, by the paths that it will know."""

    writable: list[Path]
    readable: list[Path]  # the project, its neighbours and the run's records
    asked_for: list[Path]  # the request's `show`
    programs: list[Path]


def lay_out(layout: Layout, needs: Needs, occupant: Occupant) -> None:
    """Adds the private places, and what is shown in them."""
    env = _with_a_real_home(occupant.env)
    both = (_with_a_real_home(os.environ), env)
    homes = [real(path) for each in both for path in toolchains.tool_homes(each)]
    homes = [path for path in homes if path != Path("/") and not lies_in(path, needs.writable)]
    for home in sorted(set(homes)):
        if home in needs.asked_for:
            layout.add(home, Way.LAYER)
        elif os.path.isdir(home) and not lies_in(home.parent, needs.asked_for):
            is_empty_already = layout.way_of(home) is Way.EMPTY
            if not is_empty_already:
                layout.add(home, Way.EMPTY)
    if not lies_in(_TMP, needs.writable):
        layout.add(_TMP, Way.LAYER)
    for path in needs.writable:
        layout.add(path, Way.WRITE)

    def show(path: Path, way: Way = Way.READ) -> None:
        holds_a_home = any(lies_in(home, [path]) for home in homes)
        if layout.way_of(path) is Way.EMPTY and not holds_a_home and os.path.exists(path):
            layout.add(path, way)

    for path in sorted(needs.readable):
        # A layer does not show what is mounted inside the folder below it.
        if layout.way_of(path) is Way.LAYER and path != _TMP:
            layout.add(path, Way.READ)
        show(path)
    for path in needs.asked_for:
        if layout.way_of(path) is not Way.WRITE and path not in homes:
            layout.add(path, Way.READ)
    for path in _tool_folders(env):
        if layout.way_of(path) is None and os.access(path, os.W_OK):
            layout.add(real(path), Way.LAYER)
        show(path, Way.LAYER)
    settings = toolchains.settings_files(env)
    if occupant.signs_in:
        for path in (*settings, *toolchains.sign_in_files(env)):
            show(path)
    for file in settings:
        layout.add_settings(file)
    others = {*_installations(needs, env, homes), *_named_in(occupant.env, occupant.withheld)}
    for path in sorted(others - set(settings)):
        show(path)


def paths_among(words: Sequence[str], cwd: Path) -> list[Path]:
    """What a command that the user wrote needs: its program, and the files that it names."""
    named = [word.partition("=")[2] if word.startswith("-") else word for word in words]
    paths = [
        Path(os.path.normpath(cwd / word)) for word in named if "/" in word and "\0" not in word
    ]
    return [path for path in paths if os.path.lexists(path)]


def objects_borrowed_by(view: View | None, git_dirs: list[Path]) -> list[Path]:
    """The git object folders elsewhere that a project reads, and those that they read in turn."""
    found = [git_dir / "objects" for git_dir in git_dirs]
    for mount in view.mounts if view else ():
        if mount.kind == "read-only-bind":
            found += map(Path, mount.sources)
    for objects in list(found):
        listed = os.fsdecode(read_if_regular(objects / "info/alternates")).splitlines()
        found += [path for path in map(Path, listed) if os.path.isdir(objects / path / "pack")]
    return [path for path in found if path.is_absolute()]


def _tool_folders(env: Mapping[str, str]) -> list[Path]:
    """By both names, where one is reached through a link."""
    there = [path for path in toolchains.programs_and_caches(env) if os.path.isdir(path)]
    return sorted({*there, *map(real, there)})


def _installations(needs: Needs, env: Mapping[str, str], homes: list[Path]) -> Iterator[Path]:
    """An agent can write the project's own folders on PATH, so their links are not followed."""
    folders = [Path(folder) for folder in os.get_exec_path(env) if os.path.isabs(folder)]
    folders = [*folders, *map(real, folders)]
    outside = [folder for folder in dict.fromkeys(folders) if not lies_in(folder, needs.writable)]
    yield from toolchains.installations_on(outside, homes)
    for program in needs.programs:
        if not lies_in(program, needs.writable):
            yield from toolchains.installations_behind(program)


def _named_in(env: Mapping[str, str], withheld: Sequence[str]) -> Iterator[Path]:
    for name, value in env.items():
        if name not in (*_NOT_SHOWN, *withheld) and not name.startswith("XDG_"):
            named = [word for word in value.split(os.pathsep) if os.path.isabs(word)]
            yield from (Path(os.path.normpath(word)) for word in named)


def _with_a_real_home(env: Mapping[str, str]) -> dict[str, str]:
    return {**env, "HOME": str(real(user_home(env)))}
