"""Reads gRPC requests in bounded memory, although gRPC tells a message's size only once it is all here."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator
from typing import Any

import grpc

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError
from engine_svc.api.errors import arriving_in_time, max_request_bytes

Context = grpc.aio.ServicerContext[Any, Any]

# Each read may be of the largest request, which has images and files.
_FULL_READS, _FULL_READ_SECONDS = 4, 0.5
# Long enough for a small request, which gRPC has already received.
_BRIEF_READS, _BRIEF_READ_SECONDS = 16, 0.05
_READS_OF_A_CONNECTION = 4
# What gRPC receives of a call before anyone reads it.
_SMALL_BYTES = 64 * 1024
# A read's time is counted in steps, so that a pause of the event loop does not use it all up.
_STEPS = 10


class _Connection:
    """Its calls wait behind each other first, so that other connections' calls pass them."""

    def __init__(self) -> None:
        self.reads = asyncio.Semaphore(_READS_OF_A_CONNECTION)
        # Calls that wait behind large uploads are not held up by a stall, so their wait counts from here.
        self.last_upload_at = 0.0


class RequestReader:
    """Limits how many calls are read at once, in a way that calls which stall cannot hold up the others.

    A call gets one of a few full reads. If none is free in time, it gets a brief one instead. If its
    request has not all arrived by the end of either, it goes on as one of a few slow reads, or is refused.
    """

    def __init__(self, settings: EngineSettings) -> None:
        self._settings = settings
        self._connections = weakref.WeakValueDictionary[str, _Connection]()
        self._reads: set[asyncio.Task[object]] = set()
        self._full = asyncio.Semaphore(_FULL_READS)
        self._brief = asyncio.Semaphore(_BRIEF_READS)
        # Apart from the requests in hand, so that slow ones keep only other slow ones out.
        self._slow = asyncio.Semaphore(max(1, settings.max_held_bytes // max_request_bytes(settings)))

    async def read(self, context: Context) -> object:
        """The call's next message as bytes, or `grpc.aio.EOF`."""
        connection = self._connections.setdefault(context.peer(), _Connection())
        async with self._permit(connection) as seconds:
            # It ends with the call, and is never cancelled, so that it takes any message that still comes.
            self._reads.add(reading := asyncio.create_task(context.read()))
            reading.add_done_callback(self._forget)
            for _ in range(_STEPS):
                await asyncio.wait([reading], timeout=seconds / _STEPS)
                if reading.done():
                    if isinstance(message := reading.result(), bytes) and len(message) > _SMALL_BYTES:
                        connection.last_upload_at = asyncio.get_running_loop().time()
                    return message
        if self._slow.locked():
            raise RequestError(
                RequestCode.OVERLOADED,
                "This engine is at its limit of requests that arrive slowly. "
                "Try again shortly, add replicas, or raise --max-held-bytes.",
            )
        async with self._slow, arriving_in_time(self._settings):
            return await asyncio.shield(reading)

    def _forget(self, reading: asyncio.Task[object]) -> None:
        self._reads.discard(reading)
        if not reading.cancelled():
            reading.exception()  # The read of a refused call fails, and asyncio would log that.

    @contextlib.asynccontextmanager
    async def _permit(self, connection: _Connection) -> AsyncIterator[float]:
        """Gives how long the call may read."""
        loop = asyncio.get_running_loop()
        came_at = loop.time()
        async with connection.reads:
            deadline = max(came_at, connection.last_upload_at) + _FULL_READ_SECONDS
            reads, seconds = self._brief, _BRIEF_READ_SECONDS
            with contextlib.suppress(TimeoutError):
                if loop.time() < deadline:
                    async with asyncio.timeout_at(deadline):
                        await self._full.acquire()
                    reads, seconds = self._full, _FULL_READ_SECONDS
            if reads is self._brief:
                await reads.acquire()
            try:
                yield seconds
            finally:
                reads.release()
