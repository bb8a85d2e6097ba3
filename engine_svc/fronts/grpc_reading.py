"""Reads gRPC requests in bounded memory, although gRPC tells a message's size only once it is all here."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator
from typing import Any

import grpc

from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.settings import EngineSettings
from engine_svc.fronts.turned_away import arriving_in_time, max_request_bytes

Context = grpc.aio.ServicerContext[Any, Any]

# Each read may be of the largest request, which has images and files.
_FULL_READS, _FULL_READ_SECONDS = 4, 0.5
# Long enough for a small request, which gRPC has already received.
_BRIEF_READS, _BRIEF_READ_SECONDS = 16, 0.05
_READS_OF_A_CONNECTION = 4
# A read's time is counted in steps, so that a pause of the event loop does not use it all up.
_STEPS = 10


class RequestReader:
    """Limits how many calls are read at once, in a way that calls which stall cannot hold up the others.

    A call gets one of a few full reads. If none is free in time, it gets a brief one instead. If its
    request has not all arrived by the end of either, it goes on as one of a few slow reads, or is refused.
    """

    def __init__(self, settings: EngineSettings) -> None:
        self._settings = settings
        self._connections = weakref.WeakValueDictionary[str, asyncio.Semaphore]()
        self._reads: set[asyncio.Task[object]] = set()
        self._full = asyncio.Semaphore(_FULL_READS)
        self._brief = asyncio.Semaphore(_BRIEF_READS)
        # Apart from the requests in hand, so that slow ones keep only other slow ones out.
        self._slow = asyncio.Semaphore(max(1, settings.max_held_bytes // max_request_bytes(settings)))

    async def read(self, context: Context) -> object:
        """The call's next message as bytes, or `grpc.aio.EOF`."""
        async with self._permit(context.peer()) as seconds:
            # It ends with the call, and is never cancelled, so that it takes any message that still comes.
            self._reads.add(reading := asyncio.create_task(context.read()))
            reading.add_done_callback(self._forget)
            for _ in range(_STEPS):
                await asyncio.wait([reading], timeout=seconds / _STEPS)
                if reading.done():
                    return reading.result()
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
    async def _permit(self, peer: str) -> AsyncIterator[float]:
        """Gives how long the call may read."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _FULL_READ_SECONDS
        # One connection's calls wait behind each other first, so that other connections' calls pass them.
        async with self._connections.setdefault(peer, asyncio.Semaphore(_READS_OF_A_CONNECTION)):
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
