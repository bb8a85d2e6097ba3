"""An attempt's stream to the engine."""

import asyncio
import contextlib
from collections.abc import Callable

import grpc

from agentengine._internal.wire.runtime_pb2 import FromRuntime, Outcome, ToRuntime

Stream = grpc.aio.ServicerContext[ToRuntime, FromRuntime]


class Link:
    """It is made on the service's loop. Any thread may send, and what is sent after the end is dropped."""

    def __init__(self, stream: Stream, start_bytes: int = 0) -> None:
        self._stream = stream
        # The size of all that the engine has sent, which the attempt holds until it ends.
        self.received_bytes = start_bytes
        self._loop = asyncio.get_running_loop()
        self._outbox: asyncio.Queue[FromRuntime] = asyncio.Queue()

    def send(self, message: FromRuntime) -> None:
        # The loop has closed if the service is stopping.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._outbox.put_nowait, message)

    async def carry(
        self, heartbeat_seconds: float, on_outcome: Callable[[Outcome], None], on_silence: Callable[[], None]
    ) -> None:
        """Carry messages both ways until the engine ends the stream. `on_silence` asks for a heartbeat."""
        writer = asyncio.create_task(self._write(heartbeat_seconds, on_silence))
        try:
            while isinstance(message := await self._stream.read(), ToRuntime):
                self.received_bytes += message.ByteSize()
                on_outcome(message.outcome)
        finally:
            writer.cancel()

    async def _write(self, heartbeat_seconds: float, on_silence: Callable[[], None]) -> None:
        # A write fails only when the stream is over, which the reader sees too.
        with contextlib.suppress(grpc.aio.BaseError):
            while True:
                heartbeat = self._loop.call_later(heartbeat_seconds, on_silence)
                try:
                    await self._stream.write(await self._outbox.get())
                finally:
                    heartbeat.cancel()
