"""The interface through which `tool_calls` follows and controls a started call, wherever it runs."""

import asyncio
from collections import deque
from collections.abc import Coroutine
from typing import Any, Protocol

from agentengine._internal.wire.common_pb2 import Progress
from toolpod_svc.outcomes import CallResult

_MAX_QUEUED_EVENTS = 10_000
_MAX_QUEUED_BYTES = 16 * 1024 * 1024


class ProgressQueue:
    """Buffers a call's progress events on their way to the engine.

    `durable.emit` never waits, so events are dropped and counted while the queue is full.
    """

    def __init__(self) -> None:
        self._events: deque[Progress] = deque()
        self._bytes = 0
        self._closed = False
        self.dropped = self.taken = 0
        # How many of the first events to skip, because the call sent as many before its worker died.
        self.to_skip = 0
        # Done while the queue has an event.
        self.not_empty: asyncio.Future[None] = asyncio.Future()

    def put(self, event: Progress) -> None:
        if self._closed:
            return
        if self.to_skip:
            self.to_skip -= 1
            return
        if len(self._events) >= _MAX_QUEUED_EVENTS or self._bytes > _MAX_QUEUED_BYTES:
            self.dropped += 1
            return
        self._events.append(event)
        self._bytes += event.ByteSize()
        if not self.not_empty.done():
            self.not_empty.set_result(None)

    def take(self) -> Progress:
        event = self._events.popleft()
        self._bytes -= event.ByteSize()
        self.taken += 1
        if not self._events:
            self.not_empty = asyncio.Future()
        return event

    def close(self) -> None:
        """Accept no more events. Those in the queue can still be taken."""
        self._closed = True


class CallHandle(Protocol):
    """A started call, in a worker (`WorkerCallHandle`) or on the pod's own loop (`TaskCallHandle`)."""

    # Done once the call has been handed over to be run. Its timeout counts from then.
    dispatched: asyncio.Future[None]
    # It may raise an exception from `outcomes`. It is cancelled if the call was.
    result: asyncio.Future[CallResult]
    progress: ProgressQueue

    def cancel(self) -> None:
        """Cancel the call, if it is of a kind that can be cancelled."""

    async def time_out(self, seconds: float) -> CallResult | None:
        """Cancel the call because it timed out. Return its result for that, or None if it gives none."""

    def abandon(self) -> None:
        """Give up on a call that did not end when it was cancelled, and free its resources."""


class TaskCallHandle:
    """The `CallHandle` of a coroutine on the pod's own loop, such as a call to an MCP server."""

    def __init__(self, call: Coroutine[Any, Any, CallResult]) -> None:
        self.dispatched: asyncio.Future[None] = asyncio.Future()
        self.dispatched.set_result(None)
        self.result: asyncio.Future[CallResult] = asyncio.create_task(call)
        self.progress = ProgressQueue()

    def cancel(self) -> None:
        self.result.cancel()

    async def time_out(self, seconds: float) -> CallResult | None:
        self.cancel()
        return None

    def abandon(self) -> None:
        self.cancel()
