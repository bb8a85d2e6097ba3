"""Streams one model call to the engine."""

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
from toolpod_svc.models import FailedCall, ModelCaller, batching

# The least time between two messages with deltas. Those that come meanwhile travel as one.
_MERGE_SECONDS = 0.002


def failure_response(error: TurnError, model: str = "") -> RunModelResponse:
    tracing.current().fail(error.code.value)
    response = RunModelResponse(failure=Failure(code=error.code, message=str(error)), model=model)
    if isinstance(error, FailedCall):
        if error.spent.ByteSize():
            response.spent.CopyFrom(error.spent)
        if error.raised:
            response.raised = msgspec.json.encode(error.raised)
    return response


class _Outbox:
    """What a call has still to tell the engine. It is that call's `Listener`."""

    def __init__(self) -> None:
        self.news = asyncio.Event()
        # Set while the engine has accepted the last `starting`.
        self.accepted = asyncio.Event()
        # These go first, since any deltas that are held belong to a later try.
        self.about_tries: deque[RunModelResponse] = deque()
        self._summary: list[str] = []
        self._text: list[str] = []
        # When deltas were last taken.
        self._sent_at = -math.inf

    def text(self, delta: str) -> None:
        if not self._text:
            self._announce_deltas()
        self._text.append(delta)

    def reasoning(self, delta: str) -> None:
        if not self._summary:
            self._announce_deltas()
        self._summary.append(delta)

    def _announce_deltas(self) -> None:
        # Only half of the pause, so that deltas which were read in a batch do not wait twice.
        gap = max(_MERGE_SECONDS, batching.pause_seconds() / 2)
        if (wait := self._sent_at + gap - time.monotonic()) > 0:
            asyncio.get_running_loop().call_later(wait, self.news.set)
        else:
            self.news.set()

    def beat_if_quiet(self, heartbeat_seconds: float) -> None:
        """Deltas show as well as a heartbeat that the call is alive."""
        if time.monotonic() - self._sent_at > heartbeat_seconds / 2:
            self.news.set()

    def failed_try(self, failed: FailedTry) -> None:
        self._summary, self._text = [], []
        self.about_tries.append(RunModelResponse(failed_try=failed))
        self.news.set()

    async def starting(self) -> None:
        self.accepted.clear()
        self.about_tries.append(RunModelResponse(starting=Starting()))
        self.news.set()
        await self.accepted.wait()

    def take(self) -> RunModelResponse:
        """The next message, or a heartbeat if there is none."""
        if self.about_tries:
            response = self.about_tries.popleft()
        elif self._summary:
            response, self._summary = RunModelResponse(reasoning_delta="".join(self._summary)), []
            self._sent_at = time.monotonic()
        elif self._text:
            response, self._text = RunModelResponse(delta="".join(self._text)), []
            self._sent_at = time.monotonic()
        else:
            response = RunModelResponse(heartbeat=Heartbeat())
        if not (self.about_tries or self._summary or self._text):
            self.news.clear()
        return response


async def stream_model_call(
    caller: ModelCaller, request: RunModelRequest, input: ModelInput
) -> AsyncGenerator[RunModelResponse, None]:
    """After a `starting`, asking for the next message lets the try begin. Closing this gives it up."""
    outbox, seconds = _Outbox(), request.heartbeat_seconds
    call = asyncio.create_task(caller.call(request, input, outbox))
    call.add_done_callback(lambda _: outbox.news.set())
    try:
        with PeriodicTimer(seconds, lambda: outbox.beat_if_quiet(seconds)), batching.counting_a_call():
            # The output holds the whole text, so the last deltas need no message of their own.
            while outbox.about_tries or not call.done():
                await outbox.news.wait()
                if outbox.about_tries or not call.done():
                    yield (response := outbox.take())
                    if response.HasField("starting"):
                        outbox.accepted.set()
        yield RunModelResponse(output=call.result(), model=caller.name)
    except TurnError as error:
        yield failure_response(error, caller.name)
    finally:
        call.cancel()
