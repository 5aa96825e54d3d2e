"""Paths that people write, made absolute. One that cannot be used gets a clear error."""

import errno
import os
from pathlib import Path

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
