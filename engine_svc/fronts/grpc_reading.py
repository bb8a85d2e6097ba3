"""Reads gRPC requests in bounded memory, although gRPC tells a message's size only once it is all here."""

import asyncio
import contextlib
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message

from agentengine._internal.settings import EngineSettings
from engine_svc.checks import invalid
from engine_svc.fronts.turned_away import arriving_in_time, max_request_bytes
from engine_svc.operations.intake import Hold

Context = grpc.aio.ServicerContext[Any, Any]

# Without this, gRPC widens every call's window on a fast link, and buffers what nobody has asked to read.
SERVER_OPTIONS = {"grpc.http2.bdp_probe": 0}

# Each read may be of the largest request, which has images and files.
_READS_AT_ONCE = 4
_TURN_SECONDS = 0.5


class RequestReader:
    """Calls take turns to read. A slow one gives up its turn, and counts as the largest there can be."""

    def __init__(self, settings: EngineSettings) -> None:
        self._settings = settings
        self._turns = asyncio.Semaphore(_READS_AT_ONCE)

    async def read(self, context: Context, request_type: type[Message], hold: Hold) -> Message:
        with contextlib.ExitStack() as at_the_end:
            async with self._turns:
                reading = asyncio.create_task(context.read())
                at_the_end.callback(reading.cancel)
                await asyncio.wait([reading], timeout=_TURN_SECONDS)
            if not reading.done():
                hold(max_request_bytes(self._settings))
                async with arriving_in_time(self._settings):
                    await reading
        if isinstance(encoded := reading.result(), bytes):
            hold(len(encoded))
            with contextlib.suppress(DecodeError):
                return request_type.FromString(encoded)
        raise invalid(
            f"The request cannot be read as {request_type.DESCRIPTOR.full_name}. "
            "Send one such message, with its text in UTF-8 and nested at most 100 messages deep."
        )
