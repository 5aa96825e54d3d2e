"""A throwaway copy of the working folder, with trusted files laid over it."""

import os
import shutil
import stat
from pathlib import Path, PurePosixPath

from driver.stages.model import Stage


def keep_overlays(stage: Stage, store: Path, *, tainted: Path | None) -> None:
    """Takes the overlays as they are before the agent runs, since it may reach the originals.

    For those under `tainted`, where it has already worked, the first copy stands.
    """
    for number, check in enumerate(stage.check):
        for index, source in enumerate(check.overlay.values()):
            kept = store / f"{number}-{index}"
            if not (tainted and source.resolve().is_relative_to(tainted) and kept.exists()):
                store.mkdir(0o700, parents=True, exist_ok=True)
                _remove(kept)
                _copy(source, kept)


def make_copy(cwd: Path, copy: Path, targets: list[str], store: Path, number: int) -> None:
    shutil.copytree(cwd, copy, symlinks=True, ignore=_left_out)
    for index, target in enumerate(targets):
        *parents, name = PurePosixPath(target).parts
        place = copy
        for part in parents:
            place /= part
            if place.is_symlink() or not place.is_dir():  # never write through the agent's link
                _remove(place)
                place.mkdir()
        _remove(place / name)
        _copy(store / f"{number}-{index}", place / name)


def _left_out(folder: str, names: list[str]) -> list[str]:
    def special(name: str) -> bool:
        mode = os.lstat(os.path.join(folder, name)).st_mode
        return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode))

    ours = ("turn-driver-check-",)  # the copy itself, where the working folder holds it
    return [name for name in names if name == "_driver" or name.startswith(ours) or special(name)]


def _copy(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, target, ignore=_left_out)
    else:
        shutil.copy2(source, target)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
