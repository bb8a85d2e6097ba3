"""A run's streams to tool pods. Each carries one call at a time, and is kept for the next."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import grpc

from agentengine._internal.wire.toolpod_pb2 import FromPod, GetEnvironmentRequest, ToPod
from engine_svc.backend import Backend
from engine_svc.running.offering import RetryBudget
from engine_svc.streams import Unexplained, connect, send

PodStream = grpc.aio.StreamStreamCall[ToPod, FromPod]


class Pods:
    """Opening a stream costs as much as four messages. Runs, and calls side by side, still spread."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._idle: list[PodStream] = []
        self._opening: asyncio.Task[None] | None = None

    @property
    def target(self) -> str:
        return self._backend.toolpod_target

    def retry_budget(self, seconds: float, longest_try: float) -> RetryBudget:
        return RetryBudget(seconds, longest_try, self._backend.toolpod_queue)

    def expect_a_call(self) -> None:
        """Open its stream while the runtime is still building the graph."""

        async def open_idle() -> None:
            self._idle.append(await self._open())

        if not self._idle:
            self._stop_opening()
            self._opening = asyncio.create_task(open_idle())

    def _stop_opening(self) -> None:
        if self._opening:
            self._opening.cancel()

    async def _open(self) -> PodStream:
        return await self._backend.toolpod_queue.open(self._backend.toolpod.RunCalls)

    @contextlib.asynccontextmanager
    async def send(self, call: ToPod, patience: float) -> AsyncIterator[PodStream]:
        """On the stream used last, if there is one. It is kept only if the block ends well."""
        self._stop_opening()
        self._idle = [each for each in self._idle if not each.done()]
        stream = self._idle.pop() if self._idle else await self._open()
        try:
            await connect(stream, patience)
            await send(stream, call, patience)
            yield stream
        except Unexplained as lost:
            stream.cancel()
            asking = self._backend.toolpod.GetEnvironment(GetEnvironmentRequest(), timeout=patience)
            raise await lost.explained_by(asking) from None
        except BaseException:
            stream.cancel()
            raise
        self._idle.append(stream)

    def close(self) -> None:
        self._stop_opening()
        while self._idle:
            self._idle.pop().cancel()
