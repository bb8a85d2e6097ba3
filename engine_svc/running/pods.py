"""A run's streams to tool pods. Each carries one call at a time, and is kept for the next."""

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

    @property
    def target(self) -> str:
        return self._backend.toolpod_target

    def retry_budget(self, seconds: float, longest_try: float) -> RetryBudget:
        return RetryBudget(seconds, longest_try, self._backend.toolpod_queue)

    def expect_a_call(self) -> None:
        """Open its stream while the runtime is still building the graph."""
        self._idle = self._idle or [self._backend.toolpod.RunCalls()]

    @contextlib.asynccontextmanager
    async def send(self, call: ToPod, patience: float) -> AsyncIterator[PodStream]:
        """On the stream used last, if there is one. It is kept only if the block ends well."""
        self._idle = [each for each in self._idle if not each.done()]
        stream = self._idle.pop() if self._idle else self._backend.toolpod.RunCalls()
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
        while self._idle:
            self._idle.pop().cancel()
