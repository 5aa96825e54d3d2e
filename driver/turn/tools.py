"""Serving the caller's Python functions to one turn, as an MCP server on loopback.

The server has a thread of its own, so that it cannot hold up a watchdog or take over the program's
signals. The functions run where the caller expects: an async one on the caller's event loop.
It needs the extra `tools`, so it is imported only for a turn that has some.
"""

import asyncio
import functools
import hmac
import inspect
import secrets
import socket
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import Any

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from driver.process.blocking import finish_despite_cancellation, in_a_daemon_thread
from driver.process.forks import closed_in_forks
from engines.request import TOOLS_SERVER, ConfigError, McpServer, name_of_tool

_CLEAN_UP_S = 5.0


def _serve(server: uvicorn.Server, listener: socket.socket, ready: Future[None]) -> None:
    """The thread's whole life. What keeps it from serving is told to `ready`, before the spawn."""
    try:
        server.config.load()
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            ready.set_result(None)
            runner.run(server.serve([listener]))
    except Exception as error:
        if ready.done():
            raise
        ready.set_exception(error)


class ToolServer:
    """Making one reads the functions' signatures, and starts nothing. Raises ConfigError."""

    def __init__(self, functions: Sequence[Callable[..., Any]]) -> None:
        self._mcp = MCPServer(TOOLS_SERVER, log_level=None)
        self._token = secrets.token_urlsafe(32)
        self._callers_loop: asyncio.AbstractEventLoop | None = None
        self._calls: set[asyncio.Task[Any]] = set()
        for function in functions:
            name = name_of_tool(function)
            about = inspect.getdoc(getattr(function, "func", function))
            try:
                self._mcp.add_tool(
                    self._bridge(function), name, None, about, structured_output=False
                )
            except Exception as error:  # pydantic has many kinds for a type with no schema
                why = str(error).partition("\n")[0]
                raise ConfigError(
                    f"tools: {name} has a parameter that JSON cannot give: {why}"
                ) from None

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[McpServer]:
        """Gives the entry for the request. Leaving it cancels the calls that still run."""
        self._callers_loop = asyncio.get_running_loop()
        with closed_in_forks(lambda: socket.create_server(("127.0.0.1", 0))) as listener:
            config = uvicorn.Config(
                self._guarded_app(),
                interface="asgi3",
                ws="none",
                log_config=None,
                access_log=False,
                timeout_graceful_shutdown=1,
            )
            server = uvicorn.Server(config)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            ready: Future[None] = Future()
            ready.set_running_or_notify_cancel()
            thread = threading.Thread(target=_serve, args=(server, listener, ready), daemon=True)
            thread.start()
            try:
                await asyncio.wrap_future(ready)
                yield McpServer(url=url, headers={"Authorization": f"Bearer {self._token}"})
            finally:
                server.should_exit, self._callers_loop = True, None
                for call in self._calls:
                    call.cancel()
                await finish_despite_cancellation(thread.join, _CLEAN_UP_S)
                if self._calls:
                    await asyncio.wait(self._calls, timeout=_CLEAN_UP_S)

    def _guarded_app(self) -> Callable[[Scope, Receive, Send], Any]:
        """Any program on this machine can connect, so only the turn's own token is let in."""
        app = self._mcp.streamable_http_app(stateless_http=True, json_response=True)
        expected = f"Bearer {self._token}".encode()

        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            given = dict(scope.get("headers", ())).get(b"authorization", b"")
            if scope["type"] == "lifespan":
                await app(scope, receive, send)
            elif not hmac.compare_digest(given, expected):
                await Response(status_code=403)(scope, receive, send)
            elif scope["method"] != "POST":  # a stream of notifications, of which there are none
                await Response(status_code=405)(scope, receive, send)
            else:
                await app(scope, receive, send)

        return guarded

    def _bridge(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function with the same parameters, for the server's own loop."""

        async def bridged(**arguments: Any) -> Any:
            loop = self._callers_loop
            if loop is None:
                raise ToolError("the turn has ended")
            running = asyncio.run_coroutine_threadsafe(self._call(function, arguments), loop)
            await asyncio.wait([asyncio.wrap_future(running)])
            if running.cancelled():
                raise ToolError("the call was cancelled")
            value, error = running.result()
            if error:
                raise ToolError(f"{type(error).__name__}: {error}")
            return value

        signature = inspect.signature(function, eval_str=True)
        bridged.__name__ = name_of_tool(function)
        bridged.__signature__ = signature.replace(return_annotation=Any)  # type: ignore[attr-defined]
        return bridged

    async def _call(
        self, function: Callable[..., Any], arguments: dict[str, Any]
    ) -> tuple[Any, BaseException | None]:
        """Runs on the caller's loop, which not even a tool's `sys.exit` may end."""
        task = asyncio.current_task()
        assert task
        self._calls.add(task)
        try:
            if inspect.iscoroutinefunction(function):
                return await function(**arguments), None
            value = await in_a_daemon_thread(functools.partial(function, **arguments))
            return await value if inspect.isawaitable(value) else value, None
        except (Exception, SystemExit) as error:
            return None, error
        finally:
            self._calls.discard(task)
