"""Where work waits for one app's runtimes, or for its tool pods."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any, TypeVar

import grpc

Stream = TypeVar("Stream", bound=grpc.aio.StreamStreamCall[Any, Any])

_MAX_UNANSWERED_STREAMS = 8
_LOOK_EVERY_SECONDS = 1.0
# The least time between two offers to busy replicas, since declining costs them time too.
_BUSY_PAUSE_SECONDS = 0.005


class WorkQueue:
    """Opens streams a few at a time. A service answers each with its headers, as soon as its loop has it.

    grpc.aio takes one new call in every few rounds of its loop, which on a busy service is some 20 a second.
    More would wait there in silence, and the service's health checks would wait behind them.
    """

    def __init__(self) -> None:
        self._places = asyncio.Semaphore(_MAX_UNANSWERED_STREAMS)
        self._declined = asyncio.Lock()
        # When the last answer came, and when its stream had been opened.
        self._answered_at = self._answered_opened_at = -math.inf
        # The loop keeps only a weak reference to a task.
        self._tasks: set[asyncio.Task[None]] = set()

    async def open(self, method: Callable[[], Stream]) -> Stream:
        await self._places.acquire()
        try:
            stream = method()
        except BaseException:
            self._places.release()
            raise
        self._tasks.add(task := asyncio.create_task(self._await_answer(stream)))
        task.add_done_callback(self._tasks.discard)
        return stream

    async def _await_answer(self, stream: Stream) -> None:
        opened_at = time.monotonic()
        try:
            await self._wait_in_line(stream, opened_at)
        finally:
            self._places.release()
        # A call that has failed gives no headers.
        if await stream.initial_metadata():
            self._answered_at, self._answered_opened_at = time.monotonic(), opened_at

    async def _wait_in_line(self, stream: Stream, opened_at: float) -> None:
        """Only while earlier streams are answered, so that a frozen replica keeps no work from the others."""
        while True:
            try:
                async with asyncio.timeout(_LOOK_EVERY_SECONDS):
                    await stream.initial_metadata()
                    return
            except TimeoutError:
                if self._answered_opened_at > opened_at or not self.has_moved_within(_LOOK_EVERY_SECONDS):
                    return

    def has_moved_within(self, seconds: float) -> bool:
        return time.monotonic() - self._answered_at < seconds

    async def pause_for_busy_replicas(self) -> None:
        async with self._declined:
            await asyncio.sleep(_BUSY_PAUSE_SECONDS)
