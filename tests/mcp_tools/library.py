"""A library's MCP server, written with the mcp package. Run as a program, it serves the given port."""

import asyncio
import os
import socket
import sys
from typing import Annotated, Any

import uvicorn
from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field


def library():
    server = MCPServer("library", log_level="CRITICAL")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def find(title: str) -> str:
        """Say where a book is."""
        return f"{title} is on shelf 4."

    @server.tool(annotations=ToolAnnotations(idempotent_hint=True))
    def echo(value: Any = "nothing") -> dict[str, Any]:
        return {"value": value}

    @server.tool()
    def lend(title: str) -> str:
        if title == "Atlas":
            raise ToolError("Atlas is for reference only")
        return f"{title} is yours."

    @server.tool()
    def power(exponent: int, minus: int = 0) -> int:
        return 2**exponent - minus

    @server.tool()
    def pages(length: int) -> str:
        return "é" * length

    @server.tool()
    def cover() -> Image:
        return Image(data=b"cover", format="png")

    @server.tool()
    def hours(branch: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Branch"})]) -> str:
        return f"{branch} opens at nine."

    @server.tool()
    async def stall() -> str:
        print("stalling", flush=True)
        await asyncio.Event().wait()

    return server


if __name__ == "__main__":
    server = library()
    server.tool(name="exit")(lambda: os._exit(1))
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    print("port", listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical")).run([listener])
