"""Posts a request as the app's client would: with its address, headers and authentication."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import aiohttp
import httpx2
import msgspec
from openai import APIConnectionError, AsyncOpenAI, DefaultAioHttpClient

from toolpod_svc.models import sdk_private
from toolpod_svc.models.progress import Progress

_KEEPALIVE_SECONDS = 30
_AIOHTTPS_OWN = ("content-length", "accept-encoding")


class Answer(NamedTuple):
    content_type: str
    chunks: AsyncIterator[bytes]


class _Built(NamedTuple):
    """What a plain client makes of a post, which is the same for as long as its settings are."""

    settings: object
    request: httpx2.Request
    url: str
    headers: dict[str, str]
    timeout: aiohttp.ClientTimeout


@dataclass
class Post:
    """What the SDK's model hands to the client's `post`, without the conversation."""

    path: str
    body: dict[str, Any]
    options: Any
    built: _Built | None = None
    was_redirected: bool = False


class Poster:
    """It has connections of its own, since the app's async tools may use the client on another event loop.

    They have no limit: the engine bounds the calls in flight, so none waits for a connection.
    """

    def __init__(self, client: AsyncOpenAI) -> None:
        self._client = client
        self._default_http = sdk_private.default_http_client(client)

    @cached_property
    def _pool(self) -> httpx2.AsyncClient | None:
        limits = httpx2.Limits(max_connections=0, keepalive_expiry=_KEEPALIVE_SECONDS)
        # The hooks keep Azure's key from following a redirect.
        default = self._default_http
        return default and DefaultAioHttpClient(limits=limits, event_hooks=default.event_hooks)

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        trust = httpx2.create_ssl_context()
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_SECONDS, ssl=trust)
        )

    async def aclose(self) -> None:
        if pool := vars(self).get("_pool"):
            await pool.aclose()
        if session := vars(self).get("_session"):
            await session.close()

    @asynccontextmanager
    async def send(self, post: Post, added: bytes, progress: Progress) -> AsyncIterator[Answer]:
        """`added` is a JSON object with the rest of the body."""
        if built := self._built(post):
            async with await self._send_as_built(built, added, progress) as plain:
                if plain.status < 300:
                    yield Answer(plain.content_type, plain.content.iter_any())
                    return
                if plain.status >= 400:
                    raise sdk_private.status_error(self._client, await _whole(plain, built.request))
            post.was_redirected = True
        response = await self._send_through_client(post, added, progress)
        try:
            yield Answer(response.headers.get("content-type", ""), response.aiter_bytes())
        finally:
            await response.aclose()

    def _built(self, post: Post) -> _Built | None:
        """Going through the client costs four times as much as the exchange itself."""
        settings = self._default_http and sdk_private.plain_settings(self._client, self._default_http)
        if not settings or post.was_redirected:
            return None
        if post.built is None or post.built.settings != settings:
            request = sdk_private.build_post(self._client, post.path, post.body, post.options)
            headers = {name: value for name, value in request.headers.items() if name not in _AIOHTTPS_OWN}
            seconds = request.extensions["timeout"]
            timeout = aiohttp.ClientTimeout(sock_connect=seconds["connect"], sock_read=seconds["read"])
            post.built = _Built(settings, request, str(request.url), headers, timeout)
        return post.built

    async def _send_as_built(self, built: _Built, added: bytes, progress: Progress) -> aiohttp.ClientResponse:
        progress.sent_headers = built.headers
        body = b"".join([built.request.content[:-1], b",", memoryview(added)[1:]])
        try:
            return await self._session.post(
                built.url, data=body, headers=built.headers, timeout=built.timeout, allow_redirects=False
            )
        except aiohttp.ClientError as error:
            raise APIConnectionError(request=built.request) from error

    async def _send_through_client(self, post: Post, added: bytes, progress: Progress) -> httpx2.Response:
        def note_headers(request: httpx2.Request) -> None:
            progress.sent_headers = request.headers

        client = sdk_private.for_one_post(self._client, self._pool, note_headers)
        body = post.body | msgspec.json.decode(added)
        return await client.post(
            post.path, body=body, options=post.options, cast_to=httpx2.Response, stream=True
        )


async def _whole(response: aiohttp.ClientResponse, request: httpx2.Request) -> httpx2.Response:
    headers = [(name, value) for name, value in response.raw_headers if name.lower() != b"content-encoding"]
    return httpx2.Response(response.status, headers=headers, content=await response.read(), request=request)
