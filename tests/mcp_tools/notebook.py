"""An MCP server that remembers which page each session has open. Run as a program, it serves stdio."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

READ_ONLY = ToolAnnotations(read_only_hint=True)


def notebook(ledger=None):
    server, pages = MCPServer("notebook", log_level="CRITICAL"), {}

    def effect(tool, **arguments):
        if ledger:
            with Path(ledger).open("a") as file:
                file.write(json.dumps({"tool": tool, **arguments}) + "\n")

    def session_of(context):
        request = context.request_context.request
        return request and (request.headers.get("mcp-session-id") or request.query_params.get("session_id"))

    @server.tool(name="open")
    def open_page(page: str, context: Context) -> str:
        """Open a page."""
        effect("open", page=page)
        pages[session_of(context)] = page
        return f"opened {page}"

    @server.tool(annotations=READ_ONLY)
    def read(context: Context) -> str:
        """Read the open page."""
        if session_of(context) not in pages:
            raise ToolError("No page is open")
        return f"text of {pages[session_of(context)]}"

    @server.tool()
    def erase(page: str) -> dict[str, int]:
        effect("erase", page=page)
        return {"lines": 3}

    @server.tool(annotations=READ_ONLY)
    def sketch() -> list:
        return ["The sketch:", Image(data=b"sketch", format="png")]

    @server.tool(annotations=READ_ONLY)
    def tenant(context: Context) -> str:
        return str(context.request_context.meta.get("tenant"))

    @server.tool(annotations=READ_ONLY)
    def about() -> str:
        return json.dumps({"pid": os.getpid(), "cwd": str(Path.cwd()), "env": dict(os.environ)})

    @server.tool()
    def start_helper() -> str:
        """Start a process that leaves the server's process group, as a browser does."""
        command = [sys.executable, "-c", "import signal; signal.pause()"]
        return str(subprocess.Popen(command, start_new_session=True).pid)

    @server.tool()
    async def stall() -> str:
        effect("stall")
        await asyncio.Event().wait()

    server.tool(name="exit")(lambda: os._exit(1))
    return server


if __name__ == "__main__":
    notebook(*sys.argv[1:]).run()
