"""One connection to a server, for one listing or one call, and what its failures mean.

The mcp client runs in a task of its own. So its cancel scopes and exception groups never reach the
caller, and the caller does not wait while it says goodbye to a server that has stopped answering.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import Any, Generic, Literal, TypeVar

import httpx2
import msgspec
import pydantic
from mcp import Client, MCPError
from mcp.client import ClientMiddleware
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError
from mcp.types import CONNECTION_CLOSED, PARSE_ERROR

from agentengine._internal.errors import describe
from toolpod_svc.mcp_tools.endpoint import Endpoint
from toolpod_svc.mcp_tools.http_client import BoundedClient
from toolpod_svc.mcp_tools.tokens import Tokens
from toolpod_svc.outcomes import CallFailed, CallLost

T = TypeVar("T")

_GOODBYE_SECONDS = 2.0
_running: set[asyncio.Task[None]] = set()

# These libraries log addresses and servers' words, either of which can hold a secret.
_in_exchange = ContextVar("in_exchange", default=False)
for _logger in (
    "client",
    "httpcore2.connection",
    "httpcore2.http11",
    "httpx2",
    "mcp.client.client",
    "mcp.client.streamable_http",
    "mcp.shared.dispatcher",
    "mcp.shared.jsonrpc_dispatcher",
):
    logging.getLogger(_logger).addFilter(lambda _record: not _in_exchange.get())


class _Message(msgspec.Struct):
    method: str = ""
    id: int | str | None = None


class Exchange(BoundedClient, Generic[T]):
    def __init__(self, endpoint: Endpoint, tokens: Tokens, max_bytes: int, too_much: str) -> None:
        """`too_much` says what is wrong when the server sends more than `max_bytes`."""
        self._url = endpoint.url()
        super().__init__(self._url, max_bytes, endpoint.headers())
        self._endpoint = endpoint
        # A tool's own timeout, which replaces the server's.
        self.tool_timeout: float | None = None
        self._tokens = tokens
        self._too_much = too_much
        self._answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._timer: asyncio.TimerHandle | None = None
        # The HTTP status of the last MCP request, once it has one.
        self._status = 0
        self._tool_may_have_run = False
        self._finished = False

    async def run(
        self,
        work: Callable[[Client], Awaitable[T]],
        *,
        mode: Literal["auto", "legacy"] = "auto",
        middleware: Sequence[ClientMiddleware] = (),
    ) -> T:
        """Connect and do `work`, before the clock runs out. Raises `CallFailed` or `CallLost`."""
        task = asyncio.create_task(self._connect(work, mode, middleware))
        _running.add(task)
        task.add_done_callback(_running.discard)
        try:
            return await self._answer
        finally:
            if self._timer:
                self._timer.cancel()
            if not self._finished:
                task.cancel()
            _cut_off_soon(task)

    def start_clock(self, since: float | None = None) -> None:
        """Allow the server's timeout from now, or `since` an earlier time of the event loop."""
        if self._timer:
            self._timer.cancel()
        seconds = self.tool_timeout or self._endpoint.config.timeout_seconds
        setting = "the tool's timeout" if self.tool_timeout else "its timeout_seconds"
        problem = f"gave no answer in {seconds:g} s. Check the server, or raise {setting}."
        loop = asyncio.get_running_loop()
        self._timer = loop.call_at(
            (since or loop.time()) + seconds, lambda: self._fail(self._unanswered(problem, timed_out=True))
        )

    async def _connect(
        self, work: Callable[[Client], Awaitable[T]], mode: str, middleware: Sequence[ClientMiddleware]
    ) -> None:
        _in_exchange.set(True)
        transport = streamable_http_client(
            str(self._url), http_client=self, max_sse_event_size=None, keep_open_on_network_error=True
        )
        # Validating a result would list the server's tools, and could fail a call that has run.
        client = Client(transport, mode=mode, middleware=middleware, cache=None, validate_tool_results=False)
        try:
            async with self, client:
                try:
                    result = await work(client)
                    if not self._answer.done():
                        self._answer.set_result(result)
                except Exception as error:
                    self._fail(self._explain(error))
                self._finished = True
        except Exception as error:
            self._fail(self._explain(error))
        finally:
            self._fail(self._unanswered("closed the connection before it answered. Check the server."))

    async def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> httpx2.Response:
        if request.method == "GET" and "Last-Event-ID" not in request.headers:
            # The optional stream of the server's own news, which one listing or call has no use for.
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
            if not self._tool_may_have_run:
                self._fail(failure)
            raise httpx2.ConnectError("there is no token") from None
        request.headers["Authorization"] = f"Bearer {token}"
        return token

    async def _send_once(self, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        message = msgspec.json.decode(await request.aread() or b"{}", type=_Message)
        if not message.method or message.id is None:
            return await super().send(request, **options)
        if self._answer.done():
            # The caller has been told that this request never left.
            raise httpx2.ConnectError("the request was given up")
        is_call = message.method == "tools/call"
        self._status, self._tool_may_have_run = 0, is_call
        try:
            response = await super().send(request, **options)
        except (httpx2.ConnectError, httpx2.ProxyError):
            self._tool_may_have_run = False
            raise
        self._status = response.status_code
        self._tool_may_have_run = is_call and not 300 <= self._status < 500
        return response

    def too_much(self) -> Exception:
        self._fail(self._unanswered(self._too_much))
        return super().too_much()

    def _fail(self, error: Exception) -> None:
        if not self._answer.done():
            self._answer.set_exception(error)

    def _unanswered(self, problem: str, *, timed_out: bool = False) -> Exception:
        if self._tool_may_have_run:
            return CallLost(self._endpoint.message(problem), timed_out=timed_out)
        return self._endpoint.failure(problem)

    def _explain(self, error: BaseException) -> Exception:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, CallFailed):
            return error
        failure, status = self._endpoint.failure, self._status
        if status in (401, 403):
            return failure(f"refused the request with HTTP {status}. Check its auth and its credentials.")
        if 300 <= status < 400:
            return failure("redirects elsewhere, which is not followed. Put the final address in its url.")
        if status == 202 or status > 501:
            # A gateway answers so also after it has passed the request on.
            return self._unanswered(f"gave HTTP {status} in place of an answer. Check the server.")
        if isinstance(error, pydantic.ValidationError) or getattr(error, "code", None) == PARSE_ERROR:
            # These errors quote the answer in part, where a secret would no longer be recognised.
            problem = "gave an answer that is not valid MCP. Check that its url is the MCP endpoint."
            return self._unanswered(problem) if status < 300 else failure(problem)
        if isinstance(error, MCPError) and not _means_closed(error):
            http = f"HTTP {status} and " if status >= 400 else ""
            return failure(f"answered with {http}an error: {error.message}. Check the server and its url.")
        cause = error.__cause__ or error
        what = "lost the connection before it answered" if self._tool_may_have_run else "cannot be reached"
        return self._unanswered(f"{what} ({describe(cause)}). Check that it is running, and its url.")


def _cut_off_soon(task: asyncio.Task[None]) -> None:
    """Each step of the goodbye outlasts one cancel, so they go on until the task has ended."""

    def cut_off() -> None:
        if task.cancel():
            _cut_off_soon(task)

    timer = task.get_loop().call_later(_GOODBYE_SECONDS, cut_off)
    task.add_done_callback(lambda _: timer.cancel())


def _means_closed(error: MCPError) -> bool:
    # A server that shuts down under a call says this. With other words, the code is any server error.
    shutting_down = (error.code, error.message) == (CONNECTION_CLOSED, "Connection closed")
    return shutting_down or isinstance(error, ConnectionClosedError)
