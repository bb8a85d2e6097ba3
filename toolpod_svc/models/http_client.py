"""Posts a request as the app's OpenAI client would: with its address, headers and authentication.

Going through that client costs four times as much as the HTTP request itself. So for a plain client, one with
no hooks or per-request logic, the request is built once and sent through aiohttp. With any other client, a
proxy or a redirect, it is sent through the app's client.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import aiohttp
import httpx2
import msgspec
from openai import APIConnectionError, AsyncOpenAI, DefaultAsyncHttpxClient
from yarl import URL

from toolpod_svc.models import sdk_private
from toolpod_svc.models.batching import BatchedChunks
from toolpod_svc.models.try_state import TryState

_KEEPALIVE_SECONDS = 30
# What httpx2 reads; aiohttp would stop at 8 KB.
_MAX_HEADER_BYTES = 100 * 1024


class StreamedBody(NamedTuple):
    """The body of a provider's successful response."""

    content_type: str
    chunks: AsyncIterator[bytes]
    # The same chunks with no pause between them, for what follows the last event.
    unbatched: AsyncIterator[bytes]


class _PrebuiltPost(NamedTuple):
    """The HTTP request that a plain client builds for a post.

    It is valid while its `settings` are unchanged.
    """

    settings: object
    request: httpx2.Request
    url: URL
    headers: dict[str, str]
    timeout: aiohttp.ClientTimeout


@dataclass
class PostTemplate:
    """The arguments that the SDK's model gives the client's `post`, without the conversation."""

    path: str
    body: dict[str, Any]
    options: Any
    prebuilt: _PrebuiltPost | None = None


class ProviderHttpClient:
    """Sends one model's requests to its provider.

    It has connections of its own, since the app's async tools may use the client on another event loop. They
    have no limit: the engine bounds the calls in flight, so none waits for a connection.
    """

    def __init__(self, client: AsyncOpenAI) -> None:
        self._client = client
        self._default_http = sdk_private.default_http_client(client)
        self._saw_proxy_or_redirect = False

    @cached_property
    def _pool(self) -> httpx2.AsyncClient | None:
        limits = httpx2.Limits(
            max_connections=None, max_keepalive_connections=100, keepalive_expiry=_KEEPALIVE_SECONDS
        )
        # The hooks keep Azure's key from following a redirect.
        default = self._default_http
        return default and DefaultAsyncHttpxClient(limits=limits, event_hooks=default.event_hooks)

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        tls_context = httpx2.create_ssl_context()
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_SECONDS, ssl=tls_context),
            # As in httpx2, a bare IP address may set cookies too, and they go back unchanged.
            cookie_jar=aiohttp.CookieJar(unsafe=True, quote_cookie=False),
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
        )

    async def aclose(self) -> None:
        """Close the connections. A later post opens new ones."""
        if pool := vars(self).pop("_pool", None):
            await pool.aclose()
        if session := vars(self).pop("_session", None):
            await session.close()

    @asynccontextmanager
    async def send(self, post: PostTemplate, added: bytes, state: TryState) -> AsyncIterator[StreamedBody]:
        """Post the request, and yield the response's body.

        `added` is a JSON object with the remaining fields.
        """
        if prebuilt := self._prebuild(post):
            async with await self._send_prebuilt(prebuilt, added, state) as direct:
                if direct.status < 300:
                    yield StreamedBody(direct.content_type, BatchedChunks(direct), direct.content.iter_any())
                    return
                if direct.status >= 400:
                    raise sdk_private.status_error(
                        self._client, await _to_httpx_response(direct, prebuilt.request)
                    )
            self._saw_proxy_or_redirect = True
        response = await self._send_through_client(post, added, state)
        try:
            chunks = response.aiter_bytes()
            yield StreamedBody(response.headers.get("content-type", "").lower(), chunks, chunks)
        finally:
            await response.aclose()

    def _prebuild(self, post: PostTemplate) -> _PrebuiltPost | None:
        """Return the request for aiohttp, or None if the post must go through the app's client."""
        http = self._default_http
        if http is None or self._saw_proxy_or_redirect:
            return None
        if not (settings := sdk_private.plain_settings(self._client, http)):
            return None
        if post.prebuilt is None or post.prebuilt.settings != settings:
            request = sdk_private.build_post(self._client, post.path, post.body, post.options)
            if sdk_private.has_proxy_for(http, request.url):
                self._saw_proxy_or_redirect = True
                return None
            post.prebuilt = _for_aiohttp(settings, request, http)
        return post.prebuilt

    async def _send_prebuilt(
        self, prebuilt: _PrebuiltPost, added: bytes, state: TryState
    ) -> aiohttp.ClientResponse:
        state.sent_headers = prebuilt.headers
        body = b"".join([prebuilt.request.content[:-1], b",", memoryview(added)[1:]])
        try:
            return await self._session.post(
                prebuilt.url,
                data=body,
                headers=prebuilt.headers,
                timeout=prebuilt.timeout,
                allow_redirects=False,
            )
        except aiohttp.ClientError as error:
            raise APIConnectionError(request=prebuilt.request) from error

    async def _send_through_client(
        self, post: PostTemplate, added: bytes, state: TryState
    ) -> httpx2.Response:
        def record_headers(request: httpx2.Request) -> None:
            state.sent_headers = request.headers

        client = sdk_private.for_one_post(self._client, self._pool, record_headers)
        body = post.body | msgspec.json.decode(added)
        return await client.post(
            post.path, body=body, options=post.options, cast_to=httpx2.Response, stream=True
        )


def _for_aiohttp(settings: object, request: httpx2.Request, http: httpx2.AsyncClient) -> _PrebuiltPost:
    left_to_aiohttp = {b"content-length"}
    # Unless the app has chosen the encodings, aiohttp asks for those that it can read.
    if request.headers["accept-encoding"] == http.headers["accept-encoding"]:
        left_to_aiohttp.add(b"accept-encoding")
    headers = {
        name.decode(): value.decode(request.headers.encoding)
        for name, value in request.headers.raw
        if name.lower() not in left_to_aiohttp
    }
    seconds = request.extensions["timeout"]
    timeout = aiohttp.ClientTimeout(connect=seconds["connect"], sock_read=seconds["read"])
    # Quoting the URL again would change it, as from %2F to a slash.
    return _PrebuiltPost(settings, request, URL(str(request.url), encoded=True), headers, timeout)


async def _to_httpx_response(response: aiohttp.ClientResponse, request: httpx2.Request) -> httpx2.Response:
    headers = [(name, value) for name, value in response.raw_headers if name.lower() != b"content-encoding"]
    return httpx2.Response(response.status, headers=headers, content=await response.read(), request=request)
