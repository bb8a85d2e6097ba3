"""Makes tokens travel in larger batches as more model calls stream at once.

A read, and all that follows from it on the way to a client, costs about the same for one token as for ten.
"""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Self

import aiohttp

from agentengine._internal import optimizations

# How many batches a second all calls share. With 200 calls, each has one every 71 ms.
_BATCHES_A_SECOND = 2800
_LONGEST_PAUSE_SECONDS = 0.5
# Pauses end on multiples of this, so that many calls' deltas leave together. A shorter one is not made.
_TICK_SECONDS = 0.01
# A read this large is a batch already, and a pause after it would hold back a fast stream.
_FULL_READ_BYTES = 32 * 1024

_calls = 0


@contextlib.contextmanager
def counting_a_call() -> Iterator[None]:
    global _calls
    _calls += 1
    try:
        yield
    finally:
        _calls -= 1


def pause_seconds() -> float:
    """How long a call should leave between two batches."""
    return min(_calls / _BATCHES_A_SECOND, _LONGEST_PAUSE_SECONDS) if optimizations.ARE_ON else 0


class BatchedChunks:
    """The chunks of a response's body. Between two reads its tokens wait in the socket, at no cost."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self._last_size = _FULL_READ_BYTES

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        content, connection, seconds = self._response.content, self._response.connection, pause_seconds()
        transport = connection and connection.transport
        if transport and seconds >= _TICK_SECONDS and self._last_size < _FULL_READ_BYTES:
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


def _resume(transport: asyncio.Transport) -> None:
    if not transport.is_closing():
        transport.resume_reading()
