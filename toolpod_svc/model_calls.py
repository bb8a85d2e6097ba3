"""Streams one model call to the engine: its deltas, heartbeats and tries, and then its output or failure.

The call itself is made by `models.caller`.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncGenerator

import msgspec

from agentengine._internal.errors import TurnError
from agentengine._internal.input_deltas import ModelInput
from agentengine._internal.telemetry import tracing
from agentengine._internal.timers import PeriodicTimer
from agentengine._internal.wire.common_pb2 import Failure, Heartbeat
from agentengine._internal.wire.toolpod_pb2 import FailedTry, RunModelRequest, RunModelResponse, Starting
from toolpod_svc.models import ModelCaller, ModelCallError, batching

# The least time between two messages with deltas. Deltas that come meanwhile are merged into one.
_MERGE_SECONDS = 0.002


def failure_response(error: TurnError, model: str = "") -> RunModelResponse:
    """Mark the current span as failed, and build the message that ends a failed call."""
    tracing.current().fail(error.code.value)
    response = RunModelResponse(failure=Failure(code=error.code, message=str(error)), model=model)
    if isinstance(error, ModelCallError):
        if error.spent.ByteSize():
            response.spent.CopyFrom(error.spent)
        if error.raised:
            response.raised = msgspec.json.encode(error.raised)
    return response


class _Outbox:
    """Buffers a call's messages to the engine. It is that call's `ModelCallListener`."""

    def __init__(self) -> None:
        self.has_message = asyncio.Event()
        # Set while the engine has accepted the last `starting`.
        self.accepted = asyncio.Event()
        # The `starting` and `failed_try` messages. They go first, since buffered deltas belong to a later
        # try.
        self.try_messages: deque[RunModelResponse] = deque()
        self._summary: list[str] = []
        self._text: list[str] = []
        # When deltas were last taken.
        self._sent_at = -math.inf

    def text(self, delta: str) -> None:
        if not self._text:
            self._schedule_deltas()
        self._text.append(delta)

    def reasoning(self, delta: str) -> None:
        if not self._summary:
            self._schedule_deltas()
        self._summary.append(delta)

    def _schedule_deltas(self) -> None:
        # The gap is only half of the pause, so that deltas which were read in a batch do not wait twice.
        gap = max(_MERGE_SECONDS, batching.pause_seconds() / 2)
        if (wait := self._sent_at + gap - time.monotonic()) > 0:
            asyncio.get_running_loop().call_later(wait, self.has_message.set)
        else:
            self.has_message.set()

    def heartbeat_if_idle(self, heartbeat_seconds: float) -> None:
        """Have a heartbeat sent unless deltas went out recently, since they too show that the call lives."""
        if time.monotonic() - self._sent_at > heartbeat_seconds / 2:
            self.has_message.set()

    def failed_try(self, failed: FailedTry) -> None:
        self._summary, self._text = [], []
        self.try_messages.append(RunModelResponse(failed_try=failed))
        self.has_message.set()

    async def starting(self) -> None:
        self.accepted.clear()
        self.try_messages.append(RunModelResponse(starting=Starting()))
        self.has_message.set()
        await self.accepted.wait()

    def take(self) -> RunModelResponse:
        """Return the next message, or a heartbeat if there is none."""
        if self.try_messages:
            response = self.try_messages.popleft()
        elif self._summary:
            response, self._summary = RunModelResponse(reasoning_delta="".join(self._summary)), []
            self._sent_at = time.monotonic()
        elif self._text:
            response, self._text = RunModelResponse(delta="".join(self._text)), []
            self._sent_at = time.monotonic()
        else:
            response = RunModelResponse(heartbeat=Heartbeat())
        if not (self.try_messages or self._summary or self._text):
            self.has_message.clear()
        return response


async def stream_model_call(
    caller: ModelCaller, request: RunModelRequest, input: ModelInput
) -> AsyncGenerator[RunModelResponse, None]:
    """Make the call, and yield its messages for the engine. Closing the generator cancels the call.

    After a `starting` message, the try begins only when the next message is asked for.
    """
    outbox, seconds = _Outbox(), request.heartbeat_seconds
    call = asyncio.create_task(caller.call(request, input, outbox))
    call.add_done_callback(lambda _: outbox.has_message.set())
    try:
        with PeriodicTimer(seconds, lambda: outbox.heartbeat_if_idle(seconds)), batching.count_call():
            # The output holds the whole text, so the last deltas need no message of their own.
            while outbox.try_messages or not call.done():
                await outbox.has_message.wait()
                if outbox.try_messages or not call.done():
                    yield (response := outbox.take())
                    if response.HasField("starting"):
                        outbox.accepted.set()
        yield RunModelResponse(output=call.result(), model=caller.name)
    except TurnError as error:
        yield failure_response(error, caller.name)
    finally:
        call.cancel()
