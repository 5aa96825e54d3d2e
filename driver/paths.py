"""Paths: those that people write, those that turn-driver has in a home, and what lies at one.

An agent can put anything at a path that the driver later looks at, such as a link that leads out of
the project, or a pipe that never ends. `is_direct`, `is_plain_folder` and `read_if_regular` are the
careful ways to look.
"""

import errno
import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import platformdirs

from driver.shortage import unless_short
from engines.request import ConfigError


def absolute(path: str | os.PathLike[str], base: Path | None = None) -> Path:
    """With `~` expanded and links followed. It need not exist. Raises ConfigError."""
    written = os.fspath(path)
    try:
        expanded = os.path.expanduser(written)
        if expanded.startswith("~") and not os.path.lexists((base or Path()) / expanded):
            raise ValueError("there is no such user")
        resolved = os.path.realpath((base or Path()) / expanded)
        resolved.encode()
        os.stat(resolved)
    except ValueError as error:
        raise ConfigError(f"cannot use the path {written!r}: {error}") from None
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENAMETOOLONG) or error.filename is None:
            raise ConfigError(f"cannot use the path {written!r}: {error.strerror}") from None
    return Path(resolved)


def existing_folder(field: str, path: Path, base: Path | None = None) -> Path:
    """As `absolute`, for a folder that must be there. `field` names it in the error."""
    folder = absolute(path, base)
    if not os.path.isdir(folder):
        raise ConfigError(f"{field}: {folder} is not a folder")
    return folder


def require_a_home() -> None:
    """Raises ConfigError for a user with no home, as a container's `--user` can make one."""
    if os.path.expanduser("~") == "~":
        raise ConfigError("this user has no home folder; set HOME to a folder that it can write")


def real(path: Path) -> Path:
    """With links followed. Unlike `Path.resolve`, it does not raise for a loop of links."""
    return Path(os.path.realpath(path))


@lru_cache(maxsize=64)
def paths_below(folder: Path, names: tuple[str, ...]) -> tuple[Path, ...]:
    """Joins each name to the folder. Every turn needs the same hundreds, which are slow to make."""
    return tuple(folder / name for name in names)


def is_direct(path: Path) -> bool:
    """Whether this absolute path is no link, and has none on the way to it."""
    return real(path) == path


def is_plain_folder(path: Path) -> bool:
    """Whether it is a folder, and not a link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def read_if_regular(file: Path, most_bytes: int = -1) -> bytes:
    """Its first bytes, or all of them. Empty if it is missing, unreadable or no regular file."""
    with unless_short(OSError):
        if os.path.isfile(file):
            with file.open("rb") as opened:
                return opened.read(most_bytes)
    return b""


def entries_of(folder: Path) -> list[Path]:
    """What is in it, by name. Empty if it cannot be listed."""
    with unless_short(OSError):
        return sorted(folder.iterdir())
    return []


def files_below(folder: Path) -> Iterator[Path]:
    """The files at any depth. No link to a folder is followed."""
    return (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def state_folder() -> Path:
    """Where this user's default run folders and shortcuts are, with links followed."""
    return _state_folder(os.environ.get("HOME"), os.environ.get("XDG_STATE_HOME"))


def config_folder() -> Path:
    """Where this user's settings are."""
    return _config_folder(os.environ.get("HOME"), os.environ.get("XDG_CONFIG_HOME"))


# Every turn asks several times, so the answer is kept until one of its variables changes.
@lru_cache(maxsize=1)
def _state_folder(*variables: str | None) -> Path:
    require_a_home()
    return real(platformdirs.user_state_path("turn-driver"))


@lru_cache(maxsize=1)
def _config_folder(*variables: str | None) -> Path:
    require_a_home()
    return platformdirs.user_config_path("turn-driver")
