"""The HTTP server, which accepts connections and drops waiting ones when it has too many."""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections import OrderedDict
from collections.abc import AsyncIterator, Collection, Iterator

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.rpc.tls import Tls
from engine_svc.api import limits
from engine_svc.api.http.connection import KEEP_ALIVE_SECONDS, LimitedHttpProtocol
from engine_svc.api.http.origins import with_cors
from engine_svc.api.http.responses import error_response
from engine_svc.telemetry import metrics

log = logging.getLogger(__name__)

# How long an engine that is shutting down waits for its last responses to be sent.
SHUTDOWN_GRACE_SECONDS = 2

_ACCEPT_BATCH_SIZE = 16
# This many connections are reserved from long requests, so that probes are still answered, and other clients
# can be told that the engine is full.
_SPARE_CONNECTIONS = 32
_PROBE_PATHS = ("/healthz", "/readyz")


class _HttpServer(uvicorn.Server):
    """A uvicorn server with a limit on its connections.

    It accepts connections itself, because uvicorn learns of one only after its TLS handshake.
    """

    def __init__(
        self,
        app: ASGIApp,
        listening_socket: socket.socket,
        tls: ssl.SSLContext | None,
        settings: EngineSettings,
        origins: Collection[str],
    ) -> None:
        super().__init__(
            uvicorn.Config(
                # CORS is the outermost layer, so that a page can read error responses too.
                with_cors(self._serve_request, origins),
                interface="asgi3",
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=KEEP_ALIVE_SECONDS,
            )
        )
        self._app, self._socket, self._tls, self._settings = app, listening_socket, tls, settings
        self._loop = asyncio.get_running_loop()
        self._limit = limits.max_http_connections()
        # Every connection, with the task that opens it.
        self._connections: dict[LimitedHttpProtocol, asyncio.Task[None]] = {}
        # The connections that are waiting for their client to send or to read. The first has waited longest,
        # and is the next to be dropped.
        self._waiting: OrderedDict[LimitedHttpProtocol, None] = OrderedDict()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The engine handles signals for the whole process.

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._socket.setblocking(False)
        self._socket.listen(self.config.backlog)
        self._start_accepting()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._loop.remove_reader(self._socket)
        self._socket.close()
        await super().shutdown()

    def set_waiting(self, connection: LimitedHttpProtocol, waiting: bool) -> None:
        if waiting and connection in self._connections:
            self._waiting[connection] = None
            self._waiting.move_to_end(connection)
        else:
            self._waiting.pop(connection, None)

    def forget(self, connection: LimitedHttpProtocol) -> None:
        self._connections.pop(connection, None)
        self._waiting.pop(connection, None)

    def drop_all(self) -> None:
        for connection in list(self._connections):
            self._drop(connection)

    def _start_accepting(self) -> None:
        if not self.should_exit:
            self._loop.add_reader(self._socket, self._accept)

    def _accept(self) -> None:
        for _ in range(_ACCEPT_BATCH_SIZE):
            try:
                client, _ = self._socket.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                log.warning("The HTTP port cannot accept connections: %s", error.strerror)
                self._loop.remove_reader(self._socket)
                self._loop.call_later(1, self._start_accepting)
                return
            connection = LimitedHttpProtocol(
                self, self._settings, config=self.config, server_state=self.server_state, app_state={}
            )
            self._connections[connection] = self._loop.create_task(self._connect(connection, client))
            self.set_waiting(connection, True)
            if len(self._connections) > self._limit:
                self._drop(next(iter(self._waiting)))

    async def _connect(self, connection: LimitedHttpProtocol, client: socket.socket) -> None:
        seconds = self._settings.client_wait_seconds if self._tls else None
        try:
            await self._loop.connect_accepted_socket(
                lambda: connection, client, ssl=self._tls, ssl_handshake_timeout=seconds
            )
        except OSError:
            self.forget(connection)

    def _drop(self, connection: LimitedHttpProtocol) -> None:
        # The task is cancelled only after its first step. From then on the loop owns the socket, and closes
        # it.
        self._loop.call_soon(self._connections[connection].cancel)
        self.forget(connection)
        if connection.transport:
            connection.transport.abort()

    async def _serve_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request to the app, or reject it if too many connections have a request in progress."""
        max_requests = self._limit - _SPARE_CONNECTIONS
        if len(self._connections) - len(self._waiting) <= max_requests or scope["path"] in _PROBE_PATHS:
            return await self._app(scope, receive, send)
        error = RequestError(
            RequestCode.OVERLOADED,
            f"This engine is at its limit of {max_requests:,} open HTTP requests. "
            "Try again shortly, add replicas, or raise its limit on open files.",
        )
        metrics.rejected_requests.record(1, error.code.value)
        return await error_response(error, path=scope["path"])(scope, receive, send)


@contextlib.asynccontextmanager
async def serving_http(
    app: ASGIApp,
    listening_socket: socket.socket,
    tls: Tls,
    settings: EngineSettings,
    origins: Collection[str],
) -> AsyncIterator[uvicorn.Server]:
    """Serve the app during the block. On exit, give open requests a short time to end, and drop the rest."""
    server = _HttpServer(app, listening_socket, tls.http, settings, origins)
    serving = asyncio.create_task(server.serve())
    try:
        yield server
    finally:
        server.should_exit = True
        await asyncio.wait([serving], timeout=SHUTDOWN_GRACE_SECONDS)
        server.drop_all()
        server.force_exit = True
        await serving


async def drop_stalled_readers(server: uvicorn.Server, seconds: float) -> None:
    """Abort every connection whose client has read nothing of its pending output for `seconds`.

    A timeout on sending would not be enough, because closing a connection waits without limit for its buffer
    to be read.
    """
    unsent: dict[asyncio.Transport, int] = {}
    while True:
        await asyncio.sleep(seconds)
        transports = [each.transport for each in server.server_state.connections]
        earlier, unsent = unsent, {each: each.get_write_buffer_size() for each in transports}
        for transport, size in unsent.items():
            if size and size == earlier.get(transport):
                transport.abort()
