"""Telling when the sandbox is why a command failed, and which flag would open it.

The sandbox sees refused hosts, but not refused files. So a path counts if the output names it in a
line that reports such an error, and it really is there outside and shut inside.
"""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from driver.sandbox.layout import Way
from driver.sandbox.sandbox import Sandbox
from engines.grant import lies_in

_MOST_NAMED = 5
_MOST_LINES = 200
_MOST_LINE_CHARS = 1000
_PATH = re.compile(r"""(?<![\w.:/-])(?:\.\./|/)[^\s'"`:;,()<>\0]+""")
_NOT_THERE = r"No such file|ENOENT|not found|not exist|[Cc]an(not|'t) (find|open)|Permission denied"
_READ_ONLY = r"Read-only file system|EROFS|read-only file system"
_NO_NETWORK = r"(?i)proxy|tunnel|\b403\b|Forbidden|No matching distribution"
_OFFLINE = r"(?i)network (connectivity is|was) disabled|unreachable|name resolution|resolve host"
_NOT_LISTENING = r"(?i)(connection refused|ECONNREFUSED|failed to connect)"
_LOCAL_PORT = re.compile(r"(?:localhost|127\.0\.0\.1)\W{1,4}(?:port[ =])?(\d{2,5})\b")


def what_was_shut_out(sandbox: Sandbox, output: str) -> list[str]:
    """Each as a few words and a flag. It blocks."""
    found = [*_hosts(sandbox, output), *_paths(sandbox, output)]
    return list(dict.fromkeys(found))[:_MOST_NAMED]


def words_for_a_host(host: str) -> str:
    """With the flag that allows it."""
    return f"refused the host {host} (--hosts {host})"


def _hosts(sandbox: Sandbox, output: str) -> Iterator[str]:
    refused = sandbox.proxy.refused if sandbox.proxy else []
    # A tool's call home is refused too, and is no reason for a test to fail.
    named = [host for host in refused if host.partition(":")[0] in output]
    is_about_it = re.search(_NO_NETWORK, output)
    yield from map(words_for_a_host, named or (refused if is_about_it else []))
    if not sandbox.has_the_machines_network and not refused and re.search(_OFFLINE, output):
        yield "has no direct network (--hosts HOST for a proxy, or --access run alone)"
    if sandbox.proxy and re.search(_NOT_LISTENING, output):
        ports = list(dict.fromkeys(_LOCAL_PORT.findall(output)))[:_MOST_LINES]
        for port in filter(_is_served_here, ports):
            yield f"has a loopback of its own, without your port {port} (--hosts localhost:{port})"


def _paths(sandbox: Sandbox, output: str) -> Iterator[str]:
    layout, grant = sandbox.layout, sandbox.grant
    hidden = [each.path for each in grant.hidden]
    for path in _paths_in(_NOT_THERE, output, sandbox.cwd):
        is_absent = layout is not None and layout.way_of(path) is Way.EMPTY
        if (is_absent or lies_in(path, hidden)) and os.path.exists(path):
            yield f"does not show {path} (--show {shlex.quote(str(path))})"
    for path in _paths_in(_READ_ONLY, output, sandbox.cwd):
        folder = next(filter(os.path.isdir, (path, *path.parents)))
        is_protected = lies_in(sandbox.on_disk(path), grant.protected)
        if os.access(folder, os.W_OK) and not is_protected and folder != Path("/"):
            yield f"keeps {folder} read-only (--add-dirs {shlex.quote(str(folder))})"


def _paths_in(error: str, output: str, cwd: Path) -> Iterator[Path]:
    for line in _lines_with(error, output):
        yield from (Path(os.path.normpath(cwd / named)) for named in _PATH.findall(line))


def _lines_with(pattern: str, output: str) -> list[str]:
    lines = [line[:_MOST_LINE_CHARS] for line in output.splitlines()]
    return list(filter(re.compile(pattern).search, lines))[:_MOST_LINES]


def _is_served_here(port: str) -> bool:
    """By the system's table, so that no connection is made."""
    listening = re.compile(rf":{int(port):04X} 0+:0000 0A ")
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6")]
    return any(listening.search(file.read_text()) for file in tables if file.exists())
