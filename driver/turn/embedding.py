"""The MCP servers that the driver adds to a request: for its functions, and for questions."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from driver.process.blocking import finish_despite_cancellation
from driver.programs.environment import bypass_proxy, inherited
from engines.request import (
    ASK_TOOL,
    PERSON_SERVER,
    TOOLS_SERVER,
    ConfigError,
    McpServer,
    TurnRequest,
)

if TYPE_CHECKING:
    from driver.turn.tools import ToolServer


_HOW_TO_ASK = (
    f"Nobody reads your messages while you work. To ask the person something, call {ASK_TOOL}."
)


def tool_server_for(request: TurnRequest) -> "ToolServer":
    """Raises ConfigError. It imports a large package, so it blocks."""
    try:
        from driver.turn.tools import ToolServer
    except ImportError as error:
        raise ConfigError(f'`tools` needs the extra: pip install ".[tools]" ({error})') from None
    return ToolServer(request.tools)


@asynccontextmanager
async def with_its_tools_served(request: TurnRequest) -> AsyncIterator[TurnRequest]:
    """The same request, with an MCP server in place of its functions. Raises ConfigError."""
    if not request.tools:
        yield request
        return
    server = await finish_despite_cancellation(tool_server_for, request)
    async with server.serving() as entry:
        env = request.env | bypass_proxy(inherited() | request.env, "127.0.0.1")
        served = _with_a_server(request, TOOLS_SERVER, entry)
        yield served.model_copy(update={"tools": [], "env": env})


def with_the_tool_to_ask(request: TurnRequest) -> TurnRequest:
    """The same request, with the server that `questions` needs. It reads a file."""
    if not request.questions:
        return request
    source = Path(__file__).with_name("calls").joinpath("ask_server.py").read_text("utf-8")
    # Not by the path of a virtual environment, which may lie where the agent can write.
    server = McpServer(command=os.path.realpath(sys.executable), args=["-I", "-S", "-c", source])
    told = "\n\n".join(filter(None, [request.system_prompt, _HOW_TO_ASK]))
    return _with_a_server(request, PERSON_SERVER, server).model_copy(update={"system_prompt": told})


def _with_a_server(request: TurnRequest, name: str, server: McpServer) -> TurnRequest:
    allowed = list(request.allowed_tools)
    if any(tool.startswith("mcp__") for tool in allowed):
        allowed.append(f"mcp__{name}")
    update = {"mcp_servers": {**request.mcp_servers, name: server}, "allowed_tools": allowed}
    return request.model_copy(update=update)
