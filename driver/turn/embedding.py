"""What a request can hold only in Python: functions to offer as tools."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from driver.process.blocking import finish_despite_cancellation
from driver.programs.environment import bypass_proxy, inherited
from engines.request import TOOLS_SERVER, ConfigError, TurnRequest

if TYPE_CHECKING:
    from driver.turn.tools import ToolServer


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
        allowed = list(request.allowed_tools)
        if any(name.startswith("mcp__") for name in allowed):
            allowed.append(f"mcp__{TOOLS_SERVER}")
        update = {
            "tools": [],
            "mcp_servers": {**request.mcp_servers, TOOLS_SERVER: entry},
            "allowed_tools": allowed,
            "env": request.env | bypass_proxy(inherited() | request.env, "127.0.0.1"),
        }
        yield request.model_copy(update=update)
