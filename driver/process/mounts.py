"""Starts a program in a mount namespace in which one folder stands at another's path.

This file is run as a script, with `python -I -S`, and then becomes the program. So it imports only
from the standard library, and little of that. `view.py` writes its arguments:

    FOLDER AT CWD WORK [KIND TARGET COUNT SOURCE...]... -- PROGRAM [ARGUMENT...]

The mounts are private to the program and its children, and end with the last of them. Nothing is
ever left to unmount.
"""

import ctypes
import os
import signal
import sys

CANNOT_RUN = 126  # as a shell has them
NOT_FOUND = 127

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 0x1, 0x20, 0x1000, 0x4000, 0x80000
_NO_SUID_DEV_OR_EXEC = 0xE


def _call(function: str, about: str, *args: bytes | int | None) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*args) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), about)


def _mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
    names = [os.fsencode(text) for text in (source, target, kind)]
    _call("mount", target, *names, flags, os.fsencode(options) or None)


def _leave_the_machines_mounts() -> None:
    """Root needs no user namespace, and would lose its rights over other users' files in one."""
    user, group = os.geteuid(), os.getegid()
    try:
        _call("unshare", "a mount namespace", _NEW_MOUNTS)
    except PermissionError:
        _call("unshare", "a user namespace", _NEW_USERS | _NEW_MOUNTS)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _mount("none", "/", _RECURSIVE | _SLAVE)


def _by_descriptor(path: str) -> str:
    """A short name with no comma or colon, which the options of a mount could not hold."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def _mount_layer(target: str, sources: list[str], work: str | None) -> None:
    """The target's own files are the top layer. With no `work` folder it is read-only."""
    lower = [_by_descriptor(path) for path in (sources if work else [target, *sources])]
    options = f"userxattr,index=off,lowerdir={':'.join(lower)}"
    opened = list(lower)
    if work:
        os.makedirs(work, 0o700)
        opened += [_by_descriptor(target), _by_descriptor(work)]
        # Without `volatile`, the end of each command would wait for the whole disk to sync.
        options += f",volatile,upperdir={opened[-2]},workdir={opened[-1]}"
    _mount("overlay", target, 0, "overlay", options)
    for name in opened:
        os.close(int(os.path.basename(name)))


def _take_step(kind: str, target: str, sources: list[str], work: str) -> None:
    if kind == "shut":
        if os.path.exists(target):
            _mount(os.devnull, target, _BIND)
        return
    # An agent may have put a link or a file in the way, and a link could lead anywhere.
    if os.path.realpath(target) != target or not all(map(os.path.isdir, sources)):
        return
    try:
        os.makedirs(target, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        return
    if kind in ("layer", "read-only-layer"):
        _mount_layer(target, sources, work if kind == "layer" else None)
        return
    _mount(sources[0], target, _BIND | _RECURSIVE)
    if kind == "read-only-bind":
        kept = os.statvfs(target).f_flag & _NO_SUID_DEV_OR_EXEC  # which may not be dropped
        _mount("none", target, _REMOUNT | _BIND | _READ_ONLY | kept)


def _mount_all(words: list[str]) -> list[str]:
    """Returns the words of the program."""
    folder, at, cwd, work, *words = words
    _leave_the_machines_mounts()
    while words[0] != "--":
        kind, target, count, *words = words
        sources, words = words[: int(count)], words[int(count) :]
        _take_step(kind, target, sources, os.path.join(work, os.urandom(6).hex()))
    _mount(folder, at, _BIND | _RECURSIVE)
    os.chdir(cwd)
    return words[1:]


def _main() -> int:
    with open("/proc/self/environ", "rb") as file:  # Python adds a locale to `os.environ`
        pairs = [item.partition(b"=") for item in file.read().split(b"\0") if item]
    try:
        argv = _mount_all(sys.argv[1:])
    except OSError as error:
        print(f"could not mount the checkout: {error}", file=sys.stderr)
        return CANNOT_RUN
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, {name: value for name, _, value in pairs})
    except OSError as error:
        print(f"could not start: {error.strerror}: {argv[0]!r}", file=sys.stderr)
        return NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN


if __name__ == "__main__":
    sys.exit(_main())
