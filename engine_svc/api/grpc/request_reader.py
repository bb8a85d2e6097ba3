"""Reads gRPC requests in bounded memory, although gRPC gives a message's size only once it has arrived."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator
from typing import Any

import grpc

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError
from engine_svc.api.limits import max_request_bytes, request_deadline

Context = grpc.aio.ServicerContext[Any, Any]

# Full reads are few, because each may receive the largest request, with images and files.
_FULL_READS, _FULL_READ_SECONDS = 4, 0.5
# A brief read is long enough for a small request, which gRPC has already received.
_BRIEF_READS, _BRIEF_READ_SECONDS = 16, 0.05
_READS_PER_CONNECTION = 4
# gRPC receives this much of a call before anyone reads it.
_PREFETCHED_BYTES = 64 * 1024
# A read's time is counted in steps, so that a pause of the event loop does not use it all up.
_TIMEOUT_STEPS = 10


class _ConnectionState:
    """The limit on one connection's reads.

    Its calls first queue behind each other, so that the calls of other connections can overtake them.
    """

    def __init__(self) -> None:
        self.reads = asyncio.Semaphore(_READS_PER_CONNECTION)
        # When the last large request finished arriving. A call that is queued behind large uploads is not
        # held up by a stall, so its wait for a full read counts from this time.
        self.last_upload_at = 0.0


class RequestReader:
    """Limits how many requests are read at once, without letting calls that stall hold up the others.

    There are three pools of permits. A call waits for one of a few full reads. If none is free in time, it
    gets a brief read instead. If its request has not all arrived when that read's time is up, it continues as
    one of a few slow reads, or is rejected if none of those is free.
    """

    def __init__(self, settings: EngineSettings) -> None:
        self._settings = settings
        self._connections = weakref.WeakValueDictionary[str, _ConnectionState]()
        self._reads: set[asyncio.Task[object]] = set()
        self._full = asyncio.Semaphore(_FULL_READS)
        self._brief = asyncio.Semaphore(_BRIEF_READS)
        # Slow reads have a memory budget of their own, so that they can only crowd out other slow reads.
        self._slow = asyncio.Semaphore(max(1, settings.max_held_bytes // max_request_bytes(settings)))

    async def read(self, context: Context) -> object:
        """Return the call's next message as bytes, or `grpc.aio.EOF`."""
        connection = self._connections.setdefault(context.peer(), _ConnectionState())
        async with self._permit(connection) as seconds:
            # The task ends with the call. It is never cancelled, so that it consumes any message that still
            # arrives.
            self._reads.add(read_task := asyncio.create_task(context.read()))
            read_task.add_done_callback(self._on_read_done)
            for _ in range(_TIMEOUT_STEPS):
                await asyncio.wait([read_task], timeout=seconds / _TIMEOUT_STEPS)
                if read_task.done():
                    if isinstance(message := read_task.result(), bytes) and len(message) > _PREFETCHED_BYTES:
                        connection.last_upload_at = asyncio.get_running_loop().time()
                    return message
        if self._slow.locked():
            raise RequestError(
                RequestCode.OVERLOADED,
                "This engine is at its limit of requests that arrive slowly. "
                "Try again shortly, add replicas, or raise --max-held-bytes.",
            )
        async with self._slow, request_deadline(self._settings):
            return await asyncio.shield(read_task)

    def _on_read_done(self, read_task: asyncio.Task[object]) -> None:
        self._reads.discard(read_task)
        if not read_task.cancelled():
            read_task.exception()  # A rejected call's read fails, and asyncio would log that.

    @contextlib.asynccontextmanager
    async def _permit(self, connection: _ConnectionState) -> AsyncIterator[float]:
        """Hold a permit for a full or a brief read, and yield how many seconds that read may take."""
        loop = asyncio.get_running_loop()
        arrived_at = loop.time()
        async with connection.reads:
            deadline = max(arrived_at, connection.last_upload_at) + _FULL_READ_SECONDS
            semaphore, seconds = self._brief, _BRIEF_READ_SECONDS
            with contextlib.suppress(TimeoutError):
                if loop.time() < deadline:
                    async with asyncio.timeout_at(deadline):
                        await self._full.acquire()
                    semaphore, seconds = self._full, _FULL_READ_SECONDS
            if semaphore is self._brief:
                await semaphore.acquire()
            try:
                yield seconds
            finally:
                semaphore.release()
