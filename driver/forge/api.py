"""Requests to one GitHub host, made by `gh api` with the user's own sign-in.

`gh pr` is not used, since what it sends differs between versions. `gh` exits with 1 for every
failure and never tries again, so the status and the headers are read from its output.

GitHub asks that requests come one at a time, that writes be a second apart, and that none be made
while a rate limit holds. So share one `Api` among all the repositories of a host.
"""

import asyncio
import logging
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from driver.forge.programs import ForgeError, in_one_line, run_program
from driver.process.capture import Captured
from driver.programs import trusted
from driver.views import text
from engines.fields import Json

T = TypeVar("T")

CALL_S = 60.0
BETWEEN_WRITES_S = 1.0
LONGEST_WAIT_S = 300.0
MOST_PAGES = 50
_TRIES = 3
_UNSTATED_LIMIT_S = 60.0
_AFTER_A_FAULT_S = 1.0
_QUIET = {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1", "NO_COLOR": "1"}
_WOULD_CHANGE_THE_OUTPUT = ("GH_FORCE_TTY", "CLICOLOR_FORCE", "GH_DEBUG", "DEBUG")
# A newer gh prints a coloured log only with this flag, and an older one rejects the flag.
_ALLOW_ESCAPES = "--allow-escape-sequences"
_HEAD = re.compile(rb"(?s)HTTP/\S+ (\d+).*?\n\r?\n")

log = logging.getLogger("driver")


class Reply(Struct):
    """What the host answered."""

    status: int
    headers: dict[str, str]  # with their names in lower case
    body: bytes  # only its end, if it is very long


class _Problem(Struct):
    message: str = ""
    field: str = ""
    code: str = ""


class _Refusal(Struct):
    message: str = ""
    errors: list[_Problem | str] = []


class Api:
    """One host's API. Making one starts nothing. Its methods raise ForgeError."""

    def __init__(self, host: str) -> None:
        self.host = host
        self._is_signed_in = False
        self._next_write = 0.0  # on the monotonic clock, as the next is
        self._limit_ends = 0.0

    async def get(self, path: str, shape: type[T]) -> T:
        """The JSON at this path."""
        return self._decode(await self.request("GET", path), shape)

    async def pages(self, path: str, shape: type[T]) -> list[T]:
        """Each page of a list."""
        pages = []
        path += "&per_page=100" if "?" in path else "?per_page=100"
        for _ in range(MOST_PAGES):
            reply = await self.request("GET", path)
            pages.append(self._decode(reply, shape))
            following = re.search(r'<([^>]+)>;\s*rel="next"', reply.headers.get("link", ""))
            if following is None:
                return pages
            path = following[1]
        raise ForgeError(f"a list from {self.host} has more than {MOST_PAGES} pages")

    async def write(self, method: str, path: str, fields: Json, shape: type[T]) -> T:
        """Changes something, at least a second after the last change."""
        await asyncio.sleep(self._next_write - time.monotonic())
        try:
            return self._decode(await self.request(method, path, fields), shape)
        finally:
            self._next_write = time.monotonic() + BETWEEN_WRITES_S

    async def query(self, query: str, variables: Json, shape: type[T]) -> T:
        """The answer to a GraphQL query."""
        fields = {"query": query, "variables": variables}
        return self._decode(await self.request("POST", "graphql", fields), shape)

    async def request(self, method: str, path: str, fields: Json | None = None) -> Reply:
        """It waits out a rate limit, and after a server's fault repeats what is safe to repeat."""
        await self._require_a_sign_in()
        creates = method == "POST" and path != "graphql"
        for tried in range(1, _TRIES + 1):
            await self._wait_for_the_limit()
            reply, is_ok = await self._send(method, path, fields)
            if is_ok:
                return reply
            limit_s = _limit_in(reply, tried)
            if limit_s is not None:
                self._limit_ends = time.monotonic() + limit_s
            elif reply.status < 500 or creates:
                break
            elif tried < _TRIES:
                await asyncio.sleep(_AFTER_A_FAULT_S * tried)
        raise self._refusal(reply)

    async def _require_a_sign_in(self) -> None:
        """Without one, gh may send the request all the same, and a public repository answers."""
        asked = ("auth", "token", "--hostname", self.host)
        if not self._is_signed_in and (await self._gh(*asked)).code != 0:
            raise ForgeError(f"gh is not signed in to {self.host}; {self._how_to_sign_in}", 401)
        self._is_signed_in = True

    async def _wait_for_the_limit(self) -> None:
        wait_s = self._limit_ends - time.monotonic()
        if wait_s > LONGEST_WAIT_S:
            until = text.clock(time.time() + wait_s)
            raise ForgeError(f"the rate limit of {self.host} holds until {until}; try then", 429)
        if wait_s > 0:
            log.warning("waiting %s for the rate limit of %s", text.duration(wait_s), self.host)
            await asyncio.sleep(wait_s)

    async def _send(self, method: str, path: str, fields: Json | None) -> tuple[Reply, bool]:
        """Also says whether it succeeded, which the status of a GraphQL reply does not."""
        words, stdin = ["api", "--include", "--method", method, path], b""
        if fields is not None:
            words, stdin = [*words, "--input", "-"], msgspec.json.encode(fields)
        ended = await self._gh(*words, stdin=stdin)
        if ended.code != 0 and method == "GET" and _ALLOW_ESCAPES in ended.output:
            ended = await self._gh(*words, _ALLOW_ESCAPES)
        head = _HEAD.match(ended.stdout)
        if head is None:
            raise ForgeError(f"gh could not reach {self.host}: {in_one_line(ended.output)}")
        pairs = re.findall(r"(?m)^([\w-]+): (.*?)\r?$", head[0].decode(errors="replace"))
        headers = {name.lower(): value for name, value in pairs}
        body = ended.end if ended.bytes_dropped else ended.stdout[head.end() :]
        return Reply(int(head[1]), headers, body), ended.code == 0

    async def _gh(self, *words: str, stdin: bytes = b"") -> Captured:
        gh = trusted.find_program("gh")
        if gh is None:
            raise ForgeError(
                f"gh was not found on PATH{trusted.passed_over('gh')}. Install the GitHub CLI, "
                "or only push, with `publish --no-pr`"
            )
        env = {key: os.environ[key] for key in os.environ if key not in _WOULD_CHANGE_THE_OUTPUT}
        env |= _QUIET | {"GH_HOST": self.host}
        return await run_program("gh", [gh, *words], env, Path("/"), CALL_S, stdin)

    def _decode(self, reply: Reply, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(reply.body, type=shape)
        except ValueError as error:
            raise ForgeError(f"the reply of {self.host} cannot be read: {error}") from None

    def _refusal(self, reply: Reply) -> ForgeError:
        cures = {
            401: self._how_to_sign_in,
            403: "the token may lack a permission",
            404: "it does not exist, or the token cannot see it",
        }
        cure = cures.get(reply.status)
        if reply.status >= 500 or _limit_in(reply, 1) is not None:
            cure = "try again later"
        parts = [f"{self.host} answered {reply.status}", _reasons_in(reply)]
        message = ": ".join(filter(None, parts))
        return ForgeError(f"{message}; {cure}" if cure else message, reply.status)

    @property
    def _how_to_sign_in(self) -> str:
        is_in_the_cloud = self.host == "github.com" or self.host.endswith(".ghe.com")
        variable = "GH_TOKEN" if is_in_the_cloud else "GH_ENTERPRISE_TOKEN"
        return f"run `gh auth login --hostname {self.host}`, or set {variable}"


def _limit_in(reply: Reply, tried: int) -> float | None:
    """For how many seconds no request may be made. None if the refusal is no rate limit."""
    headers = reply.headers
    if headers.get("retry-after", "").isdecimal():
        return float(headers["retry-after"])
    resets_at = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and resets_at.isdecimal():
        return max(1.0, int(resets_at) - time.time())
    if reply.status == 429 or re.search("rate limit|too quickly", _reasons_in(reply)):
        return _UNSTATED_LIMIT_S * 2.0 ** (tried - 1)
    return None


def _reasons_in(reply: Reply) -> str:
    """Empty for a page of HTML, such as a gateway gives."""
    refusal = _Refusal()
    with suppress(ValueError):
        refusal = msgspec.json.decode(reply.body, type=_Refusal)
    reasons = [refusal.message]
    for problem in refusal.errors:
        if isinstance(problem, str):
            reasons.append(problem)
        else:
            reasons.append(problem.message or f"{problem.field} is {problem.code}")
    return in_one_line(": ".join(filter(None, reasons))).rstrip(".")
