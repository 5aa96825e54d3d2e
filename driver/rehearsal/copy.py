"""A rehearsal's copy of a project, which stands at another path for the whole run.

Three things in a plain copy would lead back to the original: a `.git` that points elsewhere, a link
with an absolute path, and a Python environment, which names its project's path in many small files.
"""

import os
import re
import shutil
import stat
from pathlib import Path

from driver.paths import is_direct, read_if_regular, real
from driver.process.view import moved
from driver.workspace.copy import left_out, separate_git
from driver.workspace.ways_back import EDITABLE_INSTALLS, in_environments

_MAX_SCRIPT_BYTES = 1024 * 1024


class FolderCopy:
    """A copy of `original` at `path`."""

    def __init__(self, original: Path, path: Path) -> None:
        self._original, self.path = original, path

    def make(self) -> None:
        """Copies everything, ignored files too, since checks need what is installed."""
        shutil.copytree(self._original, self.path, symlinks=True, ignore=left_out)
        for parent, folders, files in os.walk(self.path):
            here = Path(parent)
            for name in (*folders, *files):
                if name == ".git":
                    separate_git(self._original / here.relative_to(self.path), here)
                    self._move_work_trees(here / name)
                elif os.path.islink(here / name):
                    self._point_again(here / name)
            folders[:] = [name for name in folders if name != ".git"]
            if "pyvenv.cfg" in files:
                self.move_environment(here)

    def _moved(self, text: str) -> str:
        return moved(text, str(self._original), str(self.path))

    def _move_work_trees(self, git_dir: Path) -> None:
        """A config can name its working tree by an absolute path."""
        for file in (*git_dir.glob("config*"), *git_dir.glob("modules/**/config")):
            text = _text_of(file)
            new = re.sub(r"(?im)^\s*worktree\s*=.*", lambda line: self._moved(line[0]), text)
            if new != text:
                file.write_bytes(os.fsencode(new))

    def _point_again(self, link: Path) -> None:
        """A link into the folder leads into the copy, and any other where it led before."""
        written = os.readlink(link)
        beside = (self._original / link.relative_to(self.path)).parent
        named = Path(os.path.normpath(beside / written))
        targets = (named, real(beside / written))
        inside = next((to for to in targets if to.is_relative_to(self._original)), None)
        target = self.path / inside.relative_to(self._original) if inside else named
        if Path(os.path.normpath(link.parent / written)) != target:
            link.unlink()
            link.symlink_to(target)

    def move_environment(self, prefix: Path) -> None:
        """Has a copied Python environment name this copy, where it named the original."""
        for pattern in ("bin/*", *EDITABLE_INSTALLS):
            for file in prefix.glob(pattern):
                text = _text_of(file)
                if self._moved(text) != text:
                    file.chmod(file.stat().st_mode | stat.S_IWUSR)
                    file.write_bytes(os.fsencode(self._moved(text)))
        for compiled in prefix.glob("lib*/python*/site-packages/__pycache__/__editable__*"):
            if is_direct(compiled):
                compiled.unlink()


def environments_beside(project: Path, search_path: str) -> list[Path]:
    """The virtual environments on this PATH that lie outside the project, and run its code."""
    prefixes = dict.fromkeys(Path(folder).parent for folder in search_path.split(os.pathsep))
    return [
        prefix
        for prefix in prefixes
        if os.path.isfile(prefix / "pyvenv.cfg")
        and not real(prefix).is_relative_to(project)
        and any(in_environments(project, [prefix]))
    ]


def _text_of(file: Path) -> str:
    """Empty for a program that is no script, and behind a link, which may lead out of the copy."""
    data = read_if_regular(file, _MAX_SCRIPT_BYTES + 1) if is_direct(file) else b""
    return "" if b"\0" in data or len(data) > _MAX_SCRIPT_BYTES else os.fsdecode(data)
