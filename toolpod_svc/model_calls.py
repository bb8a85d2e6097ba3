"""Streams one model call to the engine."""

import asyncio
from collections.abc import AsyncGenerator

import msgspec

from agentengine._internal.errors import TurnError
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire.common_pb2 import Failure, Heartbeat
from agentengine._internal.wire.toolpod_pb2 import RunModelRequest, RunModelResponse
from toolpod_svc.models import FailedCall, ModelCaller

# Deltas that come this close together travel as one message.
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


async def stream_model_call(
    caller: ModelCaller, request: RunModelRequest
) -> AsyncGenerator[RunModelResponse, None]:
    deltas: list[str] = []
    news = asyncio.Event()
    loop = asyncio.get_running_loop()

    def on_delta(text: str) -> None:
        if not deltas:
            loop.call_later(_MERGE_SECONDS, news.set)
        deltas.append(text)

    call = asyncio.create_task(
        caller.call(
            request.spec,
            request.input,
            session_id=request.session_id,
            silence_seconds=request.silence_seconds,
            on_delta=on_delta,
            authorized_models=request.authorized_models,
        )
    )
    call.add_done_callback(lambda _: news.set())
    try:
        while not call.done():
            heartbeat = loop.call_later(request.heartbeat_seconds, news.set)
            await news.wait()
            heartbeat.cancel()
            news.clear()
            if not call.done():
                text = "".join(deltas)
                deltas.clear()
                yield RunModelResponse(delta=text) if text else RunModelResponse(heartbeat=Heartbeat())
        # The output holds the whole text, so the last deltas need no message of their own.
        yield RunModelResponse(output=call.result(), model=caller.name)
    except TurnError as error:
        yield failure_response(error, caller.name)
    finally:
        call.cancel()
