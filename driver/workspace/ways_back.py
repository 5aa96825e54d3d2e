"""Where nothing can be mounted: what would lead a check back to the user's own code.

A checkout or a copy then stands at another path, while a project's tools still hold the old one. A
check would test the wrong code and say nothing of it, so such a project is refused.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from driver.paths import read_if_regular
from driver.process.view import moved

_SITE = "lib*/python*/site-packages"
EDITABLE_INSTALLS = (f"{_SITE}/*.pth", f"{_SITE}/*.egg-link", f"{_SITE}/__editable__*.py")


def among_files(root: Path, given: Iterable[Path]) -> Iterator[str]:
    """In these files and folders of the project, of which the check gets a copy."""
    for top in given:
        yield from _link_into(root, top)
        for parent, folders, files in os.walk(top):
            here = Path(parent)
            folders[:] = [name for name in folders if name not in (".git", "_driver", "_checkouts")]
            if "pyvenv.cfg" in files:
                yield from in_environments(root, [here])
                folders.clear()
            if "CMakeCache.txt" in files and _mentions(here / "CMakeCache.txt", root):
                yield f"{here} was configured by CMake for {root}"
            for name in (*folders, *files):
                yield from _link_into(root, here / name)


def in_environments(root: Path, prefixes: Iterable[Path]) -> Iterator[str]:
    """In these Python environments."""
    for prefix in prefixes:
        files = [file for pattern in EDITABLE_INSTALLS for file in prefix.glob(pattern)]
        if any(_mentions(file, root) for file in files):
            yield f"the Python environment {prefix} has {root} as an editable install"


def above_a_checkout(root: Path, checkout: Path) -> Iterator[str]:
    """Node looks for packages in every folder above the one that it runs in."""
    for parent in checkout.parents:
        if parent.is_relative_to(root) and (parent / "node_modules").is_dir():
            yield f"the run folder lies in the project, below {parent / 'node_modules'}"


def _link_into(root: Path, path: Path) -> Iterator[str]:
    if path.is_symlink() and Path(os.readlink(path)).is_relative_to(root):
        yield f"{path} is a link to {os.readlink(path)}"


def _mentions(file: Path, root: Path) -> bool:
    text = os.fsdecode(read_if_regular(file))
    return moved(text, str(root), "\0") != text
