"""The async client. Each operation is written once, in the module of its subject."""

import os
from typing import Self

from agentengine.client._drivers import AsyncDriver
from agentengine.client._operations.admin import AdminOperations
from agentengine.client._operations.interrupts import InterruptOperations
from agentengine.client._operations.sessions import SessionOperations
from agentengine.client._transport import Transport


class AsyncClient(InterruptOperations, SessionOperations, AdminOperations):
    """A client for one event loop. Make one and share it.

    `address` is any gRPC target. `tls_ca` is a PEM file, or `system`, and turns TLS on. The first four
    default to AGENTENGINE_ADDRESS, _APP, _TOKEN and _TLS_CA. `timeout` bounds one try of a request, never a
    turn, and `retry_seconds` bounds the tries through one outage.

    Wherever a method takes `user_id`, naming anyone but the session's user is `PermissionDenied`.
    """

    _channel = AsyncDriver()

    def __init__(
        self,
        address: str | None = None,
        *,
        app: str | None = None,
        token: str | None = None,
        tls_ca: str | os.PathLike[str] | None = None,
        timeout: float = 60,
        retry_seconds: float = 60,
    ) -> None:
        self._link = Transport(self._channel, address, app, token, tls_ca, timeout, retry_seconds)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._link.close()
