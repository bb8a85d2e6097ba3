"""One listing, call or handshake with a server: its time, its size, how far it got, and what failed."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import httpx2
import pydantic
from mcp import MCPError
from mcp.shared.exceptions import ConnectionClosedError
from mcp.types import CONNECTION_CLOSED, PARSE_ERROR

from agentengine._internal.errors import describe
from toolpod_svc.mcp_tools.endpoint import Endpoint
from toolpod_svc.outcomes import CallFailed, CallLost

T = TypeVar("T")

# The mcp client sends each request in the context of the task that made it.
current_exchange: "ContextVar[Exchange | None]" = ContextVar("current_exchange", default=None)
_running: set[asyncio.Task[None]] = set()

# These libraries log addresses and servers' words, either of which can hold a secret.
for _logger in (
    "client",
    "httpcore2.connection",
    "httpcore2.http11",
    "httpx2",
    "mcp.client.client",
    "mcp.client.sse",
    "mcp.client.stdio",
    "mcp.client.streamable_http",
    "mcp.shared.dispatcher",
    "mcp.shared.jsonrpc_dispatcher",
):
    logging.getLogger(_logger).addFilter(lambda _record: not current_exchange.get())


class Exchange:
    """What is known of one piece of work on a connection that other work may share."""

    def __init__(self, endpoint: Endpoint, max_bytes: int, too_much: str) -> None:
        """`too_much` says what is wrong when the server sends more than `max_bytes`."""
        self._endpoint, self._bytes_left, self._too_much = endpoint, max_bytes, too_much
        self._answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._timer: asyncio.TimerHandle | None = None
        # A tool's own timeout, which replaces the server's.
        self.tool_timeout: float | None = None
        # What to add to the headers of a call.
        self.call_headers: dict[str, str] = {}
        # Takes the tools of each page that is listed.
        self.on_tools: Callable[[object], None] = lambda tools: None
        # Sees each piece of an HTTP answer before it is parsed, and gives a reason to read no more.
        self.objection: Callable[[bytes], Exception | None] = lambda piece: None
        # The HTTP status of the last MCP request, once it has one.
        self.status = 0
        self.tool_may_have_run = False

    @property
    def is_over(self) -> bool:
        return self._answer.done()

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do `work` before the clock runs out. Raises `CallFailed` or `CallLost`.

        It gets a task of its own, so that the caller does not wait while a silent server is told to stop.
        """

        async def answer() -> None:
            current_exchange.set(self)
            try:
                result = await work()
                if not self.is_over:
                    self._answer.set_result(result)
            except Exception as error:
                self.fail(self.explain(error))
            finally:
                self.fail(self._unanswered("closed the connection before it answered. Check the server."))

        self.start_clock()
        _running.add(task := asyncio.create_task(answer()))
        task.add_done_callback(_running.discard)
        try:
            result: T = await self._answer
            return result
        finally:
            self.end()
            task.cancel()

    def end(self) -> None:
        self._answer.cancel()
        if self._timer:
            self._timer.cancel()

    def start_clock(self) -> None:
        """Allow the server's timeout from now."""
        if self._timer:
            self._timer.cancel()
        seconds = self.tool_timeout or self._endpoint.config.timeout_seconds
        setting = "the tool's timeout" if self.tool_timeout else "its timeout_seconds"
        problem = f"gave no answer in {seconds:g} s. Check the server, or raise {setting}."
        self._timer = asyncio.get_running_loop().call_later(
            seconds, lambda: self.fail(self._unanswered(problem, timed_out=True))
        )

    def count(self, piece: bytes) -> None:
        self._bytes_left -= len(piece)
        failure = self._unanswered(self._too_much) if self._bytes_left < 0 else self.objection(piece)
        if failure:
            self.fail(failure)
            raise httpx2.ReadError("the answer is too large")

    def fail(self, error: Exception) -> None:
        if not self.is_over:
            self._answer.set_exception(error)

    def _unanswered(self, problem: str, *, timed_out: bool = False) -> Exception:
        if self.tool_may_have_run:
            return CallLost(self._endpoint.message(problem), timed_out=timed_out)
        return self._endpoint.outage(problem)

    def explain(self, error: BaseException) -> Exception:
        """What an error of the mcp client means. A failure that was noted before it is the cause."""
        if self.is_over and not self._answer.cancelled():
            error = self._answer.exception() or error
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, CallFailed | CallLost):
            return error
        failure, status = self._endpoint.failure, self.status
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
            return self._unanswered(problem) if self.tool_may_have_run and status < 300 else failure(problem)
        if isinstance(error, MCPError) and not _means_closed(error):
            http = f"HTTP {status} and " if status >= 400 else ""
            problem = f"answered with {http}an error: {error.message}. Check the server and its settings."
            return self._endpoint.outage(problem) if status in (429, 500) else failure(problem)
        if 400 <= status < 429:
            return failure(f"answered with HTTP {status}. Check its url and its transport.")
        if self._endpoint.config.connects_by == "stdio":
            return self._unanswered("ended before it answered. What it wrote is in the tool pod's log.")
        what = "lost the connection before it answered" if self.tool_may_have_run else "cannot be reached"
        cause = describe(error.__cause__ or error)
        return self._unanswered(f"{what} ({cause}). Check that it is running, and its url.")


def _means_closed(error: MCPError) -> bool:
    # A server that shuts down under a call says this. With other words, the code is any server error.
    shutting_down = (error.code, error.message) == (CONNECTION_CLOSED, "Connection closed")
    return shutting_down or isinstance(error, ConnectionClosedError)
