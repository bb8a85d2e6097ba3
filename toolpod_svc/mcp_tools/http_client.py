"""HTTP clients that limit how much they read, whatever the other side sends."""

import functools
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import Any

import httpx2

from toolpod_svc.mcp_tools.endpoint import is_loopback

# The context is cached, because loading the certificates takes longer than a call on loopback.
_tls_context = functools.cache(httpx2.create_ssl_context)


class CountingClient(httpx2.AsyncClient):
    """A client that passes each decompressed chunk of a response to `counter`.

    It has no timeout of its own.
    """

    def __init__(self, url: httpx2.URL, headers: httpx2.Headers | None = None) -> None:
        super().__init__(
            headers=headers,
            timeout=None,
            verify=_tls_context(),
            # A proxy from the environment would carry what is meant for loopback off the machine.
            trust_env=not is_loopback(url),
            # Servers often close an idle connection after 5 s, and a call sent just then would be lost.
            limits=httpx2.Limits(keepalive_expiry=1),
        )

    def counter(self, request: httpx2.Request) -> Callable[[bytes], None]:
        """Return the function that counts each chunk of this request's answer, and raises past the limit."""
        raise NotImplementedError

    async def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> httpx2.Response:
        raw = await super().send(request, stream=True, **options)
        raw_headers = [pair for pair in raw.headers.raw if pair[0].lower() != b"content-encoding"]
        body = _CountedBody(raw, self.counter(request))
        response = httpx2.Response(raw.status_code, headers=raw_headers, stream=body, request=request)
        response.next_request = raw.next_request
        if not stream:
            async with aclosing(response):
                await response.aread()
        return response


class BoundedClient(CountingClient):
    """Reads at most `max_bytes` in all."""

    def __init__(self, url: httpx2.URL, max_bytes: int) -> None:
        super().__init__(url)
        self._bytes_left = max_bytes

    def counter(self, request: httpx2.Request) -> Callable[[bytes], None]:
        return self._count

    def _count(self, chunk: bytes) -> None:
        self._bytes_left -= len(chunk)
        if self._bytes_left < 0:
            raise httpx2.ReadError("the answer is too large")


class _CountedBody(httpx2.AsyncByteStream):
    def __init__(self, raw: httpx2.Response, count: Callable[[bytes], None]) -> None:
        self._raw = raw
        self._count = count

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async with aclosing(self._raw.aiter_bytes()) as chunks:
            async for chunk in chunks:
                self._count(chunk)
                yield chunk

    async def aclose(self) -> None:
        await self._raw.aclose()
