"""The HTTP port and its connections."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Iterator

import uvicorn
from starlette.types import ASGIApp

from agentengine._internal.settings import EngineSettings
from agentengine._internal.tls import Tls

# How long a stopping engine waits for its last answers to be sent.
LAST_WORD_SECONDS = 2


class _HttpServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they belong to the whole process


@contextlib.asynccontextmanager
async def serving_http(
    app: ASGIApp, listening: socket.socket, tls: Tls, settings: EngineSettings
) -> AsyncIterator[uvicorn.Server]:
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        # Longer than the usual proxy's and client's, so that they are the ones to close.
        timeout_keep_alive=75,
    )
    config.load()
    config.ssl = tls.http
    server = _HttpServer(config)
    serving = asyncio.create_task(server.serve([listening]))
    try:
        yield server
    finally:
        server.should_exit = True
        await asyncio.wait([serving], timeout=LAST_WORD_SECONDS)
        for connection in list(server.server_state.connections):
            connection.transport.abort()
        server.force_exit = True
        await serving
