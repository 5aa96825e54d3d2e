"""The paths that people write, made absolute, and the folders that turn-driver has in a home."""

import errno
import os
from functools import lru_cache
from pathlib import Path

import platformdirs

from engines.request import ConfigError


def absolute(path: str | os.PathLike[str], base: Path | None = None) -> Path:
    """With `~` expanded and links followed. It need not exist. Raises ConfigError."""
    written = os.fspath(path)
    try:
        expanded = os.path.expanduser(written)
        if expanded.startswith("~") and not os.path.lexists((base or Path()) / expanded):
            raise ValueError("there is no such user")
        real = os.path.realpath((base or Path()) / expanded)
        real.encode()
        os.stat(real)
    except ValueError as error:
        raise ConfigError(f"cannot use the path {written!r}: {error}") from None
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENAMETOOLONG) or error.filename is None:
            raise ConfigError(f"cannot use the path {written!r}: {error.strerror}") from None
    return Path(real)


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
    return Path(os.path.realpath(platformdirs.user_state_path("turn-driver")))


@lru_cache(maxsize=1)
def _config_folder(*variables: str | None) -> Path:
    require_a_home()
    return platformdirs.user_config_path("turn-driver")
