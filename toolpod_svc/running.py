"""One run of a call, wherever it runs."""

import asyncio
from collections import deque
from collections.abc import Coroutine
from typing import Any, Protocol

from agentengine._internal.wire.common_pb2 import Progress
from toolpod_svc.outcomes import CallResult

_MAX_WAITING_EVENTS = 10_000
_MAX_WAITING_BYTES = 16 * 1024 * 1024


class ProgressQueue:
    """A call's progress events on their way to the engine. `emit` never waits, so a flood is dropped here."""

    def __init__(self) -> None:
        self._events: deque[Progress] = deque()
        self._bytes = 0
        self._closed = False
        self.dropped = self.taken = 0
        # How many of the first events to leave out, because an earlier run of the call has sent as many.
        self.to_skip = 0
        # Done while an event is waiting.
        self.filled: asyncio.Future[None] = asyncio.Future()

    def put(self, event: Progress) -> None:
        if self._closed:
            return
        if self.to_skip:
            self.to_skip -= 1
            return
        if len(self._events) >= _MAX_WAITING_EVENTS or self._bytes > _MAX_WAITING_BYTES:
            self.dropped += 1
            return
        self._events.append(event)
        self._bytes += event.ByteSize()
        if not self.filled.done():
            self.filled.set_result(None)

    def take(self) -> Progress:
        event = self._events.popleft()
        self._bytes -= event.ByteSize()
        self.taken += 1
        if not self._events:
            self.filled = asyncio.Future()
        return event

    def close(self) -> None:
        """Take no more events. Those that are waiting stay."""
        self._closed = True


class Running(Protocol):
    """What the pod holds of a run."""

    # Done once the call has been handed over, which starts the time that it may take.
    begun: asyncio.Future[None]
    # It may give an exception of `outcomes`, and is cancelled if the run was stopped.
    result: asyncio.Future[CallResult]
    progress: ProgressQueue

    def stop(self) -> None:
        """Cancel the call, if it is of a kind that can be cancelled."""

    async def time_out(self, seconds: float) -> CallResult | None:
        """Stop the call for its timeout, and give what it has to show for that, if it can say."""

    def abandon(self) -> None:
        """Give up on a call that did not stop, and free what it holds."""


class RunningTask:
    """A `Running` on the pod's own loop."""

    def __init__(self, call: Coroutine[Any, Any, CallResult]) -> None:
        self.begun: asyncio.Future[None] = asyncio.Future()
        self.begun.set_result(None)
        self.result: asyncio.Future[CallResult] = asyncio.create_task(call)
        self.progress = ProgressQueue()

    def stop(self) -> None:
        self.result.cancel()

    async def time_out(self, seconds: float) -> CallResult | None:
        self.stop()
        return None

    def abandon(self) -> None:
        self.stop()
