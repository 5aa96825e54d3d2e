"""Making files and folders that only their owner may read."""

import os
import shutil
from pathlib import Path


def write_private(file: Path, data: bytes) -> None:
    """Replaces a file whole or not at all, and makes the folders that it needs."""
    make_private_folder(file.parent)
    partial = file.with_name(f"{file.name}.{os.urandom(4).hex()}.part")
    try:
        with open(partial, "xb", opener=private) as opened:
            opened.write(data)
        partial.replace(file)
    except OSError:
        partial.unlink(missing_ok=True)
        raise


def copy_if_missing(source: Path, target: Path) -> None:
    """Copies a file whole or not at all, for a store in which a name stands for its contents."""
    if source.is_file() and not target.exists():
        make_private_folder(target.parent)
        partial = target.with_name(f"tmp_{os.urandom(4).hex()}")
        shutil.copyfile(source, partial)
        partial.replace(target)


def make_private_folder(folder: Path) -> None:
    """Unlike `mkdir(parents=True)`, this keeps the parents that it makes private too."""
    if not os.path.isdir(folder):
        make_private_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


def private(path: str, flags: int) -> int:
    """An opener for files that only their owner may read."""
    return os.open(path, flags, 0o600)
