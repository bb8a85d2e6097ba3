"""The HTTP port: accepts connections, and makes room for new ones when it has too many."""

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
from engine_svc.api import open_files
from engine_svc.api.http.connection import KEEP_ALIVE_SECONDS, Connection
from engine_svc.api.http.io import error_response
from engine_svc.api.http.origins import with_cors
from engine_svc.telemetry import metrics

log = logging.getLogger(__name__)

# How long a stopping engine waits for its last answers to be sent.
LAST_WORD_SECONDS = 2

_ACCEPTS_AT_ONCE = 16
# Connections that no long request may take, so that probes are answered and other clients learn why not.
_SPARE_CONNECTIONS = 32
_PROBES = ("/healthz", "/readyz")


class _HttpServer(uvicorn.Server):
    """Accepts connections itself, since uvicorn learns of one only after its TLS handshake."""

    def __init__(
        self,
        app: ASGIApp,
        listening: socket.socket,
        tls: ssl.SSLContext | None,
        settings: EngineSettings,
        origins: Collection[str],
    ) -> None:
        super().__init__(
            uvicorn.Config(
                # Around everything, so that a page can read an error too.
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
        self._app, self._listening, self._tls, self._settings = app, listening, tls, settings
        self._loop = asyncio.get_running_loop()
        self._limit = open_files.http_connections()
        # Every connection, with the task that opens it.
        self._open: dict[Connection, asyncio.Task[None]] = {}
        # Those that wait for their client to send or to read, the one that has waited longest first.
        self._waiting: OrderedDict[Connection, None] = OrderedDict()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they belong to the whole process

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._listening.setblocking(False)
        self._listening.listen(self.config.backlog)
        self._start_accepting()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._loop.remove_reader(self._listening)
        self._listening.close()
        await super().shutdown()

    def set_waiting(self, connection: Connection, waiting: bool) -> None:
        if waiting and connection in self._open:
            self._waiting[connection] = None
            self._waiting.move_to_end(connection)
        else:
            self._waiting.pop(connection, None)

    def forget(self, connection: Connection) -> None:
        self._open.pop(connection, None)
        self._waiting.pop(connection, None)

    def drop_all(self) -> None:
        for connection in list(self._open):
            self._drop(connection)

    def _start_accepting(self) -> None:
        if not self.should_exit:
            self._loop.add_reader(self._listening, self._accept)

    def _accept(self) -> None:
        for _ in range(_ACCEPTS_AT_ONCE):
            try:
                client, _ = self._listening.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                log.warning("The HTTP port cannot accept connections: %s", error.strerror)
                self._loop.remove_reader(self._listening)
                self._loop.call_later(1, self._start_accepting)
                return
            connection = Connection(
                self, self._settings, config=self.config, server_state=self.server_state, app_state={}
            )
            self._open[connection] = self._loop.create_task(self._connect(connection, client))
            self.set_waiting(connection, True)
            if len(self._open) > self._limit:
                self._drop(next(iter(self._waiting)))

    async def _connect(self, connection: Connection, client: socket.socket) -> None:
        seconds = self._settings.client_wait_seconds if self._tls else None
        try:
            await self._loop.connect_accepted_socket(
                lambda: connection, client, ssl=self._tls, ssl_handshake_timeout=seconds
            )
        except OSError:
            self.forget(connection)

    def _drop(self, connection: Connection) -> None:
        # After the task's first step, from which on the loop owns the socket and closes it.
        self._loop.call_soon(self._open[connection].cancel)
        self.forget(connection)
        if connection.transport:
            connection.transport.abort()

    async def _serve_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        most = self._limit - _SPARE_CONNECTIONS
        if len(self._open) - len(self._waiting) <= most or scope["path"] in _PROBES:
            return await self._app(scope, receive, send)
        error = RequestError(
            RequestCode.OVERLOADED,
            f"This engine is at its limit of {most:,} open HTTP requests. "
            "Try again shortly, add replicas, or raise its limit on open files.",
        )
        metrics.refused.record(1, error.code.value)
        return await error_response(error, path=scope["path"])(scope, receive, send)


@contextlib.asynccontextmanager
async def serving_http(
    app: ASGIApp, listening: socket.socket, tls: Tls, settings: EngineSettings, origins: Collection[str]
) -> AsyncIterator[uvicorn.Server]:
    server = _HttpServer(app, listening, tls.http, settings, origins)
    serving = asyncio.create_task(server.serve())
    try:
        yield server
    finally:
        server.should_exit = True
        await asyncio.wait([serving], timeout=LAST_WORD_SECONDS)
        server.drop_all()
        server.force_exit = True
        await serving
