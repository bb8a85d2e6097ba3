"""One HTTP connection, with limits on what its client may send and on how long it may take.

uvicorn has no such limits. It leaves a silent connection open for ever, and buffers a head (a request's URL
and headers) of any size.
"""

import asyncio
from collections import deque
from http import HTTPStatus
from typing import Any, Protocol

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from agentengine._internal.config.settings import MIB, EngineSettings
from agentengine._internal.errors import RequestCode, RequestError
from engine_svc.api.http.responses import error_response
from engine_svc.api.limits import request_timeout_error
from engine_svc.telemetry import metrics

MAX_HEAD_BYTES = 64 * 1024
MAX_HEADERS = 200
MAX_PIPELINED = 16
# This is longer than the idle timeout of the usual proxies and clients, so that they close first.
KEEP_ALIVE_SECONDS = 75

# Many clients read a response only after they have sent the whole request. So after an early response, up to
# this much of the request is read and discarded.
_MAX_DISCARDED_BYTES = 128 * MIB
# A smaller chunk counts as this size, because it takes as long to discard.
_MIN_CHUNK_BYTES = 4096


class ConnectionTracker(Protocol):
    """The server, which is told when a connection is waiting for its client, and when it closes."""

    def set_waiting(self, connection: "LimitedHttpProtocol", waiting: bool) -> None: ...

    def forget(self, connection: "LimitedHttpProtocol") -> None: ...


class _StopParsing(Exception):
    """Raised in a callback of the parser, which has no other way to stop."""


class LimitedHttpProtocol(HttpToolsProtocol):
    """uvicorn's protocol for one connection, with limits on heads, pipelining and time.

    The connection always has a deadline, except while the engine is working on one of its requests.
    """

    def __init__(self, tracker: ConnectionTracker, settings: EngineSettings, **uvicorn_args: Any) -> None:
        super().__init__(**uvicorn_args)
        self._tracker, self._settings = tracker, settings
        self._unanswered: deque[RequestResponseCycle] = deque()
        self._deadline: asyncio.TimerHandle | None = None
        self._is_idle = self._in_request = self._reading_stopped = False
        # The bytes received since the last head, chunk of a body or request ended. Trailers therefore have
        # the same limit as a head.
        self._head_bytes = 0
        self._discarded_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_deadline(self._settings.client_wait_seconds)

    def connection_lost(self, exc: Exception | None) -> None:
        # uvicorn tells only the last of several pipelined requests that the client has gone.
        for cycle in self._unanswered:
            cycle.disconnected = True
            cycle.message_event.set()
        super().connection_lost(exc)
        self._set_deadline(None)
        self._tracker.forget(self)

    def data_received(self, data: bytes) -> None:
        if self._is_idle:
            self._set_deadline(self._settings.client_wait_seconds)
        rest = memoryview(data)
        while rest and not self._reading_stopped and not self.transport.is_closing():
            if not (room := MAX_HEAD_BYTES - self._head_bytes):
                self._reject_head(f"The request's URL and headers are more than {MAX_HEAD_BYTES:,} bytes")
                break
            chunk, rest = rest[:room], rest[room:]
            self._head_bytes += len(chunk)
            super().data_received(chunk)  # type: ignore[arg-type]
        if rest:
            self._discard(len(rest))

    def on_message_begin(self) -> None:
        if len(self._unanswered) == MAX_PIPELINED:
            # The last response closes the connection, and HTTP requires the client to send the remaining
            # requests again.
            self._stop_reading_requests()
            raise _StopParsing
        super().on_message_begin()
        self._in_request = True
        if self._is_idle:
            self._set_deadline(self._settings.client_wait_seconds)

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) == MAX_HEADERS:
            self._reject_head(f"The request has more than {MAX_HEADERS} headers")
            raise _StopParsing
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._unanswered.append(self.cycle)
        self._head_bytes = self._discarded_bytes = 0
        # The route that reads the body has a deadline of its own.
        self._set_deadline(None)

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self.cycle.response_complete:
            self._discard(len(body))
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._head_bytes, self._in_request = 0, False
        self._wait_for_client()

    def on_response_complete(self) -> None:
        self._unanswered.popleft()
        super().on_response_complete()
        self._wait_for_client()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._update_tracker()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._update_tracker()

    def send_400_response(self, msg: str) -> None:
        if not self._reading_stopped:
            super().send_400_response(msg)

    def _wait_for_client(self) -> None:
        """Start the deadline for the rest of a request, or for the next one, unless a response is due."""
        if self._unanswered:
            self._update_tracker()
        elif self._in_request:
            self._set_deadline(self._settings.client_wait_seconds)
        else:
            self._set_deadline(KEEP_ALIVE_SECONDS)
            self._is_idle = True

    def _set_deadline(self, seconds: float | None) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = None if seconds is None else self.loop.call_later(seconds, self._time_out)
        self._is_idle = False
        self._update_tracker()

    def _update_tracker(self) -> None:
        """Tell the server whether this connection is waiting for its client to send or to read."""
        is_uploading = self._in_request and len(self._unanswered) == 1
        self._tracker.set_waiting(self, not self._unanswered or is_uploading or self.flow.write_paused)

    def _time_out(self) -> None:
        is_answered = self._reading_stopped or (self.cycle is not None and self.cycle.scope is self.scope)
        if self._in_request and not is_answered and not self.transport.is_closing():
            self._send_error(request_timeout_error(self._settings), HTTPStatus.REQUEST_TIMEOUT)
        self.transport.close()

    def _reject_head(self, problem: str) -> None:
        """Answer an oversized head with 431, and read no more requests.

        No 431 is sent for trailers, or for a head that is pipelined behind unanswered requests.
        """
        if not self._unanswered and (self.cycle is None or self.cycle.scope is not self.scope):
            error = RequestError(RequestCode.TOO_LARGE, f"{problem}. Send fewer or shorter ones.")
            self._send_error(error, HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
        self._stop_reading_requests()

    def _stop_reading_requests(self) -> None:
        self._reading_stopped = True
        if self._unanswered:
            self._unanswered[-1].keep_alive = False
        elif self.transport.can_write_eof():
            self.transport.write_eof()

    def _send_error(self, error: RequestError, status: HTTPStatus) -> None:
        metrics.rejected_requests.record(1, error.code.value)
        response = error_response(error, status)
        headers = [*self.server_state.default_headers, *response.raw_headers, (b"connection", b"close")]
        lines = [f"HTTP/1.1 {status.value} {status.phrase}".encode(), *map(b": ".join, headers)]
        self.transport.write(b"\r\n".join([*lines, b"", response.body]))

    def _discard(self, size: int) -> None:
        self._discarded_bytes += max(size, _MIN_CHUNK_BYTES)
        if self._discarded_bytes > _MAX_DISCARDED_BYTES:
            self.transport.abort()
