"""A throwaway copy of a folder, from which nothing leads back to the original.

Three things in a plain copy would: a `.git` that points elsewhere, a link with an absolute path,
and a Python environment, which names its project's path in many small files.
"""

import os
import re
import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from driver.process.leftovers import remove
from driver.store.folder import RunFolder
from driver.workspace.git import split, users_git
from driver.workspace.gitdir import Head, refs_of, write_git_dir
from driver.workspace.repository import find_repository
from engines.grant import lies_in

COPY_PREFIX = "turn-driver-check-"

_SITE = "lib*/python*/site-packages"
_EDITABLE_INSTALLS = (f"{_SITE}/*.pth", f"{_SITE}/*.egg-link", f"{_SITE}/__editable__*.py")
_MAX_SCRIPT_BYTES = 1024 * 1024


class FolderCopy:
    """A copy of `original` at `path`."""

    def __init__(self, original: Path, path: Path) -> None:
        self._original, self.path = original, path
        # The original's path as a whole, and not as the start or the end of a longer name.
        self._mention = re.compile(rf"(?<![\w.-]){re.escape(str(original))}(?![\w.-])")

    def make(self) -> None:
        """Copies everything, ignored files too, since checks need what is installed."""
        shutil.copytree(self._original, self.path, symlinks=True, ignore=left_out)
        self._separate(self.path)

    def add(self, paths: list[Path], but: Sequence[Path]) -> None:
        """Copies just these paths of the original into a folder that is there already."""

        def skipped(folder: str, names: list[str]) -> list[str]:
            return [*left_out(folder, names), *(n for n in names if Path(folder, n) in but)]

        for path in paths:
            source, target = self._original / path, self.path / path
            if skipped(str(source.parent), [source.name]) or lies_in(source, list(but)):
                continue
            if Path(os.path.realpath(target.parent)) != target.parent:  # an agent's link
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            remove(target)
            if source.is_dir() and not source.is_symlink():
                shutil.copytree(source, target, symlinks=True, ignore=skipped)
                self._separate(target)
            else:
                shutil.copy2(source, target, follow_symlinks=False)
                if target.is_symlink():
                    self._point_again(target)

    def _separate(self, top: Path) -> None:
        for parent, folders, files in os.walk(top):
            here = Path(parent)
            for name in (*folders, *files):
                if name == ".git":
                    self._separate_git(here)
                elif os.path.islink(here / name):
                    self._point_again(here / name)
            folders[:] = [name for name in folders if name != ".git"]
            if "pyvenv.cfg" in files:
                self._move_environment(here)

    def moved(self, text: str) -> str:
        """The text with each mention of the original turned into one of the copy."""
        if not self._original.name:
            return text
        return self._mention.sub(lambda _: str(self.path), text)

    def environment(self, env: dict[str, str], program: str) -> dict[str, str]:
        """The variables for a command in the copy.

        A Python environment outside the folder cannot be changed. If it has the original as an
        editable install, the copy goes before that on the import path.
        """
        env = {name: self.moved(value) for name, value in env.items()}
        found = [shutil.which(name, path=env.get("PATH")) for name in (program, "python3")]
        prefixes = {Path(file).parent.parent for file in found if file}
        prefixes.add(Path(env.get("HOME", "/"), ".local"))
        imports = [path for prefix in sorted(prefixes) for path in self._editable_paths(prefix)]
        if imports:
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), *imports]))
        return env

    def _separate_git(self, folder: Path) -> None:
        entry = folder / ".git"
        if entry.is_dir() and not entry.is_symlink():
            remove(entry / "worktrees")  # these name the user's other checkouts
            self._move_work_trees(entry)
            return
        source = find_repository(self._original / folder.relative_to(self.path))
        remove(entry)
        if source is None or source.git_dir is None:
            return
        git = users_git(source.root)
        branch = git.text("symbolic-ref", "-q", "HEAD", may_say_no=True)
        commit = git.text("rev-parse", "-q", "--verify", "HEAD", may_say_no=True)
        head = Head(branch.removeprefix("refs/heads/") or None, commit or None)
        write_git_dir(entry, source, head, refs_of(source, "heads", "remotes", "tags"))
        for index in (*source.git_dir.glob("index"), *source.git_dir.glob("sharedindex.*")):
            shutil.copy2(index, entry)

    def _move_work_trees(self, git_dir: Path) -> None:
        """A config can name its working tree by an absolute path."""
        for file in (*git_dir.glob("config*"), *git_dir.glob("modules/**/config")):
            text = _text_of(file) if Path(os.path.realpath(file)) == file else ""
            moved = re.sub(r"(?im)^\s*worktree\s*=.*", lambda line: self.moved(line[0]), text)
            if moved != text:
                file.write_bytes(os.fsencode(moved))

    def _point_again(self, link: Path) -> None:
        """A link into the folder leads into the copy, and any other where it led before."""
        written = os.readlink(link)
        beside = (self._original / link.relative_to(self.path)).parent
        named = Path(os.path.normpath(beside / written))
        real = Path(os.path.realpath(beside / written))
        inside = next((to for to in (named, real) if to.is_relative_to(self._original)), None)
        target = self.path / inside.relative_to(self._original) if inside else named
        if Path(os.path.normpath(link.parent / written)) != target:
            link.unlink()
            link.symlink_to(target)

    def _move_environment(self, prefix: Path) -> None:
        for pattern in ("bin/*", *_EDITABLE_INSTALLS):
            for file in prefix.glob(pattern):
                # Never through a link, which may lead out of the copy.
                text = _text_of(file) if Path(os.path.realpath(file)) == file else ""
                if self._mention.search(text):
                    file.chmod(file.stat().st_mode | stat.S_IWUSR)
                    file.write_bytes(os.fsencode(self.moved(text)))
        for compiled in prefix.glob(f"{_SITE}/__pycache__/__editable__*"):
            if Path(os.path.realpath(compiled)) == compiled:
                compiled.unlink()

    def _editable_paths(self, prefix: Path) -> list[str]:
        paths = []
        for file in (file for pattern in _EDITABLE_INSTALLS for file in prefix.glob(pattern)):
            for found in re.findall(rf"{self._mention.pattern}[^'\"\n]*", _text_of(file)):
                # A finder names each package, and the others the folder that holds them.
                paths.append(self.moved(os.path.dirname(found) if file.suffix == ".py" else found))
        return list(dict.fromkeys(paths))


def ignored_paths(root: Path, folder: RunFolder) -> list[Path]:
    """The files and whole folders that git ignores there, less those that hold a run's own."""
    options = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
    listed = split(users_git(root).run("ls-files", *options))
    paths = sorted(Path(os.fsdecode(item)) for item in listed)
    own = [folder.root, folder.checkouts, *folder.records_of_its_batch()]
    own = [path for path in own if not root.is_relative_to(path)]
    kept: list[Path] = []
    for path in paths:
        is_own = lies_in(root / path, own) or any(lies_in(each, [root / path]) for each in own)
        if not is_own and not lies_in(path, kept[-1:]):
            kept.append(path)
    return kept


def left_out(folder: str, names: list[str]) -> list[str]:
    """What no copy takes: run folders, other copies, and what is no file, folder or link."""

    def is_left_out(name: str) -> bool:
        path = os.path.join(folder, name)
        if name == "_driver":
            return os.path.isdir(f"{path}/streams") and os.path.isfile(f"{path}/.gitignore")
        if name == "_checkouts":
            return os.path.isdir(f"{folder}/_driver/streams")
        mode = os.lstat(path).st_mode
        is_plain = stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)
        return name.startswith(COPY_PREFIX) or not is_plain

    return list(filter(is_left_out, names))


def _text_of(file: Path) -> str:
    """Empty for a program that is no script."""
    with suppress(OSError):
        if file.is_file() and file.stat().st_size <= _MAX_SCRIPT_BYTES:
            data = file.read_bytes()
            return "" if b"\0" in data else os.fsdecode(data)
    return ""
