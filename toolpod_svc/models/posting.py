"""Posts a request as the app's client would: with its address, headers and authentication."""

from dataclasses import dataclass
from typing import Any

import httpx2
import msgspec
from openai import APIConnectionError, AsyncOpenAI, DefaultAioHttpClient

from toolpod_svc.models import sdk_private
from toolpod_svc.models.progress import Progress

# Zero is aiohttp's "no limit": the engine bounds the calls in flight, so none waits for a connection.
_LIMITS = httpx2.Limits(max_connections=0, keepalive_expiry=30)


@dataclass
class Post:
    """What the SDK's model hands to the client's `post`, without the conversation."""

    path: str
    body: dict[str, Any]
    options: Any
    # What the client made of that, and its settings at the time.
    built: tuple[object, httpx2.Request] | None = None


class Poster:
    def __init__(self, client: AsyncOpenAI) -> None:
        self._client = client
        # The app's async tools may use the same client on another event loop, and a connection belongs to
        # the loop that opened it. The hooks keep Azure's key from following a redirect.
        # aiohttp, because it takes a third less time for a call than httpx's own transport.
        default = sdk_private.default_http_client(client)
        self._pool = default and DefaultAioHttpClient(limits=_LIMITS, event_hooks=default.event_hooks)

    async def aclose(self) -> None:
        if self._pool:
            await self._pool.aclose()

    async def send(self, post: Post, added: bytes, progress: Progress) -> httpx2.Response:
        """`added` is a JSON object with the rest of the body."""
        if self._pool and (settings := sdk_private.plain_settings(self._client)):
            return await self._send_as_built(self._pool, self._built(post, settings), added, progress)

        def note_headers(request: httpx2.Request) -> None:
            progress.sent_headers = request.headers

        client = sdk_private.for_one_post(self._client, self._pool, note_headers)
        body = post.body | msgspec.json.decode(added)
        return await client.post(
            post.path, body=body, options=post.options, cast_to=httpx2.Response, stream=True
        )

    def _built(self, post: Post, settings: object) -> httpx2.Request:
        """Building a request costs more than sending it, and a plain client always builds the same."""
        if post.built is None or post.built[0] != settings:
            request = sdk_private.build_post(self._client, post.path, post.body, post.options)
            del request.headers["content-length"]
            post.built = settings, request
        return post.built[1]

    async def _send_as_built(
        self, pool: httpx2.AsyncClient, built: httpx2.Request, added: bytes, progress: Progress
    ) -> httpx2.Response:
        content = b"".join([built.content[:-1], b",", memoryview(added)[1:]])
        request = httpx2.Request(
            "POST", built.url, headers=built.headers, content=content, extensions=built.extensions
        )
        progress.sent_headers = request.headers
        try:
            response = await pool.send(request, stream=True)
        except httpx2.RequestError as error:
            raise APIConnectionError(request=request) from error
        if response.is_success:
            return response
        try:
            await response.aread()
        finally:
            await response.aclose()
        raise sdk_private.status_error(self._client, response)
