"""Makes tokens travel in larger batches as more model calls stream at once.

A read, and all that follows from it on the way to a client, costs about the same for one token as for ten.
"""

import asyncio
import contextlib
import gc
from collections.abc import Iterator
from functools import cached_property
from typing import Self

import aiohttp

from agentengine._internal import optimizations

# How many batches a second all calls share. With 200 calls, each has one every 71 ms.
_BATCHES_PER_SECOND = 2800
_LONGEST_PAUSE_SECONDS = 0.5
# Pauses end on multiples of this, so that many calls' deltas leave together. A shorter pause is skipped.
_TICK_SECONDS = 0.01
# A read this large is a batch already, and a pause after it would hold back a fast stream.
_FULL_READ_BYTES = 32 * 1024

_calls = 0


@contextlib.contextmanager
def count_call() -> Iterator[None]:
    """Count a model call as streaming for the length of the block."""
    global _calls
    _calls += 1
    try:
        yield
    finally:
        _calls -= 1


def pause_seconds() -> float:
    """Return how long a call should pause between two batches."""
    return min(_calls / _BATCHES_PER_SECOND, _LONGEST_PAUSE_SECONDS) if optimizations.ARE_ON else 0


class BatchedChunks:
    """Iterates over a response's body, and pauses between reads. Meanwhile tokens wait in the socket."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self._last_size = _FULL_READ_BYTES

    def __aiter__(self) -> Self:
        return self

    @cached_property
    def _transport(self) -> asyncio.Transport | None:
        connection = self._response.connection
        return _below_tls(connection.transport) if connection and connection.transport else None

    async def __anext__(self) -> bytes:
        content, seconds = self._response.content, pause_seconds()
        # Once the body has all come, the connection may be another call's.
        pauses = seconds >= _TICK_SECONDS and self._last_size < _FULL_READ_BYTES and not content.is_eof()
        if pauses and (transport := self._transport) and not transport.is_closing():
            loop = asyncio.get_running_loop()
            transport.pause_reading()
            timer = loop.call_at(
                round((loop.time() + seconds) / _TICK_SECONDS) * _TICK_SECONDS, _resume, transport
            )
            try:
                chunk = await content.readany()
            finally:
                timer.cancel()
                _resume(transport)
        else:
            chunk = await content.readany()
        if not chunk:
            raise StopAsyncIteration
        self._last_size = len(chunk)
        return chunk


def _below_tls(transport: asyncio.Transport) -> asyncio.Transport | None:
    """Return the socket's own transport, or None if it cannot be found.

    A paused TLS transport still reads its socket, and drops what it has read if the provider then closes.
    """
    if transport.get_extra_info("ssl_object") is None:
        return transport
    # uvloop's TLS protocol refers to that transport, but has no attribute for it.
    parts = gc.get_referents(transport.get_extra_info("uvloop.sslproto"))
    return next((each for each in parts if type(each).__name__ == "TCPTransport"), None)


def _resume(transport: asyncio.Transport) -> None:
    if not transport.is_closing():
        transport.resume_reading()
