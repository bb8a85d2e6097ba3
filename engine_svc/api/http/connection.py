"""One HTTP connection, with limits on what its client may send and on how long it may take.

uvicorn has none of its own: it keeps a silent connection for ever, and buffers a head of any size.
"""

import asyncio
from collections import deque
from http import HTTPStatus
from typing import Any, Protocol

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from agentengine._internal.config.settings import MIB, EngineSettings
from agentengine._internal.errors import RequestCode, RequestError
from engine_svc.api.errors import too_slow
from engine_svc.api.http.io import error_response
from engine_svc.telemetry import metrics

MAX_HEAD_BYTES = 64 * 1024
MAX_HEADERS = 200
MAX_PIPELINED = 16
# Longer than the usual proxy's and client's, so that they are the ones to close.
KEEP_ALIVE_SECONDS = 75

# Many clients read an answer only after they have sent everything, so this much is read and discarded.
_MAX_DISCARDED_BYTES = 128 * MIB
# A small piece counts as this large, since it takes as long to discard.
_MIN_PIECE_BYTES = 4096


class Port(Protocol):
    """What a connection tells the server that accepted it."""

    def set_waiting(self, connection: "Connection", waiting: bool) -> None: ...

    def forget(self, connection: "Connection") -> None: ...


class _StopParsing(Exception):
    """Raised in a callback of the parser, which has no other way to stop."""


class Connection(HttpToolsProtocol):
    """Always has a deadline, unless the engine is working on one of its requests."""

    def __init__(self, port: Port, settings: EngineSettings, **for_uvicorn: Any) -> None:
        super().__init__(**for_uvicorn)
        self._port, self._settings = port, settings
        self._unanswered: deque[RequestResponseCycle] = deque()
        self._deadline: asyncio.TimerHandle | None = None
        self._is_idle = self._in_request = self._is_refused = False
        # The bytes since the last head, piece of a body or request ended. So trailers count as a head.
        self._head_bytes = 0
        self._discarded_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_deadline(self._settings.client_wait_seconds)

    def connection_lost(self, exc: Exception | None) -> None:
        # uvicorn tells only the last of several pipelined requests.
        for cycle in self._unanswered:
            cycle.disconnected = True
            cycle.message_event.set()
        super().connection_lost(exc)
        self._set_deadline(None)
        self._port.forget(self)

    def data_received(self, data: bytes) -> None:
        if self._is_idle:
            self._set_deadline(self._settings.client_wait_seconds)
        rest = memoryview(data)
        while rest and not self._is_refused and not self.transport.is_closing():
            if not (room := MAX_HEAD_BYTES - self._head_bytes):
                self._refuse_head(f"The request's URL and headers are more than {MAX_HEAD_BYTES:,} bytes")
                break
            piece, rest = rest[:room], rest[room:]
            self._head_bytes += len(piece)
            super().data_received(piece)  # type: ignore[arg-type]
        if rest:
            self._discard(len(rest))

    def on_message_begin(self) -> None:
        if len(self._unanswered) == MAX_PIPELINED:
            # The last answer closes the connection, and HTTP has the client send the rest again.
            self._stop_reading_requests()
            raise _StopParsing
        super().on_message_begin()
        self._in_request = True
        if self._is_idle:
            self._set_deadline(self._settings.client_wait_seconds)

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) == MAX_HEADERS:
            self._refuse_head(f"The request has more than {MAX_HEADERS} headers")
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
        self._tell_port()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._tell_port()

    def send_400_response(self, msg: str) -> None:
        if not self._is_refused:
            super().send_400_response(msg)

    def _wait_for_client(self) -> None:
        if self._unanswered:
            self._tell_port()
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
        self._tell_port()

    def _tell_port(self) -> None:
        is_uploading = self._in_request and len(self._unanswered) == 1
        self._port.set_waiting(self, not self._unanswered or is_uploading or self.flow.write_paused)

    def _time_out(self) -> None:
        is_answered = self._is_refused or (self.cycle is not None and self.cycle.scope is self.scope)
        if self._in_request and not is_answered and not self.transport.is_closing():
            self._send_error(too_slow(self._settings), HTTPStatus.REQUEST_TIMEOUT)
        self.transport.close()

    def _refuse_head(self, problem: str) -> None:
        """Trailers, and a head behind other requests, get no answer of their own."""
        if not self._unanswered and (self.cycle is None or self.cycle.scope is not self.scope):
            error = RequestError(RequestCode.TOO_LARGE, f"{problem}. Send fewer or shorter ones.")
            self._send_error(error, HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
        self._stop_reading_requests()

    def _stop_reading_requests(self) -> None:
        self._is_refused = True
        if self._unanswered:
            self._unanswered[-1].keep_alive = False
        elif self.transport.can_write_eof():
            self.transport.write_eof()

    def _send_error(self, error: RequestError, status: HTTPStatus) -> None:
        metrics.refused.record(1, error.code.value)
        response = error_response(error, status)
        headers = [*self.server_state.default_headers, *response.raw_headers, (b"connection", b"close")]
        lines = [f"HTTP/1.1 {status.value} {status.phrase}".encode(), *map(b": ".join, headers)]
        self.transport.write(b"\r\n".join([*lines, b"", response.body]))

    def _discard(self, size: int) -> None:
        self._discarded_bytes += max(size, _MIN_PIECE_BYTES)
        if self._discarded_bytes > _MAX_DISCARDED_BYTES:
            self.transport.abort()
