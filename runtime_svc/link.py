"""An attempt's stream to the engine."""

import asyncio
import contextlib
from collections.abc import Callable

from agentengine._internal.rpc import multiplexing
from agentengine._internal.timers import PeriodicTimer
from agentengine._internal.wire.runtime_pb2 import FromRuntime, Outcome, ToRuntime

Stream = multiplexing.Stream[ToRuntime, FromRuntime]


class Link:
    """It is made on the service's loop. Any thread may send, and what is sent after the end is dropped."""

    def __init__(self, stream: Stream, start_bytes: int = 0) -> None:
        self._stream = stream
        # The size of all that the engine has sent, which the attempt holds until it ends.
        self.received_bytes = start_bytes
        self._loop = asyncio.get_running_loop()

    def send(self, message: FromRuntime) -> None:
        # The loop has closed if the service is stopping.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._stream.send, message)

    async def carry(
        self,
        heartbeat_seconds: float,
        on_outcome: Callable[[Outcome], None],
        on_heartbeat: Callable[[], None],
    ) -> None:
        """Pass outcomes on until the engine ends the stream. `on_heartbeat` is called when one is due."""
        with PeriodicTimer(heartbeat_seconds, on_heartbeat):
            while (message := await self._stream.read()) is not None:
                self.received_bytes += message.ByteSize()
                on_outcome(message.outcome)
