"""Tracks one listing, call or handshake with a server: its limits, how far it got, and why it failed."""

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
current_operation: "ContextVar[McpOperation | None]" = ContextVar("current_exchange", default=None)
_tasks: set[asyncio.Task[None]] = set()

# These loggers are silenced during an operation. They log addresses and servers' text, which can hold
# secrets.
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
    logging.getLogger(_logger).addFilter(lambda _record: not current_operation.get())


class McpOperation:
    """The state of one listing, call or handshake, on a connection that other operations may share."""

    def __init__(self, endpoint: Endpoint, max_bytes: int, too_large_message: str) -> None:
        """`too_large_message` is the error for a server that sends more than `max_bytes`."""
        self._endpoint, self._bytes_left, self._too_large_message = endpoint, max_bytes, too_large_message
        self._result: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._timer: asyncio.TimerHandle | None = None
        # A tool's own timeout, which replaces the server's.
        self.tool_timeout: float | None = None
        # The extra HTTP headers of a call.
        self.call_headers: dict[str, str] = {}
        # Receives the tools of each page that is listed.
        self.on_tools: Callable[[object], None] = lambda tools: None
        # Checks each chunk of an HTTP answer before it is parsed. It returns an error to end the reading.
        self.check_chunk: Callable[[bytes], Exception | None] = lambda chunk: None
        # The HTTP status of the last MCP request, once it has one.
        self.status = 0
        self.tool_may_have_run = False

    @property
    def is_done(self) -> bool:
        return self._result.done()

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run `work` within the timeout. Raises `CallFailed` or `CallLost`.

        The work has a task of its own, so that the caller does not wait while a silent server is told to
        cancel.
        """

        async def run_work() -> None:
            current_operation.set(self)
            try:
                result = await work()
                if not self.is_done:
                    self._result.set_result(result)
            except Exception as error:
                self.fail(self.translate_error(error))
            finally:
                self.fail(
                    self._no_answer_error("closed the connection before it answered. Check the server.")
                )

        self.start_timer()
        _tasks.add(task := asyncio.create_task(run_work()))
        task.add_done_callback(_tasks.discard)
        try:
            result: T = await self._result
            return result
        finally:
            self.end()
            task.cancel()

    def end(self) -> None:
        self._result.cancel()
        if self._timer:
            self._timer.cancel()

    def start_timer(self) -> None:
        """Start the timeout, or start it again."""
        if self._timer:
            self._timer.cancel()
        seconds = self.tool_timeout or self._endpoint.config.timeout_seconds
        setting = "the tool's timeout" if self.tool_timeout else "its timeout_seconds"
        problem = f"gave no answer in {seconds:g} s. Check the server, or raise {setting}."
        self._timer = asyncio.get_running_loop().call_later(
            seconds, lambda: self.fail(self._no_answer_error(problem, timed_out=True))
        )

    def count(self, chunk: bytes) -> None:
        """Count a chunk of the answer, and fail the operation if the answer is too large."""
        self._bytes_left -= len(chunk)
        failure = (
            self._no_answer_error(self._too_large_message)
            if self._bytes_left < 0
            else self.check_chunk(chunk)
        )
        if failure:
            self.fail(failure)
            raise httpx2.ReadError("the answer is too large")

    def fail(self, error: Exception) -> None:
        if not self.is_done:
            self._result.set_exception(error)

    def _no_answer_error(self, problem: str, *, timed_out: bool = False) -> Exception:
        """Return `CallLost` if the tool may have run, and otherwise `ServerUnavailable`."""
        if self.tool_may_have_run:
            return CallLost(self._endpoint.message(problem), timed_out=timed_out)
        return self._endpoint.unavailable(problem)

    def translate_error(self, error: BaseException) -> Exception:
        """Turn an error of the mcp client into ours. A failure that was recorded earlier takes its place."""
        if self.is_done and not self._result.cancelled():
            error = self._result.exception() or error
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
            # A gateway may give these statuses after it has passed the request on.
            return self._no_answer_error(f"gave HTTP {status} in place of an answer. Check the server.")
        if isinstance(error, pydantic.ValidationError) or getattr(error, "code", None) == PARSE_ERROR:
            # These errors' text is left out. It quotes only part of the answer, so a secret could escape
            # redaction.
            problem = "gave an answer that is not valid MCP. Check that its url is the MCP endpoint."
            return (
                self._no_answer_error(problem)
                if self.tool_may_have_run and status < 300
                else failure(problem)
            )
        if isinstance(error, MCPError) and not _means_closed(error):
            http = f"HTTP {status} and " if status >= 400 else ""
            problem = f"answered with {http}an error: {error.message}. Check the server and its settings."
            return self._endpoint.unavailable(problem) if status in (429, 500) else failure(problem)
        if 400 <= status < 429:
            return failure(f"answered with HTTP {status}. Check its url and its transport.")
        if self._endpoint.config.effective_transport == "stdio":
            return self._no_answer_error("ended before it answered. What it wrote is in the tool pod's log.")
        what = "lost the connection before it answered" if self.tool_may_have_run else "cannot be reached"
        cause = describe(error.__cause__ or error)
        return self._no_answer_error(f"{what} ({cause}). Check that it is running, and its url.")


def _means_closed(error: MCPError) -> bool:
    # A server that shuts down during a call says this. With another message, the code means any server error.
    shutting_down = (error.code, error.message) == (CONNECTION_CLOSED, "Connection closed")
    return shutting_down or isinstance(error, ConnectionClosedError)
