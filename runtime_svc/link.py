"""An attempt's stream to the engine."""

import asyncio
import contextlib
import itertools

import grpc
from agents import AgentsException

from agentengine._internal.wire.common_pb2 import Heartbeat
from agentengine._internal.wire.runtime_pb2 import FromRuntime, ToRuntime

Stream = grpc.aio.ServicerContext[ToRuntime, FromRuntime]

_HEARTBEAT = FromRuntime(heartbeat=Heartbeat())


class AttemptEnded(AgentsException):
    """The engine has ended the attempt. The Runner lets this type through, and shows it to no model."""


class Link:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._outbox: asyncio.Queue[FromRuntime] = asyncio.Queue()
        self._request_ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[ToRuntime]] = {}
        self._open = True

    def send(self, message: FromRuntime) -> None:
        if not self._open:
            raise AttemptEnded
        self._outbox.put_nowait(message)

    async def ask(self, request: FromRuntime) -> ToRuntime:
        request.request_id = next(self._request_ids)
        self.send(request)
        self._waiting[request.request_id] = asyncio.get_running_loop().create_future()
        return await self._waiting[request.request_id]

    async def carry(self, heartbeat_seconds: float) -> None:
        """Carry messages both ways until the engine ends the stream."""
        writer = asyncio.create_task(self._write(heartbeat_seconds))
        try:
            while isinstance(reply := await self._stream.read(), ToRuntime):
                waiter = self._waiting.pop(reply.request_id)
                if not waiter.done():
                    waiter.set_result(reply)
        finally:
            self._open = False
            writer.cancel()

    async def _write(self, heartbeat_seconds: float) -> None:
        loop = asyncio.get_running_loop()
        # A write fails only when the stream is over, which the reader sees too.
        with contextlib.suppress(grpc.aio.BaseError):
            while True:
                heartbeat = loop.call_later(heartbeat_seconds, self._outbox.put_nowait, _HEARTBEAT)
                try:
                    await self._stream.write(await self._outbox.get())
                finally:
                    heartbeat.cancel()
