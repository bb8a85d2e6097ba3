"""MCP servers on loopback: the mcp package's own, in a wrapper that records requests and can misbehave."""

import asyncio
import json
import socket
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from tests.support.programs import require_program


@dataclass
class Seen:
    verb: str
    path: str
    query: str
    headers: dict
    body: bytes

    @property
    def message(self):
        return json.loads(self.body) if self.body.startswith(b"{") else {}

    @property
    def method(self):
        return self.message.get("method")


class Served:
    """Serves an `MCPServer` or a low-level `Server` from a thread.

    `intercept(seen)` may return an ASGI response, which is sent in place of the server's.
    """

    def __init__(self, server, intercept=None, port=0, sse=False, **options):
        self.intercept = intercept
        self.requests = []
        self._app = server.sse_app() if sse else server.streamable_http_app(**options)
        listener = socket.create_server(("127.0.0.1", port))
        self.port = listener.getsockname()[1]
        self.origin = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.origin}/{'sse' if sse else 'mcp'}"
        config = uvicorn.Config(
            self._handle, interface="asgi3", ws="none", log_config=None, timeout_graceful_shutdown=0.1
        )
        self._uvicorn = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._uvicorn.run, args=([listener],))
        self._thread.start()

    def stop(self):
        self._uvicorn.should_exit = True
        self._thread.join()

    def seen(self, method):
        return [each for each in self.requests if each.method == method]

    async def _handle(self, scope, receive, send):
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        seen = Seen(
            request.method, scope["path"], request.url.query, dict(request.headers), await request.body()
        )
        self.requests.append(seen)
        unread = [{"type": "http.request", "body": seen.body}]

        async def receive_again():
            return unread.pop() if unread else await receive()

        answer = self.intercept and self.intercept(seen)
        return await (answer or self._app)(scope, receive_again, send)


def on(method, response):
    """An `intercept` that answers one MCP method."""
    return lambda seen: response if seen.method == method else None


# An `intercept` that rejects the stateless revision's probe, so that the client opens a session.
WITH_SESSIONS = on("server/discover", Response("", 400))


def listing(tools, **rest):
    """An `intercept` that gives a list that the mcp package's server would refuse to send."""
    result = {"tools": tools, "resultType": "complete", "ttlMs": 0, "cacheScope": "private", **rest}
    return lambda seen: (
        seen.method == "tools/list"
        and JSONResponse({"jsonrpc": "2.0", "id": seen.message["id"], "result": result})
    )


async def silence(scope, receive, send):
    while (await receive())["type"] != "http.disconnect":
        pass


def tool(name, **hints):
    return types.Tool(name=name, input_schema={"type": "object"}, annotations=types.ToolAnnotations(**hints))


def paged(*pages):
    """A server whose list of tools has these pages."""

    async def list_tools(context, params):
        number = int(params.cursor) if params and params.cursor else 0
        following = str(number + 1) if number + 1 < len(pages) else None
        return types.ListToolsResult(tools=[tool(name) for name in pages[number]], next_cursor=following)

    return Server("paged", on_list_tools=list_tools)


def everything(transport):
    """The command that starts the protocol's reference server, on loopback if it listens."""
    how_to_get = "Run `npm install --global @modelcontextprotocol/server-everything@2026.8.31`."
    program = require_program("mcp-server-everything", how_to_get)
    preload = Path(__file__).with_name("loopback.cjs")
    return [
        str(require_program("node", "Install Node.js.")),
        "--require",
        str(preload),
        str(program),
        transport,
    ]


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.01)
