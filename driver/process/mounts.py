"""Starts a program in namespaces of its own, after some steps such as mounts.

This file is run as a script, with `python -I -S`, and then becomes the program. So it imports only
from the standard library, and little of that. `steps.py` describes the steps, and writes its
arguments:

    CWD [KIND TARGET COUNT SOURCE...]... -- PROGRAM [ARGUMENT...]

The mounts are private to the program and its children, and end with the last of them. Nothing is
ever left to unmount.
"""

import _signal  # type: ignore[import-not-found]  # `signal` and `socket` take long to import
import _socket
import ctypes
import os
import sys

CANNOT_RUN = 126  # as a shell has them
NOT_FOUND = 127

_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 0x1, 0x20, 0x1000, 0x4000, 0x80000
_MOVE, _DETACH, _NO_SUID_DEV_OR_EXEC = 0x2000, 0x2, 0xE
_SET_MOUNT_ATTRIBUTES, _AT_CWD, _AT_RECURSIVE = 442, -100, 0x8000
_MAKE_LANDLOCK, _ENTER_LANDLOCK, _ABSTRACT_SOCKETS_AND_SIGNALS = 444, 446, 0x3
_SET_INTERFACE_FLAGS, _LOOPBACK_UP = 0x8914, 0x49

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, about: str, *args: object) -> int:
    answer: int = getattr(_libc, function)(*args)
    if answer < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), about)
    return answer


def _mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
    names = [os.fsencode(text) for text in (source, target, kind)]
    _call("mount", target, *names, flags, os.fsencode(options) or None)


def _enter_a_user_namespace(also: int) -> None:
    user, group = os.geteuid(), os.getegid()
    _call("unshare", "a user namespace", _NEW_USERS | also)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def _leave_the_machines_mounts() -> None:
    """Root needs no user namespace, and would lose its rights over other users' files in one."""
    try:
        _call("unshare", "a mount namespace", _NEW_MOUNTS)
    except PermissionError:
        _enter_a_user_namespace(_NEW_MOUNTS)
    _mount("none", "/", _RECURSIVE | _SLAVE)


def _mount_overlay(target: str, lower: list[str], top: str = "", work: str = "") -> None:
    """With no `top` it is read-only."""
    if top:
        work = os.path.join(work, os.urandom(6).hex())
        os.makedirs(work, 0o700)
    # The options could not hold a long name, a comma or a colon.
    opened = [os.open(path, os.O_PATH) for path in (*lower, *filter(None, (top, work)))]
    names = [f"/proc/self/fd/{number}" for number in opened]
    options = f"userxattr,index=off,lowerdir={':'.join(names[: len(lower)])}"
    if top:
        # Without `volatile`, the end of each command would wait for the whole disk to sync.
        options += f",volatile,upperdir={names[-2]},workdir={names[-1]}"
    _mount("overlay", target, 0, "overlay", options)


def _mount_private_layer(target: str, work: str, top: str, lower: list[str]) -> None:
    """What is written here may be lost, so memory will do where the disk cannot hold a layer."""
    os.makedirs(top, exist_ok=True)
    if not lower:
        _mount(top, target, _BIND)
        return
    try:
        _mount_overlay(target, lower, top, work)
    except OSError:
        _mount("tmpfs", target, 0, "tmpfs")
        os.mkdir(f"{target}/top")
        try:
            _mount_overlay(target, lower, f"{target}/top", target)
        except OSError:  # such as for a folder with other mounts in it, which then starts empty
            _mount(top, target, _BIND)


def _make_read_only(target: str) -> None:
    attributes = (ctypes.c_uint64 * 4)(_READ_ONLY)
    where = (_AT_CWD, os.fsencode(target), _AT_RECURSIVE)
    if _libc.syscall(_SET_MOUNT_ATTRIBUTES, *where, attributes, ctypes.c_size_t(32)) != 0:
        kept = os.statvfs(target).f_flag & _NO_SUID_DEV_OR_EXEC  # which may not be dropped
        _mount("none", target, _REMOUNT | _BIND | _READ_ONLY | kept)


def _has_a_mount_point(target: str, is_folder: bool) -> bool:
    """An agent may have put a link or a file in the way, and a link could lead anywhere."""
    if os.path.realpath(target) != target:
        return False
    try:
        os.makedirs(target if is_folder else os.path.dirname(target), exist_ok=True)
        if not os.path.exists(target):
            os.close(os.open(target, os.O_CREAT, 0o600))
    except (FileExistsError, NotADirectoryError):
        return False
    return os.path.isdir(target) == is_folder


def _take_mount_step(kind: str, target: str, sources: list[str]) -> None:
    if kind == "shut":
        if os.path.exists(target):
            _mount(os.devnull, target, _BIND)
        return
    shown = sources[2:] if kind in ("layer", "private-layer") else sources
    if not all(path == target or os.path.exists(path) for path in shown):
        return
    if not _has_a_mount_point(target, all(path == target or os.path.isdir(path) for path in shown)):
        return
    if kind == "layer":
        _mount_overlay(target, sources[2:], sources[1], sources[0])
    elif kind == "private-layer":
        _mount_private_layer(target, sources[0], sources[1], sources[2:])
    elif kind == "read-only-layer":
        _mount_overlay(target, sources)
    else:
        _mount(sources[0], target, _BIND | _RECURSIVE)
    if kind == "read-only-bind":
        _make_read_only(target)


def _set_up_the_network(folder: str, ports: list[str]) -> None:
    """Raises the loopback, and sends the driver a socket that listens on each port."""
    any_socket = _socket.socket()
    request = b"lo".ljust(16, b"\0") + _LOOPBACK_UP.to_bytes(2, sys.byteorder) + bytes(22)
    _call("ioctl", "the loopback", any_socket.fileno(), _SET_INTERFACE_FLAGS, request)
    for port in ports:
        listener = _socket.socket()
        listener.bind(("127.0.0.1", int(port)))
        listener.listen(1024)
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, bytes(ctypes.c_int(listener.fileno())))
        address = f"/proc/self/fd/{os.open(folder, os.O_PATH)}/driver"  # which must be short
        _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM).sendmsg([b"."], [rights], 0, address)


def _make_a_network_beside(folder: str, ports: list[str]) -> None:
    """The program stays on the machine's, and its children can enter this one by `nsenter`."""
    ready, tell = os.pipe()
    wait, release = os.pipe()
    child = os.fork()
    if child == 0:
        _hold_a_network(folder, ports, tell, wait, release)
    os.close(tell)
    said = os.read(ready, 4096)
    if said != b"ok":
        raise OSError(said.decode(errors="replace"))
    for kind in ("user", "net"):
        _take_mount_step("bind", f"{folder}/{kind}", [f"/proc/{child}/ns/{kind}"])
    os.close(release)
    os.waitpid(child, 0)


def _hold_a_network(folder: str, ports: list[str], tell: int, wait: int, release: int) -> None:
    try:
        os.close(release)
        _enter_a_user_namespace(_NEW_NETWORK)
        _set_up_the_network(folder, ports)
        os.write(tell, b"ok")
        os.read(wait, 1)
    except OSError as error:
        os.write(tell, str(error).encode())
    finally:
        os._exit(0)


def _keep_to_itself() -> None:
    """From Linux 6.12, nothing outside can then be signalled or reached by an abstract socket."""
    rules = (ctypes.c_uint64 * 3)(0, 0, _ABSTRACT_SOCKETS_AND_SIGNALS)
    ruleset = _libc.syscall(_MAKE_LANDLOCK, rules, ctypes.c_size_t(24), 0)
    if ruleset >= 0:
        _call("syscall", "Landlock", _ENTER_LANDLOCK, ruleset, 0)


def _take_steps(words: list[str]) -> list[str]:
    """Returns the words of the program."""
    cwd, *words = words
    _leave_the_machines_mounts()
    while words[0] != "--":
        kind, target, count, *words = words
        sources, words = words[: int(count)], words[int(count) :]
        if kind == "network":
            _call("unshare", "a network namespace", _NEW_NETWORK)
            _set_up_the_network(target, sources)
        elif kind == "network-beside":
            _make_a_network_beside(target, sources)
        elif kind == "move":
            _mount(sources[0], target, _MOVE)
        elif kind == "unmount":
            _libc.umount2(os.fsencode(target), _DETACH)
        elif kind == "keep-to-itself":
            _keep_to_itself()
        else:
            _take_mount_step(kind, target, sources)
    os.chdir(cwd)
    return words[1:]


def _main() -> int:
    with open("/proc/self/environ", "rb") as file:  # Python adds a locale to `os.environ`
        pairs = [item.partition(b"=") for item in file.read().split(b"\0") if item]
    try:
        argv = _take_steps(sys.argv[1:])
    except OSError as error:
        print(f"could not set up its mounts: {error}", file=sys.stderr)
        return CANNOT_RUN
    for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored_by_python, _signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, {name: value for name, _, value in pairs})
    except OSError as error:
        print(f"could not start: {error.strerror}: {argv[0]!r}", file=sys.stderr)
        return NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN


if __name__ == "__main__":
    sys.exit(_main())
