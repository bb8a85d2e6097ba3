"""`AsyncClient`. Its methods are grouped by subject in this package, and `Client` reuses them."""

import os
from typing import Self

from agentengine.client._drivers import AsyncDriver
from agentengine.client._operations.admin import AdminOperations
from agentengine.client._operations.interrupts import InterruptOperations
from agentengine.client._operations.sessions import SessionOperations
from agentengine.client._transport import Transport


class AsyncClient(InterruptOperations, SessionOperations, AdminOperations):
    """An asyncio client of the engine's API. Make one for each event loop, and share it.

    Where a method takes a `user_id` that is not a list's filter, naming anyone but the session's user raises
    `PermissionDenied`.

    Args:
        address: Any gRPC target. The default is AGENTENGINE_ADDRESS, or else 127.0.0.1:50051.
        app: The app to use, if the engine serves several. The default is AGENTENGINE_APP.
        token: The access token, if the engine needs one. The default is AGENTENGINE_TOKEN.
        tls_ca: Turns TLS on: the authority's PEM file, or `system`. The default is AGENTENGINE_TLS_CA.
        timeout: How many seconds one try of a request may take. It never limits a turn.
        retry_seconds: How long to keep trying during one outage.
    """

    _driver = AsyncDriver()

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
        self._transport = Transport(self._driver, address, app, token, tls_ca, timeout, retry_seconds)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the client's connections. Turns continue, and the client cannot be used again."""
        await self._transport.close()
