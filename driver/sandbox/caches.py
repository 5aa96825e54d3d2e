"""The download caches that package managers must write, in a sandbox that has no private home.

That is Codex's own without `confine`, where the user's caches are opened. It is also a confined one
on a machine that can mount nothing, where every tool is pointed at a folder of turn-driver's own.
"""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from driver.paths import real
from driver.programs.environment import user_home


class _Cache(NamedTuple):
    variable: str  # with which the user can put it elsewhere
    default: str
    # Where the folder also holds programs or settings, only these parts are opened.
    parts: tuple[str, ...] = ("",)


_CACHES = (
    _Cache("npm_config_cache", "{home}/.npm"),
    _Cache("YARN_CACHE_FOLDER", "{cache}/yarn"),
    _Cache("PIP_CACHE_DIR", "{cache}/pip"),
    _Cache("UV_CACHE_DIR", "{home}/.cache/uv"),
    _Cache("CARGO_HOME", "{home}/.cargo", ("registry", "git")),
    _Cache("GOCACHE", "{cache}/go-build"),
    _Cache("GOMODCACHE", "{gopath}/pkg/mod"),
)


class Caches(Struct):
    """The folders to open, which may yet have to be made, and the variables that lead to them."""

    folders: list[Path] = []
    variables: dict[str, str] = {}


def make_caches(folders: list[Path]) -> None:
    """A sandbox can open only what exists. Where one cannot be made, its tool will say so."""
    for folder in folders:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)


def caches_for(env: Mapping[str, str], *, opens_the_users: bool) -> Caches:
    """For a child with this environment."""
    home = user_home(env)
    usual = home / "Library/Caches" if sys.platform == "darwin" else home / ".cache"
    cache = Path(env.get("XDG_CACHE_HOME") or usual)
    gopath = env.get("GOPATH", "").partition(os.pathsep)[0] or home / "go"
    ours = real(cache / "turn-driver" / "packages")
    found = Caches([ours], {} if opens_the_users else {"XDG_CACHE_HOME": str(ours)})
    for variable, default, parts in _CACHES:
        chosen = env.get(variable) or env.get(variable.upper())
        folder = Path(chosen or default.format(home=home, cache=cache, gopath=gopath))
        if not folder.is_absolute():  # it is inside the working folder, which is open already
            continue
        is_missing = not os.path.lexists(folder)
        if not opens_the_users or (is_missing and not chosen):
            found.variables[variable] = str(ours / variable.lower())
        elif is_missing or os.access(folder, os.W_OK):
            found.folders += [real(folder / part) for part in parts]
    # A sandbox does not start if it is told to open a folder that the user cannot write.
    found.folders = [f for f in found.folders if os.access(f, os.W_OK) or not os.path.lexists(f)]
    return found
