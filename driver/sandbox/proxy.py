"""The only way out of a sandbox that has a network of its own.

The sandbox's launcher listens on that network's loopback, and sends the sockets here. The driver
serves them, and connects outwards from the machine's network. One socket is an HTTP proxy, and each
of the others leads to the same port on the machine's loopback.

A CLI that is inside that network has a password, with which it can reach any host.
"""

import asyncio
import base64
import hmac
import ipaddress
import os
import socket
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager, closing, suppress
from itertools import count
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

from engines.hosts import LOOPBACK, parse_host

_FIRST_PORT = 31280
_MOST_REFUSED = 100
_CONNECT_S = 60.0
_CHUNK_BYTES = 256 * 1024
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
_JAVA_VARIABLES = ("MAVEN_OPTS", "GRADLE_OPTS")
_ONE_HOP_HEADERS = ("proxy-authorization", "proxy-connection", "connection")

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class _Refused(Exception):
    """The host is not one of those that are listed."""


class Proxy:
    """For one turn or one check. Making one opens nothing."""

    def __init__(self, hosts: list[str], env: Mapping[str, str], folder: Path) -> None:
        """`env` names the user's own proxy, if they have one. The launcher is given `folder`."""
        self.folder = folder
        self.refused: list[str] = []
        self._hosts, self._env = list(map(parse_host, hosts)), dict(env)
        self._passed_on = {h.port: h.name for h in self._hosts if h.name in LOOPBACK and h.port}
        self._port = next(port for port in count(_FIRST_PORT) if port not in self._passed_on)
        self._password = os.urandom(16).hex()
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def ports(self) -> list[str]:
        """Those on which the launcher is to listen."""
        return list(map(str, (self._port, *self._passed_on)))

    def variables(self) -> dict[str, str]:
        """What sends commands here."""
        return {"NODE_USE_ENV_PROXY": "1"} | self._usual("", ",".join(LOOPBACK))

    def variables_for_java(self, env: Mapping[str, str]) -> dict[str, str]:
        """It reads none of the usual ones. These add to the user's, which may hold a password."""
        java = "-Daether.connector.http.useSystemProperties=true"
        for scheme in ("http", "https"):
            java += f" -D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={self._port}"
        return {name: f"{env.get(name, '')} {java}".strip() for name in _JAVA_VARIABLES}

    def variables_for_the_cli(self) -> dict[str, str]:
        """With the password. Its requests to the loopback come here too, and go outside."""
        return self._usual(f"cli:{self._password}@", "")

    def way_in(self, nsenter: str) -> list[str]:
        """The words that put a command in a network that was made beside its CLI."""
        namespaces = (f"--user={self.folder}/user", f"--net={self.folder}/net")
        return [nsenter, *namespaces, "--preserve-credentials"]

    def _usual(self, user: str, direct: str) -> dict[str, str]:
        given = dict.fromkeys(_PROXY_VARIABLES, f"http://{user}127.0.0.1:{self._port}")
        given["no_proxy"] = direct
        return given | {name.upper(): value for name, value in given.items()}

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Start the launcher inside this."""
        loop = asyncio.get_running_loop()
        self.folder.mkdir(0o700)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as inbox:
            folder = os.open(self.folder, os.O_RDONLY)
            try:
                inbox.bind(f"/proc/self/fd/{folder}/driver")  # an address must be short
            finally:
                os.close(folder)
            loop.add_reader(inbox, self._take_a_listener, inbox)
            try:
                yield
            finally:
                loop.remove_reader(inbox)
                for task in self._tasks:
                    task.cancel()
                if self._tasks:
                    await asyncio.wait(self._tasks)

    def _take_a_listener(self, inbox: socket.socket) -> None:
        for number in socket.recv_fds(inbox, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]:
            listener = socket.socket(fileno=number)
            self._start(self._accept(listener), listener)

    def _start(self, work: Coroutine[None, None, None], its_socket: socket.socket) -> None:
        its_socket.setblocking(False)
        its_socket.set_inheritable(False)
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _accept(self, listener: socket.socket) -> None:
        with listener:
            while True:
                try:
                    client, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError:  # such as with no descriptor free, which may pass
                    await asyncio.sleep(0.1)
                    continue
                self._start(self._serve(client, listener.getsockname()[1]), client)

    async def _serve(self, client: socket.socket, port: int) -> None:
        with suppress(OSError, ValueError, EOFError, asyncio.LimitOverrunError):
            inside = await asyncio.open_connection(sock=client)
            with closing(inside[1]):
                if port in self._passed_on:
                    outside = await asyncio.open_connection(self._passed_on[port], port)
                else:
                    outside = await self._answer(*inside)
                with closing(outside[1]):
                    await asyncio.gather(_copy(inside[0], outside[1]), _copy(outside[0], inside[1]))

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Streams:
        """Reads a request's head, and connects to where it is meant for."""
        head = await reader.readuntil(b"\r\n\r\n")
        first, *headers = head.decode("latin-1").split("\r\n")[:-2]
        method, target, version = first.split(" ")
        is_a_tunnel = method == "CONNECT"
        url = urlsplit(f"https://{target}" if is_a_tunnel else target)
        name, port = (url.hostname or "").rstrip("."), url.port or (443 if is_a_tunnel else 80)
        onward = self._users_proxy_for(url)
        try:
            async with asyncio.timeout(_CONNECT_S):
                outside = await self._connect(name, port, onward, self._has_the_password(headers))
        except _Refused:
            self._note(name if port in (80, 443) else f"{name}:{port}")
            writer.write(_reply(f"403 turn-driver: {name!a} is not in `hosts`"))
            raise ValueError(name) from None
        except OSError:
            writer.write(_reply("502 turn-driver: the host could not be reached"))
            raise
        if is_a_tunnel and not onward:
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            return outside
        # The target is written anew, so that the next proxy cannot read another host in it.
        address = f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
        path = url._replace(scheme="", netloc="").geturl() or "/"
        target = address if is_a_tunnel else f"http://{address}{path}" if onward else path
        kept = [line for line in headers if line.partition(":")[0].lower() not in _ONE_HOP_HEADERS]
        lines = [f"{method} {target} {version}", *kept, *_sign_in_to(onward)]
        if not is_a_tunnel:  # or the next request, which may be for another host, would follow it
            lines.append("Connection: close")
        outside[1].write("\r\n".join([*lines, "", ""]).encode("latin-1"))
        return outside

    async def _connect(
        self, name: str, port: int, onward: SplitResult | None, any_host: bool
    ) -> Streams:
        allowing = [host.name for host in self._hosts if host.allows(name, port)]
        if not allowing and not any_host:
            raise _Refused
        if onward:
            is_tls = onward.scheme == "https"
            onward_port = onward.port or (443 if is_tls else 80)
            return await asyncio.open_connection(onward.hostname, onward_port, ssl=is_tls)
        if any_host or name in allowing:
            return await asyncio.open_connection(name, port)
        # A pattern does not lead to this machine, or to a cloud's metadata address.
        found = await asyncio.get_running_loop().getaddrinfo(name, port, type=socket.SOCK_STREAM)
        addresses = [str(each[4][0]) for each in found]
        if any(map(_is_local, addresses)):
            raise _Refused
        for address in addresses[:-1]:
            with suppress(OSError):
                return await asyncio.open_connection(address, port)
        return await asyncio.open_connection(addresses[-1], port)

    def _has_the_password(self, headers: list[str]) -> bool:
        wanted = base64.b64encode(f"cli:{self._password}".encode())
        given = [line for line in headers if line.lower().startswith("proxy-authorization:")]
        return any(hmac.compare_digest(line.split()[-1].encode(), wanted) for line in given)

    def _users_proxy_for(self, url: SplitResult) -> SplitResult | None:
        def variable(name: str) -> str:
            return self._env.get(name) or self._env.get(name.upper(), "")

        chosen = variable(f"{url.scheme}_proxy") or variable("all_proxy")
        name = url.hostname or ""
        direct = [entry.strip().lstrip("*.") for entry in variable("no_proxy").split(",")]
        is_direct = any(f".{name}".endswith(f".{entry}") for entry in direct if entry)
        if not chosen or is_direct or name in LOOPBACK or variable("no_proxy") == "*":
            return None
        return urlsplit(chosen if "://" in chosen else f"http://{chosen}")

    def _note(self, host: str) -> None:
        with suppress(ValueError):  # what is no host's name is kept out of the record
            parse_host(host[:300])
            if host not in self.refused and len(self.refused) < _MOST_REFUSED:
                self.refused.append(host[:300])


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while chunk := await reader.read(_CHUNK_BYTES):
        writer.write(chunk)
        await writer.drain()
    if writer.can_write_eof():
        writer.write_eof()
    else:
        writer.close()


def _reply(status: str) -> bytes:
    return f"HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{status}\n".encode()


def _sign_in_to(proxy: SplitResult | None) -> list[str]:
    if proxy is None or proxy.username is None:
        return []
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return [f"Proxy-Authorization: Basic {base64.b64encode(pair.encode()).decode()}"]


def _is_local(text: str) -> bool:
    address = ipaddress.ip_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_link_local or address.is_unspecified
