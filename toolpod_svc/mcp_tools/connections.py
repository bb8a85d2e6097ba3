"""Connects to one server by its transport, and gives each turn its session."""

import asyncio
import contextlib
import sys
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import httpx2
import msgspec
from mcp import Client, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from agentengine._internal.config.settings import MIB
from toolpod_svc.mcp_tools.endpoint import Endpoint
from toolpod_svc.mcp_tools.http_client import CountingClient
from toolpod_svc.mcp_tools.operation import McpOperation, current_operation
from toolpod_svc.mcp_tools.sessions import Session, SessionPool
from toolpod_svc.mcp_tools.tokens import TokenCache
from toolpod_svc.outcomes import CallFailed

_MAX_HANDSHAKE_BYTES = MIB
# All answers share one stream on SSE, so there only each message has a limit.
_MAX_SSE_MESSAGE_BYTES = 128 * MIB


class _JsonRpcMessage(msgspec.Struct):
    method: str = ""
    id: int | str | None = None


def _current_operation() -> McpOperation:
    operation = current_operation.get()
    assert operation, "a connection is opened and used only within an operation"
    return operation


class _HttpClient(CountingClient):
    """Adds the credentials to each request, and records on its `McpOperation` how far the request got."""

    def __init__(self, endpoint: Endpoint, tokens: TokenCache) -> None:
        super().__init__(endpoint.url(), endpoint.headers())
        self._endpoint, self._tokens = endpoint, tokens
        self._is_sse = endpoint.config.effective_transport == "sse"
        self.has_session = self._is_sse

    def counter(self, request: httpx2.Request) -> Callable[[bytes], None]:
        return (
            (lambda chunk: None) if self._is_sse and request.method == "GET" else _current_operation().count
        )

    async def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> httpx2.Response:
        if request.method == "GET" and not self._is_sse and "Last-Event-ID" not in request.headers:
            # This asks for the optional stream of server notifications, which listings and calls do not need.
            return httpx2.Response(405, request=request)
        options["stream"] = stream
        if self._endpoint.config.auth.type != "client_credentials":
            return await self._send_once(request, options)
        token = await self._authorize(request)
        response = await self._send_once(request, options)
        if response.status_code != 401:
            return response
        await response.aclose()
        await self._authorize(request, rejected=token)
        return await self._send_once(request, options)

    async def _authorize(self, request: httpx2.Request, rejected: str = "") -> str:
        try:
            token = await self._tokens.current(rejected)
        except CallFailed as failure:
            if not _current_operation().tool_may_have_run:
                _current_operation().fail(failure)
            raise httpx2.ConnectError("there is no token") from None
        request.headers["Authorization"] = f"Bearer {token}"
        return token

    async def _send_once(self, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        operation, message = (
            _current_operation(),
            msgspec.json.decode(await request.aread() or b"{}", type=_JsonRpcMessage),
        )
        opens_stream = self._is_sse and request.method == "GET"
        if not opens_stream and (not message.method or message.id is None):
            return await super().send(request, **options)
        if operation.is_done:
            # The caller has already been told that this request was never sent.
            raise httpx2.ConnectError("the request was given up")
        is_call = message.method == "tools/call"
        request.headers.update(operation.call_headers if is_call else {})
        operation.status, operation.tool_may_have_run = 0, is_call
        try:
            response = await super().send(request, **options)
        except (httpx2.ConnectError, httpx2.ProxyError):
            operation.tool_may_have_run = False
            raise
        # On SSE, 202 is the usual answer.
        operation.status = 200 if self._is_sse and response.is_success else response.status_code
        operation.tool_may_have_run = is_call and not 300 <= response.status_code < 500
        self.has_session |= "mcp-session-id" in response.headers
        return response


@dataclass
class McpConnection:
    """An open connection to a server."""

    client: Client
    # None for a stdio server.
    http: _HttpClient | None

    @property
    def has_state(self) -> bool:
        """Whether the server may remember something from one call to the next."""
        return self.http is None or self.http.has_session


class ServerConnector:
    """Opens connections to one server of agent.yaml, and provides its sessions."""

    def __init__(self, endpoint: Endpoint, sessions: SessionPool[McpConnection]) -> None:
        self.endpoint, self._sessions = endpoint, sessions
        self._tokens = TokenCache(endpoint)
        # By tool, the input schemas from the last listing that name arguments to be repeated as headers.
        self.header_schemas: dict[str, Any] = {}

    @contextlib.asynccontextmanager
    async def session(self, turn: str) -> AsyncIterator[Session[McpConnection]]:
        """Yield the turn's session, or a temporary one if `turn` is empty.

        All share a stdio server's session.
        """
        transport = self.endpoint.config.effective_transport
        scope = "" if transport == "stdio" else turn or uuid.uuid4().hex
        # On streamable HTTP, the answer to the call itself says whether the session still exists.
        check = None if transport == "streamable_http" else self._check
        async with self._sessions.use(self.endpoint.name, scope, self._connected, check) as session:
            try:
                yield session
            finally:
                if scope and not turn:
                    session.retire()

    async def _check(self, connection: McpConnection) -> None:
        """Raise unless an idle connection still answers."""
        # Half of the time is left for a new connection and the work itself.
        async with asyncio.timeout(self.endpoint.config.timeout_seconds / 2):
            await connection.client.list_tools()

    @contextlib.asynccontextmanager
    async def _connected(self) -> AsyncIterator[McpConnection]:
        too_large_message = "sent far more than a handshake needs. Check that its url is the MCP endpoint."
        # The handshake has no timer, because each call that waits for it has its own.
        handshake = McpOperation(self.endpoint, _MAX_HANDSHAKE_BYTES, too_large_message)
        current_operation.set(handshake)
        async with contextlib.AsyncExitStack() as stack:
            try:
                connection = await self._open(stack)
            except Exception as error:
                raise handshake.translate_error(error) from None
            finally:
                handshake.end()
            yield connection

    async def _open(self, stack: contextlib.AsyncExitStack) -> McpConnection:
        endpoint, http = self.endpoint, None
        transport: Any
        if endpoint.config.effective_transport == "stdio":
            transport = stdio_client(endpoint.program(), sys.__stderr__ or sys.stderr)
        elif endpoint.config.effective_transport == "sse":
            own = http = _HttpClient(endpoint, self._tokens)
            transport = sse_client(
                str(endpoint.url()),
                httpx_client_factory=lambda headers=None, timeout=None, auth=None: own,
                max_sse_event_size=_MAX_SSE_MESSAGE_BYTES,
            )
        else:
            http = await stack.enter_async_context(_HttpClient(endpoint, self._tokens))
            transport = streamable_http_client(
                str(endpoint.url()),
                http_client=http,
                max_sse_event_size=None,
                keep_open_on_network_error=True,
            )
        client = Client(
            transport,
            mode="legacy" if endpoint.config.effective_transport == "sse" else "auto",
            middleware=[_intercept_tools],
            cache=None,
            # Validating a result would list the server's tools, and could fail a call that has run.
            validate_tool_results=False,
        )
        return McpConnection(await stack.enter_async_context(client), http)


async def _intercept_tools(message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """Pass a listed page's tools to the current operation, and hide them from the mcp client.

    That client would reject the whole page for one invalid schema, without naming the tool.
    """
    answer = await send(message)
    if message.method != "tools/list":
        return answer
    _current_operation().on_tools(answer.get("tools"))
    return answer | {"tools": []}
